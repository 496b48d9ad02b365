//! JSON read in place: values stay slices of the input, so digits are exact and no tree is built.

pub(crate) mod path;
mod scan;
mod shape;
mod syntax;
mod value;

pub(crate) use scan::Scanner;
pub(crate) use shape::{Offsets, Sample, Shapes, Slot};
pub(crate) use syntax::Syntax;
pub(crate) use value::{Kind, Object, Value, quote};
