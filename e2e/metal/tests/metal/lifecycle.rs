//! The creation, idle state and deletion of a shoot, without faults.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, AllocateNetwork, UpdateIp};
use keelson_e2e_metal::metal_stack::catalog::{
    IMAGE, INTERNET, INTERNET_V6, PARTITION, PROJECT, SIZE, STORAGE,
};
use keelson_e2e_metal::{
    FINALIZER, SHOOT, SSH_KEY, Scenario, UID, cluster_tag, egress_tag, operation, scenario,
};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use serde_json::json;

use crate::assert_status_names;

#[tokio::test]
async fn a_new_shoot_gets_one_network_its_egress_tags_and_one_firewall_and_leaves_nothing() -> Result<()> {
    scenario(async |gardener| {
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let draft = gardener.shoot().firewall(json!({"networks": [INTERNET, STORAGE, INTERNET_V6]}));

        let shoot = draft.egress(&[&egress]).ready().await?;

        let (infra, network, firewall) = (shoot.get().await?, gardener.network()?, gardener.firewall()?);
        assert_eq!(gardener.metal.writes(), [AllocateNetwork, UpdateIp, AllocateFirewall]);
        assert_eq!((operation(&infra).as_str(), infra.finalizers()), ("Create Succeeded", vec![FINALIZER]));
        assert_eq!(infra.text("/status/lastOperation/description"), "Successfully reconciled infrastructure");
        assert_eq!((&*network.name, &*network.description), (SHOOT, UID));
        assert_eq!(infra["status"]["nodesCIDR"], network.prefixes[0]);
        assert_eq!(gardener.tags_of(&egress)?, [egress_tag(UID)]);
        assert!(firewall.has_phoned_home());
        assert_status_names(&infra, &firewall, true);
        let [v4, v6] = [0, 1].map(|index| &firewall.external_networks().collect::<Vec<_>>()[index].ips[0]);
        let mut cidrs = [format!("{v4}/32"), format!("{v6}/128"), format!("{egress}/32")];
        cidrs.sort();
        assert_eq!(infra["status"]["egressCIDRs"], json!(cidrs));
        assert!(!infra["metadata"]["annotations"].to_string().contains("keelson/create"), "{infra:?}");

        shoot.destroy().await?;

        assert_eq!(gardener.history().order(), "+^-");
        gardener.ensure_nothing_left()
    })
    .await
}

#[tokio::test]
async fn the_request_for_a_firewall_names_each_network_once_and_the_image_as_configured() -> Result<()> {
    scenario(async |gardener| {
        let firewall = json!({"image": "firewall-ubuntu-3.0", "networks": [STORAGE, INTERNET, STORAGE]});

        gardener.shoot().firewall(firewall).ready().await?;

        let mut request = gardener.metal.requests_to(AllocateFirewall).remove(0).body;
        let name = gardener.firewall()?.name;
        let suffix = name.strip_prefix(&format!("{}-firewall-", gardener.namespace)).unwrap_or_default();
        assert!(suffix.len() == 5 && u32::from_str_radix(suffix, 16).is_ok(), "{name}");
        assert!(request["user_data"].take().is_string());
        let networks = [&gardener.network()?.id, STORAGE, INTERNET];
        let expected = json!({
            "name": name,
            "hostname": name,
            "description": format!("{name} created by Gardener"),
            "projectid": PROJECT,
            "partitionid": PARTITION,
            "sizeid": SIZE,
            "imageid": "firewall-ubuntu-3.0",
            "networks": networks.map(|id| json!({"networkid": id, "autoacquire": true})),
            "ssh_pub_keys": [SSH_KEY],
            "tags": [cluster_tag(UID)],
            "user_data": null,
        });
        assert_eq!(request, expected);
        assert_eq!(gardener.firewall()?.image, IMAGE);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_shoot_without_an_ssh_key_sends_none() -> Result<()> {
    scenario(async |gardener| {
        gardener.shoot().infra(json!({"spec": {"sshPublicKey": null}})).ready().await?;

        assert_eq!(gardener.metal.requests_to(AllocateFirewall)[0].body["ssh_pub_keys"], json!([]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_idle_shoot_gets_no_call_or_write_after_a_restart_a_resync_or_an_edit() -> Result<()> {
    Scenario::default()
        .flag("--sync-period", "100ms")
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            stop(gardener).await?;
            let (token, calls) = (new_token(gardener).await?, gardener.metal.requests().len());

            gardener.controller.start().await?;
            shoot.patch(json!({"spec": {"providerConfig": {"firewall": {"size": "another"}}}})).await?;
            shoot.change_shoot(json!({"spec": {"hibernation": {"enabled": true}}})).await?;

            until_passes(gardener, &[&shoot], 4).await?;
            assert_eq!(gardener.metal.requests().len(), calls);
            ensure_only_read(&token)
        })
        .await
}
