//! Views of the kinds of Cluster API that only this provider reads.

mod ipam;
#[cfg(test)]
mod tests;

pub use self::ipam::{IPAddress, IPAddressClaim};
