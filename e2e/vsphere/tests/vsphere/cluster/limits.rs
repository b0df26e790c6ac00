//! Input that exceeds a limit is an error on its own object, and other objects carry on. These run with a
//! memory cap.

use std::fs::{self, File};

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, PASSWORD, Settings, USERNAME};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::hostile::{alias_bomb, deep_yaml, padding};

use super::until_false;

#[tokio::test]
async fn a_reply_that_is_too_large_too_deep_or_has_entities_affects_only_its_vcenter() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.controller.cap_memory()?;
        let hostile = vsphere.add_vcenter(Settings::default()).await?;
        let entities = r#"<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a>&c;</a>"#;
        for (name, reply, message) in [
            ("deep", "<a>".repeat(1_000_000), "more than 256 levels"),
            ("large", " ".repeat(300 << 20), "larger than 32 MiB"),
            ("wide", format!("<a>{}</a>", "<b/>".repeat(7_000_000)), "500000 elements"),
            ("entities", entities.to_owned(), "not a SOAP message"),
        ] {
            let fault =
                hostile.inject(Calls::to(Method::RetrieveServiceContent).instead(Outcome::Xml(reply.into())));
            let cluster = vsphere.cluster_on(&hostile, name).create().await?;

            until_false(&cluster.infra, "VCenterAvailable", message).await?;

            cluster.delete().await?;
            fault.clear();
        }
        vsphere.ready_cluster("beta").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_credentials_file_past_a_limit_is_refused_until_it_is_corrected() -> Result<()> {
    for excess in [padding(65), deep_yaml(), alias_bomb()] {
        scenario(async |vsphere| {
            vsphere.controller.cap_memory()?;
            fs::write(
                vsphere.credentials_file(),
                format!("{excess}username: {USERNAME}\npassword: {PASSWORD}\n"),
            )?;
            let cluster = vsphere.cluster_without_identity("alpha").create().await?;

            until_false(&cluster.infra, "VCenterAvailable", "credentials.yaml").await?;

            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            cluster.until_provisioned().await.map(drop)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_credentials_file_that_is_huge_or_in_utf_16_is_refused_with_the_cause() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.controller.cap_memory()?;
        File::create(vsphere.credentials_file())?.set_len(1 << 30)?;
        let cluster = vsphere.cluster_without_identity("alpha").create().await?;
        until_false(&cluster.infra, "VCenterAvailable", "larger than 64 KiB").await?;

        let text = format!("\u{feff}username: {USERNAME}\r\npassword: {PASSWORD}\r\n");
        fs::write(
            vsphere.credentials_file(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        )?;
        until_false(&cluster.infra, "VCenterAvailable", "UTF-16").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn ten_large_replies_at_once_share_one_budget_of_memory() -> Result<()> {
    const CLUSTERS: usize = 10;
    Scenario::default()
        .stopped()
        .run(async |vsphere| {
            let large = Outcome::Xml(" ".repeat(31 << 20).into());
            let (mut vcenters, mut clusters) = (Vec::new(), Vec::new());
            // Each cluster has its own vCenter, because the calls that open a session do not run side by side.
            for index in 0..CLUSTERS {
                let vcenter = vsphere.add_vcenter(Settings::default()).await?;
                vcenter.inject(Calls::to(Method::RetrieveServiceContent).times(1).instead(large.clone()));
                clusters.push(vsphere.cluster_on(&vcenter, &format!("cluster-{index}")).create().await?);
                vcenters.push(vcenter);
            }

            vsphere.controller.spawn()?;
            vsphere.controller.cap_memory()?;

            for cluster in &clusters {
                cluster.until_provisioned().await?;
            }
            Ok(())
        })
        .await
}
