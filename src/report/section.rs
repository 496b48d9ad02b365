//! A report's content, with no markup.

use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Content {
    pub title: String,
    /// The whole in two or three sentences.
    pub summary: String,
    pub charts: Vec<Chart>,
    pub sections: Vec<Section>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Chart {
    pub title: String,
    /// Each bar's label and value, in order of time.
    pub bars: Vec<(String, u64)>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Section {
    pub title: &'static str,
    /// What counts, in a sentence.
    pub note: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
    /// How many rows are left out.
    pub more: usize,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Row {
    pub cells: Vec<String>,
    /// A line under the first cell.
    pub detail: Option<String>,
    /// The id and the destination of the incident that the row is about.
    pub incident: Option<(String, Option<String>)>,
    /// The length of its bar, in any unit.
    pub size: f64,
    /// The row as one line, for a chat.
    pub sentence: String,
}
