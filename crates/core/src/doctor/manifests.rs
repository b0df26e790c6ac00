//! What a provider's own manifests install.

use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tower::BoxError;

/// What `doctor` needs to know about `deploy/<provider>`.
#[derive(Clone, Copy, Debug)]
pub struct Manifests {
    /// The text of `rbac.yaml`.
    pub rbac: &'static str,
    /// The namespace in which the provider is installed by default.
    pub namespace: &'static str,
    /// A label selector that matches both our installed objects and those of the Go provider.
    pub selector: &'static str,
}

/// The objects in `rbac.yaml`.
pub struct Rbac(Vec<RbacObject>);

/// A role, a binding or a ServiceAccount.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RbacObject {
    /// The object's kind.
    pub kind: String,
    /// The object's metadata.
    pub metadata: ObjectMeta,
    #[serde(default)]
    rules: Vec<PolicyRule>,
    /// The role that a binding grants.
    pub role_ref: Option<RoleRef>,
}

/// One verb on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right<'a> {
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The resource, with any subresource.
    pub resource: &'a str,
    /// The object's name, if the right is limited to one object.
    pub name: Option<&'a str>,
    /// Whether the right is needed only in the controller's own namespace.
    pub is_local: bool,
    /// The RBAC verb.
    pub verb: &'a str,
}

impl Manifests {
    pub(crate) fn rbac(self, unused_roles: &[&str]) -> Result<Rbac, BoxError> {
        // The YAML decoder adds tens of KiB to the binary for each type that it decodes directly.
        let documents = serde_saphyr::from_multiple::<Value>(self.rbac)?;
        let mut objects = Vec::<RbacObject>::deserialize(&Value::from(documents))?;
        objects.retain(|object| !unused_roles.contains(&object.metadata.name.as_deref().unwrap_or_default()));
        Ok(Rbac(objects))
    }
}

impl Rbac {
    /// The objects, in the order of the file.
    pub fn objects(&self) -> &[RbacObject] {
        &self.0
    }

    /// Every right that the roles grant, sorted and without duplicates.
    pub fn rights(&self) -> Vec<Right<'_>> {
        let mut rights = Vec::new();
        for (role, rule) in self.0.iter().flat_map(|role| role.rules.iter().map(move |rule| (role, rule))) {
            let names = match &rule.resource_names {
                Some(names) => names.iter().map(|name| Some(name.as_str())).collect(),
                None => vec![None],
            };
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    for &name in &names {
                        let is_local = role.kind == "Role";
                        rights.extend(rule.verbs.iter().map(|verb| Right {
                            group,
                            resource,
                            name,
                            is_local,
                            verb,
                        }));
                    }
                }
            }
        }
        rights.sort_unstable();
        rights.dedup();
        rights
    }
}

impl Right<'_> {
    pub(super) fn is_read(self) -> bool {
        matches!(self.verb, "get" | "list")
    }
}
