//! The shape of the source: which module may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::{files_under, in_project};

/// A module may use only those before it. `docs/architecture.md` says what each is for.
const LAYERS: &[&str] = &[
    "error", "time", "clock", "task", "secret", "text", "cause", "schedule", "json", "event", "declared", "store",
    "table", "ingest", "write", "append", "query", "account", "runs", "catalog", "connect", "deliver", "monitor",
    "maintain", "job", "settings", "log", "client", "demo", "serve", "cli",
];

/// Each source file's path within `src`, and its code without comments and unit tests.
fn sources() -> BTreeMap<PathBuf, String> {
    let mut sources = BTreeMap::new();
    for path in files_under(&in_project("src")) {
        if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
            let lines: Vec<&str> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            sources.insert(path.strip_prefix(in_project("src")).unwrap().to_owned(), lines.join("\n"));
        }
    }
    sources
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

/// What is wrong with one file's uses of other modules.
fn upward_uses(path: &Path, code: &str, root: &str) -> Vec<String> {
    let module = first_word(path.to_str().unwrap());
    let layer = |module: &str| LAYERS.iter().position(|layer| *layer == module);
    let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
    // From a module's top file `super` is the crate, and from further down that takes more of them.
    let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
    let names = [names_after(code, "crate::"), names_after(code, &"super::".repeat(depth))].concat();
    let above = names.into_iter().map(|name| module_of(name, root)).filter(|used| layer(used) > Some(own));
    above.map(|used| format!("{} uses {used}", path.display())).collect()
}

#[test]
fn no_module_uses_one_from_a_higher_layer() {
    let mut sources = sources();
    let root = sources.remove(Path::new("lib.rs")).unwrap();
    sources.remove(Path::new("main.rs"));
    let faults: Vec<String> = sources.iter().flat_map(|(path, code)| upward_uses(path, code, &root)).collect();
    assert_eq!(faults, Vec::<String>::new());

    for code in [
        "use crate::maintain::X;",
        "use crate::{error::{A, B}, Log};",
        "crate::Settings::default()",
        "use super::super::cli;",
    ] {
        assert_eq!(upward_uses(Path::new("query/session.rs"), code, &root).len(), 1, "{code}");
    }
}

#[test]
fn no_files_of_a_folder_use_each_other_in_a_circle() {
    let sources = sources();
    let mut uses: BTreeMap<PathBuf, BTreeSet<PathBuf>> = BTreeMap::new();
    for (path, code) in sources.iter().filter(|(path, _)| !path.ends_with("mod.rs")) {
        let Some(parent) = sources.get(&path.with_file_name("mod.rs")) else { continue };
        let siblings = names_after(code, "super::").into_iter().map(|name| module_of(name, parent));
        uses.insert(path.clone(), siblings.map(|name| path.with_file_name(format!("{name}.rs"))).collect());
    }
    assert!(uses[Path::new("json/scan.rs")].contains(Path::new("json/value.rs")));
    // Files that use none of the rest are taken away until only circles, and their users, are left.
    while let Some((leaf, _)) = uses.iter().find(|(_, used)| used.iter().all(|file| !uses.contains_key(file))) {
        uses.remove(&leaf.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys()), Vec::<&PathBuf>::new());
}

#[test]
fn log_has_its_methods_in_one_file() {
    let files: Vec<PathBuf> =
        sources().into_iter().filter(|(_, code)| code.contains("impl Log {")).map(|(path, _)| path).collect();
    assert_eq!(files, [Path::new("log.rs")]);
}
