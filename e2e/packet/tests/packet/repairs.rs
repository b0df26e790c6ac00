//! `doctor --fix` removes what the Go provider leaves behind in Kubernetes, in an order that loses no data.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_packet::{PACKET_MACHINE, Packet, Scenario};
use keelson_harness::go_provider::{Webhooks, admission, deployment};
use keelson_harness::inspection::{Diagnosis, doctor};
use keelson_harness::witness::stop;
use keelson_harness::{Handle, Kind, Object, Output, Presence, eventually, leash, manifests};
use serde_json::{Value, json};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const OLD_MACHINE: Kind = Kind::new("infrastructure.cluster.x-k8s.io/v1alpha3", "PacketMachine");
const CRD: &str = "packetmachines.infrastructure.cluster.x-k8s.io";
const LABEL: (&str, &str) = ("cluster.x-k8s.io/provider", "infrastructure-packet");
const BINDING: &str = "cluster-api-provider-packet-leader-election-rolebinding";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Makes a machine look as it would after upgrades. It is stored at v1alpha3, and its managed fields and an
/// owner reference use that version.
async fn make_stored_at_v1alpha3(packet: &Packet, webhooks: &Webhooks, machine: &Handle) -> Result<Handle> {
    let crd = packet.installation.plane.api()?.object(Kind::CRD, CRD);
    let mut current = crd.get().await?["spec"]["versions"][0].clone();
    let mut old = current.clone();
    (old["name"], current["storage"]) = (json!("v1alpha3"), json!(false));
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": webhooks.client_config("/convert")});
    let spec = json!({"versions": [old, current], "conversion": {"strategy": "Webhook", "webhook": webhook}});
    crd.patch(json!({"metadata": {"labels": {"cluster.x-k8s.io/v1alpha3": "v1alpha3"}}, "spec": spec}))
        .await?;
    let apply = async || Ok(packet.api.apply(labelled(OLD_MACHINE, machine.name())).await.err());
    eventually("v1alpha3 is served", apply, Option::is_none).await?;
    (old["storage"], current["storage"]) = (json!(false), json!(true));
    crd.patch(json!({"spec": {"versions": [old, current]}})).await?;

    let owner = packet.api.object(OLD_MACHINE, machine.name()).get().await?.as_owner();
    let spec = json!({"template": {"spec": {"os": "ubuntu_22_04", "machineType": "c3.small.x86"}}});
    let metadata = json!({"name": "owned", "ownerReferences": [owner]});
    let kind = "PacketMachineTemplate";
    packet.api.create(json!({"apiVersion": PACKET_MACHINE.api_version, "kind": kind, "metadata": metadata, "spec": spec})).await
}

fn labelled(kind: Kind, name: &str) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name, "labels": {"tier": "web"}}})
}

/// Installs the Go provider's webhooks, binding, Deployment and lease, and returns the last two. The third
/// webhook belongs to a policy engine and must be kept.
async fn install_go_provider(packet: &Packet, webhooks: &Webhooks) -> Result<[Handle; 2]> {
    let api = packet.installation.plane.api()?;
    for (type_, metadata, path) in [
        (
            "Mutating",
            json!({"name": "by-helm"}),
            "/mutate-infrastructure-cluster-x-k8s-io-v1beta1-packetmachine",
        ),
        ("Validating", json!({"name": "labelled", "labels": {LABEL.0: LABEL.1}}), "/check"),
        ("Validating", json!({"name": "policies"}), "/validate"),
    ] {
        let plural = if path == "/validate" { "packetclusters" } else { "packetmachines" };
        api.create(admission(type_, &metadata, (GROUP, plural), &webhooks.client_config(path))).await?;
    }
    let own = api.within(&packet.installation.namespace);
    own.object(Kind::new(RBAC, "RoleBinding"), BINDING).delete().await?;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "theirs"});
    own.create(
        json!({"apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": BINDING}, "roleRef": role}),
    )
    .await?;

    let renewed = format!("{:.6}", Timestamp::now());
    let spec =
        json!({"holderIdentity": "capp_0a1b2c3d-0000", "leaseDurationSeconds": 3600, "renewTime": renewed});
    let metadata = json!({"name": "controller-leader-election-capp"});
    let lease =
        json!({"apiVersion": Kind::LEASE.api_version, "kind": "Lease", "metadata": metadata, "spec": spec});
    Ok([packet.api.create(deployment("go", LABEL, &[])).await?, packet.api.create(lease).await?])
}

async fn fix(packet: &Packet, backup: &Path) -> Result<Output> {
    let admin = packet.controller.replica();
    admin.set_env("KUBECONFIG", &packet.installation.plane.kubeconfig().to_string_lossy());
    admin.run(&["doctor", "--fix", "-o", "json", "--backup", &backup.to_string_lossy()]).await
}

fn checks(diagnosis: &Diagnosis) -> String {
    diagnosis
        .0
        .items("/findings")
        .filter_map(|finding| finding["check"].as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

fn content(object: &Object) -> [Value; 2] {
    ["spec", "status"].map(|part| object[part].clone())
}

#[tokio::test]
async fn each_hazard_is_found_and_is_repaired_once_that_is_safe() -> Result<()> {
    (Scenario::default().private(|_| {}))
        .run(async |packet| {
            let machine = packet.machine(&packet.ready_cluster("alpha").await?, "worker").create().await?;
            machine.until_provisioned().await?;
            stop(packet).await?;
            assert_eq!(checks(&doctor(packet).await?), "");
            let (webhooks, files) = (Webhooks::start().await?, leash::directory("backups")?);
            let template = make_stored_at_v1alpha3(packet, &webhooks, &machine.infra).await?;
            let [go, lease] = install_go_provider(packet, &webhooks).await?;
            let (plane, file) = (&packet.installation.plane, |name| files.path().join(name));
            let (before, crd) = (machine.infra.get().await?, plane.api()?.object(Kind::CRD, CRD));

            assert_eq!(
                checks(&doctor(packet).await?),
                "go-controller go-controller contract-labels conversion stored-versions stale-versions stale-versions \
                 admission-webhook admission-webhook binding"
            );

            // If the backup cannot be written, nothing is changed.
            let untouched = crd.get().await?;
            assert_eq!((fix(packet, &file("no/such/folder")).await?.code, crd.get().await?), (2, untouched));

            // Stored objects cannot be migrated while the old webhook is down, so the conversion must stay
            // configured.
            webhooks.set_presence(Presence::Refusing).await?;
            let stuck = fix(packet, &file("stuck")).await?;
            assert!(stuck.code == 1 && stuck.stdout.contains("Migrate the stored objects first"), "{stuck:?}");
            assert_eq!(crd.get().await?["spec"]["conversion"]["strategy"], "Webhook");
            webhooks.set_presence(Presence::Up).await?;

            let early = Diagnosis::of(&fix(packet, &file("early")).await?)?;
            assert_eq!(checks(&early), "go-controller go-controller admission-webhook admission-webhook binding permissions");
            assert!(early.repairs().last().is_some_and(|last| last.starts_with("cleared the conversion")), "{early:?}");
            let saved: Vec<_> = manifests::read(&file("early"))?.into_iter().map(Object).collect();
            assert!(saved.contains(&before) && saved.iter().any(|it| it.name() == CRD), "{saved:?}");

            go.patch(json!({"spec": {"replicas": 0}})).await?;
            lease.patch(json!({"spec": {"holderIdentity": ""}})).await?;
            webhooks.set_presence(Presence::Refusing).await?;
            let late = Diagnosis::of(&fix(packet, &file("late")).await?)?;
            let deleted = manifests::read(&file("late"))?.into_iter().map(|it| it["metadata"]["name"].clone());
            assert_eq!((late.repairs().len(), deleted.collect::<Value>()), (3, json!(["by-helm", "labelled", BINDING])));

            // Our CRD has no v1alpha3, and our binding has a different role. Without the repairs the API
            // server would refuse both.
            let ours = manifests::deployed(plane, "capp-packet").await?;
            crd.patch(json!({"spec": ours.iter().find(|it| it["metadata"]["name"] == CRD).unwrap()["spec"]})).await?;
            plane.apply(&ours).await?;
            assert_eq!(checks(&doctor(packet).await?), "");
            let after = packet.api.apply(labelled(PACKET_MACHINE, "worker")).await?.get().await?;
            assert_eq!(content(&after), content(&before));
            assert_eq!(after.items("/metadata/managedFields").count(), before.items("/metadata/managedFields").count());
            assert_eq!(template.get().await?["metadata"]["ownerReferences"][0], after.as_owner());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_fix_removes_a_stale_contract_label_and_no_label_of_another_tool() -> Result<()> {
    (Scenario::default().private(|_| {}).stopped())
        .run(async |packet| {
            let crd = packet.installation.plane.api()?.object(Kind::CRD, CRD);
            let others = json!({"backup.example.com/v2-policy": "daily", "cluster.x-k8s.io/vendor": "acme"});
            let labelled = crd.patch(json!({"metadata": {"labels": others}})).await?;
            crd.patch(json!({"metadata": {"labels": {"cluster.x-k8s.io/v1alpha3": "v1alpha3"}}})).await?;

            let files = leash::directory("backups")?;
            let fixed = Diagnosis::of(&fix(packet, &files.path().join("saved")).await?)?;

            assert_eq!(crd.get().await?["metadata"]["labels"], labelled["metadata"]["labels"]);
            assert_eq!((checks(&fixed), fixed.repairs().len()), (String::new(), 1));
            Ok(())
        })
        .await
}
