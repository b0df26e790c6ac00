//! The faults that the sweep injects, and the requests at which it injects each of them.

use std::fmt::{self, Display};

use super::actors::Actor;
use super::life_cycle::{LifeCycle, Stage};
use crate::fault_proxy::{Disruption, Side, Write};
use crate::read_faults::ReadPoint;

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

#[derive(Clone, Debug)]
pub enum Case {
    At(Write, Fault),
    AtRead(ReadPoint),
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
/// These faults take longer, so they are injected only at [decisive](is_decisive) writes.
const AT_DECISIVE_WRITES: [Fault; 5] = [
    Fault::LeaderKilled,
    Fault::LeaderFrozen,
    Fault::LeaderCutOff,
    Fault::CloudUnreachable,
    Fault::CredentialsRotated,
];

impl Case {
    /// Every case for a life cycle with these writes and reads.
    pub fn all<C: LifeCycle>(writes: &[(Stage, Write)], reads: &[ReadPoint]) -> Vec<Self> {
        let mut cases: Vec<_> = reads.iter().cloned().map(Self::AtRead).collect();
        let position_of = |what: &str| writes.iter().position(|(_, write)| write.what == what);
        let last_position_of = |what: &str| writes.iter().rposition(|(_, write)| write.what == what);
        let with_machine = C::MACHINE_WRITES
            .and_then(|[create, destroy]| Some(position_of(create)?..last_position_of(destroy)?));
        for (index, (stage, write)) in writes.iter().enumerate() {
            let faults = AT_EVERY_WRITE
                .into_iter()
                .chain(AT_DECISIVE_WRITES.into_iter().filter(|_| is_decisive(write)))
                .chain(C::ACTORS.iter().copied().map(Fault::By));
            // Skip pointless cases. The controller never reads events, and a deletion cannot be started
            // twice.
            let is_event = write.what == "create:events";
            let is_repeat = |fault: &Fault| match fault {
                Fault::KilledThenDeleted => is_event || *stage == Stage::Delete,
                Fault::By(Actor::Machines(_)) => {
                    is_event || !with_machine.as_ref().is_some_and(|it| it.contains(&index))
                }
                Fault::StaleAndReplyLost | Fault::By(_) => is_event,
                _ => false,
            };
            cases
                .extend(faults.filter(|fault| !is_repeat(fault)).map(|fault| Self::At(write.clone(), fault)));
        }
        cases.extend([ApiServerFault::ApiServerRestarted, ApiServerFault::EtcdCompacted].map(Self::AtRest));
        cases
    }
}

/// Whether a write changes the cloud, or creates or deletes a Machine.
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
}

/// A case's name, which needs no quoting in a shell. The final full stop keeps one name from being a prefix
/// of another.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(write, Fault::Refused(status)) => write!(f, "{write},Refused{status}."),
            Self::At(write, Fault::By(Actor::Machines(how))) => write!(f, "{write},Machines{how:?}."),
            Self::At(write, Fault::By(actor)) => write!(f, "{write},{actor:?}."),
            Self::At(write, fault) => write!(f, "{write},{fault:?}."),
            Self::AtRead(point) => write!(f, "{point}."),
            Self::AtRest(fault) => write!(f, "{fault:?}."),
        }
    }
}
