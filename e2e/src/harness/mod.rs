//! A real Kubernetes control plane, and built providers running against it. Knows no provider.

mod api;
mod audit;
mod control_plane;
mod controller;
mod installation;
pub mod leash;
pub mod manifests;
mod object;
mod process;
pub mod programs;
mod scene;
mod wait;

pub(crate) use api::unless_absent;
pub use api::{Api, Handle, Kind};
pub use audit::ApiCall;
pub use control_plane::{ControlPlane, Identity};
pub use controller::Controller;
pub use installation::{Installation, Provider};
pub use object::{Condition, Event, Object, merge};
pub use process::{Output, Process};
pub use scene::Scene;
pub use wait::{consistently, eventually};
