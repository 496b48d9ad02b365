//! Conditions that look for constant text: `LIKE`, `ILIKE` and `mentions`.
//!
//! | File | Its job |
//! |---|---|
//! | `condition` | Recognises one, and says which text a row must hold for it to be true |
//! | `matcher` | Tests a column with it, without looking at most rows |

mod condition;
mod matcher;

pub(crate) use condition::{key_column, sought};
pub(crate) use matcher::with_matchers;
