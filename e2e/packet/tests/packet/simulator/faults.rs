//! Shows what a client sees for each fault.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use keelson_e2e_packet::metal::Operation::{CreateDevice, GetDevice, ListDevices};
use keelson_e2e_packet::metal::{Calls, HELD, Outcome, Settings};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Api, send};

#[tokio::test]
async fn a_fault_hits_only_the_calls_that_it_names() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let calls = Calls::to(CreateDevice).containing("worker-1").skip(1).times(1);
    let fault = api.metal.inject(calls.instead(Outcome::api_error(418, "no")));
    for hostname in ["worker-0", "worker-1", "worker-1", "worker-1"] {
        api.create(json!({"hostname": hostname})).await?;
    }
    let lasting =
        api.metal.inject(Calls::all().containing("tag=a:b").instead(Outcome::Error(403, "no".into())));
    for _ in 0..2 {
        assert_eq!(api.get("devices?tag=a%3Ab").await?.body, json!({"error": "no"}));
    }
    lasting.clear();
    api.get("devices?tag=a%3Ab").await?;

    let log = api.metal.requests();
    let statuses: Vec<_> = log.iter().filter_map(|request| request.status).collect();
    assert_eq!(statuses, [201, 201, 418, 201, 403, 403, 200]);
    assert_eq!(log.iter().filter(|request| request.is_mutating()).count(), 4);
    assert_eq!((fault.hits(), api.metal.devices_created()), (1, 3));
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn proxy_pages_and_throttling_carry_their_headers() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let list_with = |outcome| {
        api.metal.inject(Calls::to(ListDevices).times(1).instead(outcome));
        api.request(Method::GET, "devices").send()
    };
    let page = list_with(Outcome::Html(404)).await?;
    assert_eq!((page.status().as_u16(), page.headers()["content-type"].to_str()?), (404, "text/html"));
    assert!(!page.headers().contains_key("x-request-id"));

    let throttled = list_with(Outcome::RetryAfter(Duration::from_millis(1500))).await?;
    assert_eq!((throttled.status().as_u16(), throttled.headers()["retry-after"].to_str()?), (429, "2"));

    let earliest = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 30;
    let throttled = list_with(Outcome::RateLimitReset(Duration::from_secs(30))).await?;
    assert_eq!(throttled.status(), 429);
    assert!(throttled.headers()["x-ratelimit-reset"].to_str()?.parse::<u64>()? >= earliest);
    Ok(())
}

#[tokio::test]
async fn a_damaged_reply_hides_a_create_that_succeeded() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let create_with = async |outcome| {
        api.metal.inject(Calls::to(CreateDevice).times(1).after_work(outcome));
        let response = api.order(&json!({})).send().await?;
        anyhow::Ok((response.status().as_u16(), response.text().await?))
    };
    assert_eq!(create_with(Outcome::api_error(500, "oops")).await?, (500, r#"{"errors":["oops"]}"#.into()));
    assert_eq!(create_with(Outcome::Empty).await?, (201, String::new()));
    assert_eq!(create_with(Outcome::Body(json!({}))).await?, (201, "{}".into()));
    let (status, body) = create_with(Outcome::Unreadable).await?;
    assert!(status == 201 && body.starts_with('{') && serde_json::from_str::<Value>(&body).is_err());
    let (status, body) = create_with(Outcome::Oversized(100_000)).await?;
    assert_eq!((status, body.len()), (201, 100_000));
    assert_eq!(serde_json::from_str::<Value>(&body)?["state"], "queued");
    assert!(create_with(Outcome::Cut).await.is_err());
    assert_eq!(api.metal.devices_created(), 6);
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn a_cut_connection_sends_no_reply() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    api.metal.inject(Calls::all().after_work(Outcome::Cut));
    let (device, id) = api.seed()?;
    let address = url::Url::parse(api.metal.url())?.socket_addrs(|| None)?;
    let mut stream = tokio::net::TcpStream::connect(&*address).await?;
    let request =
        format!("DELETE /metal/v1{device} HTTP/1.1\r\nHost: metal\r\nX-Auth-Token: {}\r\n\r\n", api.key);
    stream.write_all(request.as_bytes()).await?;
    assert_eq!(tokio::time::timeout(Duration::from_secs(120), stream.read(&mut [0])).await??, 0);
    assert!(api.metal.device(&id).is_none());
    assert_eq!(api.metal.requests()[0].status, None);
    Ok(())
}

#[tokio::test]
async fn a_held_reply_follows_the_work_and_waits_for_release() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let hold = api.metal.inject(Calls::to(CreateDevice).hold_reply());
    let create = tokio::spawn(send(api.order(&json!({}))));
    hold.wait_for_hits(1).await?;
    assert_eq!(api.get("devices").await?.count("devices"), Some(1));
    assert_eq!(api.metal.requests_to(CreateDevice)[0].status, None);
    hold.clear();
    assert_eq!(create.await??.status, 201);
    Ok(())
}

#[tokio::test]
async fn a_hung_call_never_does_its_work() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let hang = api.metal.inject(Calls::to(CreateDevice).instead(Outcome::Hang));
    let create = tokio::spawn(send(api.order(&json!({}))));
    hang.wait_for_hits(1).await?;
    assert_eq!(api.get("devices").await?.count("devices"), Some(0));
    assert!(!create.is_finished());
    api.metal.clear_faults();
    assert!(create.await?.is_err());
    assert_eq!(api.metal.devices_created(), 0);
    Ok(())
}

#[tokio::test]
async fn lists_lag_behind_writes_for_a_time_or_until_released() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let listed = async || {
        anyhow::Ok((api.get("devices").await?.count("devices"), api.get("ips").await?.count("ip_addresses")))
    };
    api.metal.lag_lists(HELD);
    let device = api.create(json!({})).await?;
    api.post("ips", json!({"type": "public_ipv4", "quantity": 1, "metro": "da"})).await?;
    assert_eq!(api.get(device.path()).await?.status, 200);
    assert_eq!(listed().await?, (Some(0), Some(0)));

    api.metal.lag_lists(Duration::from_millis(20));
    api.create(json!({})).await?;
    tokio::time::sleep(Duration::from_millis(20)).await;
    assert_eq!(listed().await?, (Some(1), Some(0)));
    api.metal.release_lists();
    assert_eq!(listed().await?, (Some(2), Some(1)));
    Ok(())
}

#[tokio::test]
async fn dropping_the_simulator_closes_its_connections() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let hold = api.metal.inject(Calls::to(GetDevice).hold_reply());
    let read = tokio::spawn(api.request(Method::GET, &api.seed()?.0).send());
    hold.wait_for_hits(1).await?;
    drop(api);
    assert!(read.await?.is_err_and(|error| !error.is_timeout()));
    Ok(())
}
