use std::io::{ErrorKind, Write};
use std::path::Path;

use super::print;
use crate::{Error, Result};

pub(super) fn run(named: Option<&Path>) -> Result<()> {
    let path = named.unwrap_or(Path::new(crate::settings::USUAL_FILE));
    let written = std::fs::File::create_new(path).and_then(|mut file| file.write_all(include_bytes!("init.toml")));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::settings(format!("{} is already there, and is unchanged", path.display())),
        _ => Error::settings(format!("{}: {error}", path.display())),
    })?;
    print::note(format_args!("wrote {}; edit it, and then run `runlog doctor`", path.display()));
    Ok(())
}
