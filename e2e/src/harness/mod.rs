//! A real Kubernetes control plane, and built providers running against it. Knows no provider.

mod api;
pub mod api_fault;
mod api_proxy;
mod audit;
pub mod compatibility;
mod control_plane;
mod controller;
pub mod fault;
pub(crate) mod https;
mod installation;
pub mod leash;
pub mod manifests;
mod object;
pub(crate) mod openapi;
pub(crate) mod plain_http;
pub mod pod;
mod process;
pub mod programs;
mod scenario;
mod scene;
mod wait;
pub mod witness;

pub use api::{Api, Handle, Kind, ensure_refused};
pub(crate) use api::{is_conflict, unless_absent};
pub use api_proxy::ApiProxy;
pub use audit::ApiCall;
pub(crate) use control_plane::reserve_port;
pub use control_plane::{ControlPlane, Identity};
pub use controller::Controller;
pub use https::Presence;
pub use installation::{Installation, Provider};
pub use object::{Condition, Event, Object, merge};
pub use process::{Output, Process};
pub use scenario::{Fixture, Scenario};
pub use scene::Scene;
pub use wait::{consistently, eventually};
