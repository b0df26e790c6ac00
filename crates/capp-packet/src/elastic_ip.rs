//! The elastic IP that serves as a cluster's control-plane address.

use std::net::IpAddr;

use keelson_core::Failure;

use crate::metal::{ElasticIp, Metal};
use crate::step::MetalStep;

/// The tag that marks it. Cluster templates hand the same text to the cloud provider.
pub fn tag(cluster: &str) -> String {
    format!("cluster-api-provider-packet:cluster-id:{cluster}")
}

/// The project's addresses that bear the cluster's tag. More than one is somebody's mistake.
pub async fn tagged(metal: &Metal, project: &str, cluster: &str) -> Result<Vec<ElasticIp>, Failure> {
    metal.elastic_ips_tagged(project, &tag(cluster)).await.step("look up the elastic IP")
}

/// The one among `tagged` that is the endpoint `host`, or why there is none.
pub fn serving(tagged: Vec<ElasticIp>, host: &str, cluster: &str) -> Result<ElasticIp, Failure> {
    let others: Vec<_> = tagged.iter().map(|ip| ip.address.to_string()).collect();
    let found = tagged.into_iter().find(|ip| host.parse::<IpAddr>() == Ok(ip.address));
    found.ok_or_else(|| {
        let tag = tag(cluster);
        let finding = match others.as_slice() {
            [] => format!("no address in the project has the tag {tag}"),
            others => format!("the tag {tag} is on {} instead", others.join(", ")),
        };
        let fix = "put the tag on that address, or clear spec.controlPlaneEndpoint if the cluster does not use it yet";
        Failure::new(format!("find the elastic IP {host}"), format!("{finding}; {fix}"))
    })
}
