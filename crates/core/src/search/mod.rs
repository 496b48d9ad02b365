//! Finding text: what counts as a mention, and the index that rules out the row groups without one.
//!
//! A compacted file of events has, after each row group, filters of the short runs of bytes in each text column. They
//! may give false positives, never false negatives. Other readers pass over them. `docs/format.md` has the layout.
//!
//! | File | Its job |
//! |---|---|
//! | `text` | Letter case and JSON escapes |
//! | `grams` | The filter of one column's runs of bytes |
//! | `index` | Writing a row group's filters, and the footer's list of them |
//! | `sought` | Asking a file's filters which row groups can match |

mod grams;
mod index;
mod sought;
mod text;

pub(crate) use index::{FileIndex, GroupIndex};
pub use sought::{Probe, Sought};
pub use text::Term;
