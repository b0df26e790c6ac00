#[path = "../../../capi-types/tests/sample/mod.rs"]
mod sample;

use serde_json::json;

use self::sample::decode;
use super::*;

#[test]
fn a_machine_in_detail_is_written_as_it_is_read() {
    let reference = json!({"apiGroup": "g", "kind": "K", "name": "n"});
    let spec = json!({
        "clusterName": "c", "version": "v1.18.0", "failureDomain": "f", "infrastructureRef": reference,
        "bootstrap": {"configRef": reference, "dataSecretName": "s"}, "deletion": {"nodeDrainTimeoutSeconds": 1},
        "readinessGates": [{"conditionType": "A"}], "taints": [{"key": "k"}], "providerID": "p",
    });
    let condition =
        json!({"type": "A", "status": "True", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let sample = json!({"metadata": {}, "spec": spec, "status": {"nodeRef": {"name": "node"}, "conditions": [condition]}});
    let machine: MachineDetail = decode(&sample);
    assert_eq!((json!(machine), machine.node_name()), (sample, Some("node")));
    let pool: MachinePool = decode(&json!({"spec": {"clusterName": "c", "template": {"spec": spec}}}));
    assert_eq!((pool.cluster_name(), pool.machine()), ("c", &machine.spec));
}

#[test]
#[ignore = "needs KEELSON_UPSTREAM"]
fn the_samples_match_upstreams_schemas() {
    sample::check_against_upstream(&[a_machine_in_detail_is_written_as_it_is_read]);
}
