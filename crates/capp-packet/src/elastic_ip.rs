//! The elastic IP that serves as a cluster's control-plane address.

use std::net::IpAddr;

use keelson_core::Failure;
use keelson_core::cloud::CloudAttempt;

use crate::metal::{self, ElasticIp, Metal};

/// The step of listing a project's addresses.
pub const LOOK_UP: &str = "look up the elastic IP";

const TAG_PREFIX: &str = "cluster-api-provider-packet:cluster-id:";

/// The tag that marks it. Cluster templates hand the same text to the cloud provider.
pub fn tag(cluster: &str) -> String {
    format!("{TAG_PREFIX}{cluster}")
}

/// The name of the cluster whose tag the address has.
pub fn cluster_of(ip: &ElasticIp) -> Option<&str> {
    ip.tags.iter().find_map(|tag| tag.strip_prefix(TAG_PREFIX))
}

/// The project's addresses that bear the cluster's tag. More than one is somebody's mistake.
pub async fn tagged(metal: &Metal, project: &str, cluster: &str) -> Result<Vec<ElasticIp>, Failure> {
    let (all, tag) = (metal.ip_reservations(project).await.attempt(LOOK_UP)?, tag(cluster));
    let tagged: Result<_, metal::Error> =
        all.into_iter().filter(|reservation| reservation.has_tag(&tag)).map(ElasticIp::try_from).collect();
    tagged.attempt(LOOK_UP)
}

/// The one among `tagged` that is the endpoint `host`, or why there is none.
pub fn serving(tagged: Vec<ElasticIp>, host: &str, cluster: &str) -> Result<ElasticIp, Failure> {
    let others: Vec<_> = tagged.iter().map(|ip| ip.address).collect();
    let found = tagged.into_iter().find(|ip| host.parse() == Ok(ip.address));
    found.ok_or_else(|| not_found(host, cluster, &others))
}

/// Says that the cluster's tag is not on the endpoint `host`, but on `others`.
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
