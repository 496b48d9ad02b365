//! Reads the parts of a dbt node's id, which is `TYPE.PACKAGE.NAME`.

pub fn type_of(id: &str) -> &str {
    id.split('.').next().unwrap_or(id)
}

/// The node's name, including the source of a table, the version of a model or the model of a unit test.
pub fn name_of(id: &str) -> &str {
    let name = id.splitn(3, '.').last().unwrap_or(id);
    // A generic test's id ends in a hash.
    match name.rsplit_once('.') {
        Some((name, hash)) if type_of(id) == "test" && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => name,
        _ => name,
    }
}

/// Whether the node writes rows. Tests and sources only read, so their adapter's count is of the query's result.
pub fn writes_rows(id: &str) -> bool {
    !matches!(type_of(id), "test" | "unit_test" | "source")
}
