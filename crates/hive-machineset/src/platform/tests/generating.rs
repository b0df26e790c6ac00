use super::*;

#[test]
fn the_first_zones_take_the_remainder_and_an_empty_share_is_still_a_set() {
    let shares =
        |pool: &Pool| wanted(pool).iter().map(|set| (set.size.min, set.size.max)).collect::<Vec<_>>();
    assert_eq!(shares(&pool(5, &["c", "a", "b"])), [(2, 2), (2, 2), (1, 1)]);
    let autoscaled = Pool { size: Size::between(1, 2).unwrap(), ..pool(0, &["a", "b", "c"]) };
    assert_eq!(shares(&autoscaled), [(1, 1), (0, 1), (0, 0)]);
}

#[test]
fn impossible_sizes_are_refused() {
    assert!([-1, 1 << 31].into_iter().all(|replicas| Size::fixed(Some(replicas)).is_err()));
    assert!(Size::between(3, 2).is_err() && Size::between(-1, 2).is_err());
    assert_eq!(Size::fixed(None), Size::fixed(Some(0)));
}

#[test]
fn what_cannot_become_a_set_is_refused() {
    let named = |name: &str| Pool { name: name.into(), ..pool(1, &["a"]) };
    let mut tagged = pool(1, &["a"]);
    tagged.aws.user_tags.insert("kubernetes.io/cluster/c1".into(), "shared".into());
    for (pool, complaint) in [
        (pool(1, &["a", "b", "a"]), "lists a twice"),
        (pool(1, &[""]), "cannot name a set"),
        (named("../Infra"), "cannot name a set"),
        (named(&"x".repeat(59)), "over 63 characters"),
        (tagged, "marks the cluster's resources"),
    ] {
        let message = try_wanted(Generation::V1, &pool, &[]).unwrap_err().to_string();
        assert!(message.contains(complaint), "{message}");
    }
    assert_eq!(wanted(&named(&"x".repeat(58))).len(), 1);
}

#[test]
fn generated_labels_and_first_taints_win() {
    let role = "machine.openshift.io/cluster-api-machine-role";
    let pool = Pool {
        machine_labels: read(json!({role: "master", "team": "a"})),
        taints: read(
            json!([{"key": "z", "value": "1", "effect": "E"}, {"key": "a", "effect": "E"}, {"key": "z", "effect": "E"}]),
        ),
        ..pool(1, &["a"])
    };
    let template = wanted(&pool).remove(0).set.spec.template;
    assert_eq!((&*template.metadata.labels[role], &*template.metadata.labels["team"]), ("infra", "a"));
    assert_eq!(template.spec.taints, pool.taints[..2]);
    let taints = json!([{"key": "a", "effect": "E"}, {"key": "z", "effect": "E"}]);
    assert_eq!(json!(owned_by(&pool)), json!({"ownedMachineLabels": ["team"], "ownedTaints": taints}));
}
