//! A rule's `message`, in which `{column}` stands for a row's value.

use runlog_core::error::{Error, Result};
use runlog_core::text::excerpt;

/// Replaces each `{column}`. `value` gives `None` of a column that the rule lacks. Values are not searched for more.
pub(super) fn fill(template: &str, value: impl Fn(&str) -> Option<String>) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('{') {
        filled += before;
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        rest = match after.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, after)) => {
                let lacking =
                    || Error::query(format!("its message names {}, which is no column of its SQL", excerpt(name)));
                filled += &value(name).ok_or_else(lacking)?;
                after
            }
            None => {
                filled.push('{');
                after
            }
        };
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_in_braces_is_replaced() {
        let value = |name: &str| (name == "job").then(|| "{job}".to_owned());
        assert_eq!(fill("{job} {} { job } {{job}} {", value).unwrap(), "{job} {} { job } {{job}} {");
        assert_eq!(fill("<{job}>", |_| Some("a".to_owned())).unwrap(), "<a>");
        assert!(fill("{jobs}", value).is_err());
    }
}
