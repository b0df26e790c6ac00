use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::api::remote::POOL_LABEL;

const ZONES: [&str; 3] = ["a", "b", "c"];

fn any_pool() -> impl Strategy<Value = Pool> {
    let taint =
        ("[xy]", "1?").prop_map(|(key, value)| read(json!({"key": key, "value": value, "effect": "E"})));
    let parts =
        (0..9i64, subsequence(&ZONES, 1..=3), btree_map("[xy]", "1?", 0..3), vec(taint, 0..3), any::<bool>());
    parts.prop_map(|(replicas, zones, node_labels, taints, overrides_platform)| Pool {
        node_labels,
        taints,
        overrides_platform,
        ..pool(replicas, &zones)
    })
}

/// Sets of this pool, of another and of none, some with the names that the pool wants.
fn any_remote() -> impl Strategy<Value = Vec<MachineSet>> {
    let name = select(&["c1-infra-a", "c1-infra-b", "c1-infra-z", "x", "y"][..]);
    let owner = select(&[Some("infra"), Some("infra"), Some("other"), None][..]);
    btree_map(name, (any_pool(), owner), 0..5).prop_map(|sets| {
        let set = |(name, (pool, owner))| {
            existing(&pool, 0, &json!({"metadata": {"name": name, "labels": {POOL_LABEL: owner}}}))
        };
        sets.into_iter().map(set).collect()
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_pool_converges_in_one_pass_and_touches_only_its_own(
        pool in any_pool(), earlier in any_pool(), remote in any_remote(),
    ) {
        let owned = owned_by(&earlier);
        let is_taken = |wanted: &Wanted| remote.iter().any(|set| set.metadata.name == wanted.set.metadata.name);
        let Ok(diff) = diff(&pool, &owned, &remote) else {
            prop_assert!(wanted(&pool).iter().any(is_taken));
            return Ok(());
        };
        let synced = after(&diff.steps, &remote);
        prop_assert_eq!(steps(&pool, &owned_by(&pool), &synced), []);
        let (own, others): (Vec<_>, Vec<_>) = synced.iter().partition(|set| set.pool() == Some("infra"));
        prop_assert_eq!(own.len(), pool.aws.zones.len());
        prop_assert_eq!(own.iter().filter_map(|set| set.spec.replicas).sum::<i32>(), pool.size.min);
        prop_assert_eq!(others, remote.iter().filter(|set| set.pool() != Some("infra")).collect::<Vec<_>>());
    }

    #[test]
    fn a_cluster_converges_in_one_pass_and_leaves_unlabelled_sets_of_other_names(
        pool in any_pool(), remote in any_remote(),
    ) {
        let wanted = try_wanted(Generation::V1alpha1, &pool, &[]).unwrap();
        let synced = after(&v1alpha1_steps(&pool, &remote), &remote);
        prop_assert_eq!(v1alpha1_steps(&pool, &synced), []);
        let is_wanted = |set: &&MachineSet| wanted.iter().any(|wanted| wanted.set.metadata.name == set.metadata.name);
        let foreign: Vec<_> = remote.iter().filter(|set| set.pool().is_none() && !is_wanted(set)).collect();
        prop_assert_eq!(synced.iter().filter(|set| !is_wanted(set)).collect::<Vec<_>>(), foreign);
    }
}
