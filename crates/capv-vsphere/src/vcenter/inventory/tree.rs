//! Matches what a user wrote against one branch of the inventory.

use std::collections::HashMap;

use crate::vcenter::{Error, MoRef, Result};

/// Far above real use. It also ends a loop of parents.
const MAX_DEPTH: usize = 64;

/// What is looked for.
pub struct Kind {
    pub noun: &'static str,
    pub types: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub moref: MoRef,
    pub path: String,
}

pub struct Node {
    pub name: String,
    pub parent: Option<MoRef>,
}

/// A folder, such as `/DC0/host`, and everything below it.
pub struct Tree {
    pub root: MoRef,
    pub root_path: String,
    pub nodes: HashMap<MoRef, Node>,
}

impl Tree {
    /// The one object that an id, a name, a path or a pattern stands for.
    pub fn find(&self, kind: &Kind, sought: &str) -> Result<Found> {
        let objects = self.nodes.keys().filter(|moref| kind.types.contains(&moref.kind.as_str()));
        let all: Vec<Found> =
            objects.map(|moref| Found { moref: moref.clone(), path: self.path(moref) }).collect();
        if let Some(found) =
            all.iter().find(|found| found.moref.id == sought || found.moref.to_string() == sought)
        {
            return Ok(found.clone());
        }
        let pattern = segments(sought);
        let depth = segments(&self.root_path).len();
        // How many leading segments a match leaves out, best first. `None` is any number.
        let anchors = if sought.starts_with('/') {
            vec![Some(0)]
        } else if sought.contains('/') {
            vec![Some(depth), Some(depth.saturating_sub(1)), None]
        } else {
            vec![None]
        };
        let matching =
            |anchor| all.iter().filter(|found| is_match(&pattern, &found.path, anchor)).cloned().collect();
        let matches = anchors.into_iter().map(matching).find(|matches: &Vec<Found>| !matches.is_empty());
        only(kind, sought, matches.unwrap_or_default())
    }

    pub fn path(&self, object: &MoRef) -> String {
        let ancestry = std::iter::successors(Some(object), |object| self.nodes.get(object)?.parent.as_ref());
        let below_root = ancestry.take_while(|object| **object != self.root).take(MAX_DEPTH);
        let mut names: Vec<&str> =
            below_root.filter_map(|object| Some(&*self.nodes.get(object)?.name)).collect();
        names.push(&self.root_path);
        names.reverse();
        names.join("/")
    }
}

pub fn only(kind: &Kind, sought: &str, mut matches: Vec<Found>) -> Result<Found> {
    matches.sort_by(|a, b| (&a.path, &a.moref).cmp(&(&b.path, &b.moref)));
    let (kind, sought) = (kind.noun, sought.to_owned());
    let label = |found: &Found| format!("{} ({})", found.path, found.moref.id);
    match matches.as_slice() {
        [] => Err(Error::NotFound { kind, sought }),
        [found] => Ok(found.clone()),
        [first, second, ..] => {
            Err(Error::Ambiguous { kind, sought, first: label(first), second: label(second) })
        }
    }
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect()
}

fn is_match(pattern: &[&str], path: &str, anchor: Option<usize>) -> bool {
    let names = segments(path);
    let Some(skipped) = names.len().checked_sub(pattern.len()) else { return false };
    !pattern.is_empty()
        && anchor.is_none_or(|anchor| anchor == skipped)
        && pattern.iter().zip(names.iter().skip(skipped)).all(|(pattern, name)| glob(pattern, name))
}

/// `*` stands for any run of characters.
pub fn glob(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(sought: &str) -> Result<String> {
        let folder = |id: &str| MoRef::new("Folder", id);
        let nodes = [
            ("1", "vm", "0"),
            ("2", "a", "1"),
            ("3", "k8s", "2"),
            ("4", "b", "1"),
            ("5", "a", "4"),
            ("6", "k8s", "5"),
        ]
        .map(|(id, name, parent)| (folder(id), Node { name: name.into(), parent: Some(folder(parent)) }));
        let tree = Tree { root: folder("1"), root_path: "/DC/vm".into(), nodes: nodes.into() };
        tree.find(&Kind { noun: "folder", types: &["Folder"] }, sought).map(|found| found.moref.id)
    }

    #[test]
    fn every_way_to_name_an_object_finds_it() {
        for sought in
            ["3", "Folder:3", "/DC/vm/a/k8s/", "/*/vm/a/k*", "a/k8s", "./a/k8s", "vm/a/k8s", "*/k8s"]
        {
            assert_eq!(find(sought).as_deref(), Ok("3"), "{sought}");
        }
        assert_eq!((find("b").as_deref(), find("vm").as_deref()), (Ok("4"), Ok("1")));
    }

    #[test]
    fn none_and_several_are_errors_that_name_what_was_sought() {
        assert_eq!(find("/a/k8s").unwrap_err().to_string(), r#"found no folder "/a/k8s""#);
        assert_eq!(
            find("k8s").unwrap_err().to_string(),
            "more than one folder matches \"k8s\", such as /DC/vm/a/k8s (3) and /DC/vm/b/a/k8s (6); \
             give its full path, or the ID in brackets"
        );
    }

    #[test]
    fn the_parts_of_a_pattern_do_not_overlap() {
        assert!(glob("a*b*c", "abc") && glob("*", "") && glob("é*", "éa"));
        assert!(!glob("ab*bc", "abc") && !glob("a*c*b*", "abc"));
    }
}
