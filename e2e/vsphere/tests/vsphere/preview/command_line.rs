//! The flags and messages that all five binaries share.

use std::fs;

use anyhow::Result;
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::inspection::as_admin;
use keelson_harness::{Output, free_port, leash, manifests};
use serde_json::{Value, json};

use super::like;

#[tokio::test]
async fn the_context_and_the_namespace_are_chosen_and_named_and_a_wrong_one_is_an_error() -> Result<()> {
    scenario(async |vsphere| {
        let (plane, folder) = (&vsphere.installation.plane, leash::directory("kubeconfig")?);
        let (closed, file) = (format!("127.0.0.1:{}", free_port()?), folder.path().join("config"));
        let mut config = manifests::read(&plane.kubeconfig())?.remove(0);
        let other_cluster = json!({"name": "closed", "cluster": {"server": format!("https://{closed}")}});
        config["clusters"] = json!([config["clusters"][0], other_cluster]);
        config["contexts"] = json!([config["contexts"][0], {"name": "closed", "context": {"cluster": "closed", "user": "keelson"}}]);
        config["current-context"] = json!("closed");
        fs::write(&file, config.to_string())?;
        let replica = vsphere.controller.replica();
        replica.set_env("KUBECONFIG", &file.to_string_lossy()).unset_flag("--namespace");
        let (own, mistyped) = (&vsphere.namespace, format!("{}x", vsphere.namespace));
        let says = |output: Output, code: i32, text: &str| assert!(output.code == code && output.stderr.contains(text), "{text}: {output:?}");

        for command in ["plan", "doctor"] {
            says(replica.run(&[command]).await?, 2, &format!("no reply from the API server at {closed}: Connection refused"));
            says(replica.run(&[command, "--context=keelsn"]).await?, 2, r#"did you mean \"keelson\"?"#);
            says(replica.run(&[command, "--context=keelson", "-n", &mistyped]).await?, 2, "found no namespace");
            let output = replica.run(&[command, "--context=keelson", "-n", own, "-o=json"]).await?;
            let server = plane.url().replace("https://", "");
            assert_eq!(output.json()?["cluster"], json!({"server": server, "context": "keelson"}));
            says(output, 0, &format!("Using the API server at {server}, of the context keelson."));
        }
        let script = replica.run(&["completion", "bash"]).await?.success()?.stdout;
        assert!(script.contains("--fail-on") && script.contains("--credentials-file"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_missing_crd_is_named_with_the_server() -> Result<()> {
    let is_zones_crd = |it: &Value| it["spec"]["names"]["kind"] == "VSphereDeploymentZone";
    let without_zones = move |all: &mut Vec<Value>| all.retain(|it| !is_zones_crd(it));
    (Scenario::default().private(without_zones).stopped())
        .run(async |vsphere| {
            let output = as_admin(vsphere, &["plan"]).await?;

            let server = vsphere.installation.plane.url().replace("https://", "");
            let parts =
                [&format!("{server} does not serve"), "vspheredeploymentzones; install or upgrade the CRD"];
            assert!(output.code == 2 && parts.iter().all(|part| output.stderr.contains(part)), "{output:?}");
            // The closing checks list every kind.
            let plane = &vsphere.installation.plane;
            let mut crds = manifests::deployed(plane, "capv-vsphere").await?;
            crds.retain(is_zones_crd);
            plane.establish(&crds).await
        })
        .await
}

#[tokio::test]
async fn in_markdown_a_files_text_stays_in_a_code_block() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.ready_cluster("alpha").await?;
        let (template, folder) =
            (vsphere.machine_template("nodes", json!({})).await?, leash::directory("manifests")?);
        let file = folder.path().join("a\n```\n@all.yaml");
        fs::write(&file, like(&template, "new", json!({"folder": "\n```\n@all <b>"})).await?.to_string())?;

        let page = as_admin(vsphere, &["plan", "-o=markdown", "-f", &file.to_string_lossy()]).await?.stdout;

        let outside: Vec<&str> = page.split("\n```").step_by(2).collect();
        assert!(
            page.matches("@all").count() == 2 && outside.iter().all(|text| !text.contains('@')),
            "{page}"
        );
        assert!(outside.concat().contains("**The next machine cannot be built**"), "{page}");
        Ok(())
    })
    .await
}
