//! The type that PostgreSQL would give each column. Arrow's type does not determine it: in PostgreSQL a small constant
//! is an `integer`, the sum of `bigint`s is `numeric`, and JSON is not text.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};

/// The alias that a view's plan is given. A view is in UTC in every session, and its columns have Arrow's types.
pub(crate) const VIEW: &str = "runlog view";

/// The PostgreSQL type of a value, or of a list's items. The sum of two numbers has whichever type is later in this
/// list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PgType {
    /// Arrow's type determines PostgreSQL's.
    Other,
    Name,
    Varchar,
    Json,
    Jsonb,
    Int2,
    Int4,
    Int8,
    Numeric,
    Real,
    Double,
}

impl PgType {
    pub fn of(kind: &DataType) -> Self {
        match kind {
            DataType::Int8 | DataType::Int16 | DataType::UInt8 => Self::Int2,
            DataType::Int32 | DataType::UInt16 => Self::Int4,
            DataType::Float32 => Self::Real,
            DataType::List(item) | DataType::LargeList(item) => Self::of(item.data_type()),
            _ if kind.is_integer() => Self::Int8,
            _ if kind.is_decimal() => Self::Numeric,
            _ if kind.is_floating() => Self::Double,
            _ => Self::Other,
        }
    }

    pub(super) fn is_float(self) -> bool {
        self >= Self::Real
    }

    pub(super) fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }
}

pub(super) fn is_view(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::SubqueryAlias(named) if named.alias.table() == VIEW)
}

/// The kinds of the columns of a plan whose types have not been coerced.
pub fn kinds(plan: &LogicalPlan) -> Vec<PgType> {
    ColumnScope::new(plan, plan.inputs().into_iter().flat_map(kinds).collect()).kinds_of(plan)
}

/// The columns that a step's expressions can name.
pub(super) struct ColumnScope {
    pub schema: DFSchema,
    /// The kinds of each input's columns, in order.
    kinds: Vec<PgType>,
}

impl ColumnScope {
    pub(super) fn new(step: &LogicalPlan, kinds: Vec<PgType>) -> Self {
        Self { schema: merge_schema(&step.inputs()), kinds }
    }

    /// The kinds of the output columns of `step`, which must be the step that this scope was made for.
    pub(super) fn kinds_of(&self, step: &LogicalPlan) -> Vec<PgType> {
        let of_all = |exprs: &[Expr]| exprs.iter().map(|expr| self.kind(expr)).collect::<Vec<_>>();
        let widest = |a: Vec<PgType>, b: Vec<PgType>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        let width = step.schema().fields().len();
        let found = match step {
            _ if is_view(step) => Vec::new(),
            LogicalPlan::Projection(projection) => of_all(&projection.expr),
            LogicalPlan::Distinct(Distinct::On(on)) => of_all(&on.select_expr),
            LogicalPlan::Window(window) => [self.kinds.clone(), of_all(&window.window_expr)].concat(),
            LogicalPlan::Aggregate(aggregate) => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
                let mut keys: Vec<PgType> = keys.into_iter().map(|key| self.kind(key)).collect();
                // Grouping sets have a hidden column after their keys.
                keys.resize(width - aggregate.aggr_expr.len(), PgType::Other);
                [keys, of_all(&aggregate.aggr_expr)].concat()
            }
            LogicalPlan::Values(rows) => rows.values.iter().map(|row| of_all(row)).reduce(widest).unwrap_or_default(),
            LogicalPlan::Union(_) => {
                self.kinds.chunks(width.max(1)).map(<[PgType]>::to_vec).reduce(widest).unwrap_or_default()
            }
            // An intersection is a join that keeps only its left side. A recursive query has its first part's kinds.
            _ => self.kinds.iter().copied().take(width).collect(),
        };
        if found.len() == width {
            return found;
        }
        step.schema().fields().iter().map(|field| PgType::of(field.data_type())).collect()
    }

    pub(super) fn of_table(schema: &DFSchema) -> Self {
        Self {
            schema: schema.clone(),
            kinds: schema.fields().iter().map(|field| PgType::of(field.data_type())).collect(),
        }
    }

    pub(super) fn data_type(&self, expr: &Expr) -> DataType {
        expr.get_type(&self.schema).unwrap_or(DataType::Null)
    }

    pub(super) fn kind(&self, expr: &Expr) -> PgType {
        let found = match expr {
            Expr::Column(column) => self.schema.maybe_index_of_column(column).map(|index| self.kinds[index]),
            Expr::Alias(alias) => Some(self.kind(&alias.expr)),
            Expr::Negative(inner) => Some(self.kind(inner)),
            Expr::Literal(ScalarValue::Int64(Some(number)), _) => i32::try_from(*number).ok().map(|_| PgType::Int4),
            Expr::Literal(ScalarValue::UInt64(_), _) => Some(PgType::Numeric),
            Expr::BinaryExpr(both) if both.op.is_numerical_operators() => {
                match (self.kind(&both.left), self.kind(&both.right)) {
                    // The days between two dates.
                    (PgType::Other, PgType::Other) => self.data_type(expr).is_integer().then_some(PgType::Int4),
                    (PgType::Other, _) | (_, PgType::Other) if !self.data_type(expr).is_numeric() => None,
                    (left, right) if left.max(right) == PgType::Real && left != right => Some(PgType::Double),
                    (left, right) => Some(left.max(right)),
                }
            }
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
                results.map(|result| self.kind(result)).max()
            }
            Expr::ScalarSubquery(subquery) => kinds(&subquery.subquery).first().copied(),
            Expr::ScalarFunction(call) => self.of_call(call.name(), &call.args),
            Expr::AggregateFunction(call) => self.of_call(call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => self.of_call(call.fun.name(), &call.params.args),
            _ => None,
        };
        found.unwrap_or_else(|| PgType::of(&self.data_type(expr)))
    }

    pub(super) fn is_jsonb(&self, expr: &Expr) -> bool {
        self.data_type(expr).is_string() && self.kind(expr) == PgType::Jsonb
    }

    fn of_call(&self, name: &str, arguments: &[Expr]) -> Option<PgType> {
        let first = || arguments.first().map(|argument| self.kind(argument));
        let widest = || arguments.iter().map(|argument| self.kind(argument)).max();
        Some(match name {
            // Text beside a number is read as one, of any size.
            "coalesce" | "nullif" | "greatest" | "least"
                if first()? == PgType::Other && self.data_type(&arguments[0]).is_string() =>
            {
                return None;
            }
            "lag" | "lead" if arguments.len() == 3 => first()?.max(self.kind(&arguments[2])),
            "coalesce" | "nullif" | "greatest" | "least" | "make_array" | "array_concat" | "array_append"
            | "generate_series" => widest()?,
            "as_is" | "abs" | "min" | "max" | "first_value" | "last_value" | "nth_value" | "lag" | "lead"
            | "array_agg" | "array_element" | "array_slice" | "array_remove" | "array_replace_all"
            | "percentile_disc" | "mode" => first()?,
            "sum" => match first()? {
                PgType::Int2 | PgType::Int4 => PgType::Int8,
                PgType::Int8 => PgType::Numeric,
                other => other,
            },
            "avg" | "stddev" | "stddev_pop" | "var" | "var_pop" => match first()? {
                PgType::Other => return None,
                kind if kind.is_float() => PgType::Double,
                _ => PgType::Numeric,
            },
            "round" | "trunc" | "log" if arguments.len() == 2 => PgType::Numeric,
            "round" | "trunc" | "floor" | "ceil" | "sign" | "signum" | "sqrt" | "exp" | "ln" | "log" | "log10"
            | "power" => {
                if widest()? == PgType::Numeric {
                    PgType::Numeric
                } else {
                    PgType::Double
                }
            }
            "quotient" => match arguments.iter().map(|argument| self.kind(argument)).max()? {
                kind if kind.is_float() => PgType::Double,
                _ => PgType::Numeric,
            },
            "extract_field" | "extract_whole" | "div" => PgType::Numeric,
            "date_part_whole" => PgType::Double,
            _ if name.starts_with("numeric_") => PgType::Numeric,
            "width_bucket" => PgType::Int4,
            "json_arrow" | "json_extract_path" | "json_items" => first().filter(|kind| kind.is_json())?,
            "parse_json" | "as_json" | "json_of" | "json_object_of" | "json_array_of" => PgType::Json,
            "as_jsonb" => PgType::Jsonb,
            "current_database" | "current_schema" | "session_user" => PgType::Name,
            "as_varchar" => PgType::Varchar,
            _ => return None,
        })
    }
}
