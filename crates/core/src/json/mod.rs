//! JSON read in place: values stay slices of the input, so digits are exact and nothing is copied.

pub mod path;
mod scan;
mod shape;
mod strings;
mod syntax;
mod tree;
mod value;

pub use scan::Scanner;
pub(crate) use shape::{Offsets, Shapes};
pub use shape::{Sample, Slot};
pub use strings::map_strings;
pub(crate) use strings::strings;
pub(crate) use syntax::SyntaxError;
pub use tree::Node;
pub(crate) use tree::{Nodes, Tree};
pub use value::{JsonKind, Object, Value, quote};
