//! Plans steps for hosts whose etcd runs elsewhere. A mistake here can make the API unavailable, but cannot
//! lose data.

use super::{Ledger, OrWait, Purpose, Snapshot, State, Step, choice, delete, wait};

pub fn decide(snapshot: &Snapshot, ledger: &mut Ledger) -> OrWait<Step> {
    let (replicas, count) = (snapshot.replicas, snapshot.members.len());
    // No member has to be evicted, so nothing else would ever clear this.
    ledger.departed_at = None;
    if replicas == 0 {
        let has_started = snapshot.was_initialised || count > 0;
        return if has_started {
            wait("InvalidReplicas", "a control plane is never scaled to 0")
        } else {
            Ok(Step::Idle)
        };
    }
    ledger.has_had_no_surplus |= count <= replicas;
    if !snapshot.was_initialised {
        ledger.size = Some(replicas);
        let mut outdated =
            snapshot.not_terminating().filter(|member| snapshot.is_outdated(member)).peekable();
        if outdated.peek().is_some() {
            return Ok(delete(outdated, Purpose::FreshStart));
        }
        return snapshot.start(ledger, replicas, Purpose::FirstStart);
    }

    // Lost Machines are replaced immediately. Only scaling up waits until all Machines are healthy.
    let recorded = ledger.size.unwrap_or(if count == 0 { replicas } else { count });
    let reached = recorded.max(snapshot.not_terminating().count()).min(replicas);
    ledger.size = Some(reached);
    if count < reached {
        return Ok(snapshot.create(reached - count, Purpose::Replacement));
    }
    snapshot.none_terminating()?;
    snapshot.health_is_known()?;
    if let Some(flagged) = snapshot.flagged() {
        if flagged.state == State::Joining || snapshot.healthy_besides(flagged) > 0 {
            return snapshot.remediate(ledger, flagged);
        }
        if count <= replicas {
            return Ok(snapshot.create(1, Purpose::Remediation));
        }
        return wait(
            "TooFewHealthy",
            format!("Machine {} can be deleted only once another is healthy", flagged.name),
        );
    }
    if let Some(surplus) = choice::next_to_delete(snapshot).filter(|_| count > replicas) {
        snapshot.surplus_is_ours(ledger)?;
        if surplus.is_healthy() || snapshot.healthy() == 0 {
            snapshot.all_accounted_for()?;
        }
        return Ok(delete([surplus], snapshot.surplus_purpose(surplus)));
    }
    if count < replicas {
        snapshot.all_accounted_for()?;
        ledger.size = Some(count + 1);
        return Ok(snapshot.create(1, Purpose::ScaleUp));
    }
    if snapshot.has_outdated() {
        snapshot.all_accounted_for()?;
        return Ok(snapshot.create(1, Purpose::Rollout));
    }
    snapshot.none_inherited()?;
    snapshot.all_healthy().map(|()| Step::Idle)
}
