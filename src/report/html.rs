//! A report as one page. Mail programs drop scripts and SVG, so its charts are tables.

use indicatif::HumanCount;
use maud::{Markup, html};

use super::page::{self, BAD, FAINT, SHADE};
use super::section::{Chart, Content, Section};

const CHART_PIXELS: u64 = 72;
const BAR: &str = "#7c93b2";

pub(super) fn render(content: &Content) -> String {
    let body = html! {
        h1 style="margin:0 0 8px;font-size:20px;line-height:1.3" { (content.title) }
        p style="margin:0;font-size:16px" { (content.summary) }
        @for one in content.charts.iter().filter(|chart| chart.bars.iter().any(|(_, value)| *value > 0)) { (chart(one)) }
        @for one in &content.sections { (section(one)) }
    };
    page::around(&content.title, &body)
}

fn heading(text: &str) -> Markup {
    html! { h2 style="margin:28px 0 4px;font-size:16px" { (text) } }
}

fn chart(chart: &Chart) -> Markup {
    let highest = chart.bars.iter().map(|(_, value)| *value).max().unwrap_or(0).max(1);
    html! {
        (heading(&chart.title))
        table width="100%" cellpadding="0" cellspacing="0" style="table-layout:fixed;font-size:12px;text-align:center" {
            tr valign="bottom" {
                @for (_, value) in &chart.bars {
                    td style={ "padding:0 3px;border-bottom:1px solid " (FAINT) } {
                        @if *value > 0 {
                            (HumanCount(*value))
                            (block(100, (value * CHART_PIXELS).div_ceil(highest), BAD))
                        }
                    }
                }
            }
            tr valign="top" { @for (label, _) in &chart.bars { th style={ "font-weight:normal;color:" (FAINT) } { (label) } } }
        }
    }
}

/// A filled rectangle, of a width in per cent and a height in pixels.
fn block(width: u64, height: u64, colour: &str) -> Markup {
    html! {
        table role="presentation" width={ (width) "%" } cellpadding="0" cellspacing="0" style="margin-top:2px" {
            tr { td height=(height) bgcolor=(colour) style="font-size:0;line-height:0" { "\u{a0}" } }
        }
    }
}

fn section(section: &Section) -> Markup {
    let largest = section.rows.iter().map(|row| row.size).fold(0.0, f64::max);
    let cell = format!("padding:6px 10px 6px 0;border-top:1px solid {SHADE}");
    html! {
        (heading(section.title))
        p style={ "margin:0 0 6px;color:" (FAINT) } { @if section.rows.is_empty() { "Nothing." } @else { (section.note) } }
        @if !section.rows.is_empty() {
            div style="overflow-x:auto" {
                table width="100%" cellpadding="0" cellspacing="0" style="font-size:13px;text-align:left" {
                    tr valign="bottom" {
                        @for column in section.columns { th align="left" style={ "padding:4px 10px 4px 0;color:" (FAINT) } { (column) } }
                    }
                    @for row in &section.rows {
                        tr valign="top" {
                            td width="38%" style={ (cell) ";min-width:140px;word-break:break-word" } {
                                b { (row.cells[0]) }
                                @if row.size > 0.0 { (block((100.0 * row.size / largest).ceil() as u64, 4, BAR)) }
                                @if let Some(detail) = &row.detail { div style={ "color:" (FAINT) } { (detail) } }
                            }
                            @for text in &row.cells[1..] { td style=(cell) { (text) } }
                        }
                    }
                }
            }
        }
        @if section.more > 0 { p style={ "color:" (FAINT) } { "And " (section.more) " more." } }
    }
}
