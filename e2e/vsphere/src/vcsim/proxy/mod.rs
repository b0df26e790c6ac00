//! The proxy in front of vcsim. It records calls, injects faults, and adds the behaviour of a vCenter that
//! vcsim lacks.

pub mod guest;
pub mod listener;
mod policies;
mod reading;
pub mod sessions;
pub mod tasks;
mod updates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Result, bail};
use http::StatusCode;
use keelson_harness::fault::Effect;
use keelson_harness::fault_proxy::ProxyLink;
use keelson_harness::lock;

use self::policies::Storage;
use self::sessions::Session;
use self::tasks::{Rule, Task};
use self::updates::Watches;
use super::Settings;
use super::admin::Admin;
use super::call::{Call, Method};
use super::fault::{Injected, MethodFault, Outcome};
use super::schema::SoapRequest;
use super::wire::{Reply, Request, VIM, Wire};
use super::xml::{Ref, Xml};

pub struct Proxy {
    pub admin: Admin,
    pub wire: Arc<Wire>,
    pub fault_proxy_link: ProxyLink,
    state: Mutex<State>,
    /// Held while a task starts or ends, so that the check for a duplicate name and the clone are atomic.
    task_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub log: Vec<Call>,
    /// The SOAP requests that have not been checked against the schema yet.
    pub unchecked: Vec<SoapRequest>,
    pub faults: Vec<Injected>,
    /// The errors of the proxy's own calls to vcsim.
    pub errors: Vec<String>,
    pub passwords: BTreeMap<String, String>,
    pub sessions: Vec<Session>,
    pub rules: Vec<Rule>,
    pub tasks: BTreeMap<Ref, Task>,
    /// The objects that clients cannot see: those that scenarios hid, and the real vcsim tasks behind slow
    /// tasks.
    pub hidden: BTreeSet<Ref>,
    /// The power-on time of each guest that has not booted yet.
    pub booting: BTreeMap<Ref, Instant>,
    pub vms_cloned: usize,
    pub storage: Storage,
    /// The privileges that the account lacks on each object.
    pub withheld: BTreeMap<Ref, Vec<String>>,
    watches: Watches,
}

impl Proxy {
    pub fn new(admin: Admin, wire: Arc<Wire>, settings: Settings) -> Self {
        let state = Mutex::new(State { settings, ..State::default() });
        Self {
            admin,
            wire,
            fault_proxy_link: ProxyLink::default(),
            state,
            task_lock: tokio::sync::Mutex::default(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// An error closes the connection without a reply.
    async fn answer(self: Arc<Self>, mut call: Call, request: Request) -> Result<Reply> {
        let (fault, entry) = {
            let mut state = self.state();
            let fault = state.faults.iter().find(|fault| fault.claims(&call)).cloned();
            call.faulted = fault.is_some();
            if !request.target.starts_with("/rest/") {
                let (action, body) = (call.header("soapaction"), String::from_utf8_lossy(&request.body));
                state.unchecked.push(SoapRequest { action: action.into(), body: body.into() });
            }
            state.log.push(call.clone());
            (fault, state.log.len() - 1)
        };
        let reply = match &fault {
            None => self.work(&call, request).await?,
            Some(fault) => self.faulty_reply(&call, request, fault).await?,
        };
        self.state().log[entry].status = Some(reply.status.as_u16());
        Ok(reply)
    }

    async fn faulty_reply(
        self: &Arc<Self>,
        call: &Call,
        request: Request,
        fault: &Injected,
    ) -> Result<Reply> {
        let (outcome, mut body) = match fault.effect() {
            Effect::Instead(outcome) => (outcome, Xml::new("Response").to_envelope(VIM).into()),
            Effect::AfterWork(outcome) => (outcome, self.work(call, request).await?.body),
            Effect::HoldReply => {
                let reply = self.work(call, request).await?;
                fault.count_hit();
                fault.cleared().await;
                return Ok(reply);
            }
        };
        fault.count_hit();
        Ok(match outcome {
            Outcome::Fault(fault) => Reply::fault(fault),
            Outcome::NotAuthenticated if call.is_soap() => {
                Reply::fault(&MethodFault::new("NotAuthenticated", "The session is not authenticated."))
            }
            Outcome::NotAuthenticated => Reply::rest_unauthenticated(),
            Outcome::Http(status) => {
                let page = format!("<html><body><h1>{status}</h1></body></html>");
                Reply::new(StatusCode::from_u16(*status)?, "text/html", page)
            }
            Outcome::Json(status, body) => {
                Reply::new(StatusCode::from_u16(*status)?, "application/json", body.to_string())
            }
            Outcome::Xml(text) => Reply::new(StatusCode::OK, "text/xml", text.clone()),
            Outcome::Unreadable => {
                let format = if call.is_soap() { "text/xml" } else { "application/json" };
                Reply::new(StatusCode::OK, format, body.split_to(body.len() / 2))
            }
            Outcome::Cut => bail!("cut by a fault"),
            Outcome::Hang => {
                fault.cleared().await;
                bail!("cut by a fault")
            }
        })
    }

    async fn work(self: &Arc<Self>, call: &Call, request: Request) -> Result<Reply> {
        let reply = if call.method == Method::WaitForUpdatesEx {
            self.wait_for_updates(call, request).await
        } else {
            // Spawn a tokio task, so that the work finishes even if the client disconnects.
            let (proxy, call) = (Arc::clone(self), call.clone());
            tokio::spawn(async move { proxy.dispatch(&call, request).await }).await?
        };
        reply.inspect_err(|error| self.record_error(&call.name, error))
    }

    async fn dispatch(self: &Arc<Self>, call: &Call, request: Request) -> Result<Reply> {
        if let Some(hidden) = self.hidden_subject(call) {
            let message = "The object has already been deleted or has not been completely created";
            let fault = MethodFault::new("ManagedObjectNotFound", message);
            return Ok(Reply::fault(&fault.with(Xml::new("obj").naming(&hidden))));
        }
        match call.method {
            _ if call.is_task() => self.start_task(call, request).await,
            Method::RetrieveServiceContent => self.wire.send(request).await?.edit(VIM, |content| {
                content.set_text("returnval/about/version", &self.state().settings.version);
            }),
            Method::Login | Method::RestLogin => self.log_in(call, request).await,
            Method::Logout | Method::RestLogout => self.log_out(call, request).await,
            Method::ShutdownGuest => self.shut_down_guest(call, request).await,
            Method::CreateFilter | Method::DestroyPropertyFilter | Method::CancelWaitForUpdates => {
                self.change_watch(call, request).await
            }
            Method::PbmCheckRequirements => self.check_requirements(call, request).await,
            Method::PbmQueryAssociatedProfiles => self.associated_profiles(call, request).await,
            Method::GenerateKey => self.generate_key(call, request).await,
            Method::HasPrivilegeOnEntity => self.wire.send(request).await?.edit(VIM, |answers| {
                let entity = call.xml.reference("entity").unwrap_or_default();
                let withheld = self.state().withheld.get(&entity).cloned().unwrap_or_default();
                for (answer, privilege) in answers.children.iter_mut().zip(call.xml.texts("privId")) {
                    answer.text = withheld.iter().all(|it| it != privilege).to_string();
                }
            }),
            Method::RetrieveProperties | Method::RetrievePropertiesEx => self.retrieve(call, request).await,
            _ if call.name.starts_with("Find") => {
                self.wire.send(request).await?.edit(VIM, |found| self.state().remove_hidden(found))
            }
            _ => self.wire.send(request).await,
        }
    }

    fn hidden_subject(&self, call: &Call) -> Option<Ref> {
        let subjects = ["_this", "specSet/objectSet/obj"].into_iter().flat_map(|path| call.xml.all(path));
        let state = self.state();
        subjects.filter_map(|subject| subject.reference("")).find(|subject| state.hidden.contains(subject))
    }

    fn record_error(&self, during: &str, error: &anyhow::Error) {
        self.state().errors.push(format!("{during}: {error:#}"));
    }
}
