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
    "audit.js",
    "charts.js",
    "console.js",
    "dom.js",
    "events.js",
    "icon.svg",
    "overview.js",
    "place.js",
    "resource.js",
    "run.js",
    "style.css",
    "usage.js",
    "vendor/chart.umd.min.js",
];

pub(super) async fn page() -> Html<&'static str> {
    Html(include_str!("dashboard/index.html"))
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
