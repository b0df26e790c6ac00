//! The probes.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;

use crate::cache::Feed;

/// `/healthz` answers as long as the one thread that runs the controllers does. `/readyz` also needs
/// each of `feeds` loaded, on a standby too, and otherwise names those that are not.
pub(super) fn router(feeds: Vec<Arc<dyn Feed>>) -> Router {
    let ready = move || {
        let missing: Vec<_> = feeds.iter().filter(|feed| !feed.is_loaded()).map(|feed| feed.kind()).collect();
        std::future::ready(if missing.is_empty() {
            (StatusCode::OK, "ok".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not loaded yet: {}", missing.join(", ")))
        })
    };
    Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready))
}
