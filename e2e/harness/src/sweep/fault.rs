//! The faults, and the writes that each is put at.

use std::fmt::{self, Display};

use super::life_cycle::Stage;
use crate::fault_proxy::{Disruption, Side, Write};

/// What goes wrong at a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KilledBefore,
    KilledAfter,
    /// Killed after it, and all is deleted before the controller is back.
    KilledThenDeleted,
    ReplyLost,
    Refused(u16),
    /// Watches deliver nothing from the write on, while resyncs force passes.
    Stale,
    /// As [`Self::Stale`], and not even the reply tells the controller what it wrote.
    StaleAndReplyLost,
    LeaderKilled,
    /// The leader is stopped with the reply on its way, and thawed when the standby has finished.
    LeaderFrozen,
    LeaderCutOff,
    CloudUnreachable,
    CredentialsRotated,
}

/// What befalls the API server once everything has been created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiServerFault {
    ApiServerRestarted,
    /// The change is asked for while the controller is cut off, and etcd forgets it before the watches resume.
    EtcdCompacted,
}

#[derive(Clone, Debug)]
pub enum Case {
    At(Write, Fault),
    AtRest(ApiServerFault),
}

const AT_EVERY_WRITE: [Fault; 9] = [
    Fault::KilledBefore,
    Fault::KilledAfter,
    Fault::KilledThenDeleted,
    Fault::ReplyLost,
    Fault::Refused(503),
    Fault::Refused(429),
    Fault::Refused(409),
    Fault::Stale,
    Fault::StaleAndReplyLost,
];
/// These take longer, so they are put only at the writes that [decide](is_decisive) the fate of a machine.
const AT_DECISIVE_WRITES: [Fault; 5] = [
    Fault::LeaderKilled,
    Fault::LeaderFrozen,
    Fault::LeaderCutOff,
    Fault::CloudUnreachable,
    Fault::CredentialsRotated,
];

impl Case {
    /// Every case for a life cycle with these writes.
    pub fn all(writes: &[(Stage, Write)]) -> Vec<Self> {
        let mut cases = Vec::new();
        for (stage, write) in writes {
            let faults = AT_EVERY_WRITE
                .into_iter()
                .chain(AT_DECISIVE_WRITES.into_iter().filter(|_| is_decisive(write)));
            // Nothing reads events back, and what is being deleted cannot be deleted again.
            let is_event = write.what == "create:events";
            let is_repeat = |fault: &Fault| match fault {
                Fault::KilledThenDeleted => is_event || *stage == Stage::Delete,
                Fault::StaleAndReplyLost => is_event,
                _ => false,
            };
            cases
                .extend(faults.filter(|fault| !is_repeat(fault)).map(|fault| Self::At(write.clone(), fault)));
        }
        cases.extend([ApiServerFault::ApiServerRestarted, ApiServerFault::EtcdCompacted].map(Self::AtRest));
        cases
    }
}

/// Whether a write changes the far side, or makes or ends a Machine.
pub fn is_decisive(write: &Write) -> bool {
    write.side == Side::Cloud || ["create:machines", "delete:machines"].contains(&&*write.what)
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
            | Self::LeaderCutOff => Disruption::DelayReply,
        }
    }

    pub fn needs_standby(self) -> bool {
        matches!(self, Self::LeaderKilled | Self::LeaderFrozen | Self::LeaderCutOff)
    }

    pub fn needs_resyncs(self) -> bool {
        matches!(self, Self::Stale | Self::StaleAndReplyLost)
    }
}

/// One word for a shell. The full stop keeps one name from being part of another.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(write, Fault::Refused(status)) => write!(f, "{write},Refused{status}."),
            Self::At(write, fault) => write!(f, "{write},{fault:?}."),
            Self::AtRest(fault) => write!(f, "{fault:?}."),
        }
    }
}
