//! Making a scalar function from a closure over arrays.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

type ReturnType = dyn Fn(&[DataType]) -> Option<DataType> + Send + Sync;
type Kernel = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

struct ClosureFunction {
    name: &'static str,
    signature: Signature,
    returns: Box<ReturnType>,
    run: Box<Kernel>,
}

/// Builds a scalar function. `returns` gives `None` for argument types that the function does not take. Two functions
/// with the same name compare as equal.
pub fn function(
    name: &'static str,
    returns: impl Fn(&[DataType]) -> Option<DataType> + Send + Sync + 'static,
    run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    let signature = Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
    ClosureFunction { name, signature, returns: Box::new(returns), run: Box::new(run) }.into()
}

impl ScalarUDFImpl for ClosureFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let names = || types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        (self.returns)(types).map_or_else(|| plan_err!("{} does not take ({})", self.name, names()), Ok)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let result = (self.run)(&ColumnarValue::values_to_arrays(&call.args)?)?;
        let result = strictly(&result, call.return_type())?;
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

impl std::fmt::Debug for ClosureFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for ClosureFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for ClosureFunction {}

impl Hash for ClosureFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// `as_is(value, label)` is the value. The label gives the expression a name of its own.
pub(super) fn as_is() -> ScalarUDF {
    function("as_is", |types| types.first().cloned(), |arguments| Ok(arguments[0].clone()))
}

/// A cast that fails, where Arrow's would give NULL.
pub(super) fn strictly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub fn texts(array: &ArrayRef) -> Result<StringViewArray> {
    Ok(strictly(array, &DataType::Utf8View)?.as_string_view().clone())
}

pub fn integers(array: &ArrayRef) -> Result<Int64Array> {
    Ok(strictly(array, &DataType::Int64)?.as_primitive().clone())
}

pub(super) fn floats(array: &ArrayRef) -> Result<Float64Array> {
    Ok(strictly(array, &DataType::Float64)?.as_primitive().clone())
}

/// The type of a wall-clock time, which has no zone.
pub(super) const LOCAL_TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Microseconds since 1970, of instants or of local times.
pub(super) fn times(array: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    Ok(strictly(array, &LOCAL_TIME)?.as_primitive().clone())
}

pub(super) fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(_, Some(_)))
}

pub(super) fn is_local(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64)
}

pub(super) fn is_interval(kind: &DataType) -> bool {
    matches!(kind, DataType::Interval(_) | DataType::Duration(_))
}

/// An array with a value for each of `rows`.
pub(super) fn each<T, A>(rows: usize, value: impl FnMut(usize) -> Result<Option<T>>) -> Result<ArrayRef>
where
    A: FromIterator<Option<T>> + arrow::array::Array + 'static,
{
    Ok(Arc::new((0..rows).map(value).collect::<Result<A>>()?))
}
