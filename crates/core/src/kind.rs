//! What the framework needs to know of a kind, and how it names an object.

use std::fmt::{self, Debug, Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

/// A Kubernetes kind that can be read and cached. The type may hold only the fields that its reader needs.
pub trait Kind:
    Resource<DynamicType = (), Scope: Scope>
    + Clone
    + Debug
    + PartialEq
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope: Scope>
        + Clone
        + Debug
        + PartialEq
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Distinguishes namespaced kinds from cluster-scoped kinds.
pub trait Scope {
    /// Whether objects of the kind live in a namespace.
    const NAMESPACED: bool;
}

impl Scope for NamespaceResourceScope {
    const NAMESPACED: bool = true;
}

impl Scope for ClusterResourceScope {
    const NAMESPACED: bool = false;
}

/// The namespace and name of an object. Queues and caches hold many copies, so a copy allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The namespace, which is empty for a cluster-scoped object.
    pub namespace: SmolStr,
    /// The object's name.
    pub name: SmolStr,
}

impl Key {
    /// The key of the object with this namespace and name.
    pub fn new(namespace: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        Self { namespace: SmolStr::new(namespace), name: SmolStr::new(name) }
    }

    /// The key of the object with this metadata.
    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: impl AsRef<str>) -> Self {
        Self::new(&self.namespace, name)
    }

    /// Whether the key is safe to put in a request path. A name that a user typed into a reference may not
    /// be.
    pub(crate) fn is_addressable(&self) -> bool {
        let plain = |part: &str| part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:".contains(&b));
        plain(&self.namespace) && plain(&self.name) && !matches!(self.name.as_str(), "" | "." | "..")
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_change_the_request_path_is_not_addressable() {
        assert!(Key::new("default", "worker-0.data").is_addressable());
        for name in ["", "..", "../../other/secrets/key", "a?watch=true", "a b", "a\n"] {
            assert!(!Key::new("default", name).is_addressable(), "{name:?}");
        }
    }
}
