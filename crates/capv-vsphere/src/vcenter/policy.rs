//! Storage policies, and the choice of a datastore.

use keelson_core::cloud::Verb;

use super::login::Service;
use super::properties::{object_spec, property_spec, traversal};
use super::wire::soap::localized_error;
use super::wire::xml::Element;
use super::{Datacenter, Error, MoRef, ResourcePool, Result, Session, Vm};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyId(pub(super) String);

impl PolicyId {
    pub(super) fn to_profile(&self, name: &str) -> Element {
        Element::typed(name, "VirtualMachineDefinedProfileSpec").field("profileId", &self.0)
    }
}

pub(super) const POLICY: &str = "storage policy";

/// Whether a datastore, given by its `summary`, can take a new VM.
pub(super) fn is_usable(datastore: &Element) -> bool {
    datastore.get("summary/accessible") == Some(true)
        && matches!(datastore.text_at("summary/maintenanceMode"), None | Some("normal"))
}

impl Session {
    /// The storage policy with this name. The answer is cached.
    pub async fn policy(&self, name: &str) -> Result<PolicyId> {
        let lookup = async {
            let policy = self.policies().await?.into_iter().find(|(known, _)| known == name);
            policy.map(|(_, id)| id).ok_or_else(|| Error::NotFound { kind: POLICY, sought: name.into() })
        };
        self.cache.get(&[name], lookup).await
    }

    /// The name and ID of every storage policy.
    pub(super) async fn policies(&self) -> Result<Vec<(String, PolicyId)>> {
        let manager = self.pbm_object("profileManager").await?;
        let query = Element::method("PbmQueryProfile", &manager)
            .with(Element::new("resourceType").field("resourceType", "STORAGE"))
            .field("profileCategory", "REQUIREMENT");
        let ids = self.pbm(&query).await?.children;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids = ids.iter().map(|id| id.renamed("profileIds"));
        let profiles = self.pbm(&Element::method("PbmRetrieveContent", &manager).with_all(ids)).await?;
        let policy =
            |profile: &Element| Some((profile.get("name")?, PolicyId(profile.get("profileId/uniqueId")?)));
        Ok(profiles.children.iter().filter_map(policy).collect())
    }

    /// Chooses one of the [candidates](Self::candidate_datastores) at random.
    pub async fn choose_datastore(
        &self,
        datacenter: &Datacenter,
        pool: &ResourcePool,
        datastore: &str,
        policy: &str,
    ) -> Result<MoRef> {
        let candidates = self.candidate_datastores(datacenter, pool, datastore, policy).await?;
        fastrand::choice(candidates).ok_or_else(|| Error::lacks("datastore"))
    }

    /// The datastores that a new VM may get, of which there is at least one. Either name may be empty. A named
    /// datastore must be compatible with the policy. If only a policy is named, every compatible datastore that
    /// the pool can use is a candidate.
    pub async fn candidate_datastores(
        &self,
        datacenter: &Datacenter,
        pool: &ResourcePool,
        datastore: &str,
        policy: &str,
    ) -> Result<Vec<MoRef>> {
        if policy.is_empty() {
            return Ok(vec![self.datastore(datacenter, datastore).await?]);
        }
        let policy_id = self.policy(policy).await?;
        let mut candidates = match datastore {
            "" => self.usable_datastores(&pool.owner).await?,
            name => vec![self.datastore(datacenter, name).await?],
        };
        // With an empty list of datastores, vCenter would answer for all of them.
        if !candidates.is_empty() {
            let solver = self.pbm_object("placementSolver").await?;
            let results = self.pbm(&check_requirements(&solver, &candidates, &policy_id)).await?;
            candidates.retain(|datastore| is_compatible(&results, datastore));
        }
        Some(candidates).filter(|candidates| !candidates.is_empty()).ok_or_else(|| {
            Error::Invalid(match datastore {
                "" => format!("no usable datastore of the resource pool suits the storage policy {policy:?}"),
                name => format!("the datastore {name:?} does not suit the storage policy {policy:?}"),
            })
        })
    }

    /// The keys of the VM's disks that do not have the policy.
    pub async fn disks_without_policy(&self, vm: &Vm, policy: &PolicyId) -> Result<Vec<i32>> {
        let mut keys: Vec<i32> = vm.disks.iter().map(|disk| disk.key).collect();
        if keys.is_empty() {
            return Ok(keys);
        }
        let id = |key: &i32| format!("{}:{key}", vm.moref.id);
        let entity =
            |key| Element::new("entities").field("objectType", "virtualDiskId").field("key", id(key));
        let request =
            Element::method("PbmQueryAssociatedProfiles", &self.pbm_object("profileManager").await?)
                .with_all(keys.iter().map(entity));
        for result in self.pbm(&request).await?.children {
            if let Some(fault) = result.at("fault") {
                return Err(localized_error(fault));
            }
            if result.all("profileId").any(|profile| profile.text_at("uniqueId") == Some(&policy.0)) {
                keys.retain(|key| result.text_at("object/key") != Some(&id(key)));
            }
        }
        Ok(keys)
    }

    async fn usable_datastores(&self, owner: &MoRef) -> Result<Vec<MoRef>> {
        let datastores = traversal("datastores", "ComputeResource", "datastore", &[]);
        let found = self
            .retrieve(vec![property_spec("Datastore", &["summary"]), object_spec(owner, [datastores])])
            .await;
        let found = self.forgetting_if_gone(found)?.into_iter();
        Ok(found
            .filter(|found| found.properties.as_ref().is_ok_and(is_usable))
            .map(|found| found.moref)
            .collect())
    }

    async fn pbm_object(&self, name: &str) -> Result<MoRef> {
        let request = Element::method(
            "PbmRetrieveServiceContent",
            &MoRef::new("PbmServiceInstance", "ServiceInstance"),
        );
        self.cache
            .get(&["policy service"], self.pbm(&request))
            .await?
            .require_ref(&format!("returnval/{name}"))
    }

    async fn pbm(&self, request: &Element) -> Result<Element> {
        let response =
            Box::pin(self.connection.call(Service::Pbm, Verb::Query, request)).await.map_err(Error::for_read);
        if matches!(response, Err(Error::Fault(_))) {
            self.forget_inventory();
        }
        response
    }
}

fn check_requirements(solver: &MoRef, datastores: &[MoRef], policy: &PolicyId) -> Element {
    let hub = |hub: &MoRef| Element::new("hubsToSearch").field("hubType", &hub.kind).field("hubId", &hub.id);
    let requirement =
        Element::typed("placementSubjectRequirement", "PbmPlacementCapabilityProfileRequirement")
            .with(Element::new("profileId").field("uniqueId", &policy.0));
    Element::method("PbmCheckRequirements", solver).with_all(datastores.iter().map(hub)).with(requirement)
}

fn is_compatible(results: &Element, datastore: &MoRef) -> bool {
    let mut results = results.children.iter();
    results.any(|result| result.text_at("hub/hubId") == Some(&datastore.id) && result.at("error").is_none())
}

#[cfg(test)]
mod tests {
    use super::super::testing::{Answer, Fake, assert_outline, xml};
    use super::super::{Sessions, Settings, devices};
    use super::*;

    #[tokio::test]
    async fn a_disk_lacks_the_policy_unless_vcenter_lists_it() {
        let fake = Fake::start(|request| {
            let content = match request.name.as_str() {
                "PbmRetrieveServiceContent" => r#"<profileManager type="Manager">m</profileManager>"#,
                "PbmQueryProfile" => "<uniqueId>p</uniqueId>",
                "PbmRetrieveContent" => "<profileId><uniqueId>p</uniqueId></profileId><name>gold</name>",
                _ => "<object><key>vm-1:1</key></object><profileId><uniqueId>p</uniqueId></profileId>",
            };
            Answer::Return(format!("<returnval>{content}</returnval>"))
        })
        .await;
        let session = fake.log_in(&Sessions::new(Settings::default()), "right").await.unwrap();
        let disks = [1, 2].map(|key| Element::typed("device", "VirtualDisk").field("key", key));
        let vm =
            Vm { moref: MoRef::new("Vm", "vm-1"), disks: devices::disks(&disks).unwrap(), ..Vm::default() };
        let policy = session.policy("gold").await.unwrap();
        assert_eq!(session.disks_without_policy(&vm, &policy).await, Ok(vec![2]));
        assert_outline(
            &Element::new("calls").with_all(fake.state.lock().requests.split_off(3)),
            "calls(
             PbmQueryProfile(_this=Manager:m resourceType(resourceType=STORAGE) profileCategory=REQUIREMENT)
             PbmRetrieveContent(_this=Manager:m profileIds(uniqueId=p))
             PbmQueryAssociatedProfiles(_this=Manager:m entities(objectType=virtualDiskId key=vm-1:1)
               entities(objectType=virtualDiskId key=vm-1:2)))",
        );
    }

    #[test]
    fn a_datastore_is_compatible_only_if_it_has_a_result_without_an_error() {
        let datastores = ["good", "bad", "unjudged"].map(|id| MoRef::new("Datastore", id));
        assert_outline(
            &check_requirements(&MoRef::new("Solver", "s"), &datastores[..1], &PolicyId("p".into())),
            "PbmCheckRequirements(_this=Solver:s hubsToSearch(hubType=Datastore hubId=good)
               placementSubjectRequirement:PbmPlacementCapabilityProfileRequirement(profileId(uniqueId=p)))",
        );
        let results =
            xml("<r><v><hub><hubId>good</hubId></hub></v><v><hub><hubId>bad</hubId></hub><error/></v></r>");
        assert_eq!(datastores.map(|datastore| is_compatible(&results, &datastore)), [true, false, false]);
    }
}
