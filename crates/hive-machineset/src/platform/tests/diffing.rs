use super::*;
use crate::api::remote::{POOL_LABEL, ROLE_LABEL, SET_LABEL};

fn renamed(name: &str, created: &str) -> Value {
    json!({"metadata": {"name": name, "creationTimestamp": format!("{created}-01-01T00:00:00Z")}})
}

#[test]
fn capacity_is_added_before_it_is_removed() {
    let (old, new) = (pool(2, &["a", "b"]), pool(4, &["b", "c"]));
    let remote = [existing(&old, 0, &json!({})), existing(&old, 1, &json!({}))];
    assert_eq!(
        sentences(&steps(&new, &Owned::default(), &remote)),
        [
            "create MachineSet c1-infra-c: 2 replicas of m5.large in c (the pool needs it)",
            "update MachineSet c1-infra-b: spec.replicas 1 -> 2 (it differs from the pool)",
            "destroy MachineSet c1-infra-a: 1 replica, which no zone of pool infra needs",
        ]
    );
}

#[test]
fn a_zone_keeps_the_set_with_the_generated_name_or_the_oldest_but_not_a_terminating_set() {
    let pool = pool(1, &["a"]);
    let set = |name, created| existing(&pool, 0, &renamed(name, created));
    let deleted = |remote: &[MachineSet]| {
        steps(&pool, &Owned::default(), remote).into_iter().map(|step| step.name).collect::<Vec<_>>()
    };
    assert_eq!(deleted(&[set("new", "2025"), set("old", "2020")]), ["new"]);
    assert_eq!(deleted(&[set("c1-infra-a", "2025"), set("old", "2020")]), ["old"]);
    let mut going = set("c1-infra-a", "2020");
    going.metadata.deletion_timestamp = going.metadata.creation_timestamp.clone();
    assert_eq!(deleted(&[going, set("new", "2025")]), [""; 0]);
}

#[test]
fn an_unlabelled_set_with_the_wanted_name_is_adopted_only_in_v1alpha1() {
    let pool = pool(1, &["a"]);
    let remote = [existing(&pool, 0, &json!({"metadata": {"labels": null}}))];
    let refusal = diff(&pool, &Owned::default(), &remote).unwrap_err();
    assert!(refusal.to_string().contains(&format!("add the label {POOL_LABEL}=infra")), "{refusal}");

    let adoption = v1alpha1_steps(&pool, &remote);
    assert!(matches!(&adoption[..], [step] if step.is_bookkeeping()));
    assert_eq!(after(&adoption, &remote)[0].pool(), Some("infra"));
}

#[test]
fn only_what_the_pool_applied_is_taken_away() {
    let pool = Pool { node_labels: read(json!({"kept": "ours"})), ..pool(1, &["a"]) };
    let taint = |key: &str| json!({"key": key, "effect": "E", "timeAdded": "2026-01-01T00:00:00Z"});
    let machine = json!({
        "metadata": {"labels": {"kept": "drifted", "dropped": "", "theirs": ""}},
        "taints": [taint("theirs"), taint("dropped"), taint("theirs")],
    });
    let remote = [existing(&pool, 0, &json!({"spec": {"template": {"spec": machine}}}))];
    let owned =
        read(json!({"ownedLabels": ["dropped", "kept"], "ownedTaints": [{"key": "dropped", "effect": "E"}]}));
    let machine = json!(after(&steps(&pool, &owned, &remote), &remote)[0].spec.template.spec);
    assert_eq!(machine["metadata"]["labels"], json!({"kept": "ours", "theirs": ""}));
    assert_eq!(machine["taints"], json!([taint("theirs")]));
}

#[test]
fn a_set_from_hive_is_annotated_only_if_the_status_lacks_the_applied_labels() {
    let labelled = Pool { node_labels: read(json!({"tier": "web"})), ..pool(1, &["a"]) };
    let remote = [existing(&labelled, 0, &json!({"metadata": {"annotations": null}}))];
    assert_eq!(steps(&labelled, &owned_by(&labelled), &remote), []);

    let marking = steps(&labelled, &Owned::default(), &remote);
    assert!(matches!(&marking[..], [step] if step.is_bookkeeping()));
    let marked = after(&marking, &remote);
    let emptied = after(&steps(&pool(1, &["a"]), &Owned::default(), &marked), &marked);
    assert_eq!(emptied[0].spec.template.spec.metadata.labels, Labels::new());
}

#[test]
fn a_set_that_is_relabelled_keeps_what_its_first_pool_gave_it() {
    let first = Pool { name: "first".into(), node_labels: read(json!({"tier": "web"})), ..pool(1, &["a"]) };
    let remote = [existing(&first, 0, &json!({"metadata": {"labels": {POOL_LABEL: "infra"}}}))];
    let adopted = after(&steps(&pool(1, &["a"]), &Owned::default(), &remote), &remote);
    assert_eq!(adopted[0].spec.template.spec.metadata.labels, first.node_labels);
}

#[test]
fn labels_that_the_selector_needs_are_never_edited() {
    let pool = pool(1, &["a"]);
    let theirs = json!({ROLE_LABEL: "worker", SET_LABEL: "installer", "tier": "old"});
    let spec = json!({"selector": {"matchLabels": theirs}, "template": {"metadata": {"labels": theirs}}});
    let remote = [existing(&pool, 0, &json!({"spec": spec}))];
    assert_eq!(steps(&pool, &read(json!({"ownedMachineLabels": ["tier"]})), &remote), []);
}

#[test]
fn an_autoscaled_set_is_clamped_and_never_reset() {
    let pool = Pool { size: Size::between(2, 5).unwrap(), ..pool(0, &["a"]) };
    for (found, expected) in [(None, 2), (Some(0), 2), (Some(4), 4), (Some(9), 5)] {
        let remote = [existing(&pool, 0, &json!({"spec": {"replicas": found}}))];
        assert_eq!(
            after(&steps(&pool, &Owned::default(), &remote), &remote)[0].spec.replicas,
            Some(expected)
        );
    }
}

#[test]
fn autoscalers_follow_their_sets_and_others_are_left() {
    let pool = Pool { size: Size::between(0, 2).unwrap(), ..pool(0, &["a", "b", "c"]) };
    let sets: Vec<_> = wanted(&pool).into_iter().map(|wanted| (wanted.set, wanted.size)).collect();
    let autoscaler = |name: &str, owner: &str| {
        read(json!({"metadata": {"name": name, "labels": {POOL_LABEL: owner}}, "spec": {"maxReplicas": 7}}))
    };
    let remote =
        [autoscaler("c1-infra-a", "other"), autoscaler("c1-infra-c", "infra"), autoscaler("x", "other")];
    assert_eq!(
        sentences(&autoscalers::diff("infra", &sets, &remote)),
        [
            "create MachineAutoscaler c1-infra-b: from 0 to 1 replicas (the pool needs it)",
            "update MachineAutoscaler c1-infra-a: spec.maxReplicas 7 -> 1 (it differs from the pool)",
            "destroy MachineAutoscaler c1-infra-c: the pool autoscales no set of that name",
        ]
    );
}
