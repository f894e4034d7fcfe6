//! The web console's files. They hold no data, so they need no credentials; all that the page asks for does.

use axum::Router;
use axum::http::{HeaderMap, header};
use axum::response::Redirect;
use axum::routing::get;

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html; charset=utf-8", include_str!("../console/index.html")),
    ("console.css", "text/css; charset=utf-8", include_str!("../console/console.css")),
    ("icon.svg", "image/svg+xml", include_str!("../console/icon.svg")),
    ("api.js", SCRIPT, include_str!("../console/api.js")),
    ("chart.js", SCRIPT, include_str!("../console/chart.js")),
    ("connector.js", SCRIPT, include_str!("../console/connector.js")),
    ("dom.js", SCRIPT, include_str!("../console/dom.js")),
    ("editor.js", SCRIPT, include_str!("../console/editor.js")),
    ("figures.js", SCRIPT, include_str!("../console/figures.js")),
    ("main.js", SCRIPT, include_str!("../console/main.js")),
    ("overview.js", SCRIPT, include_str!("../console/overview.js")),
];

pub fn is_file(path: &str) -> bool {
    path == "/console" || path.starts_with("/console/")
}

/// Its requests are answered with masks, and with no challenge, which would open the browser's own dialogue.
pub fn is_asking(headers: &HeaderMap) -> bool {
    headers.get("x-requested-with").is_some_and(|sender| sender == "tidewire-console")
}

pub fn router() -> Router {
    // Relative, for a proxy that serves the worker under a prefix.
    let entrance = Router::new().route("/console", get(async || Redirect::temporary("console/")));
    FILES.iter().fold(entrance, |router, &(name, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&format!("/console/{name}"), get(async move || (headers, text)))
    })
}
