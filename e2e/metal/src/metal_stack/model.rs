//! The simulator's state, as tests read and change it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::authentication::Access;

/// The provisioning events between allocation and service, in order.
pub(super) const BOOT_EVENTS: [&str; 4] = ["Waiting", "Installing", "Booting New Kernel", "Phoned Home"];

/// How the simulator behaves. [`Simulator::set`](super::Simulator::set) changes it on the way.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The machines of each size. Read only at the start.
    pub machines: usize,
    /// How firewalls that are allocated from now on will boot.
    pub boot: Boot,
    /// From allocation to `Phoned Home`.
    pub boot_time: Duration,
    /// How long the allocation of a firewall takes. Searches miss the firewall meanwhile.
    pub allocation_time: Duration,
    /// How long a freed machine keeps its IPs.
    pub release_time: Duration,
    /// How long a freed machine stays out of the pool.
    pub reclaim_time: Duration,
    /// The most firewalls that a project may have.
    pub quota: Option<usize>,
    /// The most private networks that a partition may have, if its super network has room for them.
    pub private_networks: usize,
    /// Whether new private networks get an IPv6 prefix too, which is listed first.
    pub dual_stack: bool,
    /// Whether IPs and networks are freed by `POST` and not by `DELETE`, as before April 2022.
    pub frees_by_post: bool,
    /// What a client with the right credentials may do.
    pub access: Access,
    /// How far the server's clock is ahead when it judges a signature's age.
    pub clock_lead: SignedDuration,
    /// A Swagger file to check the traffic against, in place of upstream's. Read only at the start.
    pub description: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            machines: 5,
            boot: Boot::Normal,
            boot_time: Duration::ZERO,
            allocation_time: Duration::ZERO,
            release_time: Duration::from_millis(100),
            reclaim_time: Duration::ZERO,
            quota: None,
            private_networks: 64,
            dual_stack: false,
            frees_by_post: false,
            access: Access::Granted,
            clock_lead: SignedDuration::ZERO,
            description: None,
        }
    }
}

/// How a firewall boots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boot {
    /// It phones home.
    Normal,
    /// It gets no further than `Installing`.
    Stuck,
    /// After `Booting New Kernel` it is `PXE Booting` again, which sets `crash_loop`.
    CrashLoop,
}

/// A piece of hardware, which outlasts its allocations. So does its log.
pub(super) struct Machine {
    pub id: String,
    pub size: &'static str,
    /// Oldest first.
    pub log: Vec<(&'static str, Timestamp)>,
    pub firewall: Option<Firewall>,
    pub freed: Option<Instant>,
    /// Only phoning home or a free clears it. An allocation does not.
    pub is_in_crash_loop: bool,
}

/// The event that the server takes for a crash, unless it follows a free.
pub(super) const RESTART_EVENT: &str = "PXE Booting";

/// One allocation of a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Firewall {
    /// The machine's ID, which later allocations have too.
    pub id: String,
    /// The machine's size.
    pub size: String,
    /// As requested.
    pub name: String,
    /// As requested.
    pub hostname: String,
    /// As requested.
    pub project: String,
    /// The full ID that the requested image resolved to.
    pub image: String,
    /// As requested; replies add the server's own.
    pub tags: Vec<String>,
    /// As requested.
    pub ssh_keys: Vec<String>,
    /// As requested.
    pub user_data: String,
    /// The requested networks, and the underlay.
    pub networks: Vec<Attachment>,
    /// When it was allocated, as replies have it.
    pub created: Timestamp,
    /// How it boots. A change takes it on from where it is.
    pub boot: Boot,
    /// `Alive`, `Dead` or `Unknown`.
    pub liveliness: &'static str,
    /// Whether a free is refused.
    pub is_locked: bool,
    /// JSON pointers to what replies leave out, such as `/size`.
    pub omitted: Vec<&'static str>,
    pub(super) allocated: Instant,
    pub(super) allocation_time: Duration,
    /// An index into [`BOOT_EVENTS`].
    pub(super) stage: usize,
}

impl Firewall {
    /// Its latest provisioning event.
    pub fn last_event(&self) -> &'static str {
        BOOT_EVENTS[self.stage]
    }

    /// Whether it has booted to the end.
    pub fn has_phoned_home(&self) -> bool {
        self.stage == BOOT_EVENTS.len() - 1
    }

    /// Its attachments of the type `external`.
    pub fn external_networks(&self) -> impl Iterator<Item = &Attachment> {
        self.networks.iter().filter(|attachment| attachment.type_ == "external")
    }
}

/// A firewall's place in a network.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// The network's ID.
    pub network: String,
    /// Such as `external` or `privateprimaryunshared`.
    pub type_: &'static str,
    /// One for each address family.
    pub ips: Vec<String>,
}

/// A network. What does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(clippy::struct_excessive_bools, reason = "the server keeps them as independent flags")]
pub struct Network {
    /// Its ID.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: String,
    /// Its project.
    pub project: String,
    /// Its partition.
    pub partition: String,
    /// One for each address family.
    pub prefixes: Vec<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// The super network that it was cut from, which makes it private.
    pub parent: String,
    /// Whether private networks are cut from it.
    pub is_super: bool,
    /// Whether it is a partition's underlay.
    pub is_underlay: bool,
    /// Whether other projects may attach to it.
    pub is_shared: bool,
    /// Whether it has no IP left.
    pub is_full: bool,
}

/// An allocated address.
#[derive(Clone, Debug, PartialEq)]
pub struct Ip {
    /// In canonical form.
    pub address: String,
    /// Its network's ID.
    pub network: String,
    /// Its project.
    pub project: String,
    /// Whether its type is `static`, and not `ephemeral`.
    pub is_static: bool,
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// When the machine that holds it was freed.
    pub(super) abandoned: Option<Instant>,
}
