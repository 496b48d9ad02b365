//! Reads searches out of a query's conditions.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use runlog_core::search::{Sought, Term};

/// Further pieces of a pattern would rule out little more.
const MAX_FRAGMENTS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Comparison {
    Like,
    ILike,
    Mentions,
}

/// A condition that is true if any of the texts matches a constant.
pub(super) struct Search<'a> {
    pub comparison: Comparison,
    /// The pattern, or the term.
    pub constant: &'a str,
    pub texts: &'a [Expr],
    pub is_negated: bool,
}

impl<'a> Search<'a> {
    pub(super) fn of(condition: &'a Expr) -> Option<Self> {
        let text_of = |expr: &'a Expr| expr.as_literal()?.try_as_str().flatten();
        match condition {
            Expr::Like(Like { negated, expr, pattern, escape_char: None | Some('\\'), case_insensitive }) => {
                let comparison = if *case_insensitive { Comparison::ILike } else { Comparison::Like };
                let texts = std::slice::from_ref(&**expr);
                Some(Self { comparison, constant: text_of(pattern)?, texts, is_negated: *negated })
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "mentions" => {
                let (term, texts) = args.split_first()?;
                Some(Self { comparison: Comparison::Mentions, constant: text_of(term)?, texts, is_negated: false })
            }
            _ => None,
        }
    }

    /// Pieces of plain text that every match holds, the longest first. There is at least one, which may be empty.
    pub(super) fn fragments(&self) -> Vec<String> {
        if self.comparison == Comparison::Mentions {
            return vec![Term::new(self.constant).lowered().to_owned()];
        }
        let (mut fragments, mut fragment, mut characters) = (Vec::new(), String::new(), self.constant.chars());
        while let Some(character) = characters.next() {
            match character {
                '%' | '_' => fragments.push(std::mem::take(&mut fragment)),
                '\\' => fragment.extend(characters.next()),
                _ => fragment.push(character),
            }
        }
        fragments.push(fragment);
        fragments.sort_by_key(|fragment| Reverse(fragment.len()));
        fragments.truncate(MAX_FRAGMENTS);
        fragments
    }
}

/// The text that a row must hold to pass all of a table's filters. `None` if they need none.
pub(crate) fn sought(filters: &[Expr]) -> Option<Sought> {
    // A Bloom filter has no checksum, so it is asked only what DataFusion would ask it: of a filter that is one equality.
    let by_filter = |filter| match key_equality(filter) {
        Some((column, value)) => Some(Sought::value(column, value)),
        None => sought_by(filter),
    };
    all_of(filters.iter().filter_map(by_filter).collect())
}

/// The name of a column in which few rows have any one value.
pub(crate) fn key_column(expr: &Expr) -> Option<&str> {
    let name = expr.try_as_col()?.name();
    matches!(name, "run_id" | "resource_id" | "event_id" | "resource_name").then_some(name)
}

fn key_equality(condition: &Expr) -> Option<(&str, &str)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    Some((key_column(left)?, right.as_literal()?.try_as_str().flatten()?))
}

fn all_of(parts: Vec<Sought>) -> Option<Sought> {
    (!parts.is_empty()).then_some(Sought::All(parts))
}

fn sought_by(condition: &Expr) -> Option<Sought> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            all_of(sought_by(left).into_iter().chain(sought_by(right)).collect())
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(Sought::Any(vec![sought_by(left)?, sought_by(right)?]))
        }
        _ if let Some((column, value)) = key_equality(condition) => Some(Sought::text(column, value)),
        _ => {
            let search = Search::of(condition).filter(|search| !search.is_negated)?;
            let fragments = search.fragments();
            let mut columns = BTreeSet::new();
            search.texts.iter().try_for_each(|text| add_columns(text, search.comparison, &mut columns))?;
            let in_column = |column| Sought::All(fragments.iter().map(|text| Sought::text(column, text)).collect());
            Some(Sought::Any(columns.into_iter().map(in_column).collect()))
        }
    }
}

/// Adds the columns that the searched text is always one of. `None` if it can be anything else.
fn add_columns<'a>(text: &'a Expr, comparison: Comparison, columns: &mut BTreeSet<&'a str>) -> Option<()> {
    match text {
        Expr::Column(column) => {
            columns.insert(column.name());
        }
        // `coalesce` is planned as this.
        Expr::Case(case) => {
            let mut values = case.when_then_expr.iter().map(|(_, value)| value).chain(&case.else_expr);
            values.try_for_each(|value| add_columns(value, comparison, columns))?;
        }
        // The index ignores letter case. `mentions` is left out, since capitals can change what a JSON escape means.
        Expr::ScalarFunction(ScalarFunction { func, args })
            if matches!(func.name(), "lower" | "upper") && comparison != Comparison::Mentions =>
        {
            add_columns(args.first()?, comparison, columns)?;
        }
        _ => return None,
    }
    Some(())
}
