//! A report as plain text.

use itertools::Itertools;

use super::section::{Content, Section};

const OUTLINE_ROWS: usize = 5;

pub(super) fn render(content: &Content) -> String {
    let head = format!("{}\n{}", content.title, content.summary);
    [head].into_iter().chain(content.sections.iter().map(table)).join("\n\n")
}

fn table(section: &Section) -> String {
    if section.rows.is_empty() {
        return format!("{}: nothing", section.title);
    }
    let width = |column: usize| {
        let cells = section.rows.iter().map(|row| row.cells[column].as_str()).chain([section.columns[column]]);
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths = (0..section.columns.len()).map(width).collect_vec();
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        format!("  {}", cells.zip(&widths).map(|(cell, width)| format!("{cell:width$}")).join("  ").trim_end())
    };
    let mut lines = vec![format!("{}. {}", section.title, section.note), line(&mut section.columns.iter().copied())];
    for row in &section.rows {
        lines.push(line(&mut row.cells.iter().map(String::as_str)));
        lines.extend(row.detail.iter().map(|detail| format!("      {detail}")));
    }
    lines.extend((section.more > 0).then(|| format!("  and {} more", section.more)));
    lines.join("\n")
}

pub(super) fn outline(content: &Content) -> Vec<String> {
    let paragraph = |section: &Section| {
        let more = section.rows.len().saturating_sub(OUTLINE_ROWS) + section.more;
        let rows = section.rows.iter().take(OUTLINE_ROWS).map(|row| format!("• {}", row.sentence));
        [section.title.to_owned()]
            .into_iter()
            .chain(rows)
            .chain((more > 0).then(|| format!("and {more} more")))
            .join("\n")
    };
    content.sections.iter().filter(|section| !section.rows.is_empty()).map(paragraph).collect()
}
