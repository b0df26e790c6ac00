//! Checks the tests' server for Azure, GCP and IBM Cloud with the vendors' own Python clients.

use anyhow::Result;
use keelson_e2e_hive::Platform;
use keelson_e2e_hive::clouds::{Clouds, Misbehaviour};
use keelson_harness::{Output, leash, merge, programs};
use serde_json::{Value, json};

/// Runs the script, and returns what each client understood.
async fn ask(clouds: &Clouds) -> Result<Value> {
    let mut secrets = json!({});
    for platform in Platform::WITH_REST_API {
        merge(&mut secrets, clouds.new_secret(platform)?);
    }
    let mut command = leash::command(&programs::tool("cloud-sdk-python")?)?;
    command.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/vendor_clients.py"),
        clouds.url(),
        &secrets.to_string(),
    ]);
    Output::of(command).await?.success()?.json()
}

#[tokio::test]
async fn the_vendors_clients_log_in_read_every_page_and_understand_a_denial() -> Result<()> {
    let clouds = Clouds::start().await?;
    let size = |zones: &[&str], restricted: &[&str], accelerated: &str| {
        let capabilities =
            ["HyperVGenerations=V1,V2".into(), format!("AcceleratedNetworkingEnabled={accelerated}")];
        json!({"zones": zones, "restricted": restricted, "capabilities": capabilities})
    };

    let expected = json!({
        "azure": {
            "Standard_A4": size(&[], &[], "False"),
            "Standard_B2s": size(&["1", "2", "3"], &["2"], "False"),
            "Standard_D4s_v3": size(&["3", "1", "2"], &[], "True"),
        },
        "gcp": ["us-central1-c UP", "us-central1-a UP", "us-central1-ai1a UP", "us-central1-b UP", "us-central1-d DOWN"],
        "ibmcloud": ["us-south-1 available", "us-south-2 available", "us-south-3 available", "us-south-4 unavailable"],
    });
    assert_eq!(ask(&clouds).await?, expected);

    clouds.set_misbehaviour(Some(Misbehaviour::Denied));
    let denials =
        json!({"azure": "403 AuthorizationFailed", "gcp": "403 forbidden", "ibmcloud": "403 not_authorized"});
    assert_eq!(ask(&clouds).await?, denials);
    Ok(())
}
