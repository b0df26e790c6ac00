//! The ways in which passes look up the objects that belong to another.

use keelson_core::Index;
use kube::Resource;

use crate::contract;

/// By the name of the Cluster that an object is labelled with.
pub fn by_cluster<K>() -> Index<K> {
    Index { name: "cluster label", term: |meta, _| contract::cluster_label(meta).map(String::from) }
}

/// By the name of its owner of the kind `Owner`.
pub fn by_owner<Owner: Resource<DynamicType = ()>, K>() -> Index<K> {
    let name = std::any::type_name::<Owner>();
    Index { name, term: |meta, _| contract::owner_name::<Owner>(meta).map(String::from) }
}
