//! Finds a cluster's elastic IP, and checks whether the cluster may use it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use keelson_capi_types::{ApiEndpoint, contract};
use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{
    Claim, Destroyer, Failure, Key, Locator, Observation, Ownership, Recorded, Result, has_intent,
};

use super::record::{self, AddressRecord, RECORD};
use super::{ClusterReconciler, Pass, status};
use crate::api::{PacketCluster, VipManager};
use crate::elastic_ip;
use crate::metal::{self, ElasticIp, Id, Metal};

const API_SERVER_PORT: i32 = 6443;

/// Locates the elastic IPs of one cluster during one pass.
///
/// During a deletion, an address counts as the cluster's own only if it should be released.
pub struct AddressLocator {
    pub metal: Arc<Metal>,
    pub project: String,
    /// The cluster name in the address's tag.
    pub cluster: String,
    /// See [`record::was_chosen_by_early_keelson`].
    pub was_chosen_by_early_keelson: bool,
    /// The addresses that had the cluster's tag in the last search.
    tagged: Vec<IpAddr>,
    /// A pass can see an address twice, and `plan` must list its release once.
    pub foreseen_releases: HashSet<IpAddr>,
}

impl AddressLocator {
    pub async fn new(reconciler: &ClusterReconciler, pass: &Pass, cluster: &str) -> Result<Self> {
        let recorded = RECORD.read(&pass.object().metadata)?.own().filter(|_| pass.is_deleting());
        let was_chosen_by_early_keelson = record::was_chosen_by_early_keelson(pass).await?;
        Ok(Self {
            metal: Arc::clone(&reconciler.metal),
            project: pass.object().spec.project().into(),
            cluster: recorded.map_or_else(|| cluster.into(), |recorded| recorded.cluster),
            was_chosen_by_early_keelson,
            tagged: Vec::new(),
            foreseen_releases: HashSet::new(),
        })
    }

    pub fn is_tagged(&self, ip: &ElasticIp) -> bool {
        ip.tags.contains(&elastic_ip::tag(&self.cluster))
    }

    /// Whether Keelson reserved the address for this object, and not for another with the same cluster name.
    pub fn is_reserved_for(&self, object: &PacketCluster, ip: &ElasticIp) -> bool {
        let recorded = AddressRecord::of(object);
        let is_chosen = object.spec.endpoint_host().is_none() || is_endpoint(object, ip);
        ip.tags.contains(&record::reservation_tag(object))
            || recorded.reserved && recorded.names(ip)
            || self.was_chosen_by_early_keelson
                && is_chosen
                && record::was_reserved_by_early_keelson(ip, object)
    }

    /// Records the address on the object, and makes it the endpoint if none is set.
    pub fn adopt(&self, ip: &ElasticIp, reserved: bool, object: &mut PacketCluster) {
        let AddressRecord { mark, planned_mark, .. } = AddressRecord::of(object);
        // A planned tag on the address shows that a request was sent after the backup that this object is from.
        let mark = mark.or(planned_mark.filter(|tag| ip.tags.contains(tag)));
        let (cluster, id) = (self.cluster.clone(), Some(ip.id.clone()));
        let recorded = AddressRecord { cluster, id, reserved, mark, planned_mark: None };
        RECORD.write(&mut object.metadata, &recorded);
        if object.metadata.deletion_timestamp.is_some() {
            return;
        }
        if object.spec.endpoint_host().is_none() {
            let endpoint = ApiEndpoint { host: ip.address.to_string(), port: API_SERVER_PORT };
            object.spec.control_plane_endpoint = Some(endpoint);
        }
        // Cluster API also waits for a port. A Go client stores an unset port as 0.
        if let Some(endpoint @ ApiEndpoint { port: 0, .. }) = &mut object.spec.control_plane_endpoint {
            endpoint.port = API_SERVER_PORT;
        }
    }

    /// The failure for an address that is gone or has lost the cluster's tag.
    pub fn not_found_failure(&self, object: &PacketCluster) -> Failure {
        let not_found = if let Some(host) = object.spec.endpoint_host() {
            elastic_ip::not_found(host, &self.cluster, &self.tagged)
        } else {
            let (tag, annotation) = (elastic_ip::tag(&self.cluster), RECORD.annotation());
            let cause = format!(
                "it has lost the tag {tag}; add the tag again, or remove the annotation {annotation} to reserve a new address"
            );
            Failure::new("use the recorded elastic IP", cause)
        };
        not_found.with_reason(status::NOT_FOUND)
    }

    /// Returns a failure if another PacketCluster prevents this one from using `ip`. Without `ip`, it checks
    /// whether this one may reserve a new address.
    ///
    /// The tag holds no namespace, so two clusters with the same name in one project would share an address.
    pub async fn competing_claim(&self, pass: &Pass, ip: Option<&ElasticIp>) -> Result<Option<Failure>> {
        let ours = &**pass.object();
        let is_choosing = ours.spec.endpoint_host().is_none();
        let own = ip.filter(|ip| !is_choosing && self.is_tagged(ip));
        let others = pass.fetch_all::<PacketCluster>("", |meta, other| {
            let has_same_name = contract::cluster_name(meta) == Some(self.cluster.as_str());
            let competes = |other: &PacketCluster| {
                let has_chosen = other.spec.vip_manager != VipManager::Emlb
                    && (other.spec.endpoint_host().is_some() || has_intent(other));
                let has_it = ip.is_some_and(|ip| is_endpoint(other, ip)) && (has_same_name || own.is_none());
                other.spec.project() == self.project && (has_it || is_choosing && has_same_name && has_chosen)
            };
            Key::of(meta) != *pass.key() && other.map_or(has_same_name, competes)
        });
        let others = others.await?;
        let competitor = match own {
            Some(ip) => {
                let claim = if self.is_reserved_for(ours, ip) { Claim::Marks } else { Claim::Spec };
                let claim_of =
                    |other| if AddressRecord::of(other).names(ip) { Claim::Record } else { Claim::Spec };
                claim.other_claimant(others.iter().map(|other| (claim_of(other), &other.metadata)))
            }
            None => others.first().map(|other| Key::of(&other.metadata)),
        };
        let what = ip.map_or_else(
            || format!("the address with the tag {}", elastic_ip::tag(&self.cluster)),
            |ip| format!("the address {}", ip.address),
        );
        let cause = competitor.map(|competitor| {
            format!("PacketCluster {competitor} has {what}; give one of the clusters another name or project, and clear its endpoint")
        });
        let cause = cause.or_else(|| {
            let (original, annotation) = (copied_from(ours, ip?)?, RECORD.annotation());
            Some(format!(
                "this is a copy of PacketCluster {original}, which has {what}; if the original is gone, remove the annotation {annotation}"
            ))
        });
        // The address's owner may be in another shard or management cluster. Only the user can know that it
        // is gone.
        let cause = cause.or_else(|| {
            let mark = record::reservation_tag_on(ip?).filter(|_| is_choosing)?;
            Some(format!(
                "{what} was reserved for another PacketCluster of this name; if that cluster is gone, remove the tag {mark} \
                 from the address, and otherwise give this cluster another name or project"
            ))
        });
        Ok(cause.map(|cause| Failure::new("claim an elastic IP", cause).with_reason(status::CLAIMED)))
    }

    async fn reason_not_to_use(&self, pass: &Pass, ip: &ElasticIp) -> Result<Option<Failure>> {
        let object = &**pass.object();
        let is_known =
            AddressRecord::of(object).names(ip) || ip.tags.contains(&record::reservation_tag(object));
        if !is_known && let Some(competing_claim) = self.competing_claim(pass, Some(ip)).await? {
            return Ok(Some(competing_claim));
        }
        let is_usable =
            self.is_tagged(ip) && (object.spec.endpoint_host().is_none() || is_endpoint(object, ip));
        Ok((!is_usable).then(|| self.not_found_failure(object)))
    }
}

impl Locator<PacketCluster> for AddressLocator {
    type Resource = ElasticIp;

    fn id(ip: &ElasticIp) -> String {
        ip.id.to_string()
    }

    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        let recorded = AddressRecord::of(pass.object());
        let matters = !pass.is_deleting()
            || recorded.reserved
            || record::release_override(pass.object())? == Some(true);
        Ok(recorded.id.filter(|_| matters).map(|id| id.to_string()).into_iter().collect())
    }

    /// The API can answer 403 for an address that exists. So a 403 means "gone" only if the project's
    /// complete list lacks the address too.
    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<ElasticIp>> {
        const ATTEMPT: &str = "read the elastic IP";
        let id: Id = id.parse().map_err(|error| Failure::new(ATTEMPT, error))?;
        let error = match self.metal.elastic_ip(&id).await {
            Ok(ip) => return Ok(Some(ip)),
            Err(error) => error,
        };
        let is_gone = if error.is_api(403) {
            !self
                .metal
                .ip_reservations(&self.project)
                .await
                .attempt(ATTEMPT)?
                .iter()
                .any(|listed| listed.id == id)
        } else {
            error.is_api(404)
        };
        if is_gone { Ok(None) } else { Err(failure(ATTEMPT, &error).into()) }
    }

    /// Addresses that Keelson reserved come first.
    async fn search(&mut self, pass: &mut Pass) -> Result<Vec<ElasticIp>> {
        let (object, tag) = (Arc::clone(pass.object()), elastic_ip::tag(&self.cluster));
        let host = object.spec.endpoint_host();
        let listed = match self.metal.ip_reservations(&self.project).await {
            // A project that does not exist has no addresses.
            Err(error) if error.is_api(404) && pass.is_deleting() => Vec::new(),
            listed => listed.attempt(elastic_ip::LOOK_UP)?,
        };
        let matching =
            listed.into_iter().filter(|it| it.has_tag(&tag) || host.is_some_and(|host| it.is(host)));
        let found: Result<Vec<_>, metal::Error> = matching.map(ElasticIp::try_from).collect();
        let mut found = found.attempt(elastic_ip::LOOK_UP)?;
        self.tagged = found.iter().filter(|ip| self.is_tagged(ip)).map(|ip| ip.address).collect();

        let is_reserved = |ip: &ElasticIp| self.is_reserved_for(&object, ip);
        found
            .retain(|ip| host.is_none() || is_endpoint(&object, ip) || pass.is_deleting() && is_reserved(ip));
        found.sort_by_key(|ip| !is_reserved(ip));

        Ok(found)
    }

    async fn check_ownership(&mut self, pass: &mut Pass, ip: &ElasticIp) -> Result<Ownership> {
        let reason_to_reject = if pass.is_deleting() {
            let cause = self.reason_to_keep(pass, ip).await?;
            cause.map(|cause| Failure::new(format!("release elastic IP {}", ip.address), cause))
        } else {
            self.reason_not_to_use(pass, ip).await?
        };
        Ok(reason_to_reject.map_or(Ownership::Ours, Ownership::Foreign))
    }

    fn needs_second_search(&self, pass: &Pass, seen: &Observation<ElasticIp>) -> bool {
        seen.ours.is_empty()
            && seen.foreign.is_empty()
            && pass.is_deleting()
            && self.may_exist_unrecorded(pass)
    }

    fn record(&self, ours: &[ElasticIp], object: &mut PacketCluster) {
        if let Some(ip) = ours.first() {
            self.adopt(ip, self.is_reserved_for(object, ip), object);
        }
    }
}

pub fn is_endpoint(object: &PacketCluster, ip: &ElasticIp) -> bool {
    object.spec.endpoint_host().is_some_and(|host| host.parse() == Ok(ip.address))
}

/// If `object` is a copy and its copied record names `ip`, returns the name of the original. The original may
/// be in another shard or management cluster.
pub fn copied_from(object: &PacketCluster, ip: &ElasticIp) -> Option<String> {
    match RECORD.read(&object.metadata) {
        Ok(Recorded::Copied { from, facts: recorded }) if recorded.names(ip) => Some(from),
        _ => None,
    }
}
