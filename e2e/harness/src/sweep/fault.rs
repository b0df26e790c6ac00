//! The faults that the sweep injects.

use std::fmt::{self, Display};

use super::actors::Actor;
use crate::fault_proxy::Disruption;

/// What goes wrong at a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KilledBefore,
    KilledAfter,
    /// The controller is killed after the write, and everything is deleted before it restarts.
    KilledThenDeleted,
    ReplyLost,
    Refused(u16),
    /// Watches deliver nothing from the write on, while resyncs force passes.
    Stale,
    /// Like [`Self::Stale`], but the reply to the write is lost too.
    StaleAndReplyLost,
    LeaderKilled,
    /// The leader is frozen before the reply arrives, and resumed when the standby has finished the work.
    LeaderFrozen,
    LeaderCutOff,
    CloudUnreachable,
    CredentialsRotated,
    By(Actor),
}

/// A fault of the API server, injected after everything has been created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiServerFault {
    ApiServerRestarted,
    /// The objects are edited while the controller is disconnected, and etcd is compacted before the watches
    /// resume.
    EtcdCompacted,
}

impl Fault {
    pub fn disruption(self) -> Disruption {
        match self {
            Self::Refused(status) => Disruption::Refuse(status),
            Self::KilledBefore | Self::CloudUnreachable => Disruption::Drop,
            Self::Stale | Self::CredentialsRotated => Disruption::Delay,
            Self::ReplyLost | Self::StaleAndReplyLost => Disruption::LoseReply,
            Self::KilledAfter
            | Self::KilledThenDeleted
            | Self::LeaderKilled
            | Self::LeaderFrozen
            | Self::LeaderCutOff
            | Self::By(_) => Disruption::DelayReply,
        }
    }

    pub fn needs_standby(self) -> bool {
        matches!(self, Self::LeaderKilled | Self::LeaderFrozen | Self::LeaderCutOff)
    }

    pub fn needs_resyncs(self) -> bool {
        matches!(self, Self::Stale | Self::StaleAndReplyLost)
    }

    /// Whether the objects lose their status and their history.
    pub fn is_restore(self) -> bool {
        matches!(self, Self::By(Actor::Restored | Actor::RolledBack | Actor::Moved))
    }

    /// Whether the run can only go on to the deletion.
    pub fn forces_deletion(self) -> bool {
        matches!(self, Self::KilledThenDeleted | Self::By(Actor::NamespaceDeleted | Actor::Machines(_)))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => write!(f, "Refused{status}"),
            Self::By(Actor::Machines(how)) => write!(f, "Machines{how:?}"),
            Self::By(actor) => write!(f, "{actor:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}
