//! The AWS settings of a ClusterDeployment and of a pool, in both API versions.

use serde::{Deserialize, Serialize};

use crate::api::{Labels, Reference, nullable};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsCluster {
    pub region: String,
    #[serde(deserialize_with = "nullable")]
    pub user_tags: Labels,
    #[serde(deserialize_with = "nullable")]
    pub credentials_secret_ref: Reference,
    #[serde(deserialize_with = "nullable")]
    pub credentials_assume_role: AssumeRole,
    /// In v1alpha1 only.
    pub default_machine_platform: Option<Box<AwsPool>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AssumeRole {
    #[serde(rename = "roleARN")]
    pub role_arn: String,
    #[serde(rename = "externalID")]
    pub external_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsPool {
    #[serde(rename = "type")]
    pub instance_type: String,
    #[serde(deserialize_with = "nullable")]
    pub zones: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub root_volume: RootVolume,
    #[serde(deserialize_with = "nullable")]
    pub subnets: Vec<String>,
    #[serde(rename = "amiID")]
    pub ami_id: String,
    #[serde(deserialize_with = "nullable")]
    pub user_tags: Labels,
    /// An empty object also requests spot instances, at the on-demand price.
    pub spot_market_options: Option<SpotMarketOptions>,
    #[serde(deserialize_with = "nullable")]
    pub metadata_service: MetadataService,
    #[serde(rename = "additionalSecurityGroupIDs", deserialize_with = "nullable")]
    pub additional_security_group_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct RootVolume {
    pub iops: i64,
    pub size: i64,
    #[serde(rename = "type")]
    pub volume_type: String,
    #[serde(rename = "kmsKeyARN")]
    pub kms_key_arn: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpotMarketOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_price: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct MetadataService {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub authentication: String,
}
