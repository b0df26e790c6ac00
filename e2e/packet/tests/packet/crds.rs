//! Checks the CRDs on a real API server: their names, defaults, rules, columns and descriptions.

use anyhow::Result;
use keelson_e2e_packet::{PACKET_CLUSTER, PACKET_MACHINE, PACKET_MACHINE_TEMPLATE, Scenario, scenario};
use keelson_harness::{Kind, ensure_refused, eventually, manifests, merge};
use serde_json::{Value, json};

const CLUSTER_TEMPLATE: Kind = Kind::new(PACKET_CLUSTER.api_version, "PacketClusterTemplate");

fn manifest(kind: Kind, spec: &Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"generateName": "a-"}, "spec": spec})
}

#[tokio::test]
async fn each_kind_is_named_and_labelled_as_cluster_api_expects() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            for kind in [PACKET_CLUSTER, CLUSTER_TEMPLATE, PACKET_MACHINE, PACKET_MACHINE_TEMPLATE] {
                let name = format!("{}s.infrastructure.cluster.x-k8s.io", kind.kind.to_lowercase());
                let crd = packet.installation.plane.api()?.object(Kind::CRD, &name).get().await?;

                assert_eq!(crd.text("/spec/scope"), "Namespaced");
                assert_eq!(crd.text("/spec/names/listKind"), format!("{}List", kind.kind));
                assert_eq!(crd["spec"]["names"]["categories"], json!(["cluster-api"]));
                assert_eq!(crd["status"]["storedVersions"], json!(["v1beta1"]));
                for (label, value) in
                    [("v1beta1", "v1beta1"), ("v1beta2", "v1beta1"), ("provider", "infrastructure-packet")]
                {
                    assert_eq!(crd["metadata"]["labels"][format!("cluster.x-k8s.io/{label}")], value);
                }
                assert!(!crd["spec"].to_string().contains("nullable"), "{name}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_cluster_has_one_location_and_keeps_its_project_and_vip_manager() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let create = async |spec| packet.api.create(manifest(PACKET_CLUSTER, &spec)).await;
            for (spec, complaint) in [
                (json!({"projectID": "p"}), "exactly one of metro and facility"),
                (json!({"projectID": "p", "metro": "", "facility": ""}), "exactly one"),
                (json!({"projectID": "p", "metro": "da", "facility": "da11"}), "exactly one"),
                (json!({"projectID": "p", "metro": "da", "vipManager": "NONE"}), "Unsupported value"),
                (json!({"metro": "da"}), "spec.projectID: Required"),
                (Value::Null, "spec: Required"),
            ] {
                ensure_refused(create(spec).await, complaint)?;
            }

            let cluster = create(json!({"projectID": "p", "facility": "da11", "metro": null})).await?;
            let defaulted = json!({"projectID": "p", "facility": "da11", "vipManager": "CPEM"});
            assert_eq!(cluster.get().await?["spec"], defaulted);
            for (spec, complaint) in [
                (json!({"projectID": "q"}), "projectID is immutable"),
                (json!({"vipManager": "KUBE_VIP"}), "vipManager is immutable"),
                (json!({"metro": "da"}), "exactly one"),
                (json!({"facility": null}), "exactly one"),
            ] {
                ensure_refused(cluster.patch(json!({"spec": spec})).await, complaint)?;
            }
            for spec in [
                json!({"facility": "", "metro": "da"}),
                json!({"controlPlaneEndpoint": {"host": "", "port": 0}}),
                json!({"controlPlaneEndpoint": {"host": "127.0.0.9", "port": 6443}}),
            ] {
                cluster.patch(json!({"spec": spec})).await?;
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_can_change_only_its_provider_id_tags_and_location() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let both = json!({"os": "a", "machineType": "b", "metro": "da", "facility": "da11"});
            ensure_refused(packet.api.create(manifest(PACKET_MACHINE, &both)).await, "not both")?;
            let spec = json!({"os": "a", "machineType": "b", "billingCycle": "hourly", "providerID": ""});
            let machine = packet.api.create(manifest(PACKET_MACHINE, &spec)).await?;
            let change = async |spec| machine.patch(json!({"spec": spec})).await;

            for field in ["os", "machineType", "billingCycle", "ipxeURL", "hardwareReservationID"] {
                ensure_refused(change(json!({field: "other"})).await, &format!("{field} is immutable"))?;
            }
            ensure_refused(change(json!({"billingCycle": null})).await, "billingCycle is immutable")?;
            ensure_refused(change(json!({"sshKeys": ["key"]})).await, "sshKeys is immutable")?;
            change(json!({"providerID": "equinixmetal://1", "tags": ["a"], "facility": "da11"})).await?;
            ensure_refused(change(json!({"metro": "da"})).await, "not both")?;
            change(json!({"metro": "da", "facility": null})).await?;
            // A Go client writes an absent field back as an empty one.
            change(json!({"ipxeURL": "", "sshKeys": []})).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn templates_have_the_defaults_of_their_kind_and_stay_editable() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let metadata = json!({"labels": {"a": "b"}, "annotations": {"c": "d"}});
            for (kind, spec, edit, edited) in [
                (
                    CLUSTER_TEMPLATE,
                    json!({"projectID": "p"}),
                    json!({"projectID": "q"}),
                    json!({"projectID": "q", "vipManager": "CPEM"}),
                ),
                (
                    PACKET_MACHINE_TEMPLATE,
                    json!({"os": "a", "machineType": "b", "facility": "da11"}),
                    json!({"os": "c", "metro": "da"}),
                    json!({"os": "c", "machineType": "b", "facility": "da11", "metro": "da"}),
                ),
            ] {
                let content = json!({"template": {"metadata": metadata, "spec": spec}});
                let template = packet.api.create(manifest(kind, &content)).await?;

                let stored = template.patch(json!({"spec": {"template": {"spec": edit}}})).await?;

                assert_eq!(stored["spec"]["template"], json!({"metadata": metadata, "spec": edited}));
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn objects_stored_with_both_locations_can_still_be_provisioned_and_deleted() -> Result<()> {
    let without_rules = |manifests: &mut Vec<Value>| {
        let ours =
            manifests.iter_mut().filter(|crd| crd["spec"]["group"] == "infrastructure.cluster.x-k8s.io");
        for spec in
            ours.filter_map(|crd| crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec"))
        {
            merge(spec, json!({"x-kubernetes-validations": null}));
        }
    };
    Scenario::default()
        .private(without_rules)
        .stopped()
        .run(async |packet| {
            let both = json!({"metro": "da", "facility": "da6"});
            let cluster = packet.cluster("alpha").spec(both.clone()).create().await?;
            let machine = packet.machine(&cluster, "worker").spec(both).create().await?;
            let plane = &packet.installation.plane;
            plane.apply(&manifests::deployed(plane, "capp-packet").await?).await?;
            for (kind, object) in [("pcl", cluster.name()), ("pma", machine.name())] {
                let edit = r#"--patch={"spec": {"facility": "da11"}}"#;
                let arguments = ["patch", kind, object, "--type=merge", "--dry-run=server", edit];
                let refused = async || Ok(packet.kubectl(&arguments).await?.stderr);
                eventually("the rules are in force", refused, |error| error.contains("metro")).await?;
            }

            packet.controller.start().await?;

            assert_ne!(machine.until_provisioned().await?.text("/spec/providerID"), "");
            assert_eq!((packet.ips()[0].facility, packet.devices()[0].place.facility), (None, "da6"));
            machine.delete().await?;
            cluster.delete().await?;
            assert!(packet.devices().is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn kubectl_shows_the_state_of_objects_and_explains_their_fields() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let machine = packet.machine(&cluster, "worker").create().await?;
        let machine = machine.infra.until_true("Ready").await?;
        let address = packet.ips().remove(0).address.unwrap();

        let tables = packet.kubectl(&["get", "pcl,pma,pct,pmt"]).await?.success()?.stdout;

        let words = tables.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in [
            "NAME CLUSTER READY REASON ENDPOINT VIP MANAGER SYNCED AGE",
            &format!("/alpha alpha True Ready {address} CPEM True"),
            "NAME CLUSTER STATE READY INSTANCEID MACHINE REASON SYNCED AGE",
            &format!("/worker alpha active true {} worker Ready True", machine.text("/spec/providerID")),
        ] {
            assert!(words.contains(expected), "{expected:?} is not in\n{tables}");
        }
        let explained = packet.kubectl(&["explain", "pcl.spec.vipManager"]).await?.success()?.stdout;
        assert!(explained.contains("KUBE_VIP") && explained.contains("control-plane"), "{explained}");
        Ok(())
    })
    .await
}
