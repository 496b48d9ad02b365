//! A wrapped dbt command's project, target and folder of artifacts, found as dbt finds them.

use std::path::{Path, PathBuf};

use super::context::variable;
use super::dbt_command::DbtCommand;

const PROJECT_FILE: &str = "dbt_project.yml";

/// The target that the command or its environment names. The default target of a profile is not known.
pub(crate) fn dbt_target(command: &DbtCommand) -> Option<String> {
    command.option(&["-t", "--target"]).or_else(|| variable("DBT_TARGET"))
}

pub(crate) struct DbtProject {
    pub name: Option<String>,
    /// The folders in which its artifacts may appear.
    pub folders: Vec<PathBuf>,
}

impl DbtProject {
    /// `given` is the folder of the artifacts, or the project's.
    pub(crate) fn find(command: &DbtCommand, given: Option<&Path>) -> Self {
        let is_project = |folder: &&Path| folder.join(PROJECT_FILE).is_file();
        let around = |folder: &Path| Some(std::path::absolute(folder).ok()?.ancestors().find(is_project)?.to_owned());
        let named = || command.option(&["--project-dir"]).or_else(|| variable("DBT_PROJECT_DIR")).map(PathBuf::from);
        let root = given.filter(is_project).map(Path::to_owned).or_else(named);
        let root = root.or_else(|| around(given?)).or_else(|| around(Path::new("."))).unwrap_or_default();
        let settings = std::fs::read_to_string(root.join(PROJECT_FILE)).unwrap_or_default();
        let folders = match given {
            Some(folder) if !is_project(&folder) => vec![folder.to_owned(), folder.join("target")],
            _ => {
                let path = command.option(&["--target-path"]).or_else(|| variable("DBT_TARGET_PATH"));
                vec![root.join(path.as_deref().or_else(|| setting(&settings, "target-path")).unwrap_or("target"))]
            }
        };
        Self { name: setting(&settings, "name").map(str::to_owned), folders }
    }
}

/// The value of a top-level `key: value` line of YAML, unless it is a template.
fn setting<'a>(yaml: &'a str, key: &str) -> Option<&'a str> {
    let quotes = ['"', '\''];
    let mut pairs = yaml.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once(':'));
    let value = pairs.find(|(name, _)| name.trim_end().trim_matches(quotes) == key)?.1;
    let value = match value.trim_start().strip_prefix(quotes) {
        Some(quoted) => quoted.split(quotes).next()?,
        None => value.split(" #").next()?.trim(),
    };
    Some(value).filter(|value| !value.is_empty() && !value.contains("{{"))
}
