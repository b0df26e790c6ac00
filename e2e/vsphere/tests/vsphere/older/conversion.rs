//! The conversion webhook, tested through the API server.

use anyhow::Result;
use keelson_e2e_vsphere::{V1BETA1, VSPHERE_MACHINE, VSPHERE_MACHINE_TEMPLATE, at_v1beta1};
use keelson_harness::compatibility::{files, generate};
use keelson_harness::witness::stop;
use keelson_harness::{ensure_refused, eventually, merge};
use serde_json::json;

use super::{bare_machine, old, until_converted, with_webhook};
use crate::schemas::template_values;

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn v1beta1_templates_read_back_unchanged() -> Result<()> {
    with_webhook(async |vsphere| {
        let mut applied = 0;
        for file in files("vsphere/templates/v1.15.3")? {
            let mut objects = generate(&file, &template_values(&vsphere.namespace, ""))?;
            objects.retain(|object| object["apiVersion"] == V1BETA1);
            for object in objects {
                let stored = vsphere.api.create(object.clone()).await?;
                assert_eq!(stored.get().await?["spec"], object["spec"], "{}", file.display());
                stored.delete().await?;
                applied += 1;
            }
        }
        assert!(applied >= 2, "only {applied} objects are ours");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_object_must_keep_the_rules_of_both_versions() -> Result<()> {
    with_webhook(async |vsphere| {
        let mut spec = bare_machine();
        merge(&mut spec, json!({"guestSoftPowerOffTimeout": "90s", "numCPUs": 0, "failureDomain": "east"}));
        let create = async |spec: &_| vsphere.api.create(old(VSPHERE_MACHINE, "a", spec)).await;
        ensure_refused(create(&spec).await, "needs powerOffMode to be trySoft")?;
        spec["powerOffMode"] = json!("trySoft");
        let (older, newer) = (create(&spec).await?, vsphere.api.object(VSPHERE_MACHINE, "a"));
        ensure_refused(older.patch(json!({"spec": {"template": "other"}})).await, "template is immutable")?;
        ensure_refused(
            older.patch(json!({"spec": {"guestSoftPowerOffTimeout": "soon"}})).await,
            "should match",
        )?;
        assert_eq!(newer.get().await?["spec"]["guestSoftPowerOffTimeoutSeconds"], 90);
        newer.patch(json!({"spec": {"providerID": "vsphere://1"}})).await?;
        merge(&mut spec, json!({"providerID": "vsphere://1", "datacenter": "*"}));
        assert_eq!(older.get().await?["spec"], spec);

        // v1beta1's default for powerOffMode must not count as an edit of an immutable template.
        let newer = vsphere.machine_template("newer", json!({"numCoresPerSocket": 0})).await?;
        let (before, older) =
            (newer.get().await?, vsphere.api.object(at_v1beta1(VSPHERE_MACHINE_TEMPLATE), "newer"));
        older.patch(json!({"metadata": {"labels": {"tier": "web"}}})).await?;
        assert_eq!(newer.get().await?["spec"], before["spec"]);
        ensure_refused(
            older.patch(json!({"spec": {"template": {"spec": {"numCPUs": 8}}}})).await,
            "immutable",
        )
    })
    .await
}

#[tokio::test]
async fn a_standby_converts_too_and_takes_up_a_new_certificate_while_it_runs() -> Result<()> {
    with_webhook(async |vsphere| {
        stop(vsphere).await?;
        vsphere.controller.set_flag("--leader-elect", "true").start().await?;
        let leads = async || vsphere.controller.process()?.log();
        eventually("the first leads", leads, |log| log.contains("reconciling")).await?;
        let standby = vsphere.controller.replica();

        vsphere.start_converting(&standby).await?;
        until_converted(vsphere).await?;
        vsphere.issue_certificate().await?;

        until_converted(vsphere).await?;
        let certificate = std::fs::read(vsphere.credentials_file().with_file_name("tls.crt"))?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(&certificate)?]);
        let reply = client.build()?.post(format!("https://{}/convert", standby.address("webhook").await?));
        assert_eq!(reply.json(&json!({"request": 7})).send().await?.status(), 422);
        assert!(!standby.process()?.log()?.contains("reconciling"));
        Ok(())
    })
    .await
}
