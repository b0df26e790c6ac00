//! The Go controller's CRDs and cluster templates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelson_e2e_packet::{PACKET_CLUSTER, Packet, Scenario, scenario};
use keelson_harness::{compatibility, manifests};
use serde_json::{Value, json};

/// The fields that only our schemas have.
const ADDITIONS: [&str; 3] =
    [".status.initialization", ".status.conditions[].observedGeneration", ".spec.template.metadata"];
const VERSION: &str = "v1.34.3";

fn templates() -> Result<Vec<PathBuf>> {
    compatibility::files("packet/templates")
}

/// The schema's constraints on each field, by the field's path.
fn fields(crd: &Value) -> BTreeMap<String, Value> {
    let mut fields = compatibility::fields(&crd["spec"]["versions"][0]);
    for facts in fields.values_mut().filter_map(Value::as_object_mut) {
        facts.retain(|fact, _| ["required", "type", "format", "enum", "default"].contains(&fact.as_str()));
    }
    fields
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_schemas_have_every_field_of_the_go_controllers_and_only_the_listed_additions() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            let crds = manifests::parse(&packet.controller.run(&["crds"]).await?.success()?.stdout)?;
            for file in compatibility::files("packet/crds")? {
                let theirs = manifests::read(&file)?.pop().context("no CRD")?;
                let names = &theirs["spec"]["names"];
                let ours = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == names["kind"]).unwrap();
                assert_eq!(ours["spec"]["names"]["shortNames"], names["shortNames"]);
                let (ours, mut theirs) = (fields(ours), fields(&theirs));

                // Our schema requires `spec`. An object without one would bypass the CEL rules that replace
                // the webhook.
                theirs.get_mut(".spec").unwrap()["required"] = json!(true);
                if let Some(message) = theirs.get_mut(".status.conditions[].message") {
                    message["default"] = json!("");
                }
                for (path, facts) in &theirs {
                    assert_eq!(ours.get(path), Some(facts), "{}{path}", names["kind"]);
                }
                for (path, facts) in ours.iter().filter(|(path, _)| !theirs.contains_key(*path)) {
                    let parent = path.rsplit_once('.').unwrap().0;
                    if !parent.is_empty() && theirs.contains_key(parent) {
                        assert!(ADDITIONS.contains(&path.as_str()) && facts["required"] == false, "{path}");
                    }
                }
            }
            Ok(())
        })
        .await
}

fn generate(packet: &Packet, file: &Path, cluster: &str) -> Result<Vec<Value>> {
    let values = [
        ("CLUSTER_NAME", cluster),
        ("PROJECT_ID", &packet.project),
        ("METRO", "da"),
        ("KUBERNETES_VERSION", VERSION),
        ("SSH_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin"),
        ("CONTROLPLANE_NODE_TYPE", "m3.small.x86"),
        ("WORKER_NODE_TYPE", "m3.small.x86"),
        ("CONTROL_PLANE_MACHINE_COUNT", "1"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    compatibility::generate(file, &values)
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_objects_of_the_templates_are_stored_with_no_field_lost() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            for (index, file) in templates()?.iter().enumerate() {
                let mut objects = generate(packet, file, &format!("flavor-{index}"))?;
                objects.retain(|object| object["apiVersion"] == PACKET_CLUSTER.api_version);
                assert!(objects.len() >= 2, "{}", file.display());
                for object in objects {
                    assert_eq!(packet.api.apply(object.clone()).await?.get().await?["spec"], object["spec"]);
                }
            }
            Ok(())
        })
        .await
}

/// All strings in a kubeadm config. The bootstrap provider would put all of them into the cloud-init data.
fn texts(config: &Value) -> String {
    match config {
        Value::String(text) => format!("{text}\n"),
        Value::Array(items) => items.iter().map(texts).collect(),
        Value::Object(fields) => fields.values().map(texts).collect(),
        _ => String::new(),
    }
}

/// What Go would render, provided that the text contains only these template actions.
fn rendered(source: &str, actions: &[(&str, &str)]) -> Result<String> {
    let Some(start) = source.find("{{") else { return Ok(source.to_owned()) };
    let (before, rest) = source.split_at(start);
    let known = actions.iter().find_map(|(action, value)| Some((value, rest.strip_prefix(action)?)));
    let (value, after) = known.with_context(|| format!("an unexpected action: {:?}", rest.lines().next()))?;
    Ok(format!("{before}{value}{}", rendered(after, actions)?))
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_userdata_of_the_templates_reaches_the_devices_as_go_renders_it() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let (key, address) = (packet.metal.api_key(), packet.ips().remove(0).address.unwrap());
        let actions = [
            ("{{ `{{ v1.instance_id }}` }}", "{{ v1.instance_id }}"),
            ("{{ .kubernetesVersion }}", VERSION),
            ("{{ .apiKey }}", &key),
            ("{{ .controlPlaneEndpoint }}", &address),
        ];
        for (index, file) in templates()?.iter().enumerate() {
            let objects = generate(packet, file, "alpha")?;
            let spec = |kind: &str| &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
            let draft = |role: &str| {
                let hardware = spec("PacketMachineTemplate")["template"]["spec"].clone();
                let draft = packet.machine(&cluster, &format!("{role}-{index}")).spec(hardware);
                draft.core(json!({"spec": {"version": VERSION}}))
            };
            for (draft, config, actions) in [
                (
                    draft("leader").control_plane(),
                    &spec("KubeadmControlPlane")["kubeadmConfigSpec"],
                    &actions[..],
                ),
                (draft("worker"), spec("KubeadmConfigTemplate"), &actions[..2]),
            ] {
                let source = texts(config);
                assert!(actions.iter().all(|(action, _)| source.contains(action)), "{}", file.display());

                let machine = draft.bootstrap_data(&source).create().await?;

                assert_eq!(packet.device_of(&machine).await?.userdata, rendered(&source, actions)?);
            }
        }
        Ok(())
    })
    .await
}
