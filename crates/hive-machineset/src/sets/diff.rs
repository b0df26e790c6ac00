//! Compares the sets that are wanted with those that a remote cluster has.

use keelson_cloud::excerpt;
use keelson_core::Failure;
use kube::ResourceExt;
use serde_json::json;

use super::{Pool, Size, Step, Target, Wanted, applied, merge, owned_by};
use crate::api::Taint;
use crate::api::remote::{APPLIED_ANNOTATION, MachineSet, POOL_LABEL, SET_LABEL};
use crate::api::status::Owned;
use crate::reason::SET_SYNC_FAILED;

/// Which remote sets belong to the controller, and which of their fields it edits.
#[derive(Clone, Copy)]
pub enum Rules<'a> {
    /// v1alpha1: the sets of all pools, matched by name. As in Hive at that time, node labels and taints are
    /// replaced, not merged. The sets of the `spared` pools are never deleted.
    WholeCluster { spared: &'a [&'a str] },
    /// v1: the sets with one pool's label. Node labels, machine labels and taints are merged.
    OnePool { pool: &'a Pool, owned: &'a Owned },
}

/// The writes to make, and the sets that will exist afterwards.
#[derive(Debug, Default)]
pub struct Diff {
    /// Creates come first, then updates, then deletes, so that capacity is added before any is removed.
    pub steps: Vec<Step>,
    /// One entry for each wanted set, in the same order.
    pub sets: Vec<(MachineSet, Size)>,
}

impl Rules<'_> {
    pub fn diff(self, wanted: &[Wanted], remote: &[MachineSet]) -> Result<Diff, Failure> {
        let (mut diff, mut updates) = (Diff::default(), Vec::new());
        for wanted in wanted {
            let found = remote.iter().find(|set| set.metadata.name == wanted.set.metadata.name);
            let Some(found) = found.filter(|_| wanted.creation.is_none()) else {
                diff.steps.push(create(wanted, found)?);
                diff.sets.push((wanted.set.clone(), wanted.size));
                continue;
            };
            let edited = self.edit(found, wanted);
            let is_bookkeeping = edited.spec == found.spec
                && (matches!(self, Self::WholeCluster { .. }) || edited.labels() == found.labels());
            let update = Step::update(Target::Set, found, &edited);
            updates.extend(if is_bookkeeping { update.map(Step::into_bookkeeping) } else { update });
            diff.sets.push((edited, wanted.size));
        }
        let is_kept =
            |set: &MachineSet| diff.sets.iter().any(|(kept, _)| kept.metadata.name == set.metadata.name);
        let surplus = remote.iter().filter(|set| self.may_delete(set) && !is_kept(set));
        let deletes = surplus.filter_map(|set| {
            let why = format!("{}, which no zone of pool {} needs", replicas(set), set.pool()?);
            Step::delete(Target::Set, &set.metadata, &why)
        });
        updates.extend(deletes);
        diff.steps.extend(updates);
        Ok(diff)
    }

    fn may_delete(self, set: &MachineSet) -> bool {
        set.pool().is_some_and(|owner| match self {
            Self::WholeCluster { spared } => !spared.contains(&owner),
            Self::OnePool { pool, .. } => owner == pool.name,
        })
    }

    fn edit(self, found: &MachineSet, wanted: &Wanted) -> MachineSet {
        let (mut set, size, ours) = (found.clone(), wanted.size, &wanted.set.spec.template);
        set.labels_mut().extend(wanted.set.labels().clone());
        // The replicas are only clamped to the range, because the autoscaler chooses them within it.
        set.spec.replicas = Some(found.spec.replicas.unwrap_or(size.min).min(size.max).max(size.min));
        let machine = &mut set.spec.template.spec;
        match self {
            Self::WholeCluster { .. } => {
                let all: Vec<_> = machine.taints.iter().map(Taint::id).collect();
                let taints = merge::taints(&machine.taints, &ours.spec.taints, &all);
                if taints != merge::distinct(&machine.taints) {
                    machine.taints = taints;
                }
                machine.metadata.labels.clone_from(&ours.spec.metadata.labels);
            }
            Self::OnePool { pool, owned } => {
                let owned = applied::read(found, &pool.name).with(owned);
                machine.taints = merge::taints(&machine.taints, &ours.spec.taints, &owned.taints);
                merge::labels(&mut machine.metadata.labels, &ours.spec.metadata.labels, &owned.labels);
                machine.provider_spec.clone_from(&ours.spec.provider_spec);
                merge::labels(
                    &mut set.spec.template.metadata.labels,
                    &ours.metadata.labels,
                    &owned.machine_labels,
                );
                restore_selected_labels(&mut set, found);
            }
        }
        if set != *found || self.needs_annotations(found) {
            set.annotations_mut().remove(APPLIED_ANNOTATION);
            set.annotations_mut().extend(wanted.set.annotations().clone());
        }
        set
    }

    /// Whether to write a set only to annotate it. A set that Hive has synced is not written for this, as
    /// long as the pool's status lists the labels and taints that were applied.
    fn needs_annotations(self, found: &MachineSet) -> bool {
        match self {
            Self::WholeCluster { .. } => true,
            Self::OnePool { pool, owned } => {
                found.deployment().is_some()
                    || found.annotations().contains_key(APPLIED_ANNOTATION)
                    || !owned.covers(&owned_by(pool))
            }
        }
    }
}

impl Diff {
    /// The names of the sets that will be there.
    pub fn names(&self) -> Vec<String> {
        self.sets.iter().map(|(set, _)| set.name_any()).collect()
    }

    /// Deletes the sets of a pool that is being deleted.
    pub fn removal<'s>(own: impl Iterator<Item = &'s MachineSet>) -> Vec<Step> {
        own.filter_map(|set| {
            Step::delete(
                Target::Set,
                &set.metadata,
                &format!("{}, as the pool is being deleted", replicas(set)),
            )
        })
        .collect()
    }
}

/// Restores the template labels that the selector uses. A template that does not match its selector is
/// refused, or orphans every new Machine.
fn restore_selected_labels(set: &mut MachineSet, found: &MachineSet) {
    let selector = &found.spec.selector;
    let by_value = selector.match_labels.iter().flatten().map(|(key, _)| key.as_str());
    let by_expression = selector.match_expressions.iter().flatten().map(|expression| expression.key.as_str());
    let labels = &mut set.spec.template.metadata.labels;
    for key in by_value.chain(by_expression).chain([SET_LABEL]) {
        match found.spec.template.metadata.labels.get(key) {
            Some(value) => labels.insert(key.into(), value.clone()),
            None => labels.remove(key),
        };
    }
}

/// `same_name` is a remote set that has the wanted name, but was not matched to the wanted set.
fn create(wanted: &Wanted, same_name: Option<&MachineSet>) -> Result<Step, Failure> {
    let (set, name) = (&wanted.set, wanted.set.name_any());
    if let Some(holder) = same_name {
        let pool = set.pool().unwrap_or_default();
        let cause = match holder.pool() {
            None => format!("a set of that name exists; to adopt it, add the label {POOL_LABEL}={pool}"),
            Some(owner) if owner == pool => "the pool's set of that name is in another zone".into(),
            Some(owner) => format!("pool {owner} has a set of that name"),
        };
        return Err(refusal(&format!("create MachineSet {name}"), &cause));
    }
    let detail = format!("{} of {}", replicas(set), wanted.creation.as_deref().unwrap_or_default());
    Ok(Step::create(Target::Set, name, json!(set), detail))
}

fn replicas(set: &MachineSet) -> String {
    match set.spec.replicas.unwrap_or(1) {
        1 => "1 replica".into(),
        count => format!("{count} replicas"),
    }
}

fn refusal(attempt: &str, cause: &str) -> Failure {
    Failure::new(excerpt(attempt, 300), excerpt(cause, 300)).with_reason(SET_SYNC_FAILED)
}
