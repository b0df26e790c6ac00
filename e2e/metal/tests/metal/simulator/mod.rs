//! Tests the metal-api simulator itself, so that scenarios can rely on it.

mod authentication;
mod checker;
mod firewalls;
mod networks;

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::{IMAGE, INTERNET, PARTITION, PROJECT, SIZE};
use keelson_e2e_metal::metal_stack::{Settings, Simulator, TOKEN};
use keelson_harness::{Object, merge};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

const TAG: &str = "owner=test";

/// A simulator with one private network, and a client for it.
struct Api {
    metal: Simulator,
    network: String,
    http: reqwest::Client,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    body: Object,
}

impl Api {
    async fn start(settings: Settings) -> Result<Self> {
        let metal = Simulator::start(settings).await?;
        let network = metal.add_network(&json!({"projectid": PROJECT, "partitionid": PARTITION}))?.id;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(120));
        Ok(Self { metal, network, http: http.build()? })
    }

    fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.metal.url()))
    }

    async fn call(&self, method: Method, path: &str) -> Result<Reply> {
        send(self.anonymous(method, path).bearer_auth(TOKEN)).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Reply> {
        send(self.anonymous(Method::POST, path).bearer_auth(TOKEN).json(&body)).await
    }

    /// Sends a valid allocation request with `changes` applied.
    async fn allocate(&self, changes: Value) -> Result<Reply> {
        let mut order = json!({
            "name": "firewall",
            "projectid": PROJECT,
            "partitionid": PARTITION,
            "sizeid": SIZE,
            "imageid": IMAGE,
            "ssh_pub_keys": [],
            "networks": network_requests(&[&self.network, INTERNET]),
            "tags": [TAG],
        });
        merge(&mut order, changes);
        self.post("firewall/allocate", order).await
    }

    async fn firewalls(&self) -> Result<Object> {
        Ok(self.post("firewall/find", json!({"allocation_project": PROJECT, "tags": [TAG]})).await?.body)
    }

    fn assert_conforms(&self) {
        assert_eq!(self.metal.violations(), [""; 0]);
    }
}

impl Reply {
    #[track_caller]
    fn assert_refused(&self, status: u16, complaint: &str) {
        let fits = self.body["statuscode"] == status && self.body.text("/message").contains(complaint);
        assert!(self.status == status && fits, "{self:?} is not a {status} about {complaint:?}");
    }
}

fn network_requests(networks: &[&str]) -> Value {
    networks.iter().map(|id| json!({"networkid": id, "autoacquire": true})).collect()
}

async fn send(request: RequestBuilder) -> Result<Reply> {
    let response = request.send().await?;
    let (status, text) = (response.status().as_u16(), response.text().await?);
    Ok(Reply { status, body: Object(serde_json::from_str(&text).unwrap_or(Value::Null)) })
}
