//! The compiler keeps the crates in layers. This keeps the modules within each crate from using each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::{files_under, in_project};

/// A file's code, without comments and unit tests.
fn code_of(path: &Path) -> String {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The names that follow `prefix`, such as `a`, `b` and `c` in `crate::a::X` and `crate::{b::{Y, Z}, c}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        if !rest.starts_with('{') {
            names.push(first_word(rest));
            continue;
        }
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                names.push(first_word(&rest[at + 1..]));
            }
        }
    }
    names
}

/// The child module that a name comes from: itself, or the one that `parent` re-exports it from.
fn module_of<'a>(name: &'a str, parent: &'a str) -> &'a str {
    let exports = parent.split(';').filter_map(|statement| statement.split_once("use ")?.1.split_once("::"));
    let mut exporters = exports.filter(|(_, items)| items.split([',', '{', '}']).any(|item| item.trim() == name));
    exporters.next().map_or(name, |(module, _)| module)
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let mut uses: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
    for source in ["src", "crates/core/src", "crates/runs/src", "crates/sql/src"].map(in_project) {
        let root = code_of(&source.join("lib.rs"));
        for path in files_under(&source) {
            if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
                continue;
            }
            let (code, module) = (code_of(&path), path.with_extension(""));
            let top_module = source.join(module.strip_prefix(&source).unwrap().iter().next().unwrap());
            let used = names_after(&code, "crate::").into_iter().map(|name| source.join(module_of(name, &root)));
            uses.entry(top_module.clone()).or_default().extend(used.filter(|used| *used != top_module));
            if module != top_module && !path.ends_with("mod.rs") {
                let parent = code_of(&path.with_file_name("mod.rs"));
                let siblings = names_after(&code, "super::").into_iter().map(|name| module_of(name, &parent));
                uses.insert(module, siblings.map(|name| path.with_file_name(name)).collect());
            }
        }
    }
    let core = in_project("crates/core/src");
    assert!(uses[&core.join("json/scan")].contains(&core.join("json/value")));
    assert!(uses[&core.join("append")].contains(&core.join("table")));
    // Modules that use none of the rest are taken away until only circles, and their users, are left.
    while let Some((leaf, _)) = uses.iter().find(|(_, used)| used.iter().all(|module| !uses.contains_key(module))) {
        uses.remove(&leaf.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys()), Vec::<&PathBuf>::new());
}
