//! A vCenter for tests: VMware's simulator, vcsim, behind a TLS proxy that records calls and injects faults.
//!
//! The proxy also adds what vcsim lacks: tasks that take time, unique VM names, accounts, guests that boot,
//! storage policies and keys. Those parts follow the API reference. None has been compared with a real
//! vCenter.
//!
//! ```no_run
//! use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, Settings, Vcenter};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let vcenter = Vcenter::start(Settings::default()).await?;
//! let clone = vcenter.hold_tasks(Calls::to(Method::CloneVm));
//! vcenter.inject(Calls::to(Method::CloneVm).times(1).after_work(Outcome::Cut));
//! // Run a controller against `vcenter.server()`.
//! clone.wait_for_tasks(1).await?;
//! clone.release().await?;
//! assert_eq!(vcenter.vms().await?.len(), 1);
//! # Ok(()) }
//! ```

mod admin;
mod call;
mod fault;
mod proxy;
mod schema;
mod wire;
mod xml;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{self, Algorithm};
pub use keelson_harness::Presence;
use keelson_harness::fault_proxy::FaultProxy;
use tokio::task::JoinSet;

pub use self::admin::{Admin, Module, Vm, VmSeed};
pub use self::call::{Call, Method};
pub use self::fault::{Calls, Fault, Injected, MethodFault, Outcome};
use self::proxy::Proxy;
use self::proxy::listener::Listener;
pub use self::proxy::sessions::Session;
pub use self::proxy::tasks::HeldTasks;
use self::proxy::tasks::TaskBehaviour;
pub use self::schema::{SoapRequest, schema_violations};
use self::wire::Server;
pub use self::xml::{Ref, Xml};

/// The account that exists from the start.
pub const USERNAME: &str = "capv@vsphere.local";
/// That account's initial password.
pub const PASSWORD: &str = "vcenter-password-5d1c8e72a94b";
/// The account under which vCenter's events list what a scenario does through [`Admin`].
pub const ADMINISTRATOR: &str = wire::USERNAME;
/// The first datacenter.
pub const DATACENTER: &str = "DC0";
/// That datacenter's folder for VMs.
pub const FOLDER: &str = "/DC0/vm";
/// That datacenter's first compute cluster, which has three hosts.
pub const COMPUTE_CLUSTER: &str = "/DC0/host/DC0_C0";
/// That cluster's resource pool.
pub const RESOURCE_POOL: &str = "/DC0/host/DC0_C0/Resources";
/// The resource pool of a host that is in no cluster.
pub const STANDALONE_POOL: &str = "/DC0/host/DC0_H0/Resources";
/// The first datastore.
pub const DATASTORE: &str = "LocalDS_0";
/// A standard network.
pub const NETWORK: &str = "VM Network";
/// A distributed port group.
pub const PORT_GROUP: &str = "DC0_DVPG0";
/// One of the built-in storage policies.
pub const STORAGE_POLICY: &str = "vSAN Default Storage Policy";
/// A template in [`FOLDER`], with one disk of 20 GiB, one snapshot named `base`, and no NIC.
pub const TEMPLATE: &str = "node-template";

/// How a vCenter is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `about.version`. It can be any text.
    pub version: String,
    /// `about.apiVersion`.
    pub api_version: String,
    /// The number of datacenters. They are called `DC0`, `DC1` and so on.
    pub datacenters: usize,
    /// The number of compute clusters in each datacenter. They are called `DC0_C0`, `DC0_C1` and so on.
    pub compute_clusters: usize,
    /// The number of datastores. They are called `LocalDS_0`, `LocalDS_1` and so on.
    pub datastores: usize,
    /// The number of opaque networks. They are called `DC0_NSX0` and so on.
    pub opaque_networks: usize,
    /// The number of NSX port groups. They are called `DC0_NSXPG0` and so on.
    pub nsx_port_groups: usize,
    /// The time from a client's power-on until the guest reports Tools and an address. `None` means never.
    pub boot_time: Option<Duration>,
    /// Guests acknowledge `ShutdownGuest`, and keep running.
    pub guests_ignore_shutdown: bool,
    /// A clone may take a name that its folder already has.
    pub allow_duplicate_names: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: "7.0.3".to_owned(),
            api_version: "7.0.3.0".to_owned(),
            datacenters: 1,
            compute_clusters: 1,
            datastores: 1,
            opaque_networks: 0,
            nsx_port_groups: 0,
            boot_time: Some(Duration::ZERO),
            guests_ignore_shutdown: false,
            allow_duplicate_names: false,
        }
    }
}

/// A running vCenter, which stops when it is dropped. It dereferences to its [`Admin`].
pub struct Vcenter {
    listener: Listener,
    proxy: Arc<Proxy>,
    _guests: JoinSet<()>,
    vcsim: Server,
}

impl Vcenter {
    /// Starts with [`TEMPLATE`] and no VM.
    pub async fn start(settings: Settings) -> Result<Self> {
        let vcsim = Server::start(&settings).await?;
        let admin = Admin::log_in(Arc::clone(&vcsim.wire)).await?;
        admin.add_template(&VmSeed { snapshots: vec!["base".to_owned()], ..VmSeed::named(TEMPLATE) }).await?;
        let proxy = Arc::new(Proxy::new(admin, Arc::clone(&vcsim.wire), settings));
        let mut guests = JoinSet::new();
        guests.spawn(proxy::guest::boot_guests(Arc::clone(&proxy)));
        let vcenter = Self { listener: Listener::reserve()?, proxy, _guests: guests, vcsim };
        vcenter.set_password(USERNAME, PASSWORD);
        vcenter.set_presence(Presence::Up).await?;
        Ok(vcenter)
    }

    /// The proxy's `host:port`.
    pub fn server(&self) -> String {
        self.listener.address.to_string()
    }

    /// The proxy's certificate, in DER. The first is self-signed.
    pub fn certificate(&self) -> Vec<u8> {
        self.listener.certificate()
    }

    /// Closes every connection, and serves a new certificate from its [CA](Self::authority).
    pub async fn renew_certificate(&self) -> Result<()> {
        self.listener.renew_certificate()?;
        self.set_presence(Presence::Up).await
    }

    /// The CA of renewed certificates, in PEM.
    pub fn authority(&self) -> String {
        self.listener.authority()
    }

    /// The SHA-1 of the certificate, as vSphere shows it.
    pub fn thumbprint_sha1(&self) -> String {
        self.thumbprint(&digest::SHA1_FOR_LEGACY_USE_ONLY)
    }

    /// The SHA-256 of the certificate, as vSphere shows it.
    pub fn thumbprint_sha256(&self) -> String {
        self.thumbprint(&digest::SHA256)
    }

    /// Starts or ends an outage. The port stays the same.
    pub async fn set_presence(&self, presence: Presence) -> Result<()> {
        self.listener.set_presence(presence, &self.proxy).await
    }

    /// Changes the version, the guests' behaviour or the rule on duplicate names. The inventory's settings
    /// apply only at the start.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.proxy.state().settings);
    }

    /// Sends every request through the fault proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        self.proxy.fault_proxy_link.connect(proxy);
    }

    /// Injects a fault. If several faults match a call, the one that was injected first applies.
    pub fn inject(&self, fault: Fault) -> Injected {
        let injected = Injected::new(fault);
        self.proxy.state().faults.push(injected.clone());
        injected
    }

    /// [Clears](Injected::clear) every fault.
    pub fn clear_faults(&self) {
        self.proxy.state().faults.drain(..).for_each(|fault| fault.clear());
    }

    /// Holds the tasks of these calls, which must be on VMs or compute clusters. A held task reads as
    /// running, and has no effect until it is released. The calls themselves are answered at once, unless a
    /// fault says otherwise.
    pub fn hold_tasks(&self, calls: Calls) -> HeldTasks {
        HeldTasks::new(&self.proxy, calls)
    }

    /// The tasks of these calls run for this long before they take effect.
    pub fn slow_tasks(&self, calls: Calls, time: Duration) -> Injected {
        self.proxy.add_rule(calls, TaskBehaviour::Takes(time)).1
    }

    /// The tasks of these calls end in an error at once.
    pub fn fail_tasks(&self, calls: Calls, fault: MethodFault) -> Injected {
        self.proxy.add_rule(calls, TaskBehaviour::Fails(fault)).1
    }

    /// The calls whose tasks are running.
    pub fn running_tasks(&self) -> Vec<Call> {
        self.proxy
            .state()
            .tasks
            .values()
            .filter(|task| task.is_running())
            .map(|task| task.call.clone())
            .collect()
    }

    /// Every call so far, in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.proxy.state().log.clone()
    }

    /// The calls so far to one method, failed ones included.
    pub fn calls_to(&self, method: Method) -> Vec<Call> {
        self.proxy.state().log.iter().filter(|call| call.method == method).cloned().collect()
    }

    /// The mutating calls so far.
    pub fn changes(&self) -> Vec<Call> {
        self.proxy.state().log.iter().filter(|call| call.is_mutating()).cloned().collect()
    }

    /// How many clones have succeeded, whether or not they still exist.
    pub fn vms_cloned(&self) -> usize {
        self.proxy.state().vms_cloned
    }

    /// Adds an account or changes its password. Open sessions stay open.
    pub fn set_password(&self, username: &str, password: &str) {
        self.proxy.state().passwords.insert(username.to_owned(), password.to_owned());
    }

    /// The current password of every account, and the ID of every open REST session. SOAP session IDs are
    /// left out: vcsim puts them into the references of collectors and views, which errors may name.
    pub fn secrets(&self) -> Vec<String> {
        let state = self.proxy.state();
        let rest = state.sessions.iter().filter(|session| !session.is_soap);
        state.passwords.values().chain(rest.map(|session| &session.id)).cloned().collect()
    }

    /// The open sessions of clients, oldest first.
    pub fn sessions(&self) -> Vec<Session> {
        self.proxy.state().sessions.clone()
    }

    /// Ends every session of a client, as a restart of vCenter does.
    pub async fn terminate_sessions(&self) -> Result<()> {
        self.proxy.terminate_sessions().await
    }

    /// Hides a VM or a task from clients. A real vCenter does that to a VM during a storage outage, and to an
    /// old task.
    pub fn hide(&self, object: &Ref) {
        self.proxy.state().hidden.insert(object.clone());
    }

    /// Undoes [`Self::hide`].
    pub fn reveal(&self, object: &Ref) {
        self.proxy.state().hidden.remove(object);
    }

    /// Makes vCenter report that the account lacks these privileges on an object. It enforces none.
    pub fn withhold_privileges(&self, object: &Ref, privileges: &[&str]) {
        self.proxy
            .state()
            .withheld
            .insert(object.clone(), privileges.iter().map(ToString::to_string).collect());
    }

    /// Makes these datastores, and no others, fail every storage policy.
    pub fn set_incompatible_datastores(&self, datastores: &[Ref]) {
        self.proxy.state().storage.incompatible =
            datastores.iter().map(|datastore| datastore.id.clone()).collect();
    }

    /// The ID of the storage policy that clients gave to each VM (`vm-12`) and disk (`vm-12:2000`).
    pub fn storage_policies(&self) -> BTreeMap<String, String> {
        self.proxy.state().storage.policies.clone()
    }

    /// Adds a key provider.
    pub fn add_key_provider(&self, name: &str) {
        self.proxy.state().storage.keys.entry(name.to_owned()).or_default();
    }

    /// The IDs of the keys that a provider has generated.
    pub fn keys(&self, provider: &str) -> Vec<String> {
        self.proxy.state().storage.keys.get(provider).cloned().unwrap_or_default()
    }

    /// Fails if vcsim has exited, or has failed to handle a call.
    pub fn ensure_sound(&self) -> Result<()> {
        self.vcsim.process.ensure_running()?;
        let errors = self.proxy.state().errors.join("\n");
        let log = self.vcsim.process.log()?;
        let panics: Vec<_> = log.lines().skip_while(|line| !line.contains("panic")).take(30).collect();
        ensure!(errors.is_empty(), "vcsim failed:\n{errors}\n{}", panics.join("\n"));
        Ok(())
    }

    /// Fails if a SOAP request that has arrived since the last check breaks VMware's schema.
    pub async fn ensure_valid_requests(&self) -> Result<()> {
        let requests = std::mem::take(&mut self.proxy.state().unchecked);
        let violations = Vec::from_iter(schema_violations(requests).await?);
        ensure!(violations.is_empty(), "a vCenter would refuse these requests:\n{}", violations.join("\n"));
        Ok(())
    }

    fn thumbprint(&self, algorithm: &'static Algorithm) -> String {
        let sum = digest::digest(algorithm, &self.certificate());
        sum.as_ref().iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":")
    }
}

impl Deref for Vcenter {
    type Target = Admin;

    fn deref(&self) -> &Admin {
        &self.proxy.admin
    }
}
