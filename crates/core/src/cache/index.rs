//! The objects of a cache, by key and by index.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ObjectMeta;
use smol_str::SmolStr;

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
    term: SmolStr,
    namespace: SmolStr,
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
    /// The names of the objects that have each index key. Most keys have one, so they share a single set.
    indexed: BTreeSet<(IndexKey, SmolStr)>,
}

impl<K: Kind> Objects<K> {
    pub fn new() -> Self {
        Self { by_key: BTreeMap::new(), indexes: Vec::new(), indexed: BTreeSet::new() }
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
            self.indexed.remove(&(index_key.clone(), key.name.clone()));
        }
        for index_key in &new {
            self.indexed.insert((index_key.clone(), key.name.clone()));
        }
        match object {
            Some(object) => self.by_key.insert(key.clone(), object),
            None => self.by_key.remove(key),
        };
        [old, new].concat()
    }

    pub fn lookup(&mut self, index: Index<K>, index_key: &IndexKey) -> Vec<Decoded<K>> {
        self.ensure_built(index);
        self.indexed_from(index_key.clone(), |found| found == index_key)
    }

    pub fn lookup_in_all_namespaces(&mut self, index: Index<K>, term: &str) -> Vec<Decoded<K>> {
        let (name, first) = (index.name, index.key_for("", term));
        self.ensure_built(index);
        self.indexed_from(first, |found| found.index == name && found.term == term)
    }

    fn indexed_from(&self, first: IndexKey, is_wanted: impl Fn(&IndexKey) -> bool) -> Vec<Decoded<K>> {
        let wanted =
            self.indexed.range((first, SmolStr::default())..).take_while(|(found, _)| is_wanted(found));
        wanted
            .filter_map(|(found, name)| self.by_key.get(&Key::new(&found.namespace, name)).cloned())
            .collect()
    }

    fn ensure_built(&mut self, index: Index<K>) {
        if self.indexes.iter().any(|kept| kept.name == index.name) {
            return;
        }
        for (key, object) in &self.by_key {
            if let Some(index_key) = index.key_of(object) {
                self.indexed.insert((index_key, key.name.clone()));
            }
        }
        self.indexes.push(index);
    }
}
