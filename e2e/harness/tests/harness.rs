//! Tests of the harness itself, on which all scenarios rely.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use keelson_harness::capi::{self, ClusterDraft, FakeCore, MachineDraft};
use keelson_harness::{ApiCall, ControlPlane, Kind, eventually, manifests};
use rustix::process::Signal;
use serde_json::json;

const TOY_CLUSTER: Kind = Kind::new("toy.example/v1", "ToyCluster");
const TOY_MACHINE: Kind = Kind::new("toy.example/v1", "ToyMachine");

/// These checks share one test, because a control plane is slow to start.
#[tokio::test]
async fn the_control_plane_behaves_like_a_management_cluster() -> Result<()> {
    let mut crds = capi::crds()?;
    crds.extend([TOY_CLUSTER, TOY_MACHINE].map(manifests::open_crd));
    let plane = ControlPlane::start().await?.install(crds).await?;
    the_fake_core_copies_status_and_dependents_are_collected(&plane).await?;
    a_uid_guards_a_patch_of_the_object_but_not_of_its_status(&plane).await?;
    requests_are_authorised_and_audited_by_token(&plane).await
}

/// The framework's writes rely on this behaviour, and the fake API server in its unit tests imitates it.
async fn a_uid_guards_a_patch_of_the_object_but_not_of_its_status(plane: &ControlPlane) -> Result<()> {
    let (api_version, kind) = (TOY_MACHINE.api_version, TOY_MACHINE.kind);
    let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "patched"}});
    let toy = plane.api()?.within("default").create(manifest).await?;
    let created = toy.get().await?;
    let patch_status = async |metadata, turns: u32| {
        let patch = format!("--patch={}", json!({"metadata": metadata, "status": {"turns": turns}}));
        plane.kubectl(&["patch", "toymachine/patched", "--subresource=status", "--type=merge", &patch]).await
    };

    let refused = toy
        .patch(json!({"metadata": {"uid": "another"}, "spec": {"size": 1}}))
        .await
        .err()
        .context("another UID was accepted")?;
    let answer = refused.downcast_ref::<kube::Error>();
    assert!(matches!(answer, Some(kube::Error::Api(status)) if status.code == 422), "{refused:#}");
    assert_eq!(toy.get().await?, created);

    patch_status(json!({"uid": "another"}), 1).await?.success()?;
    let outdated =
        patch_status(json!({"resourceVersion": created["metadata"]["resourceVersion"]}), 2).await?;
    assert!(outdated.stderr.contains("(Conflict)"), "{outdated:?}");
    let stored = toy.get().await?;
    assert_eq!(
        (&stored["metadata"]["uid"], &stored["status"]),
        (&created["metadata"]["uid"], &json!({"turns": 1}))
    );
    Ok(())
}

async fn the_fake_core_copies_status_and_dependents_are_collected(plane: &ControlPlane) -> Result<()> {
    let api = plane.api()?.within("default");
    let fake_core = FakeCore::start(&api, TOY_CLUSTER, TOY_MACHINE);
    let endpoint = json!({"host": "127.0.0.9", "port": 6443});
    let cluster = ClusterDraft::new(&api, "toy", TOY_CLUSTER, &json!({"controlPlaneEndpoint": endpoint}));
    let cluster = cluster.create().await?;
    let machine = MachineDraft::new(&api, &cluster, "toy-0", TOY_MACHINE, &json!({"providerID": "toy://0"}));
    let machine = machine.control_plane().bootstrap_data("#cloud-config").create().await?;

    for infra in [&cluster.infra, &machine.infra] {
        infra.patch_status(json!({"initialization": {"provisioned": true}})).await?;
    }
    assert_eq!(cluster.until_provisioned().await?["spec"]["controlPlaneEndpoint"], endpoint);
    assert_eq!(machine.until_provisioned().await?["spec"]["providerID"], "toy://0");

    cluster.core.delete().await?;
    for dependent in [&cluster.infra, &machine.core, &machine.infra, &machine.bootstrap] {
        dependent.until_gone().await?;
    }
    fake_core.ensure_no_failure()
}

async fn requests_are_authorised_and_audited_by_token(plane: &ControlPlane) -> Result<()> {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "nobody"}});
    plane.api()?.within("default").create(account).await?;
    let (used, unused) =
        (plane.identity("default", "nobody").await?, plane.identity("default", "nobody").await?);

    let kubeconfig = used.kubeconfig().to_string_lossy();
    let refused = plane.kubectl(&["--kubeconfig", &kubeconfig, "delete", "secret", "absent"]).await?;
    assert!(refused.stderr.contains("Forbidden"), "{refused:?}");

    let writes = async || Ok(used.calls()?.into_iter().filter(ApiCall::is_write).collect::<Vec<_>>());
    let call = eventually("the request is audited", writes, |writes| !writes.is_empty()).await?.remove(0);
    assert_eq!(call.user, "system:serviceaccount:default:nobody");
    assert_eq!(
        (&*call.verb, &*call.resource, &*call.namespace, call.code),
        ("delete", "secrets", "default", 403)
    );
    assert_eq!(unused.calls()?, []);
    Ok(())
}

#[tokio::test]
async fn the_leash_kills_its_group_and_removes_its_directory_when_its_holder_is_killed() -> Result<()> {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let mut holder = Command::new("sleep").arg("600").stdout(Stdio::piped()).spawn()?;
    let pipe = holder.stdout.take().context("no pipe")?;
    let mut leash = Command::new(env!("CARGO_BIN_EXE_leash")).stdin(pipe).stdout(Stdio::piped()).spawn()?;
    let line =
        BufReader::new(leash.stdout.take().context("no pipe")?).lines().next().context("no line")??;
    let (group, directory) = line.split_once(' ').context("no directory")?;
    let directory = PathBuf::from(directory);
    std::fs::write(directory.join("file"), "")?;
    let mut child = Command::new("sleep").arg("600").process_group(group.parse()?).spawn()?;

    holder.kill()?;
    holder.wait()?;

    let ended = eventually("the child ends", async || Ok(child.try_wait()?), Option::is_some).await?;
    assert_eq!(ended.and_then(|status| status.signal()), Some(Signal::KILL.as_raw()));
    assert!(leash.wait()?.success());
    assert!(!directory.exists());
    Ok(())
}
