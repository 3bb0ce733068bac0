//! The web UI at `/`: one document, which draws itself from the API.

use axum::http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, IntoResponse};

const DOCUMENT: &str = concat!(
    include_str!("page.html"),
    "<style>",
    include_str!("../../../theme.css"),
    include_str!("page.css"),
    // The scripts form one module, so that the page needs no request that a token would have to cover.
    "</style><script type=\"module\">",
    include_str!("dom.js"),
    include_str!("words.js"),
    include_str!("view.js"),
    include_str!("api.js"),
    include_str!("list.js"),
    include_str!("plot.js"),
    include_str!("detail.js"),
    include_str!("page.js"),
    "</script>\n",
);

pub async fn serve() -> impl IntoResponse {
    let policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:";
    ([(CONTENT_SECURITY_POLICY, policy), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Html(DOCUMENT))
}
