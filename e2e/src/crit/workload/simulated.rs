//! A stand-in for a workload cluster's API server, which starts at once.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::store::Store;
use crate::harness::api_fault::{Faults, crossing, json_response};
use crate::harness::fault_proxy::{Inlet, Side};
use crate::harness::https::{Request, Response};
use crate::harness::{Api, ApiCall, Object};
use crate::lock;

#[derive(Default)]
pub struct Simulated {
    pub faults: Faults,
    pub inlet: Inlet,
    pub calls: Mutex<Vec<ApiCall>>,
    /// The secret part of every bootstrap token that came over the network.
    pub tokens: Mutex<Vec<String>>,
    store: Mutex<Store>,
}

impl Simulated {
    /// A way in that goes past the network, the faults and the log.
    pub fn api(self: &Arc<Self>) -> Api {
        let server = Arc::clone(self);
        let service = tower::service_fn(move |request| Arc::clone(&server).answer_directly(request));
        Api::new(kube::Client::new(service, "default"))
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Result<Response> {
        self.inlet.pass(crossing(Side::Far, &request), self.serve(&request)).await
    }

    async fn serve(&self, request: &Request) -> Result<Response> {
        let call = ApiCall::of(request);
        let entry = {
            let mut calls = lock(&self.calls);
            calls.push(call.clone());
            calls.len() - 1
        };
        let work = async {
            let (code, body) = lock(&self.store).answer(request);
            let body = Object(body);
            if call.verb == "create" {
                lock(&self.tokens).extend(body.secret_value("token-secret").ok());
            }
            json_response(code, &body)
        };
        let response = self.faults.around(&call, work).await?;
        lock(&self.calls)[entry].code = response.status().as_u16().into();
        Ok(response)
    }

    async fn answer_directly(
        self: Arc<Self>,
        request: http::Request<kube::client::Body>,
    ) -> Result<Response> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let (code, body) = lock(&self.store).answer(&request);
        json_response(code, &body)
    }
}
