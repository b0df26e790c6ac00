//! The elastic IP that serves as a cluster's control-plane address.

use std::net::IpAddr;

use keelson_core::Failure;
use keelson_core::cloud::CloudAttempt;

use crate::metal::{self, ElasticIp, Metal};

/// The attempt that is named when listing a project's addresses fails.
pub const LOOK_UP: &str = "look up the elastic IP";

const TAG_PREFIX: &str = "cluster-api-provider-packet:cluster-id:";

/// The tag that marks a cluster's address. The cluster templates pass the same text to the cloud provider.
pub fn tag(cluster: &str) -> String {
    format!("{TAG_PREFIX}{cluster}")
}

/// The cluster name in the address's tag.
pub fn cluster_of(ip: &ElasticIp) -> Option<&str> {
    ip.tags.iter().find_map(|tag| tag.strip_prefix(TAG_PREFIX))
}

/// The project's addresses that have the cluster's tag. There is at most one, unless somebody made a mistake.
pub async fn tagged(metal: &Metal, project: &str, cluster: &str) -> Result<Vec<ElasticIp>, Failure> {
    let (all, tag) = (metal.ip_reservations(project).await.attempt(LOOK_UP)?, tag(cluster));
    let tagged: Result<_, metal::Error> =
        all.into_iter().filter(|reservation| reservation.has_tag(&tag)).map(ElasticIp::try_from).collect();
    tagged.attempt(LOOK_UP)
}

/// Picks the address from `tagged` that equals the endpoint `host`.
pub fn matching_endpoint(tagged: Vec<ElasticIp>, host: &str, cluster: &str) -> Result<ElasticIp, Failure> {
    let others: Vec<_> = tagged.iter().map(|ip| ip.address).collect();
    let found = tagged.into_iter().find(|ip| host.parse() == Ok(ip.address));
    found.ok_or_else(|| not_found(host, cluster, &others))
}

/// The failure for an endpoint `host` that lacks the cluster's tag. `others` are the addresses that have the
/// tag.
pub fn not_found(host: &str, cluster: &str, others: &[IpAddr]) -> Failure {
    let (tag, others) = (tag(cluster), others.iter().map(IpAddr::to_string).collect::<Vec<_>>());
    let finding = match others.as_slice() {
        [] => format!("no address in the project has the tag {tag}"),
        others => format!("the tag {tag} is on {} instead", others.join(", ")),
    };
    let fix =
        "put the tag on that address, or clear spec.controlPlaneEndpoint if the cluster does not use it yet";
    Failure::new(format!("find the elastic IP {host}"), format!("{finding}; {fix}"))
}
