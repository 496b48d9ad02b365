//! The dashboard's files, which are part of the binary.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "app.js",
    "charts.js",
    "columns.js",
    "controls.js",
    "dom.js",
    "family.js",
    "format.js",
    "header.js",
    "icon.svg",
    "lineage.js",
    "links.js",
    "narrowing.js",
    "pages/audit.js",
    "pages/console.js",
    "pages/event.js",
    "pages/incident.js",
    "pages/overview.js",
    "pages/resource.js",
    "pages/review.js",
    "pages/run.js",
    "pages/search.js",
    "pages/state.js",
    "pages/table.js",
    "pages/usage.js",
    "place.js",
    "range.js",
    "session.js",
    "sql.js",
    "standing.js",
    "style.css",
    "swap.js",
    "table.js",
    "trends.js",
    "vendor/chart.umd.min.js",
    "vendor/dagre.min.js",
];

/// It names every module, so that a browser asks for them at once and not one layer of imports at a time.
pub(super) async fn page() -> Html<String> {
    let modules = FILES.iter().filter(|(name, _)| name.ends_with(".js") && !name.starts_with("vendor/"));
    let links: String =
        modules.map(|(name, _)| format!(r#"<link rel="modulepreload" href="static/{name}">"#)).collect();
    Html(include_str!("dashboard/index.html").replace("<!-- modules -->", &links))
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(file, _)| *file == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *content).into_response()
}
