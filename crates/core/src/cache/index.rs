//! The objects of a cache, by key and by index.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ObjectMeta;

use super::Decoded;
use crate::{Key, Kind};

/// An index over a kind. It gives each object at most one term, such as the name of its cluster.
///
/// A cache builds an index when a pass first [uses](crate::Pass::list_indexed) it.
pub struct Index<K> {
    /// A name that is unique among the indexes of the kind.
    pub name: &'static str,
    /// Returns the term of an object. For an object that cannot be decoded, it gets only the metadata.
    pub term: fn(&ObjectMeta, Option<&K>) -> Option<String>,
}

/// One term of one index, within a namespace. The namespace sorts last, so the keys of a term are adjacent.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct IndexKey {
    index: &'static str,
    term: String,
    namespace: String,
}

impl<K: Kind> Index<K> {
    pub(crate) fn key_for(&self, namespace: &str, term: &str) -> IndexKey {
        IndexKey { index: self.name, namespace: namespace.into(), term: term.into() }
    }

    fn key_of(&self, object: &Decoded<K>) -> Option<IndexKey> {
        let (meta, valid) = object.parts();
        Some(self.key_for(meta.namespace.as_deref().unwrap_or_default(), &(self.term)(meta, valid)?))
    }
}

pub(super) struct Objects<K> {
    by_key: BTreeMap<Key, Decoded<K>>,
    indexes: Vec<Index<K>>,
    by_index_key: BTreeMap<IndexKey, BTreeSet<Key>>,
}

impl<K: Kind> Objects<K> {
    pub fn new() -> Self {
        Self { by_key: BTreeMap::new(), indexes: Vec::new(), by_index_key: BTreeMap::new() }
    }

    pub fn by_key(&self) -> &BTreeMap<Key, Decoded<K>> {
        &self.by_key
    }

    /// Stores or removes an object. Returns its old and new index keys.
    pub fn set(&mut self, key: &Key, object: Option<Decoded<K>>) -> Vec<IndexKey> {
        let index_keys = |object: Option<&Decoded<K>>| -> Vec<_> {
            self.indexes.iter().filter_map(|index| index.key_of(object?)).collect()
        };
        let (old, new) = (index_keys(self.by_key.get(key)), index_keys(object.as_ref()));
        for index_key in &old {
            if self.by_index_key.get_mut(index_key).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_index_key.remove(index_key);
            }
        }
        for index_key in &new {
            self.by_index_key.entry(index_key.clone()).or_default().insert(key.clone());
        }
        match object {
            Some(object) => self.by_key.insert(key.clone(), object),
            None => self.by_key.remove(key),
        };
        [old, new].concat()
    }

    pub fn lookup(&mut self, index: Index<K>, index_key: &IndexKey) -> Vec<Decoded<K>> {
        self.ensure_built(index);
        let keys = self.by_index_key.get(index_key).into_iter().flatten();
        keys.filter_map(|key| self.by_key.get(key).cloned()).collect()
    }

    pub fn lookup_in_all_namespaces(&mut self, index: Index<K>, term: &str) -> Vec<Decoded<K>> {
        let first = index.key_for("", term);
        self.ensure_built(index);
        let from_first = self.by_index_key.range(&first..);
        let of_term = from_first.take_while(|(found, _)| found.index == first.index && found.term == term);
        of_term.flat_map(|(_, keys)| keys).filter_map(|key| self.by_key.get(key).cloned()).collect()
    }

    fn ensure_built(&mut self, index: Index<K>) {
        if self.indexes.iter().any(|kept| kept.name == index.name) {
            return;
        }
        for (key, object) in &self.by_key {
            if let Some(index_key) = index.key_of(object) {
                self.by_index_key.entry(index_key).or_default().insert(key.clone());
            }
        }
        self.indexes.push(index);
    }
}
