//! A password is sent only to a verified server, and a shared password only to a server in the trusted list.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Method, PASSWORD, Settings, USERNAME};
use keelson_e2e_vsphere::{CONFIG_MAP, Scenario, TRUSTED_VCENTERS, Vsphere, scenario};
use keelson_harness::inspection::{Diagnosis, doctor};
use keelson_harness::leash;
use keelson_harness::witness::{nudge, stop};
use serde_json::json;

use super::{delete, until_false};

const AVAILABLE: &str = "VCenterAvailable";
const UNLISTED: &str = "not a trusted vCenter";

/// Runs `doctor --fix` as an administrator.
pub async fn fix(vsphere: &Vsphere) -> Result<Diagnosis> {
    let (admin, files) = (vsphere.controller.replica(), leash::directory("backup")?);
    admin.set_env("KUBECONFIG", &vsphere.installation.plane.kubeconfig().to_string_lossy());
    let backup = files.path().join("backup.yaml");
    Diagnosis::of(
        &admin.run(&["doctor", "--fix", "-o", "json", "--backup", &backup.to_string_lossy()]).await?,
    )
}

#[tokio::test]
async fn with_no_thumbprint_a_cluster_and_a_zone_send_nothing_until_the_list_has_a_pin() -> Result<()> {
    scenario(async |vsphere| {
        let vcenter = &vsphere.vcenter;
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        vsphere.failure_domain("east", json!({})).await?;
        let zone = vsphere.zone("east", json!({})).await?;
        until_false(&zone, AVAILABLE, &vcenter.thumbprint_sha256()).await?;
        let cluster = vsphere.cluster("alpha").spec(json!({"thumbprint": null})).create().await?;

        let refused = until_false(&cluster.infra, AVAILABLE, &vcenter.thumbprint_sha256()).await?;

        let message = refused.condition(AVAILABLE).message;
        assert!(message.contains("spec.thumbprint") && message.contains(TRUSTED_VCENTERS), "{message}");
        assert_eq!(vcenter.calls().len(), 0);
        vsphere.pin_vcenter().await?;
        cluster.until_provisioned().await?;
        zone.until_true("Ready").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn plain_http_is_refused() -> Result<()> {
    scenario(async |vsphere| {
        let server = format!("http://{}", vsphere.vcenter.server());
        let cluster = vsphere.cluster("alpha").spec(json!({"server": server})).create().await?;

        until_false(&cluster.infra, AVAILABLE, "its scheme must be https,").await?;

        cluster.delete().await
    })
    .await
}

#[tokio::test]
async fn a_shared_password_goes_only_to_a_listed_server_and_a_clusters_own_needs_no_entry() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        let (other, identity) =
            (vsphere.add_vcenter(Settings::default()).await?, vsphere.identity("shared", json!({})).await?);
        let there = json!({"server": other.server(), "thumbprint": other.thumbprint_sha256()});
        let of_file = vsphere.cluster_without_identity("alpha").spec(there.clone()).create().await?;
        let of_identity = vsphere.cluster_with_identity("beta", &identity).spec(there).create().await?;
        vsphere.failure_domain("east", json!({})).await?;
        let zone = vsphere.zone("east", json!({"server": other.server()})).await?;

        for object in [&of_file.infra, &of_identity.infra, &zone] {
            until_false(object, AVAILABLE, UNLISTED).await?;
        }
        vsphere.trust("other", json!({"server": other.server(), "thumprint": "AB"})).await?;
        until_false(&of_file.infra, AVAILABLE, "the entry other of ConfigMap").await?;
        assert_eq!(other.calls().len(), 0);
        vsphere.cluster_on(&other, "own").create().await?.until_provisioned().await?;

        vsphere.trust("other", json!({"server": format!("https://{}/sdk", other.server())})).await?;
        of_file.until_provisioned().await?;
        of_identity.until_provisioned().await?;

        delete(&vsphere.trusted_vcenters()).await?;
        until_false(&of_identity.infra, AVAILABLE, UNLISTED).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn one_edit_after_a_renewal_unblocks_machines_and_deletions_that_have_the_old_thumbprint() -> Result<()>
{
    for edited in ["cluster", "list"] {
        scenario(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let pinned = json!({"thumbprint": vcenter.thumbprint_sha1()});
            let kept = vsphere.machine(&cluster, "kept").spec(pinned).create().await?;
            let doomed = vsphere.machine(&cluster, "doomed").create().await?;
            tokio::try_join!(kept.infra.until_true("Ready"), doomed.infra.until_true("Ready"))?;

            vcenter.renew_certificate().await?;
            doomed.infra.delete().await?;
            let (kept, doomed_vm) = (vsphere.vsphere_vm(&kept), vsphere.vsphere_vm(&doomed));
            nudge(vsphere, &[&kept]).await?;
            for vm in [&kept, &doomed_vm] {
                until_false(vm, "Synced", "does not match the thumbprint").await?;
            }

            if edited == "cluster" {
                cluster.infra.patch(json!({"spec": {"thumbprint": vcenter.thumbprint_sha256()}})).await?;
            } else {
                vsphere.pin_vcenter().await?;
            }

            doomed.infra.until_gone().await?;
            kept.until_true("Synced").await?;
            assert_eq!((vcenter.vms_cloned(), vcenter.vms().await?.len()), (2, 1));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_entrys_ca_is_accepted_only_for_certificates_that_it_issued() -> Result<()> {
    scenario(async |vsphere| {
        let vcenter = &vsphere.vcenter;
        vsphere.trust("main", json!({"server": vcenter.server(), "ca": vcenter.authority()})).await?;
        let cluster = vsphere.cluster("alpha").spec(json!({"thumbprint": null})).create().await?;
        until_false(&cluster.infra, AVAILABLE, "from no trusted CA").await?;

        vcenter.renew_certificate().await?;

        cluster.until_provisioned().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn doctor_lists_each_cluster_that_would_stop_and_a_fix_adds_the_servers_of_provisioned_ones()
-> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, other) = (&vsphere.vcenter, vsphere.add_vcenter(Settings::default()).await?);
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        vsphere.pin_vcenter().await?;
        let shared = vsphere.cluster_without_identity("shared").create().await?;
        let unverified = vsphere.cluster("unverified").spec(json!({"thumbprint": null})).create().await?;
        tokio::try_join!(
            shared.until_provisioned(),
            unverified.until_provisioned(),
            vsphere.ready_cluster("sound")
        )?;
        stop(vsphere).await?;
        delete(&vsphere.trusted_vcenters()).await?;
        let there = json!({"server": other.server(), "thumbprint": other.thumbprint_sha256()});
        vsphere.cluster_without_identity("new").spec(there).create().await?;
        let finding = |name| format!("credentials: VSphereCluster {}/{name}", vsphere.namespace);

        let diagnosis = doctor(vsphere).await?;
        assert_eq!(diagnosis.findings(), ["new", "shared", "unverified"].map(finding));
        let fixable: Vec<_> = diagnosis.0.items("/findings").map(|it| it["fixable"] == true).collect();
        assert_eq!(fixable, [false, true, true]);

        let fixed = fix(vsphere).await?;

        assert_eq!(fixed.findings(), [finding("new")]);
        let repairs = fixed.repairs();
        assert!(repairs.len() == 1 && repairs[0].contains(&vcenter.thumbprint_sha256()), "{repairs:?}");
        assert_eq!(other.calls().len(), 0);

        // `--fix` does not replace a thumbprint that differs from the server's. A person must do that.
        vcenter.renew_certificate().await?;
        let logins = vcenter.calls_to(Method::Login).len();
        assert_eq!((fix(vsphere).await?.repairs().len(), vcenter.calls_to(Method::Login).len()), (0, logins));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_first_start_creates_the_list_and_no_later_one_changes_it() -> Result<()> {
    let stopped = Scenario::default().stopped();
    stopped
        .run(async |vsphere| {
            // The controller may create the list only in its own namespace, which no other scenario uses.
            let (vcenter, home) = (&vsphere.vcenter, &vsphere.installation.namespace);
            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            let controller = vsphere.controller.set_env("POD_NAMESPACE", home);
            controller.set_env("CAPV_INITIAL_VCENTER", &vcenter.server());
            controller.set_env("CAPV_INITIAL_VCENTER_THUMBPRINT", &vcenter.thumbprint_sha256());

            controller.start().await?;

            let cluster =
                vsphere.cluster_without_identity("alpha").spec(json!({"thumbprint": null})).create().await?;
            cluster.until_provisioned().await?;
            let list = vsphere.api.within(home).object(CONFIG_MAP, TRUSTED_VCENTERS);
            let before = list.get().await?;
            for server in ["", "127.0.0.1:1"] {
                controller.set_env("CAPV_INITIAL_VCENTER", server).restart().await?;
                nudge(vsphere, &[&cluster.infra]).await?;
                assert!(list.get().await? == before && cluster.infra.get().await?.is("Synced"));
            }
            Ok(())
        })
        .await
}
