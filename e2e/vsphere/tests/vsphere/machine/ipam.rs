//! Addresses that come from IPAM pools.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Method, NETWORK};
use keelson_e2e_vsphere::{IP_ADDRESS, IP_ADDRESS_CLAIM, scenario};
use keelson_harness::Object;
use serde_json::json;

use super::{PROVISIONED, changes_to, devices, nudge, running, until_not_ready, worker};

const FULFILLED: &str = "IPAddressClaimsFulfilled";

#[tokio::test]
async fn a_vm_is_cloned_at_once_but_starts_only_when_every_claim_is_bound() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (four, six) = (vsphere.ip_pool("four"), vsphere.ip_pool("six"));
        let spec = devices(&[
            json!({"networkName": NETWORK, "dhcp4": true}),
            json!({
                "networkName": NETWORK, "ipAddrs": ["192.0.2.5/24"], "gateway4": "192.0.2.1",
                "addressesFromPools": [four.reference(), six.reference()],
            }),
        ]);
        let machine = worker(vsphere, &cluster, "worker", spec).await?;
        machine.infra.until_reason(PROVISIONED, "WaitingForIPAddress").await?;
        let claims = vsphere.api.list(IP_ADDRESS_CLAIM).await?;
        assert_eq!(claims.iter().map(Object::name).collect::<Vec<_>>(), ["worker-1-0", "worker-1-1"]);
        for claim in &claims {
            assert_eq!(claim.owner("VSphereVM"), Some("worker"));
            assert_eq!(claim.finalizers(), ["vspherevm.infrastructure.cluster.x-k8s.io/ip-claim-protection"]);
            assert_eq!(claim["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "alpha");
        }

        four.bind("worker-1-0", json!({"address": "192.0.2.6", "prefix": 24})).await?;
        let object = until_not_ready(&vsphere.vsphere_vm(&machine), "IPAddressClaim worker-1-1").await?;
        assert_eq!(object.condition(FULFILLED).reason, "WaitingForIPAddress");
        let exhausted = json!({
            "type": "Ready", "status": "False", "reason": "PoolExhausted", "message": "no address is left",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        vsphere
            .api
            .object(IP_ADDRESS_CLAIM, "worker-1-1")
            .patch_status(json!({"conditions": [exhausted]}))
            .await?;
        until_not_ready(&machine.infra, "worker-1-1 (no address is left)").await?;
        assert!(changes_to(vsphere, &vsphere.vm_of(&machine).await?).is_empty());
        six.bind("worker-1-1", json!({"address": "2001:db8::6", "prefix": 64, "gateway": "2001:db8::1"}))
            .await?;

        let metadata = running(vsphere, &machine).await?.metadata()?;
        let device = &metadata["network"]["ethernets"]["id1"];
        assert_eq!(device["addresses"], json!(["192.0.2.5/24", "192.0.2.6/24", "2001:db8::6/64"]));
        // An address without a gateway does not erase the device's gateway.
        assert_eq!([&device["gateway4"], &device["gateway6"]], ["192.0.2.1", "2001:db8::1"]);
        assert!(vsphere.vsphere_vm(&machine).get().await?.is(FULFILLED));

        // Older releases of the Go controller leave a claim in this state.
        let mut owner = object.as_owner();
        owner["apiVersion"] = "infrastructure.cluster.x-k8s.io/v1beta1".into();
        let claim = vsphere.api.object(IP_ADDRESS_CLAIM, "worker-1-0");
        claim.patch(json!({"metadata": {"ownerReferences": [owner]}})).await?;
        nudge(&vsphere.vsphere_vm(&machine)).await?;
        let is_current =
            |claim: &Object| claim["metadata"]["ownerReferences"] == json!([object.as_controller()]);
        claim.until("has its owner's current version", is_current).await?;

        machine.delete().await?;
        for claim in &claims {
            vsphere.api.object(IP_ADDRESS_CLAIM, claim.name()).until_gone().await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_address_that_contradicts_the_device_is_reported_until_it_is_corrected() -> Result<()> {
    scenario(async |vsphere| {
        let (cluster, pool) = (vsphere.ready_cluster("alpha").await?, vsphere.ip_pool("nodes"));
        let device = json!({
            "networkName": NETWORK, "ipAddrs": ["192.0.2.5/24"], "gateway4": "192.0.2.1",
            "addressesFromPools": [pool.reference()],
        });
        let machine = worker(vsphere, &cluster, "worker", devices(&[device])).await?;
        pool.bind("worker-0-0", json!({"address": "nonsense", "prefix": 24})).await?;
        let address = vsphere.api.object(IP_ADDRESS, "worker-0-0");

        for (message, next) in [
            ("has the invalid address", json!({"address": "192.0.2.5"})),
            ("repeats the address 192.0.2.5", json!({"address": "192.0.2.6", "gateway": "2001:db8::1"})),
            ("not an address of the same IP family", json!({"gateway": "192.0.2.2"})),
            ("but the device has 192.0.2.1", json!({"gateway": "192.0.2.1"})),
        ] {
            until_not_ready(&machine.infra, message).await?;
            assert_eq!(vsphere.vsphere_vm(&machine).get().await?.condition(FULFILLED).reason, "NotFulfilled");
            assert!(vsphere.vcenter.calls_to(Method::PowerOnVm).is_empty());
            address.patch(json!({"spec": next})).await?;
        }
        running(vsphere, &machine).await.map(drop)
    })
    .await
}
