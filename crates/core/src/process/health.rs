//! The liveness and readiness probes.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;

use crate::cache::Informer;

/// `/healthz` answers as long as the thread that runs the controllers is responsive. `/readyz` fails until
/// each of `informers` has synced, on a standby too, and names those that have not.
pub(super) fn router(informers: Vec<Arc<dyn Informer>>) -> Router {
    let ready = move || {
        let missing: Vec<_> = informers
            .iter()
            .filter(|informer| !informer.is_loaded())
            .map(|informer| informer.kind())
            .collect();
        std::future::ready(if missing.is_empty() {
            (StatusCode::OK, "ok".to_owned())
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, format!("not loaded yet: {}", missing.join(", ")))
        })
    };
    Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready))
}
