//! The tags on egress IPs.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{FindIps, UpdateIp};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, INTERNET_V6, MPLS, OTHER_PROJECT, PROJECT};
use keelson_e2e_metal::metal_stack::{Calls, Outcome};
use keelson_e2e_metal::{NEIGHBOUR_UID, UID, egress_tag, scenario};
use serde_json::{Value, json};

use crate::{CONFIGURATION, NO_CODE, RETRYABLE, in_both_modes};

fn rules(ips: &[&str]) -> Value {
    json!({"egressRules": [{"networkID": INTERNET, "ips": ips}]})
}

#[tokio::test]
async fn an_ip_is_tagged_once_however_often_it_is_listed_and_later_loses_only_that_tag() -> Result<()> {
    in_both_modes(async |gardener| {
        let (v4, v6) = (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET_V6, &[])?);
        let original = gardener.metal.ip(&v6);
        let twice = json!([
            {"networkID": INTERNET, "ips": [v4, v4]},
            {"networkID": INTERNET_V6, "ips": [v6.to_uppercase(), v6]},
        ]);

        let shoot = gardener.shoot().firewall(json!({"egressRules": twice})).ready().await?;
        shoot.reconcile().await?;

        assert_eq!([gardener.tags_of(&v4)?, gardener.tags_of(&v6)?], [[egress_tag(UID)], [egress_tag(UID)]]);
        assert_eq!(gardener.metal.requests_to(UpdateIp).len(), 2);

        gardener.metal.edit_ip(&v4, |ip| ip.tags.push("owner=network-team".into()))?;
        shoot.reconfigure(json!({"egressRules": null})).await?;

        let infra = shoot.until_ready().await?;
        assert_eq!(gardener.tags_of(&v4)?, ["owner=network-team"]);
        assert_eq!(gardener.metal.ip(&v6), original);
        assert!(!infra.items("/status/egressCIDRs").any(|cidr| *cidr == format!("{v4}/32")));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_unusable_ip_is_named_and_stops_neither_the_others_nor_the_firewall() -> Result<()> {
    scenario(async |gardener| {
        let unusable = [
            (gardener.metal.add_ip(PROJECT, INTERNET, &[])?, "it is not static"),
            (gardener.add_static_ip(INTERNET, &[&egress_tag(NEIGHBOUR_UID)])?, "it has other tags"),
            (gardener.add_static_ip(MPLS, &[])?, "it is not found"),
            (gardener.metal.add_ip(OTHER_PROJECT, INTERNET, &[])?, "it is not found"),
        ];
        let (good, old) =
            (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &[&egress_tag(UID)])?);
        let mut listed: Vec<&str> = unusable.iter().map(|(ip, _)| ip.as_str()).collect();
        for ip in &listed {
            gardener.metal.protect(ip);
        }
        listed.push(&good);

        let shoot = gardener.shoot().egress(&listed).create().await?;

        for (ip, why) in &unusable {
            shoot.until_error(&format!("{ip} for egress: {why}"), RETRYABLE).await?;
        }
        assert_eq!(
            [gardener.tags_of(&good)?, gardener.tags_of(&old)?],
            [[egress_tag(UID)], [egress_tag(UID)]]
        );
        shoot
            .until("has a firewall", |infra| {
                infra["status"]["providerStatus"]["firewall"]["succeeded"] == true
            })
            .await?;
        shoot.reconfigure(rules(&[&good])).await?;
        shoot.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_malformed_address_removes_no_tag_and_does_not_block_the_repair_of_the_firewall() -> Result<()> {
    scenario(async |gardener| {
        let (in_use, added) =
            (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &[])?);
        let shoot = gardener.shoot().egress(&[&in_use]).ready().await?;
        gardener.metal.free_machine(&gardener.firewall()?.id)?;

        shoot.reconfigure(rules(&[&format!("{in_use}/32"), &added])).await?;

        shoot.until_error("not an IP address", CONFIGURATION).await?;
        gardener.until_firewalls::<1>().await?;
        assert_eq!(
            [gardener.tags_of(&in_use)?, gardener.tags_of(&added)?],
            [[egress_tag(UID)], [egress_tag(UID)]]
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failed_search_leaves_the_reported_addresses_as_they_were() -> Result<()> {
    scenario(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let shoot = gardener.shoot().egress(&[&egress]).ready().await?;
        let before = shoot.get().await?;
        let outage = gardener.metal.inject(Calls::to(FindIps).instead(Outcome::Html(502)));

        shoot.ask_for("reconcile").await?;

        shoot.until_error("find the egress IPs", NO_CODE).await?;
        assert_eq!(shoot.get().await?["status"]["egressCIDRs"], before["status"]["egressCIDRs"]);
        outage.clear();
        shoot.until_ready().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_ip_that_is_found_twice_is_not_tagged_and_a_conflict_is_retried() -> Result<()> {
    in_both_modes(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let double = Outcome::Edited(|found| *found = json!([found[0], found[0]]));
        let twice = gardener.metal.inject(Calls::to(FindIps).containing(&egress).after_work(double));
        let shoot = gardener.shoot().egress(&[&egress]).create().await?;

        shoot.until_error("found more than once", RETRYABLE).await?;

        assert!(!gardener.metal.writes().contains(&UpdateIp));
        let conflict =
            gardener.metal.inject(Calls::to(UpdateIp).times(1).instead(Outcome::Error(409, "changed")));
        twice.clear();
        shoot.until_ready().await?;
        assert_eq!((conflict.hits(), gardener.tags_of(&egress)?), (1, vec![egress_tag(UID)]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_mistyped_address_does_not_untag_the_address_in_use() -> Result<()> {
    scenario(async |gardener| {
        let (in_use, meant) =
            (gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &[])?);
        let shoot = gardener.shoot().egress(&[&in_use]).ready().await?;
        let before = shoot.get().await?;

        shoot.reconfigure(rules(&["203.0.113.177"])).await?;

        shoot.until_error("203.0.113.177 for egress: it is not found", RETRYABLE).await?;
        assert_eq!(gardener.tags_of(&in_use)?, [egress_tag(UID)]);
        assert_eq!(shoot.get().await?["status"]["egressCIDRs"], before["status"]["egressCIDRs"]);
        shoot.reconfigure(rules(&[&meant])).await?;
        shoot.until_ready().await?;
        assert_eq!((gardener.tags_of(&in_use)?, gardener.tags_of(&meant)?), (vec![], vec![egress_tag(UID)]));
        Ok(())
    })
    .await
}
