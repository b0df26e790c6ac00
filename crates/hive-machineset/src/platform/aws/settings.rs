//! The AWS settings of a pool and its cluster, in a form that is the same for both of Hive's API versions.

use keelson_core::Failure;

use super::subnets;
use crate::api::Labels;
use crate::api::platform::{AwsCluster, AwsPool};
use crate::api::v1::{IMAGE_OVERRIDE, MachinePool};
use crate::aws;
use crate::platform::accounts::Credentials;
use crate::platform::view::View;
use crate::reason::SECURITY_GROUP_CONFLICT;
use crate::sets::{Cluster, Generation};

const EXTRA_SECURITY_GROUP: &str = "hive.openshift.io/extra-worker-security-group";

pub struct Settings<'a> {
    pub generation: Generation,
    pub infra_id: &'a str,
    pub region: &'a str,
    pub credentials: Credentials<'a>,
    /// The cluster's tags, overlaid with the pool's.
    pub user_tags: Labels,
    pub pool: AwsPool,
    /// The cluster's default zones, in v1alpha1. They replace discovery.
    pub default_zones: Vec<String>,
    /// The name of one more security group, in the VPC of the pool's subnets.
    pub extra_security_group: Option<String>,
}

impl<'a> Settings<'a> {
    pub fn new(cluster: &'a Cluster, aws: &'a AwsCluster, pool: AwsPool) -> Self {
        Self {
            generation: cluster.generation,
            infra_id: &cluster.infra_id,
            region: &aws.region,
            credentials: Credentials::of(aws),
            user_tags: aws.user_tags.clone().into_iter().chain(pool.user_tags.clone()).collect(),
            pool,
            default_zones: Vec::new(),
            extra_security_group: None,
        }
    }

    /// Also reads the pool's annotations, and repeats the checks of Hive's admission webhook.
    pub fn of_machine_pool(
        view: View<'a>,
        aws: &'a AwsCluster,
        pool: &AwsPool,
        object: &MachinePool,
    ) -> Result<Self, Failure> {
        let mut pool = pool.clone();
        if pool.instance_type.is_empty() {
            return Err(view.invalid("platform.aws.type is empty"));
        }
        if !["", "Required", "Optional"].contains(&pool.metadata_service.authentication.as_str()) {
            return Err(
                view.invalid("platform.aws.metadataService.authentication must be Required or Optional")
            );
        }
        if pool.ami_id.is_empty() {
            pool.ami_id = object.annotation(IMAGE_OVERRIDE).unwrap_or_default().into();
        }
        let extra_security_group = object.annotation(EXTRA_SECURITY_GROUP).map(String::from);
        if extra_security_group.is_some() && !pool.additional_security_group_ids.is_empty() {
            let cause =
                format!("it sets both {EXTRA_SECURITY_GROUP} and additionalSecurityGroupIDs; remove one");
            return Err(view.invalid(cause).with_reason(SECURITY_GROUP_CONFLICT));
        }
        Ok(Self { extra_security_group, ..Self::new(view.cluster, aws, pool) })
    }

    /// The checks that apply to both API versions.
    pub(in crate::platform) fn check(&self, view: View) -> Result<(), Failure> {
        if !aws::is_region(self.region) {
            return Err(view.invalid(aws::Error::Region(self.region.into())));
        }
        subnets::check_count(&self.pool)?;
        if self.extra_security_group.is_some() && self.pool.subnets.is_empty() {
            return Err(view.invalid("an extra worker security group needs subnets, which give its VPC"));
        }
        let tag = self.ownership_tag();
        if self.user_tags.contains_key(&tag) {
            return Err(
                view.invalid(format!("userTags sets {tag}, which marks the cluster's resources; remove it"))
            );
        }
        Ok(())
    }

    pub(super) fn ownership_tag(&self) -> String {
        format!("kubernetes.io/cluster/{}", self.infra_id)
    }
}
