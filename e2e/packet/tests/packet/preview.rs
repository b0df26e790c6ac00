//! `plan -f` lists what the controller then does, and the preflight finds what would stop the next device.

use anyhow::{Context, Result};
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{
    BOOTSTRAP_DATA, BOOTSTRAP_MARKER, PACKET_CLUSTER, PACKET_MACHINE, Packet, Scenario, scenario, template,
};
use keelson_harness::capi::{CLUSTER, MACHINE, deployment, manifest, reference_to};
use keelson_harness::inspection::doctor;
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use keelson_harness::{Kind, Object};
use serde_json::{Value, json};

/// The manifests of what the fixture's default cluster has, with this VIP manager.
fn cluster_files(packet: &Packet, name: &str, vip_manager: &str) -> [Value; 2] {
    let spec = json!({"projectID": packet.project, "metro": "da", "vipManager": vip_manager});
    let infra = manifest(PACKET_CLUSTER, name, &spec);
    [manifest(CLUSTER, name, &json!({"infrastructureRef": reference_to(&infra)})), infra]
}

/// The manifests of a control-plane machine of the cluster `alpha`, and of its bootstrap data if it has any.
fn machine_files(name: &str, has_data: bool) -> Vec<Value> {
    let infra = manifest(PACKET_MACHINE, name, &json!({"os": "ubuntu_22_04", "machineType": "c3.small.x86"}));
    let config = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": name});
    let bootstrap = if has_data { json!({"dataSecretName": name}) } else { json!({"configRef": config}) };
    let spec =
        json!({"clusterName": "alpha", "bootstrap": bootstrap, "infrastructureRef": reference_to(&infra)});
    let mut machine = manifest(MACHINE, name, &spec);
    machine["metadata"]["labels"] = json!({"cluster.x-k8s.io/control-plane": ""});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": BOOTSTRAP_DATA}});
    [machine, infra].into_iter().chain(has_data.then_some(secret)).collect()
}

/// The calls to Metal that a preview announces. What Cluster API does to Machines is no such call.
fn announced(preview: &Preview) -> Vec<Operation> {
    let call = |change: Object| match (change.text("/action"), change.text("/resource")) {
        (_, "Machines") => None,
        ("create", "device") => Some(Operation::CreateDevice),
        ("destroy", "device") => Some(Operation::DeleteDevice),
        ("create", "elastic IP") => Some(Operation::ReserveIp),
        ("update", "elastic IP") => Some(Operation::AssignIp),
        ("destroy", "elastic IP") => Some(Operation::DeleteIp),
        ("create", "BGP configuration") => Some(Operation::RequestBgpConfig),
        ("create", "BGP session") => Some(Operation::CreateBgpSession),
        _ => Some(Operation::Unknown),
    };
    preview.changes().into_iter().filter_map(call).collect()
}

/// Previews the files, runs `apply`, and checks that Metal got exactly the calls that were announced.
async fn previewed<T>(
    packet: &Packet,
    files: &[Value],
    flags: &[&str],
    apply: impl Future<Output = Result<T>>,
) -> Result<(Preview, T)> {
    let stored = async || {
        let mut objects = Vec::new();
        for kind in [CLUSTER, MACHINE, PACKET_CLUSTER, PACKET_MACHINE, Kind::SECRET] {
            objects.extend(
                packet.api.list(kind).await?.iter().map(|it| (it.name().to_owned(), it.is_deleting())),
            );
        }
        anyhow::Ok(objects)
    };
    let (calls, objects) = (packet.metal_changes().len(), stored().await?);
    let (shown, to_reader) =
        (preview(packet, files, flags).await?, preview_as_reader(packet, files, flags).await?);
    assert_eq!((shown.code, shown.summary()), (1, to_reader.summary()), "{shown:?}");
    assert!(!shown.plan.to_string().contains(BOOTSTRAP_MARKER), "{shown:?}");
    assert_eq!((packet.metal_changes().len(), stored().await?), (calls, objects));

    let applied = apply.await?;

    let mut both =
        [announced(&shown), packet.metal_changes()[calls..].iter().map(|call| call.operation).collect()];
    for calls in &mut both {
        calls.sort_by_key(|call| format!("{call:?}"));
    }
    assert_eq!(both[0], both[1], "{shown:?}");
    Ok((shown, applied))
}

/// Previews and then makes each edit in the life of a cluster.
async fn ensure_each_edit_is_foretold(packet: &Packet, vip_manager: &str) -> Result<()> {
    let files = cluster_files(packet, "alpha", vip_manager);
    let create_cluster = async {
        let cluster = packet.cluster("alpha").spec(json!({"vipManager": vip_manager})).create().await?;
        cluster.until_provisioned().await.map(|_| cluster)
    };
    let (_, cluster) = previewed(packet, &files, &[], create_cluster).await?;

    let mut machines = Vec::new();
    for (name, has_data) in [("first", false), ("second", true)] {
        let create = async {
            let machine = packet.machine(&cluster, name).control_plane().create().await?;
            machine.until_provisioned().await.map(|_| machine)
        };
        let (shown, machine) = previewed(packet, &machine_files(name, has_data), &[], create).await?;
        assert_eq!(shown.summary()[0], format!("create device {name}"));
        assert_eq!(
            shown.changes()[0]["fields"][0],
            json!({"path": "plan", "old": null, "new": "c3.small.x86"})
        );
        assert_eq!(shown.plan["summary"]["destructive"], 0);
        machines.push(machine);
    }

    let doomed = packet.device_of(&machines[1]).await?.id;
    let (shown, ()) =
        previewed(packet, &machine_files("second", true)[..1], &["--delete"], machines[1].delete()).await?;
    assert_eq!(shown.summary(), ["destroy Machines!", "destroy device second!"]);
    assert_eq!(shown.changes()[1].text("/id"), doomed);

    let address = packet.ips().remove(0).address.context("the reservation has no address")?;
    let delete_cluster = async {
        machines[0].delete().await?;
        cluster.delete().await
    };
    let (shown, ()) = previewed(packet, &files[..1], &["--delete"], delete_cluster).await?;
    let release = format!("destroy elastic IP {address}!");
    assert!(shown.summary().contains(&release), "{shown:?}");
    Ok(())
}

#[tokio::test]
async fn what_a_preview_lists_is_what_the_controller_then_does_with_cpem() -> Result<()> {
    scenario(async |packet| ensure_each_edit_is_foretold(packet, "CPEM").await).await
}

#[tokio::test]
async fn what_a_preview_lists_is_what_the_controller_then_does_with_kube_vip() -> Result<()> {
    scenario(async |packet| ensure_each_edit_is_foretold(packet, "KUBE_VIP").await).await
}

#[tokio::test]
async fn a_paused_cluster_is_planned_only_with_unpause() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.cluster("alpha").core(json!({"spec": {"paused": true}})).create().await?;
        assert_eq!(preview(packet, &[], &[]).await?.code, 0);

        let resume = async {
            cluster.set_paused(false).await?;
            cluster.until_provisioned().await
        };
        let (shown, _) = previewed(packet, &[], &["--unpause"], resume).await?;

        assert_eq!(shown.summary(), ["create elastic IP"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_preflight_names_every_problem_of_every_template_and_lists_each_catalogue_once() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            packet.cluster("alpha").create().await?;
            let reserved = json!({"machineType": "s3.xlarge.x86", "metro": "sg", "hardwareReservationID": "next-available"});
            let tags = ["x".repeat(81), "capp:cluster-id:other".into()];
            let cases: [(&str, Value, &[&str]); 11] = [
                ("good", json!({}), &[]),
                ("good-facility", json!({"facility": "sv15", "os": "rocky_9"}), &[]),
                ("good-metro", json!({"machineType": "s3.xlarge.x86", "metro": "SV"}), &[]),
                ("good-reserved", reserved, &[]),
                (
                    "typos",
                    json!({"machineType": "c3.smal.x86", "os": "ubuntu_2204", "metro": "dallas"}),
                    &[
                        r#"found no plan "c3.smal.x86"; did you mean "c3.small.x86""#,
                        r#"found no operating system "ubuntu_2204"; did you mean "ubuntu_22_04""#,
                        r#"found no metro "dallas""#,
                    ],
                ),
                ("facility", json!({"facility": "da111"}), &[r#"facility "da111"; did you mean "da11""#]),
                ("arm", json!({"machineType": "c3.large.arm64", "os": "rocky_9"}), &["does not run on"]),
                ("far", json!({"machineType": "s3.xlarge.x86", "metro": "sg"}), &["not offered in metro sg"]),
                ("farther", json!({"machineType": "s3.xlarge.x86", "facility": "sg1"}), &["not offered in facility"]),
                ("both", json!({"metro": "da", "facility": "da11"}), &["its PacketMachine would be refused"]),
                (
                    "spec",
                    json!({"hardwareReservationID": ",", "sshKeys": ["my-ssh"], "tags": tags}),
                    &["names no reservation", "sshKeys", "longer than 80", "another machine's"],
                ),
            ];
            let files: Vec<_> = cases.iter().map(|(name, fields, _)| template(name, fields.clone())).collect();

            let shown = preview(packet, &files, &[]).await?;

            assert_eq!(shown.code, 2, "{shown:?}");
            for (name, _, expected) in &cases {
                let mut found = shown.problems();
                found.retain(|problem| problem.starts_with(&format!("{name}: ")));
                assert_eq!(found.len(), expected.len(), "{name}: {found:#?}");
                assert!(found.iter().zip(*expected).all(|(problem, part)| problem.contains(part)), "{found:#?}");
            }
            let lists = [Operation::ListPlans, Operation::ListOperatingSystems, Operation::ListMetros, Operation::ListFacilities];
            assert_eq!(lists.map(|list| packet.metal.requests_to(list).len()), [1; 4]);

            // A stored template that is broken stays a problem until the files replace it.
            let (broken, good) = (template("broken", json!({"ipxeURL": "http://127.0.0.1/boot"})), &files[0]);
            packet.api.create(broken.clone()).await?;
            packet.api.create(deployment::manifest("alpha", "workers", 2, &broken)).await?;
            let finding = format!("preflight: PacketMachineTemplate {}/broken", packet.namespace);
            assert_eq!(doctor(packet).await?.findings(), [finding]);
            assert_eq!(packet.controller.run(&["plan"]).await?.code, 2);
            let repair = [good.clone(), deployment::manifest("alpha", "workers", 2, good)];
            let repaired = preview(packet, &repair, &[]).await?;
            assert_eq!((repaired.code, repaired.summary()[0].as_str()), (1, "update Machines!"), "{repaired:?}");

            packet.metal.inject(Calls::to(Operation::ListPlans).instead(Outcome::api_error(500, "Oh snap")));
            let blind = preview(packet, &repair, &[]).await?;
            assert!(blind.code == 2 && blind.problems()[0].contains("list the plans"), "{blind:?}");
            assert!(packet.metal_changes().is_empty());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_template_needs_a_location_and_that_of_a_control_plane_needs_a_supported_vip_manager() -> Result<()>
{
    (Scenario::default().stopped())
        .run(async |packet| {
            // The CRD refuses a cluster without a location, but not one whose metro is blank.
            let spec = json!({"metro": " ", "vipManager": "EMLB"});
            let cluster = packet.cluster("alpha").spec(spec).create().await?;
            let metadata = json!({
                "labels": {"cluster.x-k8s.io/control-plane": "", "cluster.x-k8s.io/cluster-name": "alpha"},
                "annotations": {"cluster.x-k8s.io/cloned-from-name": "control-plane"},
            });
            packet.machine(&cluster, "first").infra(json!({"metadata": metadata})).create().await?;
            let files = [
                template("control-plane", json!({"metro": "da"})),
                template("nowhere", json!({})),
                template("workers", json!({"metro": "da"})),
            ];

            let shown = preview(packet, &files, &[]).await?;

            assert_eq!(
                shown.problems(),
                [
                    "control-plane: Cluster alpha has the vipManager EMLB, which is not supported",
                    "nowhere: neither it nor PacketCluster alpha sets a metro or a facility",
                ]
            );
            Ok(())
        })
        .await
}
