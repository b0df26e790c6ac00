//! The MachineAutoscalers and the ClusterAutoscaler for an autoscaled pool.

use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{Size, Step, Target};
use crate::api::remote::{MachineAutoscaler, MachineAutoscalerSpec, MachineSet, NAMESPACE, POOL_LABEL};

pub const CLUSTER_AUTOSCALER: &str = "default";

/// Creates or updates a MachineAutoscaler for each autoscaled set, and deletes the pool's other
/// MachineAutoscalers.
pub fn diff(pool: &str, sets: &[(MachineSet, Size)], remote: &[MachineAutoscaler]) -> Vec<Step> {
    // The CRD refuses a maximum of zero.
    let scaled = sets.iter().filter(|(_, size)| size.autoscaled && size.max > 0);
    let scaled: Vec<_> = scaled.map(|(set, size)| (set.name_any(), *size)).collect();
    let (mut steps, mut updates) = (Vec::new(), Vec::new());
    for (name, size) in &scaled {
        let Some(found) = remote.iter().find(|found| found.name_any() == *name) else {
            steps.push(create(pool, name, *size));
            continue;
        };
        let mut edited = found.clone();
        (edited.spec.min_replicas, edited.spec.max_replicas) = (size.min, size.max);
        updates.extend(Step::update(Target::Autoscaler, found, &edited));
    }
    let surplus = remote.iter().filter(|found| {
        found.labels().get(POOL_LABEL).is_some_and(|owner| owner == pool)
            && !scaled.iter().any(|(name, _)| found.name_any() == *name)
    });
    let why = "the pool autoscales no set of that name";
    steps.extend(updates);
    steps.extend(surplus.filter_map(|found| Step::delete(Target::Autoscaler, &found.metadata, why)));
    steps
}

fn create(pool: &str, name: &str, size: Size) -> Step {
    let spec = MachineAutoscalerSpec {
        min_replicas: size.min,
        max_replicas: size.max,
        scale_target_ref: json!({"apiVersion": MachineSet::api_version(&()), "kind": Target::Set.kind(), "name": name}),
    };
    let mut autoscaler = MachineAutoscaler::new(name, spec);
    autoscaler.metadata.namespace = Some(NAMESPACE.into());
    autoscaler.labels_mut().insert(POOL_LABEL.into(), pool.into());
    let detail = format!("from {} to {} replicas", size.min, size.max);
    Step::create(Target::Autoscaler, name.into(), json!(autoscaler), detail)
}

/// A MachineAutoscaler has no effect without a ClusterAutoscaler. We only create it; after that, the
/// administrator owns it.
pub fn create_cluster_autoscaler() -> Step {
    let object = json!({
        "apiVersion": "autoscaling.openshift.io/v1",
        "kind": Target::ClusterAutoscaler.kind(),
        "metadata": {"name": CLUSTER_AUTOSCALER},
        "spec": {"scaleDown": {"enabled": true}, "balanceSimilarNodeGroups": true},
    });
    let detail = "it scales down, and balances similar sets".into();
    Step::create(Target::ClusterAutoscaler, CLUSTER_AUTOSCALER.into(), object, detail)
}
