//! Manages a VM's IPAddressClaims. There is one for each pool of each network device.

use std::sync::Arc;

use keelson_capi_types::contract;
use keelson_capi_types::indexes::by_owner;
use keelson_conditions::{Condition, finalizers};
use keelson_core::{Attempt, Cache, Key, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::json;

use super::{Pass, addresses};
use crate::api::{NetworkDevice, PoolRef, VSphereVM};
use crate::conditions::reason;
use crate::views::{IPAddress, IPAddressClaim};

pub const FULFILLED: &str = "IPAddressClaimsFulfilled";

/// Keeps an address from going back to its pool while the VM may still use it.
const FINALIZER: &str = "vspherevm.infrastructure.cluster.x-k8s.io/ip-claim-protection";

/// Limits the IPAM provider's message for one claim, because several must fit into one condition.
const MAX_REASON_BYTES: usize = 300;

pub struct IpClaims {
    pub claims: Cache<IPAddressClaim>,
    pub addresses: Cache<IPAddress>,
}

/// The VM's devices with their claimed addresses, or a message that names the unbound claims.
pub type AddressedDevices = Result<Vec<NetworkDevice>, String>;

struct WantedClaim<'a> {
    key: Key,
    device: usize,
    pool: &'a PoolRef,
}

fn wanted(vm: &VSphereVM) -> Vec<WantedClaim<'_>> {
    let key = Key::of(&vm.metadata);
    let mut wanted = Vec::new();
    for (device, spec) in vm.spec.clone.network.devices.iter().enumerate() {
        for (index, pool) in spec.addressing.addresses_from_pools.iter().enumerate() {
            wanted.push(WantedClaim {
                key: key.sibling(format!("{}-{device}-{index}", key.name)),
                device,
                pool,
            });
        }
    }
    wanted
}

impl IpClaims {
    /// Creates the missing claims, and reads the addresses of the bound ones.
    pub async fn ensure(&self, pass: &mut Pass) -> Result<AddressedDevices> {
        let addressed = self.create_and_read(pass).await;
        if let Err(keelson_core::Error::Failed(failure)) = &addressed {
            pass.status_mut().conditions.set(Condition::no(FULFILLED, "NotFulfilled", failure.to_string()));
        }
        addressed
    }

    async fn create_and_read(&self, pass: &mut Pass) -> Result<AddressedDevices> {
        let vm = Arc::clone(pass.object());
        let (mut devices, wanted) = (vm.spec.clone.network.devices.clone(), wanted(&vm));
        if wanted.is_empty() {
            pass.status_mut().conditions.remove(FULFILLED);
            return Ok(Ok(devices));
        }
        let (mut missing, mut unbound) = (Vec::new(), Vec::new());
        for WantedClaim { key, device, pool } in wanted {
            let Some(claim) = pass.get_or_fetch(&self.claims, &key).await? else {
                unbound.push(key.name.to_string());
                missing.push(new_claim(&vm, key, pool));
                continue;
            };
            let what = format!("protect IPAddressClaim {}", key.name);
            pass.edit_metadata(&self.claims, &claim.metadata, &what, |meta| protect(meta, &vm)).await?;
            let address = claim.address_name().map(|name| pass.get(&self.addresses, &key.sibling(name)));
            match address.transpose()?.flatten() {
                Some(address) => {
                    addresses::assign(&mut devices[device], &address).attempt("use the claimed address")?;
                }
                None => unbound.push(match claim.unbound_reason() {
                    Some(why) => {
                        format!("{} ({})", key.name, &why[..why.floor_char_boundary(MAX_REASON_BYTES)])
                    }
                    None => key.name.into(),
                }),
            }
        }
        let reason =
            if missing.is_empty() { reason::WAITING_FOR_IP_ADDRESS } else { "IPAddressClaimsBeingCreated" };
        pass.create::<IPAddressClaim>(missing, "a network device names the pool").await?;

        let conditions = &mut pass.status_mut().conditions;
        if unbound.is_empty() {
            conditions.set(Condition::yes(FULFILLED, "Fulfilled"));
            return Ok(Ok(devices));
        }
        let waiting = format!("waiting for an address for IPAddressClaim {}", unbound.join(", "));
        conditions.set(Condition::no(FULFILLED, reason, &waiting));
        Ok(Err(waiting))
    }

    /// Removes the finalizer from the VM's claims, so that the garbage collector deletes them. This includes
    /// the claims for pools that the spec no longer names.
    pub async fn release(&self, pass: &mut Pass) -> Result<()> {
        let vm = Arc::clone(pass.object());
        let cached =
            pass.list_indexed(&self.claims, by_owner::<VSphereVM, _>(), &vm.name_any(), |_, _| true)?;
        let mut keys: Vec<_> = cached.iter().map(|claim| Key::of(&claim.metadata)).collect();
        keys.extend(wanted(&vm).into_iter().map(|wanted| wanted.key));
        keys.sort();
        keys.dedup();
        for key in keys {
            if let Some(claim) = pass.get_or_fetch(&self.claims, &key).await? {
                let what = format!("release IPAddressClaim {}", key.name);
                pass.edit_metadata(&self.claims, &claim.metadata, &what, |meta| {
                    // A restore drops the owner reference. Without it, the claim would never be collected.
                    contract::add_owner(meta, &*vm, true);
                    finalizers::remove(meta, FINALIZER);
                })
                .await?;
            }
        }
        Ok(())
    }
}

fn new_claim(vm: &VSphereVM, key: Key, pool: &PoolRef) -> (ObjectMeta, serde_json::Value) {
    let mut metadata =
        ObjectMeta { namespace: vm.namespace(), name: Some(key.name.into()), ..ObjectMeta::default() };
    contract::inherit_labels(&mut metadata, &vm.metadata);
    protect(&mut metadata, vm);
    let mut spec = json!({"poolRef": pool});
    if let Some(cluster) = contract::cluster_label(&vm.metadata) {
        spec["clusterName"] = cluster.into();
    }
    (metadata, json!({"spec": spec}))
}

fn protect(claim: &mut ObjectMeta, vm: &VSphereVM) {
    contract::add_owner(claim, vm, true);
    finalizers::add(claim, FINALIZER);
}
