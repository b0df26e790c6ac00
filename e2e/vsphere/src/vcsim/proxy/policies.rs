//! Storage policies and encryption keys, of which vcsim keeps no record.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Proxy;
use crate::vcsim::call::Call;
use crate::vcsim::fault::MethodFault;
use crate::vcsim::wire::{Reply, Request};
use crate::vcsim::xml::{Ref, Xml};

#[derive(Default)]
pub struct Storage {
    /// The ID of the policy of `vm-12`, or of its disk `vm-12:2000`.
    pub policies: BTreeMap<String, String>,
    /// The IDs of the datastores that satisfy no policy.
    pub incompatible: BTreeSet<String>,
    /// The keys generated so far, by provider.
    pub keys: BTreeMap<String, Vec<String>>,
}

impl Storage {
    /// Records the policies in a `VirtualMachineConfigSpec` that has been applied.
    pub(super) fn apply(&mut self, vm: &Ref, spec: &Xml) {
        let home = (vm.id.clone(), spec.text("vmProfile/profileId"));
        let disks = spec.all("deviceChange").into_iter().map(|change| {
            (format!("{}:{}", vm.id, change.text("device/key")), change.text("profile/profileId"))
        });
        let chosen = disks.chain([home]).filter(|(_, policy)| !policy.is_empty());
        self.policies.extend(chosen.map(|(entity, policy)| (entity, policy.to_owned())));
    }
}

impl Proxy {
    pub(super) async fn check_requirements(&self, call: &Call, request: Request) -> Result<Reply> {
        let (namespace, asked) = (request.namespace(), call.xml.texts("hubsToSearch/hubId"));
        self.wire.send(request).await?.edit(namespace, |response| {
            response.children.retain(|result| asked.is_empty() || asked.contains(&result.text("hub/hubId")));
            for result in &mut response.children {
                if self.state().storage.incompatible.contains(result.text("hub/hubId")) {
                    let fault = MethodFault::new(
                        "PbmCompatibilityCheckFault",
                        "Datastore does not match the policy.",
                    );
                    let hub = result.at("hub").cloned().unwrap_or_default();
                    result.children.push(fault.with(hub).to_error());
                }
            }
        })
    }

    pub(super) async fn associated_profiles(&self, call: &Call, request: Request) -> Result<Reply> {
        self.simulate(call, request, |storage| {
            let results = call.xml.all("entities").into_iter().map(|entity| {
                let policy = storage.policies.get(entity.text("key"));
                let policy = policy.map(|id| Xml::new("profileId").leaf("uniqueId", id));
                Xml::new("returnval").with(entity.clone().named("object")).with_all(policy)
            });
            results.collect()
        })
        .await
    }

    pub(super) async fn generate_key(&self, call: &Call, request: Request) -> Result<Reply> {
        let provider = call.xml.text("keyProvider/id");
        let result = |key: &str| {
            let id = Xml::new("keyId").leaf("keyId", key).with(Xml::new("providerId").leaf("id", provider));
            Xml::new("returnval").with(id).leaf("success", !key.is_empty())
        };
        self.simulate(call, request, |storage| match storage.keys.get_mut(provider) {
            None => vec![result("").leaf("reason", format!("Key provider {provider} not found."))],
            Some(keys) => {
                let key = format!("{provider}-key-{}", keys.len() + 1);
                keys.push(key.clone());
                vec![result(&key)]
            }
        })
        .await
    }

    /// Answers a method that vcsim lacks, once vcsim has checked the session.
    async fn simulate(
        &self,
        call: &Call,
        request: Request,
        answer: impl FnOnce(&mut Storage) -> Vec<Xml>,
    ) -> Result<Reply> {
        let namespace = request.namespace();
        let reply = self.wire.send(request).await?;
        if reply.is_not_authenticated() {
            return Ok(reply);
        }
        let response =
            Xml::new(&format!("{}Response", call.name)).with_all(answer(&mut self.state().storage));
        Ok(Reply::soap(&response, namespace))
    }
}
