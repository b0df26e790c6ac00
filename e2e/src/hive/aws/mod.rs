//! EC2 and STS: moto, behind a front that checks keys and roles, records calls and takes faults.

mod call;
mod front;
mod moto;
mod network;
mod xml;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::call::{Call, Calls, Outcome};
use self::front::Front;
use self::moto::Moto;
pub use self::network::{Account, Vpc};
use crate::harness::fault::{Fault, Injected};
use crate::lock;

/// The region of every cluster. moto gives it the zones a, b and c.
pub const REGION: &str = "us-east-2";
/// How the ID of each refused request begins.
pub const REQUEST_ID: &str = "7a62c49f-347e";

/// One scenario's endpoint for both services. Dropping it stops it.
pub struct Aws {
    /// The account that clusters are in, unless a scenario says otherwise.
    pub account: Account,
    url: String,
    front: Arc<Front>,
    _serving: JoinSet<std::io::Result<()>>,
}

/// An access key that is valid nowhere else.
#[derive(Clone, Debug)]
pub struct Key {
    /// What requests are signed under.
    pub id: String,
    /// What they are signed with.
    pub secret: String,
}

impl Key {
    /// The `stringData` of a Secret that holds it.
    pub fn as_data(&self) -> Value {
        json!({"aws_access_key_id": self.id, "aws_secret_access_key": self.secret})
    }

    /// Its lines in a profile of an AWS config file.
    pub fn as_settings(&self) -> String {
        format!("aws_access_key_id = {}\naws_secret_access_key = {}\n", self.id, self.secret)
    }
}

impl Aws {
    pub(super) async fn start() -> Result<Self> {
        let front = Arc::new(Front { moto: Moto::connect().await?, books: Mutex::default() });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let router = Router::new().fallback(front::answer).with_state(Arc::clone(&front));
        let mut serving = JoinSet::new();
        serving.spawn(axum::serve(listener, router).into_future());
        Ok(Self { account: Account::new(&front.moto), url, front, _serving: serving })
    }

    /// The endpoint.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Another account.
    pub fn new_account(&self) -> Account {
        Account::new(&self.front.moto)
    }

    /// A new key for an account.
    pub fn key(&self, account: &Account) -> Key {
        let mut books = lock(&self.front.books);
        let number = books.secrets.len();
        let key =
            Key { id: format!("AKIAFAKE{number:012}"), secret: format!("not-a-real-secret-{number:04}") };
        books.keys.insert(key.id.clone(), Some(account.id.clone()));
        books.secrets.push(key.secret.clone());
        key
    }

    /// Refuses the key from now on.
    pub fn revoke(&self, key: &Key) {
        lock(&self.front.books).keys.remove(&key.id);
    }

    /// The ARN of a new role in an account. Any valid key may assume it, given the external ID.
    pub fn role(&self, account: &Account, external_id: Option<&str>) -> String {
        let roles = &mut lock(&self.front.books).roles;
        let arn = format!("arn:aws:iam::{}:role/role-{}", account.id, roles.len());
        roles.insert(arn.clone(), external_id.map(String::from));
        arn
    }

    /// Lists a zone whose type is `local-zone` or `wavelength-zone` too. It can have no subnet.
    pub fn add_edge_zone(&self, name: &str, type_: &str) {
        lock(&self.front.books).edge_zones.push((name.to_owned(), type_.to_owned()));
    }

    /// Answers with this many subnets, route tables or groups at a time.
    pub fn set_page_size(&self, size: usize) {
        lock(&self.front.books).page_size = Some(size);
    }

    /// Arms a fault. Of several that match a request, the earliest armed applies.
    pub fn inject(&self, fault: Fault<Call>) -> Injected<Call> {
        let injected = Injected::new(fault);
        lock(&self.front.books).faults.push(injected.clone());
        injected
    }

    /// Every request of the controller, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        lock(&self.front.books).calls.clone()
    }

    /// Those of [`Self::calls`] that have this action.
    pub fn calls_to(&self, action: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.action == action).collect()
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        lock(&self.front.books).secrets.clone()
    }

    /// moto enforces no IAM policy.
    pub(super) fn ensure_only_expected_calls(&self) -> Result<()> {
        match self.calls().into_iter().find(|call| !call::ACTIONS.contains(&call.action.as_str())) {
            Some(call) => bail!("the controller asked AWS for {call:?}"),
            None => Ok(()),
        }
    }
}
