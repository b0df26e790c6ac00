//! The `/metrics` endpoint, and who may read it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::describe;
use crate::metrics::Metrics;

const PATH: &str = "/metrics";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// How long an accepted token is cached before it is reviewed again.
const GRANT_LIFETIME: Duration = Duration::from_secs(60);

/// With a `reviewer`, a reader needs a bearer token that may `get` the path `/metrics`.
pub(super) fn router(metrics: Arc<Metrics>, reviewer: Option<Client>) -> Router {
    let guard = reviewer.map(|client| Arc::new(Guard { client, granted: Mutex::default() }));
    Router::new().route(PATH, get(scrape)).with_state((metrics, guard))
}

async fn scrape(
    State((metrics, guard)): State<(Arc<Metrics>, Option<Arc<Guard>>)>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, StatusCode> {
    if let Some(guard) = guard {
        guard.admit(bearer_token(&headers).ok_or(StatusCode::UNAUTHORIZED)?).await?;
    }
    let text = metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

struct Guard {
    client: Client,
    /// When each token was last accepted, by the token's hash.
    granted: Mutex<HashMap<Vec<u8>, Instant>>,
}

impl Guard {
    async fn admit(&self, token: &str) -> Result<(), StatusCode> {
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        self.granted.lock().retain(|_, since| since.elapsed() < GRANT_LIFETIME);
        if self.granted.lock().contains_key(&hash) {
            return Ok(());
        }
        self.review(token).await.unwrap_or_else(|error| {
            warn!(error = describe(&error), "cannot review a request for metrics");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        })?;
        self.granted.lock().insert(hash, Instant::now());
        Ok(())
    }

    async fn review(&self, token: &str) -> kube::Result<Result<(), StatusCode>> {
        let spec = TokenReviewSpec { token: Some(token.into()), ..TokenReviewSpec::default() };
        let review = TokenReview { spec, ..TokenReview::default() };
        let verdict = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
        let Some(user) =
            verdict.filter(|verdict| verdict.authenticated == Some(true)).and_then(|verdict| verdict.user)
        else {
            return Ok(Err(StatusCode::UNAUTHORIZED));
        };

        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(PATH.into()),
                verb: Some("get".into()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let verdict = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
        Ok(if verdict.is_some_and(|verdict| verdict.allowed) { Ok(()) } else { Err(StatusCode::FORBIDDEN) })
    }
}
