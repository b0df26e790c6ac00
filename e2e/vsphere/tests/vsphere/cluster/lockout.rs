//! Wrong passwords never reach the five failures that lock an account.

use anyhow::Result;
use keelson_e2e_vsphere::Scenario;
use keelson_e2e_vsphere::vcsim::{Method, USERNAME};
use keelson_harness::{Kind, eventually};
use serde_json::json;

use super::{until_false, using_secret};

const NEW_PASSWORD: &str = "rotated-password-1e9d44c0";
const REFUSED: &str = "refused the login";

fn with_slow_login_retries() -> Scenario {
    Scenario::default().flag("--login-retry-interval", "1h")
}

#[tokio::test]
async fn clusters_machines_a_restart_and_doctor_try_an_outdated_password_once_between_them() -> Result<()> {
    let patient = with_slow_login_retries();
    patient
        .run(async |vsphere| {
            let (vcenter, alpha) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let logins = || vcenter.calls_to(Method::Login).len();
            vcenter.set_password(USERNAME, NEW_PASSWORD);
            vcenter.terminate_sessions().await?;
            let (before, sha1) = (logins(), json!({"thumbprint": vcenter.thumbprint_sha1()}));

            let url = json!({"server": format!("https://{}/sdk/", vcenter.server())});
            for (name, spelling) in [("beta", sha1.clone()), ("gamma", url)] {
                let cluster = vsphere.cluster(name).spec(spelling).create().await?;
                until_false(&cluster.infra, "Ready", REFUSED).await?;
            }
            let machine = vsphere.machine(&alpha, "worker").spec(sha1).create().await?;
            until_false(&machine.infra, "Ready", REFUSED).await?;
            assert_eq!(logins(), before + 1);

            let is_stored = async || {
                Ok(vsphere.controller.api_writes()?.iter().any(|it| it.resource == "leases" && it.code < 300))
            };
            eventually("the refusal is stored", is_stored, |yes| *yes).await?;
            vsphere.controller.restart().await?;
            for object in [&alpha.infra, &vsphere.vsphere_vm(&machine)] {
                until_false(object, "Synced", "this password was wrong a short while ago").await?;
            }
            assert!(vsphere.controller.run(&["doctor"]).await?.stdout.contains(REFUSED));
            assert_eq!(logins(), before + 1);

            let secret = vsphere.api.object(Kind::SECRET, "alpha");
            secret.patch(json!({"stringData": {"password": NEW_PASSWORD}})).await?;
            machine.infra.until_true("Ready").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn different_wrong_passwords_of_one_account_stop_short_of_five() -> Result<()> {
    let patient = with_slow_login_retries();
    patient
        .run(async |vsphere| {
            for name in ["a", "b", "c", "d", "e", "f"] {
                let secret = vsphere.credentials(name, USERNAME, &format!("mistyped-{name}"));
                let cluster =
                    vsphere.cluster_without_identity(name).spec(using_secret(name)).along_with(secret);

                until_false(&cluster.create().await?.infra, "Ready", REFUSED).await?;
            }

            assert_eq!(vsphere.vcenter.calls_to(Method::Login).len(), 4);
            Ok(())
        })
        .await
}
