//! The kinds at `v1beta2`, the stored version.

mod clone;
mod cluster;
mod deprecated;
mod identity;
mod machine;
mod network;
mod old_conditions;
mod resources;
mod schema;
mod templates;
mod vm;
mod zones;

pub use self::clone::*;
pub use self::cluster::*;
pub use self::deprecated::*;
pub use self::identity::*;
pub use self::machine::*;
pub use self::network::*;
pub use self::resources::*;
pub use self::templates::*;
pub use self::vm::*;
pub use self::zones::*;
