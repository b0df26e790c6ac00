//! How a pool's platform settings reach new sets, and existing sets under the platform override.

use anyhow::Result;
use keelson_e2e_hive::Platform::{Aws, Azure, Gcp, IbmCloud, Nutanix, OpenStack, Vsphere};
use keelson_e2e_hive::clouds::SUBSCRIPTION;
use keelson_e2e_hive::{Platform, provider_spec, scenario, vsphere_domain};
use keelson_harness::merge;
use serde_json::{Value, json};

use super::{cluster_on, default_spread, for_each, values};
use crate::{APPLIED, SYNCED, provider_patch};

/// An edit of a pool, the fields in which its sets then differ, and the merge patch that corrects them.
fn edit(platform: Platform) -> (Value, &'static str, Value) {
    match platform {
        Aws => (json!({"type": "c7i.large"}), "instanceType", json!({"instanceType": "c7i.large"})),
        Azure => (
            json!({"type": "Standard_B2s", "zones": ["1", "2", "3"], "outboundType": "UserDefinedRouting"}),
            "vmSize, publicLoadBalancer",
            json!({"vmSize": "Standard_B2s", "acceleratedNetworking": null, "publicLoadBalancer": null}),
        ),
        Gcp => (
            json!({"secureBoot": "Enabled", "osDisk": {"diskSizeGB": 200}}),
            "disks[0].sizeGb, shieldedInstanceConfig.secureBoot",
            json!({
                "shieldedInstanceConfig": {"secureBoot": "Enabled"},
                "disks": [{"autoDelete": true, "boot": true, "labels": {}, "image": "rhcos", "type": "pd-ssd", "sizeGb": 200}],
            }),
        ),
        IbmCloud => (json!({"type": "cx2-8x16"}), "profile", json!({"profile": "cx2-8x16"})),
        Nutanix => (json!({"memoryMiB": 5000}), "memorySize", json!({"memorySize": "5000Mi"})),
        OpenStack => (
            json!({"rootVolume": {"size": 50, "type": "ssd"}}),
            "image, rootVolume",
            json!({"image": "", "rootVolume": {"diskSize": 50, "volumeType": "ssd", "sourceUUID": "rhcos"}}),
        ),
        Vsphere => (
            json!({"cpus": 8, "tagIDs": ["urn:tag"]}),
            "numCPUs, tagIDs",
            json!({"numCPUs": 8, "tagIDs": ["urn:tag"]}),
        ),
    }
}

#[tokio::test]
async fn an_edit_is_reported_until_the_override_applies_it_and_all_other_fields_stay() -> Result<()> {
    scenario(async |hive| {
        for_each(&Platform::ALL, async |platform| {
            let pool = cluster_on(hive, platform).await?.pool("batch").synced(default_spread(platform)).await?;
            let set = pool.cluster.remote.api.object(keelson_e2e_hive::MACHINE_SET, pool.sets().await?[0].name());
            let of_cluster = json!({"managedIdentity": "kept", "userDataSecret": {"name": "worker-user-data-managed"}});
            let mut expected = provider_spec(&set.patch(provider_patch(&of_cluster)).await?).clone();
            pool.until_true(APPLIED).await?;
            let (written, (changes, fields, correction)) = (pool.cluster.remote.writes().len(), edit(platform));

            pool.edit_platform(changes).await?;

            let message = pool.until_failed(APPLIED, "override-machinepool-platform").await?;
            assert!(message.contains(set.name()), "{message}");
            assert!(fields.split(", ").all(|field| message.contains(field)), "{message}");
            assert!(pool.get().await?.is(SYNCED));
            assert_eq!(pool.cluster.remote.writes().len(), written);

            pool.patch(json!({"metadata": {"annotations": {"hive.openshift.io/override-machinepool-platform": "true"}}})).await?;

            pool.until_true(APPLIED).await?;
            merge(&mut expected, correction);
            assert_eq!(*provider_spec(&set.get().await?), expected);
            hive.reconcile_again(&[&pool]).await?;
            assert_eq!(pool.cluster.remote.writes().len(), 2 * written);
            Ok(())
        })
        .await
    })
    .await
}

/// Settings that the golden files do not cover: changes to a pool, a JSON pointer, and the value there.
fn options(platform: Platform) -> Vec<(Value, &'static str, Value)> {
    let gallery = "/resourceGroups/azure-x7k2p-rg/providers/Microsoft.Compute/galleries/gallery_azure_x7k2p/images/azure-x7k2p-gen2";
    let keys = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/g/providers/Microsoft.Compute/diskEncryptionSets/n"
    );
    let (by_name, blank_disk) = (json!({"type": "name", "name": "team"}), json!([{"diskSize": "50Gi"}]));
    match platform {
        Azure => vec![
            (
                json!({}),
                "/image",
                json!({"publisher": "", "offer": "", "sku": "", "version": "", "resourceID": ""}),
            ),
            (json!({"osImageID": "p:o:s:v"}), "/image/type", json!("MarketplaceNoPlan")),
            (
                json!({"osImageID": "/subscriptions/s/resourceGroups/g/image"}),
                "/image/resourceID",
                json!("/resourceGroups/g/image"),
            ),
            (
                json!({"osImageID": "/resourceGroups/g/image"}),
                "/image/resourceID",
                json!("/resourceGroups/g/image"),
            ),
            (json!({"osImageID": "other"}), "/image/resourceID", json!(gallery)),
            (json!({"virtualNetwork": "own"}), "/networkResourceGroup", Value::Null),
            (json!({"outboundType": "NATGatewayMultiZone"}), "/publicLoadBalancer", json!("azure-x7k2p")),
            (json!({"vmNetworkingType": "Basic"}), "/acceleratedNetworking", Value::Null),
            (
                json!({"osDisk": {"diskEncryptionSet": {"resourceGroup": "g", "name": "n"}}}),
                "/osDisk/managedDisk/diskEncryptionSet/id",
                json!(keys),
            ),
        ],
        Gcp => vec![
            (
                json!({}),
                "/networkInterfaces",
                json!([{"network": "gcp-x7k2p-network", "subnetwork": "gcp-x7k2p-worker-subnet"}]),
            ),
            (json!({"serviceAccount": "own@example"}), "/serviceAccounts/0/email", json!("own@example")),
        ],
        _ => vec![
            (json!({"project": by_name}), "/project", by_name),
            (json!({"dataDisks": blank_disk}), "/dataDisks", blank_disk),
            (json!({"osDisk": null}), "/systemDiskSize", json!("0")),
        ],
    }
}

#[tokio::test]
async fn each_option_reaches_a_new_set() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Azure, Gcp, Nutanix], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            for (index, (changes, pointer, expected)) in options(platform).into_iter().enumerate() {
                let pool = cluster
                    .pool(&format!("case{index}"))
                    .zones(&["a"])
                    .platform(changes)
                    .synced("a=5")
                    .await?;
                assert_eq!(values(&pool, pointer).await?, json!([expected]), "case {index}");
                pool.until_true(APPLIED).await?;
            }
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_vsphere_set_gets_its_domains_vm_group_and_the_clusters_static_addresses() -> Result<()> {
    scenario(async |hive| {
        let mut domain = vsphere_domain("a");
        domain["zoneType"] = json!("HostGroup");
        let host = |role, nameserver| json!({"role": role, "networkDevice": {"ipAddrs": ["192.0.2.9/24"], "nameservers": [nameserver]}});
        let hosts = [host("control-plane", "192.0.2.1"), host("compute", "192.0.2.2")];
        let infrastructure = json!({"infrastructure": {"failureDomains": [domain], "hosts": hosts}});
        let cluster = hive.cluster("static").on(Vsphere).with(json!({"spec": {"platform": {"vsphere": infrastructure}}}));

        let pool = cluster.create().await?.pool("batch").synced("a=5").await?;

        assert_eq!(values(&pool, "/workspace/vmGroup").await?, json!(["static-x7k2p-fd-a"]));
        let pools = json!([{"group": "installer.openshift.io", "resource": "IPPool", "name": "default-0"}]);
        let device = json!({"networkName": "network-a", "nameservers": ["192.0.2.2"], "addressesFromPools": pools});
        assert_eq!(values(&pool, "/network/devices").await?, json!([[device]]));
        Ok(())
    })
    .await
}
