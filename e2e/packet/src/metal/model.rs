//! The simulator's settings and records, as tests see them.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

/// A duration that never ends. The state lasts until the test changes it.
pub const HELD: Duration = Duration::MAX;

/// How the simulator behaves. By default every state transition is immediate.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a new device stays `queued`. The reply to a create always says `queued`.
    pub queued: Duration,
    /// How long a device stays `provisioning`.
    pub provisioning: Duration,
    /// How long a deleted device stays `deprovisioning`.
    pub deprovisioning: Duration,
    /// How long a hardware reservation is wiped after its device has been deleted.
    pub wiping: Duration,
    /// Whether a delete of a `queued` or `provisioning` device gives 422, even with `force_delete`.
    pub refuse_delete_while_provisioning: bool,
    /// Whether a create that names a facility gives 422. Users reported this shortly before the service
    /// closed.
    pub refuse_facilities: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            queued: Duration::ZERO,
            provisioning: Duration::ZERO,
            deprovisioning: Duration::ZERO,
            wiping: Duration::ZERO,
            refuse_delete_while_provisioning: true,
            refuse_facilities: false,
        }
    }
}

impl Settings {
    /// Devices stay `queued` or `deprovisioning` until the test changes their state.
    pub fn held() -> Self {
        Self { queued: HELD, provisioning: HELD, deprovisioning: HELD, ..Self::default() }
    }
}

/// A data centre.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The metro's code, such as `da`.
    pub metro: &'static str,
    /// The facility's code, such as `da11`.
    pub facility: &'static str,
}

/// A server.
#[derive(Clone, Debug)]
pub struct Device {
    /// Its UUID.
    pub id: String,
    /// The UUID of its project.
    pub project: String,
    /// Its host name, which need not be unique.
    pub hostname: String,
    /// Its state, as the API names it.
    pub state: String,
    /// The plan's slug.
    pub plan: String,
    /// The operating system's slug.
    pub operating_system: String,
    /// The billing cycle; `hourly` unless the request named one.
    pub billing_cycle: String,
    /// The data centre that it is in.
    pub place: Place,
    /// Its tags.
    pub tags: Vec<String>,
    /// The userdata, as received.
    pub userdata: String,
    /// The iPXE script, if the request named one.
    pub ipxe_script_url: Option<String>,
    /// The hardware reservation that it occupies. `None` for an on-demand server.
    pub reservation: Option<String>,
    /// The public keys that may log in. They come from the request, or else from the project.
    pub ssh_keys: Vec<String>,
    /// Its own addresses, which it gets when it leaves the queue. Elastic IPs are in [`Ip::assignment`].
    pub addresses: Vec<DeviceAddress>,
    /// The address family of each BGP session.
    pub bgp_sessions: Vec<String>,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it entered its state. `None` if a test has pinned the state.
    pub(super) since: Option<Instant>,
    pub(super) lag: Lag,
}

/// An address that came with a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceAddress {
    /// The address, without a prefix length.
    pub address: std::net::IpAddr,
    /// Whether the API calls it public.
    pub public: bool,
}

/// A device that a test adds directly, without an API request.
#[derive(Clone, Debug)]
pub struct DeviceSeed {
    /// Its host name.
    pub hostname: String,
    /// Its tags, which are not validated.
    pub tags: Vec<String>,
    /// The state that it stays in; `active` by default.
    pub state: String,
    /// A facility or metro code; `da` by default.
    pub place: String,
    /// The plan's slug; `c3.small.x86` by default.
    pub plan: String,
    /// The operating system's slug; `ubuntu_22_04` by default.
    pub operating_system: String,
    /// A hardware reservation for it to occupy.
    pub reservation: Option<String>,
    /// The address family of each BGP session.
    pub bgp_sessions: Vec<String>,
    /// When it was created; now by default.
    pub created_at: Timestamp,
}

impl Default for DeviceSeed {
    fn default() -> Self {
        Self {
            hostname: "seeded".into(),
            tags: Vec::new(),
            state: "active".into(),
            place: "da".into(),
            plan: "c3.small.x86".into(),
            operating_system: "ubuntu_22_04".into(),
            reservation: None,
            bgp_sessions: Vec::new(),
            created_at: Timestamp::now(),
        }
    }
}

impl DeviceSeed {
    /// The default device, with these tags.
    pub fn tagged(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: tags.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The ways in which provisioning has been reported to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The device leaves the project, and reading it gives 403.
    Forbidden,
    /// The device leaves the project, and reading it gives 404.
    NotFound,
    /// The device stays, as `failed`, until it is deleted.
    StaysFailed,
}

/// An IP reservation of one address.
#[derive(Clone, Debug)]
pub struct Ip {
    /// Its UUID.
    pub id: String,
    /// The UUID of its project.
    pub project: String,
    /// Its `type`, such as `public_ipv4` or `vrf`.
    pub kind: String,
    /// The address. `None` while a request that exceeds the quota awaits approval.
    pub address: Option<String>,
    /// The metro in which it can be assigned.
    pub metro: &'static str,
    /// The facility, if it was requested by facility.
    pub facility: Option<&'static str>,
    /// Its tags.
    pub tags: Vec<String>,
    /// Its assignment to a device.
    pub assignment: Option<Assignment>,
    /// When it was created.
    pub created_at: Timestamp,
    pub(super) lag: Lag,
}

/// The link between an elastic IP and a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The UUID of the assignment itself.
    pub id: String,
    /// The UUID of the device.
    pub device: String,
}

/// An IP reservation that a test adds directly, without an API request.
#[derive(Clone, Debug)]
pub struct IpSeed {
    /// The type, `public_ipv4` by default. A `vrf` is listed in that type's own format.
    pub kind: String,
    /// A facility or metro code; `da` by default.
    pub place: String,
    /// Its tags, which are not validated.
    pub tags: Vec<String>,
    /// The UUID of a device to assign it to.
    pub assigned_to: Option<String>,
}

impl Default for IpSeed {
    fn default() -> Self {
        Self { kind: "public_ipv4".into(), place: "da".into(), tags: Vec::new(), assigned_to: None }
    }
}

impl IpSeed {
    /// The default elastic IP, with these tags.
    pub fn tagged(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: tags.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// A project's BGP configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BgpConfig {
    /// `requested`, `enabled` or `disabled`.
    pub status: String,
    /// `local` or `global`.
    pub deployment_type: String,
    /// The project's autonomous system number.
    pub asn: u32,
    /// The session password.
    pub md5: Option<String>,
    /// The reason given in the request.
    pub use_case: Option<String>,
}

impl Default for BgpConfig {
    fn default() -> Self {
        Self {
            status: "enabled".into(),
            deployment_type: "local".into(),
            asn: 65000,
            md5: None,
            use_case: None,
        }
    }
}

/// Whether a hardware reservation can take a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservationState {
    /// A device can be created on it.
    Free,
    /// A device occupies it.
    InUse,
    /// Its last device was deleted, and its disks are still being wiped.
    Wiping,
}

pub(super) struct Reservation {
    pub id: String,
    pub project: String,
    pub plan: String,
    pub place: Place,
    pub state: ReservationState,
    /// When wiping began. `None` if a test has pinned the state.
    pub since: Option<Instant>,
}

pub(super) struct Project {
    pub ssh_keys: Vec<String>,
    pub ip_quota: usize,
    pub bgp: Option<BgpConfig>,
}

/// Keeps a new record out of lists for a while.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lag {
    from: Instant,
    length: Duration,
}

impl Lag {
    pub fn new(length: Duration) -> Self {
        Self { from: Instant::now(), length }
    }

    pub fn none() -> Self {
        Self::new(Duration::ZERO)
    }

    pub fn is_over(self) -> bool {
        self.from.elapsed() >= self.length
    }
}
