use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use http::header::{HOST, RETRY_AFTER};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::api::{PostParams, WatchParams};
use kube::{Api, Config};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, service_fn};

use super::*;
use crate::describe;
use crate::testing::{Widget, WidgetSpec, widget};

const TIMEOUT: Duration = Duration::from_secs(30);
const AN_HOUR: Duration = Duration::from_secs(3600);

/// A server that takes `head` to send its headers, and `body` more to send one line.
fn slow_server(limits: &Limits, head: Duration, body: Duration) -> Api<Widget> {
    let server = service_fn(move |_| async move {
        sleep(head).await;
        let line = stream::once(async move {
            sleep(body).await;
            let event = json!({"type": "ADDED", "object": widget("a")});
            Ok::<_, BoxError>(Frame::data(Bytes::from(format!("{event}\n"))))
        });
        Ok::<_, BoxError>(Response::new(StreamBody::new(line.boxed())))
    });
    Api::default_namespaced(Client::new(limits.layer(server), "default"))
}

#[tokio::test(start_paused = true)]
async fn a_request_ends_when_its_headers_or_its_body_hang() {
    for (head, body) in [(AN_HOUR, Duration::ZERO), (Duration::ZERO, AN_HOUR)] {
        let error = slow_server(&Limits::with_timeout(TIMEOUT), head, body).get("a").await.unwrap_err();
        assert!(describe(&error).contains("did not answer within 30s"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_watch_does_not_time_out() {
    let api = slow_server(&Limits::with_timeout(TIMEOUT), Duration::ZERO, AN_HOUR);
    let events = api.watch(&WatchParams::default(), "0").await.unwrap();
    assert_eq!(events.try_collect::<Vec<_>>().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_requests_are_limited_within_their_timeout_and_open_watches_do_not_count() {
    let limits = Limits { in_flight: Some(Arc::new(Semaphore::new(2))), ..Limits::with_timeout(TIMEOUT) };
    let (api, start) = (slow_server(&limits, Duration::ZERO, Duration::from_secs(12)), Instant::now());
    let _open = api.watch(&WatchParams::default(), "0").await.unwrap();

    let gets = [(); 5].map(|()| api.get("a").map(|_| start.elapsed().as_secs()));

    assert_eq!(join_all(gets).await, [12, 12, 24, 24, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_or_an_event_past_the_limit_is_refused_and_many_small_events_are_not() {
    let serving = |chunk: String| {
        let server = service_fn(move |_| {
            let chunks = stream::repeat(Bytes::from(chunk.clone())).take(40);
            let frames = chunks.map(|chunk| Ok::<_, BoxError>(Frame::data(chunk)));
            async { Ok::<_, BoxError>(Response::new(StreamBody::new(frames.boxed()))) }
        });
        let limits = Limits { max_reply_mib: 1, ..Limits::with_timeout(TIMEOUT) };
        Api::<Widget>::default_namespaced(Client::new(limits.layer(server), "default"))
    };
    let events = async |api: Api<Widget>| {
        api.watch(&WatchParams::default(), "0").await.unwrap().try_collect::<Vec<_>>().await
    };
    let padding = " ".repeat(50_000);
    let endless = serving(padding.clone());
    for error in [endless.get("a").await.unwrap_err(), events(endless).await.unwrap_err()] {
        assert!(describe(&error).contains("larger than 1 MiB"), "{error}");
    }
    let event = json!({"type": "ADDED", "object": widget("a")});
    assert_eq!(events(serving(format!("{event}{padding}\n"))).await.unwrap().len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_refuses_to_write() {
    let limits = Limits { read_only: true, ..Limits::with_timeout(TIMEOUT) };
    let api = slow_server(&limits, Duration::ZERO, Duration::ZERO);
    let error =
        api.create(&PostParams::default(), &Widget::new("a", WidgetSpec::default())).await.unwrap_err();
    assert!(describe(&error).contains("refuses POST"), "{error}");
}

/// A server on loopback that gives these statuses in turn, each with a `Retry-After`, and then 404. It records
/// the Host header of each request.
async fn refusing(statuses: Vec<u16>, retry_after: &'static str) -> (Endpoint, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&requests);
    let router = axum::Router::new().fallback(move |headers: HeaderMap| {
        let mut log = log.lock();
        let status = StatusCode::from_u16(statuses.get(log.len()).copied().unwrap_or(404)).unwrap();
        log.push(headers[HOST].to_str().unwrap().to_owned());
        std::future::ready((status, [(RETRY_AFTER, retry_after)]))
    });
    tokio::spawn(axum::serve(listener, router).into_future());
    (Endpoint::new(config, None).unwrap(), requests)
}

fn widgets(endpoint: &Endpoint) -> Api<Widget> {
    Api::default_namespaced(connect(endpoint, "test", &Limits::with_timeout(TIMEOUT)).unwrap())
}

fn status_of<T: std::fmt::Debug>(result: kube::Result<T>) -> u16 {
    let Err(kube::Error::Api(status)) = result else { panic!("{result:?}") };
    status.code
}

#[tokio::test]
async fn a_write_is_not_sent_again_even_if_the_server_asks_for_that() {
    for status in [429, 504] {
        let (endpoint, requests) = refusing(vec![status], "0").await;
        let created =
            widgets(&endpoint).create(&PostParams::default(), &Widget::new("a", WidgetSpec::default())).await;
        assert_eq!((status_of(created), requests.lock().len()), (status, 1));
    }
}

#[tokio::test]
async fn a_read_is_sent_again_if_the_server_asks_for_that_but_not_for_ever() {
    for (statuses, retry_after, last, count) in [
        (vec![429, 503], "0", 404, 3),
        (vec![429; 20], "0", 429, 11),
        (vec![429], "3600", 429, 1),
        (vec![503], "soon", 503, 1),
    ] {
        let (endpoint, requests) = refusing(statuses, retry_after).await;
        let read = widgets(&endpoint).get("a").await;
        assert_eq!((status_of(read), requests.lock().len()), (last, count));
    }
}

#[tokio::test]
async fn another_address_keeps_the_port_and_the_host_header() {
    let (mut endpoint, requests) = refusing(Vec::new(), "0").await;
    let named = format!("api.example.invalid:{}", endpoint.port());
    endpoint.config.cluster_url = format!("http://{named}").parse().unwrap();
    endpoint.address = Some([127, 0, 0, 1].into());

    assert_eq!(status_of(widgets(&endpoint).get("a").await), 404);
    assert_eq!(*requests.lock(), [named]);
}
