//! `runlog._native`. The classes that users see are in `../runlog`, and `_native.pyi` there declares these.

mod client;
mod gate;
mod process;
mod stream;
mod table;
mod termination;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::client::{Admitted, Client, PyRun};
    #[pymodule_export]
    use crate::table::Table;

    /// Runs the command line, and exits.
    #[pyfunction]
    fn main(arguments: Vec<OsString>) {
        runlog::cli::main_with(arguments)
    }

    /// Holds our threads still for a fork, or lets them go on.
    #[pyfunction]
    fn hold(is_held: bool) {
        if let Some(process) = crate::process::Process::if_started() {
            process.gate.set_closed(is_held);
        }
    }

    /// Cancels the runs that are still going, and stores all that was recorded. Returns what to warn of.
    #[pyfunction]
    fn finish(py: Python<'_>) -> PyResult<Vec<String>> {
        crate::termination::hold_if_ending();
        let Some(process) = crate::process::Process::if_started() else { return Ok(Vec::new()) };
        process.wait(py, crate::process::LONGEST_RECORDING, process.finish("the process ended first"))
    }
}

/// As the exception that Python's side has for its kind.
fn raised(error: runlog::Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.kind()), error.message(), error.hint());
        let made = py.import("runlog._errors").and_then(|errors| errors.call_method1("of_kind", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
