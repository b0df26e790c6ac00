//! VSphereClusterIdentity.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Deprecated, OldStatus, old_conditions, schema};

/// Where the credentials are, and who may use them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "VSphereClusterIdentity",
    plural = "vsphereclusteridentities",
    doc = "vCenter credentials that clusters in several namespaces can share.",
    category = "cluster-api",
    status = "VSphereClusterIdentityStatus",
    derive = "PartialEq",
    printcolumn(name = "Secret", type_ = "string", json_path = ".spec.secretName"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.ready"),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Error",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Synced")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct VSphereClusterIdentitySpec {
    /// A Secret in the controller's namespace, with the keys username and password. It is kept when the
    /// identity is deleted.
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: String,
    /// The namespaces whose clusters may use the identity. Without it, none may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct AllowedNamespaces {
    /// Selects namespaces by their labels. An empty or absent selector selects all namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::label_selector")]
    pub selector: Option<LabelSelector>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("minProperties" = 1))]
pub struct VSphereClusterIdentityStatus {
    /// The conditions Available, Paused and Synced. Synced holds the error of the last reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(transform = schema::conditions)]
    pub conditions: Conditions,
    /// True while the Secret exists and belongs to this identity. No login is tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// Fields that will be removed together with the older API versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated<OldStatus>>,
}

impl HasConditions for VSphereClusterIdentityStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }

    fn update_derived_fields(&mut self) {
        old_conditions::update(&mut self.deprecated, &self.conditions);
    }
}
