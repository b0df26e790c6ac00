//! A real Kubernetes control plane, and built providers running against it. Knows no provider.

mod api;
mod audit;
pub mod compatibility;
mod control_plane;
mod controller;
pub mod fault;
mod installation;
pub mod leash;
pub mod manifests;
mod object;
mod process;
pub mod programs;
mod scenario;
mod scene;
mod wait;

pub(crate) use api::unless_absent;
pub use api::{Api, Handle, Kind, ensure_refused};
pub use audit::ApiCall;
pub(crate) use control_plane::reserve_port;
pub use control_plane::{ControlPlane, Identity};
pub use controller::Controller;
pub use installation::{Installation, Provider};
pub use object::{Condition, Event, Object, merge};
pub use process::{Output, Process};
pub use scenario::{Fixture, Scenario};
pub use scene::Scene;
pub use wait::{consistently, eventually};
