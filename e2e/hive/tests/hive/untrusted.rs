//! A tenant can write the Secrets and the ClusterDeployment. That must not give access to the controller's
//! files, programs or identity.

use std::convert::identity;
use std::fs;

use anyhow::Result;
use keelson_e2e_hive::{Scenario, in_both_generations};
use keelson_harness::{leash, merge};
use serde_json::json;

use crate::{GENERATED, SYNCED};

#[tokio::test]
async fn a_kubeconfig_cannot_run_a_program_or_read_a_file() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let (files, sound) = (leash::directory("untrusted")?, cluster.remote.kubeconfig());
        let [marker, token, authority] = ["ran", "token", "ca.crt"].map(|name| files.path().join(name));
        // If the controller read these files, it would reach the cluster.
        fs::write(&token, sound["users"][0]["user"]["token"].as_str().unwrap_or_default())?;
        fs::write(&authority, &cluster.remote.authority)?;
        let touch = format!(": > '{}'", marker.display());
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", touch]});
        let provider = json!({"name": "gcp", "config": {"cmd-path": "/bin/sh", "cmd-args": format!("-c {touch}")}});
        let cases = [
            ("user", "exec", exec),
            ("user", "auth-provider", provider),
            ("user", "tokenFile", json!(token)),
            ("user", "client-certificate", json!(authority)),
            ("user", "client-key", json!(authority)),
            ("cluster", "certificate-authority", json!(authority)),
        ];
        cluster.annotate("syncset-pause", Some("true")).await?;
        let pool = cluster.pool("worker").create().await?;

        for (part, field, value) in cases {
            let mut kubeconfig = sound.clone();
            let inline = if part == "user" { "token" } else { "certificate-authority-data" };
            merge(&mut kubeconfig[format!("{part}s")][0][part], json!({inline: null, field: value}));
            cluster.set_kubeconfig(&kubeconfig).await?;
            cluster.annotate("syncset-pause", None).await?;
            pool.until_failed(SYNCED, &format!("sets `{field}`, which is not allowed")).await?;
        }

        assert_eq!(hive.controller.run(&["plan"]).await?.code, 2);
        assert!(!marker.exists());
        assert_eq!(cluster.remote.changes(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_aws_config_cannot_run_a_program_read_a_file_or_choose_a_server() -> Result<()> {
    // A Secret cannot select the pod's identity, even if the administrator allows that identity.
    let lenient = |scenario: Scenario| scenario.flag("--allow-own-aws-identity", "true");
    in_both_generations(lenient, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let files = leash::directory("untrusted")?;
        let marker = files.path().join("ran");
        let (process, role) =
            (format!("/bin/sh -c ': > {}'", marker.display()), hive.aws.role(&hive.aws.account, None));
        let config = |settings: String| json!({"aws_config": format!("[default]\n{settings}\n")});
        let cases = [
            (config(format!("credential_process = {process}")), "sets `credential_process`"),
            (
                config(format!("role_arn = {role}\ncredential_source = Environment")),
                "sets `credential_source`",
            ),
            (json!({"role_arn": role, "web_identity_token_file": marker}), "sets `web_identity_token_file`"),
            (
                config(format!("{}endpoint_url = {}", cluster.key.as_settings(), hive.aws.url())),
                "sets `endpoint_url`",
            ),
            (config(format!("role_arn = {role}")), "lacks `aws_access_key_id`"),
        ];
        cluster.set_cloud_secret(json!({"credential_process": process})).await?;
        let pool = cluster.pool("worker").create().await?;
        pool.until_failed(GENERATED, "sets `credential_process`").await?;

        for (data, complaint) in cases.into_iter().rev() {
            cluster.set_cloud_secret(data).await?;
            pool.until_failed(GENERATED, complaint).await?;
        }
        cluster
            .deployment
            .patch(json!({"spec": {"platform": {"aws": {"region": "localhost/us-east-2"}}}}))
            .await?;
        pool.until_failed(GENERATED, "not the name of a region").await?;

        assert!(!marker.exists());
        assert_eq!((hive.aws.calls(), cluster.remote.changes()), (vec![], vec![]));
        Ok(())
    })
    .await
}
