//! JSON read in place: values stay slices of the input, so digits are exact and nothing is copied.

pub(crate) mod path;
mod scan;
mod shape;
mod strings;
mod syntax;
mod tree;
mod value;

pub(crate) use scan::Scanner;
pub(crate) use shape::{Offsets, Sample, Shapes, Slot};
pub(crate) use strings::map_strings;
pub(crate) use syntax::Syntax;
pub(crate) use tree::{Node, Nodes, Tree};
pub(crate) use value::{Kind, Object, Value, quote};
