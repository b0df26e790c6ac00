//! Cache indexes for finding the objects that belong to a Cluster or to another owner.

use keelson_core::Index;
use kube::Resource;

use crate::contract;

/// Indexes objects by their cluster name label.
pub fn by_cluster<K>() -> Index<K> {
    Index { name: "cluster label", term: |meta, _| contract::cluster_label(meta).map(String::from) }
}

/// Indexes objects by the name of their owner of kind `Owner`.
pub fn by_owner<Owner: Resource<DynamicType = ()>, K>() -> Index<K> {
    let name = std::any::type_name::<Owner>();
    Index { name, term: |meta, _| contract::owner_name::<Owner>(meta).map(String::from) }
}
