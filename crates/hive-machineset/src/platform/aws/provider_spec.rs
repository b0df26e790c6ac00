//! The AWS providerSpec, with the names and zero values that Hive writes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::settings::Settings;
use super::subnets::{ZoneSubnet, by_id};
use crate::api::remote::AWS_KIND;
use crate::sets::Generation;

/// The AWS resources that a pool's machines use, as references in the providerSpec's format.
pub struct Resources {
    /// By zone. A zone without an entry uses the installer's names.
    pub subnets: BTreeMap<String, ZoneSubnet>,
    pub security_groups: Vec<Value>,
    /// The VPC of the pool's extra security group, if it has such a group.
    pub vpc: Option<String>,
    pub instance_profile: Value,
    /// Null if the pool names none, and no set has to be created.
    pub ami: Value,
    /// Describes each value that is copied from another object of the cluster.
    pub copied: Vec<String>,
}

impl Resources {
    /// Assumes the installer's names, as Hive does.
    pub fn guessed(settings: &Settings, vpc: Option<String>) -> Self {
        let group = |name| {
            let names: Vec<_> = [name].into_iter().chain(settings.extra_security_group.clone()).collect();
            by_name(&names, vpc.as_deref())
        };
        let mut security_groups: Vec<Value> = security_group_names(settings).into_iter().map(group).collect();
        let legacy = security_groups.pop();
        security_groups.extend(additional_security_groups(settings).into_iter().chain(legacy));
        Self {
            subnets: BTreeMap::new(),
            security_groups,
            vpc,
            instance_profile: by_id(&format!("{}-worker-profile", settings.infra_id)),
            ami: if settings.pool.ami_id.is_empty() { Value::Null } else { by_id(&settings.pool.ami_id) },
            copied: Vec::new(),
        }
    }
}

pub(super) fn render(settings: &Settings, resources: &Resources, zone: &str) -> Value {
    let (pool, volume) = (&settings.pool, &settings.pool.root_volume);
    let tags = [(settings.ownership_tag(), "owned".to_owned())].into_iter().chain(settings.user_tags.clone());
    let subnet = resources.subnets.get(zone).cloned().unwrap_or_else(|| guessed_subnet(settings, zone));
    let mut ebs = json!({"volumeType": volume.volume_type, "volumeSize": volume.size, "iops": volume.iops});
    let mut spec = json!({
        "kind": AWS_KIND,
        "metadata": {},
        "ami": resources.ami,
        "instanceType": pool.instance_type,
        "placement": {"region": settings.region, "availabilityZone": zone},
        "deviceIndex": 0,
        "iamInstanceProfile": resources.instance_profile,
        "subnet": subnet.reference,
        "securityGroups": resources.security_groups,
        "tags": tags.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "userDataSecret": {"name": "worker-user-data"},
        "credentialsSecret": {"name": "aws-cloud-credentials"},
    });
    match settings.generation {
        Generation::V1alpha1 => {
            spec["apiVersion"] = json!("awsproviderconfig.openshift.io/v1beta1");
            spec["publicIp"] = Value::Null;
        }
        Generation::V1 => {
            spec["apiVersion"] = json!("machine.openshift.io/v1beta1");
            spec["capacityReservationId"] = json!("");
            spec["metadataServiceOptions"] = json!(pool.metadata_service);
            if let Some(spot) = &pool.spot_market_options {
                spec["spotMarketOptions"] = json!(spot);
            }
            ebs["encrypted"] = json!(true);
            ebs["kmsKey"] = json!({"arn": volume.kms_key_arn});
        }
    }
    spec["blockDevices"] = json!([{"ebs": ebs}]);
    spec
}

/// A reference to the resources whose Name tag is one of `names`.
pub(super) fn by_name(names: &[String], vpc: Option<&str>) -> Value {
    let in_vpc = vpc.map(|vpc| json!({"name": "vpc-id", "values": [vpc]}));
    json!({"filters": ([json!({"name": "tag:Name", "values": names})].into_iter().chain(in_vpc).collect::<Value>())})
}

pub(super) fn guessed_subnet(settings: &Settings, zone: &str) -> ZoneSubnet {
    ZoneSubnet { reference: by_name(&subnet_names(settings, zone), None), copied: None }
}

/// The names that installers have given the private subnet of a zone.
pub(super) fn subnet_names(settings: &Settings, zone: &str) -> Vec<String> {
    let infixes: &[&str] = match settings.generation {
        Generation::V1alpha1 => &["private"],
        Generation::V1 => &["private", "subnet-private"],
    };
    infixes.iter().map(|infix| format!("{}-{infix}-{zone}", settings.infra_id)).collect()
}

/// The names that installers have given the workers' security groups. The last was used before 4.16.
pub(super) fn security_group_names(settings: &Settings) -> Vec<String> {
    let suffixes: &[&str] = match settings.generation {
        Generation::V1alpha1 => &["worker-sg"],
        Generation::V1 => &["node", "lb", "worker-sg"],
    };
    suffixes.iter().map(|suffix| format!("{}-{suffix}", settings.infra_id)).collect()
}

/// The groups that the pool adds by ID.
pub(super) fn additional_security_groups(settings: &Settings) -> Vec<Value> {
    let mut ids = settings.pool.additional_security_group_ids.clone();
    ids.sort();
    ids.iter().map(|id| by_id(id)).collect()
}
