//! JSON read in place: values stay slices of the input, so digits are exact and no tree is built.

pub(crate) mod path;
mod scan;
mod shape;
mod value;

pub(crate) use scan::{Scanner, Syntax};
pub(crate) use shape::{Cuts, Sample, Shapes, Slot};
pub(crate) use value::{Kind, Object, Value, quote};
