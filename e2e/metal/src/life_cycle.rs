//! The sweep's life cycle. It creates a shoot with a network, an egress IP and, in the managed mode, a
//! firewall. It then changes the IP and the image, and deletes the shoot.

use std::cell::Cell;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_harness::fault_proxy::FaultProxy;
use keelson_harness::sweep::{Actor, Editable, LifeCycle, Mask, Meddling, Stage, Tally};
use keelson_harness::{Handle, Kind, Object};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::metal_stack::catalog::{INTERNET, LARGER_SIZE, MPLS, NEXT_IMAGE, OTHER_PROJECT};
use crate::metal_stack::{Access, Firewall, HMAC_KEY, Operation, TOKEN, Transition};
use crate::{
    FINALIZER, Gardener, INFRASTRUCTURE, NEIGHBOUR_UID, OPERATION, SHOOT, SSH_KEY, Scenario, Shoot,
    ShootDraft, UID, cluster_tag, egress_tag, in_external_mode, machine_id,
};

pub struct GardenerCycle<const IS_MANAGED: bool> {
    /// The egress IP before the change, and after it.
    egress: [String; 2],
    /// The addresses that existed before the life cycle began.
    theirs: Vec<String>,
    shoot: OnceCell<Shoot>,
    /// The Secret is in another namespace, because nothing can be freed once it has been deleted.
    credentials: Handle,
    freed_by_hand: Cell<usize>,
}

impl<const IS_MANAGED: bool> GardenerCycle<IS_MANAGED> {
    pub fn draft<'a>(&self, gardener: &'a Gardener) -> ShootDraft<'a> {
        let reference =
            json!({"name": self.credentials.name(), "namespace": credentials_namespace(gardener)});
        gardener.shoot().egress(&[&self.egress[0]]).infra(json!({"spec": {"secretRef": reference}}))
    }

    pub async fn shoot(&self, gardener: &Gardener) -> Result<&Shoot> {
        self.shoot.get_or_try_init(|| self.draft(gardener).create()).await
    }
}

impl<const IS_MANAGED: bool> LifeCycle for GardenerCycle<IS_MANAGED> {
    type Fixture = Gardener;

    const NAME: &str = if IS_MANAGED { "metal-managed" } else { "metal-external" };
    const RECONCILED: &[Kind<'static>] = &[INFRASTRUCTURE];
    const OTHERS: &[Kind<'static>] = &[];
    const GENERATED: &[Mask] = &[(r"-firewall-[0-9a-f]{5}", "-firewall-<suffix>")];
    const ACTORS: &[Actor] = &[
        Actor::Restored,
        Actor::RolledBack,
        Actor::Copied,
        Actor::NamespaceDeleted,
        Actor::Machines(Meddling::Removed),
    ];
    const MACHINE_WRITES: Option<[&str; 2]> = Some(["AllocateFirewall", "FreeMachine"]);
    const LOST_IN_RESTORE: &[&str] = &[".status.lastOperation.type"];

    fn scenario() -> Scenario {
        if IS_MANAGED { Scenario::default() } else { in_external_mode() }
    }

    /// No other tenant is added here, because the fixture already has a neighbour shoot.
    async fn prepare(gardener: &Gardener, proxy: &FaultProxy) -> Result<Self> {
        gardener.metal.connect(proxy);
        let theirs = gardener.metal.ips().into_iter().map(|ip| ip.address).collect();
        let egress = [gardener.add_static_ip(INTERNET, &[])?, gardener.add_static_ip(INTERNET, &[])?];
        let credentials = add_credentials(gardener).await?;
        Ok(Self { egress, theirs, shoot: OnceCell::new(), credentials, freed_by_hand: Cell::new(0) })
    }

    async fn leave_as_go_did(&self, gardener: &Gardener) -> Result<()> {
        let network = gardener.add_node_network()?;
        let firewall = gardener.add_firewall(UID, &network, json!({}))?;
        gardener.metal.edit_ip(&self.egress[0], |ip| ip.tags = vec![egress_tag(UID)])?;
        let status = json!({
            "nodesCIDR": network.prefixes[0],
            "providerStatus": {"firewall": {"machineID": machine_id(&firewall)}},
        });
        let finalizers = json!({"metadata": {"finalizers": [FINALIZER]}});
        let draft = self.draft(gardener).infra(finalizers).status(status);
        self.shoot.get_or_try_init(|| draft.create()).await.map(drop)
    }

    async fn begin(&self, gardener: &Gardener, stage: Stage) -> Result<()> {
        let shoot = self.shoot(gardener).await?;
        let egress = json!([{"networkID": INTERNET, "ips": [self.egress[1]]}]);
        match stage {
            Stage::Create => Ok(()),
            Stage::Change => shoot.reconfigure(json!({"image": NEXT_IMAGE, "egressRules": egress})).await,
            Stage::Delete => shoot.delete().await,
        }
    }

    async fn finish(&self, gardener: &Gardener, stage: Stage) -> Result<()> {
        let shoot = self.shoot(gardener).await?;
        if stage != Stage::Delete {
            return shoot.until_ready().await.map(drop);
        }
        shoot.until_gone().await?;
        shoot.cluster.delete().await
    }

    async fn rotate_credentials(&self, gardener: &Gardener) -> Result<()> {
        gardener.metal.set(|metal| metal.access = Access::HmacOnly);
        let rotated = json!({"data": {"metalAPIKey": null}, "stringData": {"metalAPIHMac": HMAC_KEY}});
        self.credentials.patch(rotated).await.map(drop)
    }

    async fn meddle(&self, gardener: &Gardener, _: Meddling) -> Result<()> {
        for firewall in gardener.firewalls() {
            gardener.metal.free_machine(&firewall.id)?;
            self.freed_by_hand.update(|count| count + 1);
        }
        Ok(())
    }

    async fn cloud_state(&self, gardener: &Gardener) -> Result<Vec<String>> {
        let infra =
            self.shoot(gardener).await?.find().await?.map(|infra| infra.to_string()).unwrap_or_default();
        let mut facts = Vec::new();
        for firewall in gardener.firewalls() {
            let is_named = infra.contains(&machine_id(&firewall));
            facts.push(format!(
                "a firewall has the image {} and the last event {}; the status names it: {is_named}",
                firewall.image,
                firewall.last_event()
            ));
            let Firewall { size, name, project, tags, ssh_keys, .. } = &firewall;
            let networks: Vec<_> = firewall.networks.iter().map(|attachment| &attachment.network).collect();
            facts
                .push(format!("firewall {name} is a {size} of {project} in {networks:?}, with {ssh_keys:?}"));
            facts.extend(tags.iter().map(|tag| format!("firewall {name} has the tag {tag}")));
        }
        facts.extend(gardener.networks().iter().map(|network| format!("{network:?}")));
        for ip in gardener.metal.ips().iter().filter(|ip| !self.theirs.contains(&ip.address)) {
            let index = self.egress.iter().position(|egress| *egress == ip.address);
            // The user's own addresses are kept, and must end up without tags.
            if index.is_none() || !ip.tags.is_empty() {
                facts.push(format!("address {index:?} has the tags {:?}", ip.tags));
            }
        }
        Ok(facts)
    }

    async fn tally(&self, gardener: &Gardener) -> Result<Tally> {
        let (history, allocations) =
            (gardener.history(), gardener.metal.requests_to(Operation::AllocateNetwork));
        // Only the deletion may leave the shoot without a firewall.
        let is_alive = self.shoot(gardener).await?.find().await?.is_some_and(|infra| !infra.is_deleting());
        let firewalls = history.0.iter().filter(|entry| entry.transition == Transition::Allocated).count();
        Ok(vec![
            // A firewall that was freed by hand may be replaced.
            ("firewalls", firewalls - self.freed_by_hand.get()),
            ("networks", allocations.iter().filter(|request| request.status == Some(201)).count()),
            ("times without a firewall", if is_alive { history.outages() } else { 0 }),
        ])
    }

    async fn bystanders(&self, gardener: &Gardener) -> Result<String> {
        let (firewalls, mut ips) =
            (gardener.metal.firewalls(&cluster_tag(NEIGHBOUR_UID)), gardener.metal.ips());
        ips.retain(|ip| self.theirs.contains(&ip.address));
        Ok(format!("{:?} {ips:?}", firewalls.iter().map(|firewall| &firewall.name).collect::<Vec<_>>()))
    }
}

impl Editable for GardenerCycle<true> {
    const EDITED: &[(Kind<'static>, &str)] = &[(INFRASTRUCTURE, SHOOT)];
    /// A successor is marked as one, and gets another address than the first firewall had.
    const HISTORY: &[&str] = &[".status.lastOperation.type", "keelson/replaces", ".status.egressCIDRs"];

    /// Gardener's own webhook keeps these from changing. With another value, the object is not this controller's.
    fn edits(path: &str) -> bool {
        !["type", "class"].contains(&path)
    }

    fn samples(&self, _: &Gardener) -> Vec<Value> {
        vec![
            json!({"sshPublicKey": BASE64_STANDARD.encode(format!("{SSH_KEY} another"))}),
            json!({"providerConfig.projectID": OTHER_PROJECT}),
            json!({"providerConfig.firewall.image": NEXT_IMAGE}),
            json!({"providerConfig.firewall.size": LARGER_SIZE}),
            json!({"providerConfig.firewall.networks": [INTERNET, MPLS]}),
            json!({"providerConfig.firewall.egressRules[].ips": [self.egress[1]]}),
        ]
    }

    async fn edit(&self, infra: &Handle, spec: Value) -> Result<()> {
        infra
            .patch(json!({"spec": spec, "metadata": {"annotations": {OPERATION: "reconcile"}}}))
            .await
            .map(drop)
    }

    fn refusal(infra: &Object) -> Option<String> {
        infra["status"]["lastError"]["description"].as_str().map(String::from)
    }
}

fn credentials_namespace(gardener: &Gardener) -> String {
    format!("{}-credentials", gardener.namespace)
}

async fn add_credentials(gardener: &Gardener) -> Result<Handle> {
    let name = credentials_namespace(gardener);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    gardener.api.cluster_scope().create(namespace).await?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "metal"}, "stringData": {"metalAPIKey": TOKEN}});
    gardener.api.within(&name).create(secret).await
}
