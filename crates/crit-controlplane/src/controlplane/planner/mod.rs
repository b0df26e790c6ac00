//! Decides the next step for a control plane's Machines. It does no I/O and reads no clock.
//!
//! Whatever it must remember goes into the [`Ledger`], which is stored before the step is taken. A
//! restart at any point therefore leads to the same decisions.

mod choice;
mod colocated;
mod external;
mod ledger;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use self::ledger::Ledger;
use crate::api::EtcdTopology;

/// All that the planner may know.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub topology: EtcdTopology,
    pub replicas: usize,
    /// The cluster has run at some time, so its etcd may hold data.
    pub was_initialised: bool,
    pub members: Vec<Member>,
    /// The failure domains that take control-plane Machines.
    pub domains: Vec<String>,
    pub etcd: EtcdSetup,
    pub allowed: Allowed,
    pub liveness: Liveness,
    /// A control-plane Node that no Machine accounts for. It may be an etcd member.
    pub stray_node: Option<String>,
    pub now: Timestamp,
    /// Since when the plane has been watched without a break.
    pub watched_since: Timestamp,
    pub timing: Timing,
}

/// What is known of the workload cluster, apart from the health of each Machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It answers this controller, or Cluster API sees it answer or one of its Machines ready.
    Alive,
    /// It has stopped answering too recently to conclude anything.
    Unconfirmed,
    Silent,
}

/// What the spec shows of how new hosts will run etcd.
#[derive(Clone, Copy, Debug)]
pub struct EtcdSetup {
    /// A host's first endpoint is its own member, so a Node proves that the member has joined.
    pub is_local: bool,
    /// The cluster size that a file or a command gives e2d.
    pub declared_size: Option<usize>,
}

/// The user's annotations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowed {
    pub rollout: bool,
    pub recreate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Longer than e2d takes to evict a silent member.
    pub settle: Duration,
    /// The pause after one replacement. It doubles while replacements keep failing.
    pub backoff: Duration,
}

/// One Machine of the plane.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub created: Timestamp,
    /// Empty if it is in none.
    pub domain: String,
    pub currency: Currency,
    pub state: State,
    /// A health check has asked for it to be replaced.
    pub is_flagged: bool,
    /// The user has marked it as the first to go.
    pub is_marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Currency {
    Current,
    Outdated,
    /// The Go controller made it, and it does not agree with the spec.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has no Node yet.
    Joining,
    Healthy,
    /// It has a Node, which is not known to be healthy.
    Unhealthy,
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The Machines are as the spec asks.
    Rest,
    /// Create one Machine in each of these failure domains. An empty name is none.
    Create {
        domains: Vec<String>,
        purpose: Purpose,
    },
    Delete {
        names: Vec<String>,
        purpose: Purpose,
    },
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    FirstStart,
    /// The spec changed before the cluster first ran.
    FreshStart,
    Rollout,
    Remediation,
    Replacement,
    ScaleUp,
    ScaleDown,
    Recreation,
}

impl Purpose {
    /// The reason for a condition, and the clause that ends a sentence about the step.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::FirstStart => ("Starting", "the control plane is starting"),
            Self::FreshStart => ("StartingAfresh", "the spec changed before the control plane first ran"),
            Self::Rollout => ("RollingOut", "a rollout is replacing the outdated Machines"),
            Self::Remediation => ("Remediating", "a health check has asked for a replacement"),
            Self::Replacement => ("Replacing", "a Machine is missing"),
            Self::ScaleUp => ("ScalingUp", "there are fewer Machines than replicas"),
            Self::ScaleDown => ("ScalingDown", "there are more Machines than replicas"),
            Self::Recreation => ("Recreating", "the control plane is being recreated from its snapshot"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
    /// When a timer ends it.
    pub remaining: Option<Duration>,
}

/// `Err` is a reason to wait, so that `?` reads as "only then".
type Gate<T = ()> = Result<T, Wait>;

fn wait<T>(reason: &'static str, message: impl Into<String>) -> Gate<T> {
    Err(Wait { reason, message: message.into(), remaining: None })
}

pub fn decide(snapshot: &Snapshot, ledger: &mut Ledger) -> Step {
    ledger.observe(snapshot);
    let step = match snapshot.topology {
        EtcdTopology::Colocated => colocated::decide(snapshot, ledger),
        EtcdTopology::External => external::decide(snapshot, ledger),
    };
    match step {
        Ok(Step::Rest) => ledger.replacements = 0,
        Ok(_) => ledger.is_rolling |= snapshot.was_initialised && snapshot.has_outdated(),
        Err(_) => {}
    }
    step.unwrap_or_else(Step::Wait)
}

impl Member {
    fn is_healthy(&self) -> bool {
        self.state == State::Healthy
    }
}

impl Snapshot {
    /// The Machines that are not being deleted.
    fn standing(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state != State::Terminating)
    }

    pub fn healthy(&self) -> usize {
        self.standing().filter(|member| member.is_healthy()).count()
    }

    fn healthy_besides(&self, member: &Member) -> usize {
        self.healthy() - usize::from(member.is_healthy())
    }

    /// Whether a rollout is to replace the Machine.
    pub fn is_outdated(&self, member: &Member) -> bool {
        member.currency == Currency::Outdated
            || member.currency == Currency::Inherited && self.allowed.rollout
    }

    fn has_outdated(&self) -> bool {
        self.members.iter().any(|member| self.is_outdated(member))
    }

    /// One without a Node first, then an unhealthy one, since losing it costs least.
    fn flagged(&self) -> Option<&Member> {
        let flagged = self.standing().filter(|member| member.is_flagged);
        flagged.min_by_key(|member| {
            (member.state != State::Joining, member.is_healthy(), member.created, &member.name)
        })
    }

    fn create(&self, count: usize, purpose: Purpose) -> Step {
        Step::Create { domains: choice::domains_for(self, count), purpose }
    }

    fn none_terminating(&self) -> Gate {
        match self.members.iter().find(|member| member.state == State::Terminating) {
            Some(member) => {
                wait("WaitingForDeletion", format!("waiting for Machine {} to be deleted", member.name))
            }
            None => Ok(()),
        }
    }

    fn health_is_known(&self) -> Gate {
        if self.liveness == Liveness::Unconfirmed {
            return wait("WaitingForConnection", "waiting for the workload cluster to answer again");
        }
        Ok(())
    }

    fn all_healthy(&self) -> Gate {
        match self.standing().find(|member| !member.is_healthy()) {
            Some(member) => {
                wait("WaitingForHealth", format!("waiting for Machine {} to be healthy", member.name))
            }
            None => Ok(()),
        }
    }

    /// What any step of our own choosing needs.
    fn all_accounted_for(&self) -> Gate {
        self.all_healthy()?;
        match &self.stray_node {
            Some(node) => {
                wait("UnknownNode", format!("the control-plane Node {node} has no Machine; remove it first"))
            }
            None => Ok(()),
        }
    }

    fn none_inherited(&self) -> Gate {
        match self.standing().find(|member| member.currency == Currency::Inherited && !self.allowed.rollout) {
            Some(member) => wait(
                "RolloutNotAllowed",
                format!(
                    "Machine {} was made by another controller and differs from the spec; {ALLOW_ROLLOUT}",
                    member.name
                ),
            ),
            None => Ok(()),
        }
    }

    /// Taking over deletes no Machine, not even one too many.
    fn surplus_is_ours(&self, ledger: &Ledger) -> Gate {
        if ledger.has_been_in_step || self.allowed.rollout {
            return Ok(());
        }
        wait(
            "RolloutNotAllowed",
            format!("there were more Machines than replicas from the start; {ALLOW_ROLLOUT}"),
        )
    }

    /// Waits until `length` has passed since `start`.
    fn timer(&self, start: Option<Timestamp>, length: Duration, reason: &'static str, message: &str) -> Gate {
        let elapsed = start
            .map_or(Duration::MAX, |start| self.now.duration_since(start).try_into().unwrap_or_default());
        match length.checked_sub(elapsed).filter(|remaining| !remaining.is_zero()) {
            Some(remaining) => Err(Wait { reason, message: message.into(), remaining: Some(remaining) }),
            None => Ok(()),
        }
    }

    /// Deletes a flagged Machine, but ever more slowly if its replacements keep being flagged too.
    fn remediate(&self, ledger: &mut Ledger, member: &Member) -> Gate<Step> {
        const MAX_DOUBLINGS: u32 = 5;
        if let Some(doublings) = ledger.replacements.checked_sub(1) {
            let pause = self.timing.backoff.saturating_mul(1 << doublings.min(MAX_DOUBLINGS));
            self.timer(ledger.replaced_at, pause, "BackingOff", "pausing between repeated replacements")?;
        }
        ledger.replacements = ledger.replacements.saturating_add(1);
        ledger.replaced_at = Some(self.now);
        Ok(delete([member], Purpose::Remediation))
    }

    /// The steps before the cluster has first run, once no Machine is outdated.
    fn start(&self, ledger: &mut Ledger, size: usize, purpose: Purpose) -> Gate<Step> {
        self.none_inherited()?;
        if self.members.len() < size {
            return Ok(self.create(size - self.members.len(), purpose));
        }
        self.none_terminating()?;
        if let Some(flagged) = self.flagged() {
            return self.remediate(ledger, flagged);
        }
        if let Some(surplus) = choice::next_to_go(self).filter(|_| self.members.len() > size) {
            self.surplus_is_ours(ledger)?;
            return Ok(delete([surplus], Purpose::ScaleDown));
        }
        wait("WaitingForFirstStart", "waiting for the control plane to come up")
    }

    fn surplus_purpose(&self, member: &Member) -> Purpose {
        if self.is_outdated(member) { Purpose::Rollout } else { Purpose::ScaleDown }
    }
}

const ALLOW_ROLLOUT: &str = "to go ahead, annotate with crit.controlplane.cluster.x-k8s.io/allow-rollout";

fn delete<'a>(members: impl IntoIterator<Item = &'a Member>, purpose: Purpose) -> Step {
    Step::Delete { names: members.into_iter().map(|member| member.name.clone()).collect(), purpose }
}
