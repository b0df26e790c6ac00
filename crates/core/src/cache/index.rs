//! The objects of a cache, by key and under the terms that passes look them up by.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kube::api::ObjectMeta;

use super::Decoded;
use crate::{Key, Kind};

/// Files each object of a kind under at most one term, such as the name of its cluster.
///
/// A cache starts to keep an index when a pass first [looks something up](crate::Pass::list_indexed) in it.
pub struct Index<K> {
    /// Tells it from the kind's other indexes.
    pub name: &'static str,
    /// The term of an object. Of an undecodable one it sees the metadata alone.
    pub term: fn(&ObjectMeta, Option<&K>) -> Option<String>,
}

/// One term of one index, within a namespace.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Heading {
    index: &'static str,
    namespace: String,
    term: String,
}

impl<K: Kind> Index<K> {
    pub(crate) fn heading(&self, namespace: &str, term: &str) -> Heading {
        Heading { index: self.name, namespace: namespace.into(), term: term.into() }
    }

    fn heading_of(&self, object: &Decoded<K>) -> Option<Heading> {
        let (meta, valid) = object.parts();
        Some(self.heading(meta.namespace.as_deref().unwrap_or_default(), &(self.term)(meta, valid)?))
    }
}

pub(super) struct Objects<K> {
    by_key: BTreeMap<Key, Decoded<K>>,
    indexes: Vec<Index<K>>,
    filed: HashMap<Heading, BTreeSet<Key>>,
}

impl<K: Kind> Objects<K> {
    pub fn new() -> Self {
        Self { by_key: BTreeMap::new(), indexes: Vec::new(), filed: HashMap::new() }
    }

    pub fn by_key(&self) -> &BTreeMap<Key, Decoded<K>> {
        &self.by_key
    }

    /// Stores or removes an object. Returns the headings that it was under, and those that it now is.
    pub fn set(&mut self, key: &Key, object: Option<Decoded<K>>) -> Vec<Heading> {
        let headings = |object: Option<&Decoded<K>>| -> Vec<_> {
            self.indexes.iter().filter_map(|index| index.heading_of(object?)).collect()
        };
        let (old, new) = (headings(self.by_key.get(key)), headings(object.as_ref()));
        for heading in &old {
            if self.filed.get_mut(heading).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.filed.remove(heading);
            }
        }
        for heading in &new {
            self.filed.entry(heading.clone()).or_default().insert(key.clone());
        }
        match object {
            Some(object) => self.by_key.insert(key.clone(), object),
            None => self.by_key.remove(key),
        };
        [old, new].concat()
    }

    pub fn under(&mut self, index: Index<K>, heading: &Heading) -> Vec<Decoded<K>> {
        if !self.indexes.iter().any(|kept| kept.name == index.name) {
            for (key, object) in &self.by_key {
                if let Some(heading) = index.heading_of(object) {
                    self.filed.entry(heading).or_default().insert(key.clone());
                }
            }
            self.indexes.push(index);
        }
        let keys = self.filed.get(heading).into_iter().flatten();
        keys.filter_map(|key| self.by_key.get(key).cloned()).collect()
    }
}
