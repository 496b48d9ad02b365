//! The frame and the colours of a page that is read in mail. Mail programs drop style sheets, so styles are inline.

use maud::{DOCTYPE, Markup, html};

pub(crate) const INK: &str = "#1f2933";
pub(crate) const FAINT: &str = "#5f6b7a";
pub(crate) const SHADE: &str = "#f1f3f5";
pub(crate) const BAD: &str = "#b42318";
pub(crate) const WARNING: &str = "#9a5b00";
pub(crate) const GOOD: &str = "#16713c";

pub(crate) fn around(title: &str, body: &Markup) -> String {
    let font = "font:14px/1.45 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif";
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
            }
            body style="margin:0;background:#ffffff" {
                div style={ "max-width:820px;margin:0 auto;padding:20px 16px;overflow-wrap:break-word;color:" (INK) ";" (font) } {
                    (body)
                }
            }
        }
    };
    page.into_string()
}
