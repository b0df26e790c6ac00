//! Decides the next step for a control plane's Machines. The planner does no I/O and reads no clock.
//!
//! All of its state is in the [`Ledger`], which is saved before the step is executed. A restart at any point
//! therefore leads to the same decisions.

mod choice;
mod colocated;
mod external;
mod ledger;
mod replay;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use self::ledger::{Ledger, Parts};
pub use self::replay::{Later, replay};
use crate::api::EtcdTopology;

/// The planner's input: the spec, and what the pass has observed.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub topology: EtcdTopology,
    pub replicas: usize,
    /// The cluster has run at some time, so its etcd may hold data.
    pub was_initialised: bool,
    pub members: Vec<Member>,
    /// The failure domains that are suitable for control-plane Machines.
    pub domains: Vec<String>,
    pub etcd: EtcdSetup,
    pub allowed: Allowed,
    pub liveness: Liveness,
    /// A control-plane Node that belongs to no Machine. Its host may be an etcd member.
    pub unknown_node: Option<String>,
    pub now: Timestamp,
    /// Since when the controller has observed the plane without a gap.
    pub observed_since: Timestamp,
    pub timing: Timing,
}

/// Whether the workload cluster as a whole is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// The cluster answers this controller or Cluster API, or one of its Machines is ready.
    Alive,
    /// The cluster has stopped answering, but the grace period has not passed yet.
    Unconfirmed,
    /// The grace period has passed, and nothing shows that the cluster is running.
    Down,
}

/// How the spec configures etcd on new hosts.
#[derive(Clone, Copy, Debug)]
pub struct EtcdSetup {
    /// A host's first etcd endpoint is its own member. If the host has a Node, that member has joined.
    pub is_local: bool,
    /// The cluster size that a file or a command gives e2d.
    pub declared_size: Option<usize>,
}

/// What the user has allowed with the `allow-rollout` and `allow-recreate` annotations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowed {
    pub rollout: bool,
    pub recreate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The etcd settle time, which must be longer than e2d takes to evict an unresponsive member.
    pub settle: Duration,
    /// The delay after a remediation. It doubles while the replacements keep failing.
    pub backoff: Duration,
}

/// One Machine of the plane.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub created: Timestamp,
    /// The Machine's failure domain, or empty.
    pub domain: String,
    pub spec_match: SpecMatch,
    pub state: State,
    /// A MachineHealthCheck has asked for the Machine to be replaced.
    pub needs_remediation: bool,
    /// The Machine has the `cluster.x-k8s.io/delete-machine` annotation.
    pub delete_first: bool,
}

/// How a Machine compares with the plane's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecMatch {
    Current,
    Outdated,
    /// The Go controller created the Machine, and it does not match the spec.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The Machine has no Node yet.
    Joining,
    Healthy,
    /// The Machine has a Node, which is not known to be healthy.
    Unhealthy,
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The Machines match the spec, so there is nothing to do.
    Idle,
    /// Create one Machine in each of these failure domains. An empty name means no failure domain.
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
    /// Returns the reason for a condition, and a clause that explains why the step is needed.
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
    /// The time left, if the planner is waiting for a timer.
    pub remaining: Option<Duration>,
}

/// A result whose error is a reason to wait. Each `?` on it checks a precondition of the step that follows.
type OrWait<T = ()> = Result<T, Wait>;

fn wait<T>(reason: &'static str, message: impl Into<String>) -> OrWait<T> {
    Err(Wait { reason, message: message.into(), remaining: None })
}

pub fn decide(snapshot: &Snapshot, ledger: &mut Ledger) -> Step {
    ledger.observe(snapshot);
    let step = match snapshot.topology {
        EtcdTopology::Colocated => colocated::decide(snapshot, ledger),
        EtcdTopology::External => external::decide(snapshot, ledger),
    };
    match step {
        Ok(Step::Idle) => ledger.replacements = 0,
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
    fn not_terminating(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state != State::Terminating)
    }

    pub fn healthy(&self) -> usize {
        self.not_terminating().filter(|member| member.is_healthy()).count()
    }

    fn healthy_besides(&self, member: &Member) -> usize {
        self.healthy() - usize::from(member.is_healthy())
    }

    /// Whether a rollout is to replace the Machine.
    pub fn is_outdated(&self, member: &Member) -> bool {
        member.spec_match == SpecMatch::Outdated
            || member.spec_match == SpecMatch::Inherited && self.allowed.rollout
    }

    pub fn has_outdated(&self) -> bool {
        self.members.iter().any(|member| self.is_outdated(member))
    }

    /// The next Machine to remediate. Prefers a Machine without a Node, then an unhealthy one, because
    /// deleting those is least risky.
    fn flagged(&self) -> Option<&Member> {
        let flagged = self.not_terminating().filter(|member| member.needs_remediation);
        flagged.min_by_key(|member| {
            (member.state != State::Joining, member.is_healthy(), member.created, &member.name)
        })
    }

    fn create(&self, count: usize, purpose: Purpose) -> Step {
        Step::Create { domains: choice::domains_for(self, count), purpose }
    }

    fn none_terminating(&self) -> OrWait {
        match self.members.iter().find(|member| member.state == State::Terminating) {
            Some(member) => {
                wait("WaitingForDeletion", format!("waiting for Machine {} to be deleted", member.name))
            }
            None => Ok(()),
        }
    }

    fn health_is_known(&self) -> OrWait {
        if self.liveness == Liveness::Unconfirmed {
            return wait("WaitingForConnection", "waiting for the workload cluster to answer again");
        }
        Ok(())
    }

    fn all_healthy(&self) -> OrWait {
        match self.not_terminating().find(|member| !member.is_healthy()) {
            Some(member) => {
                wait("WaitingForHealth", format!("waiting for Machine {} to be healthy", member.name))
            }
            None => Ok(()),
        }
    }

    /// The precondition of a rollout or a scaling step: every Machine is healthy, and every control-plane
    /// Node has a Machine.
    fn all_accounted_for(&self) -> OrWait {
        self.all_healthy()?;
        match &self.unknown_node {
            Some(node) => {
                wait("UnknownNode", format!("the control-plane Node {node} has no Machine; remove it first"))
            }
            None => Ok(()),
        }
    }

    fn none_inherited(&self) -> OrWait {
        match self
            .not_terminating()
            .find(|member| member.spec_match == SpecMatch::Inherited && !self.allowed.rollout)
        {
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

    /// A takeover deletes no Machine without permission, even if there are more Machines than replicas.
    fn surplus_is_ours(&self, ledger: &Ledger) -> OrWait {
        if ledger.has_had_no_surplus || self.allowed.rollout {
            return Ok(());
        }
        wait(
            "RolloutNotAllowed",
            format!("there were more Machines than replicas from the start; {ALLOW_ROLLOUT}"),
        )
    }

    /// Waits until `length` has passed since `start`.
    fn timer(
        &self,
        start: Option<Timestamp>,
        length: Duration,
        reason: &'static str,
        message: &str,
    ) -> OrWait {
        let elapsed = start
            .map_or(Duration::MAX, |start| self.now.duration_since(start).try_into().unwrap_or_default());
        match length.checked_sub(elapsed).filter(|remaining| !remaining.is_zero()) {
            Some(remaining) => Err(Wait { reason, message: message.into(), remaining: Some(remaining) }),
            None => Ok(()),
        }
    }

    /// Deletes a Machine for remediation. Backs off exponentially if the replacements keep failing too.
    fn remediate(&self, ledger: &mut Ledger, member: &Member) -> OrWait<Step> {
        const MAX_DOUBLINGS: u32 = 5;
        if let Some(doublings) = ledger.replacements.checked_sub(1) {
            let pause = self.timing.backoff.saturating_mul(1 << doublings.min(MAX_DOUBLINGS));
            self.timer(ledger.replaced_at, pause, "BackingOff", "pausing between repeated replacements")?;
        }
        ledger.replacements = ledger.replacements.saturating_add(1);
        ledger.replaced_at = Some(self.now);
        Ok(delete([member], Purpose::Remediation))
    }

    /// Plans the steps until the cluster first runs. The caller has already dealt with outdated Machines.
    fn start(&self, ledger: &mut Ledger, size: usize, purpose: Purpose) -> OrWait<Step> {
        self.none_inherited()?;
        if self.members.len() < size {
            return Ok(self.create(size - self.members.len(), purpose));
        }
        self.none_terminating()?;
        if let Some(flagged) = self.flagged() {
            return self.remediate(ledger, flagged);
        }
        if let Some(surplus) = choice::next_to_delete(self).filter(|_| self.members.len() > size) {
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
