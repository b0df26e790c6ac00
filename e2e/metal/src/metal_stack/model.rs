//! The simulator's state, as tests read and change it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::authentication::Access;

/// The provisioning events between allocation and service, in order.
pub(super) const BOOT_EVENTS: [&str; 4] = ["Waiting", "Installing", "Booting New Kernel", "Phoned Home"];

/// How the simulator behaves. [`Simulator::set`](super::Simulator::set) changes the settings while it runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of machines of each size. It is read only at the start.
    pub machines: usize,
    /// How firewalls that are allocated from now on will boot.
    pub boot: Boot,
    /// The time from allocation to `Phoned Home`.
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
    /// How far the server's clock is ahead when it checks the age of a signature.
    pub clock_lead: SignedDuration,
    /// A Swagger file to check the traffic against, instead of upstream's. It is read only at the start.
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

/// A piece of hardware. The machine and its event log outlive each allocation.
pub(super) struct Machine {
    pub id: String,
    pub size: &'static str,
    /// Oldest first.
    pub log: Vec<(&'static str, Timestamp)>,
    pub firewall: Option<Firewall>,
    pub freed: Option<Instant>,
    /// The flag is cleared when the machine phones home or is freed. An allocation does not clear it.
    pub is_in_crash_loop: bool,
}

/// The event that the server treats as a crash, unless the machine has just been freed.
pub(super) const RESTART_EVENT: &str = "PXE Booting";

/// One allocation of a machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Firewall {
    /// The machine's ID. Later allocations of the machine have the same ID.
    pub id: String,
    /// The machine's size.
    pub size: String,
    /// The requested name.
    pub name: String,
    /// The requested host name.
    pub hostname: String,
    /// The requested project.
    pub project: String,
    /// The full ID that the requested image resolved to.
    pub image: String,
    /// The requested tags. Replies also show the server's own tags.
    pub tags: Vec<String>,
    /// The requested SSH keys.
    pub ssh_keys: Vec<String>,
    /// The requested user data.
    pub user_data: String,
    /// The requested networks, and the underlay.
    pub networks: Vec<Attachment>,
    /// The allocation time that replies show.
    pub created: Timestamp,
    /// How it boots. After a change, the boot continues from its current stage.
    pub boot: Boot,
    /// `Alive`, `Dead` or `Unknown`.
    pub liveliness: &'static str,
    /// Whether a free is refused.
    pub is_locked: bool,
    /// JSON pointers to the fields that replies leave out, such as `/size`.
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

    /// Whether it has finished booting.
    pub fn has_phoned_home(&self) -> bool {
        self.stage == BOOT_EVENTS.len() - 1
    }

    /// Its attachments of the type `external`.
    pub fn external_networks(&self) -> impl Iterator<Item = &Attachment> {
        self.networks.iter().filter(|attachment| attachment.type_ == "external")
    }
}

/// A firewall's attachment to a network.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// The network's ID.
    pub network: String,
    /// Such as `external` or `privateprimaryunshared`.
    pub type_: &'static str,
    /// The firewall's addresses in the network, one for each address family.
    pub ips: Vec<String>,
}

/// A network. Fields that do not apply are empty.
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
    /// Its prefixes, one for each address family.
    pub prefixes: Vec<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// The super network that it was allocated from. A network with a parent is private.
    pub parent: String,
    /// Whether private networks are allocated from it.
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
    /// The address, in canonical form.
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
    pub(super) released_at: Option<Instant>,
}
