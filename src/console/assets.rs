//! The page's files, which are part of the binary and are served as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("page/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style/base.css",
    "style/pages.css",
    "style/parts.css",
    "script/api.js",
    "script/chart.js",
    "script/diagram.js",
    "script/dom.js",
    "script/editor.js",
    "script/errors.js",
    "script/format.js",
    "script/graph.js",
    "script/main.js",
    "script/network.js",
    "script/query.js",
    "script/result.js",
    "script/series.js",
    "script/streams.js",
    "script/table.js",
    "script/view.js",
    "script/views.js",
    "vendor/LICENSES.txt",
    "vendor/dagre.min.js",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
];

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, content_type) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("js") => (name, "text/javascript; charset=utf-8"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/plain; charset=utf-8"),
        };
        router.route(&format!("/{path}"), get(async move || ([(header::CONTENT_TYPE, content_type)], text)))
    })
}
