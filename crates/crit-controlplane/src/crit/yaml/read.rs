//! Builds the tree from the parser's events, within limits.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::{Node, Scalar};

const MAX_BYTES: usize = 256 * 1024;
const MAX_DEPTH: usize = 32;
/// The most that anchors and aliases may copy, in bytes of text.
const MAX_COPIED: usize = 1024 * 1024;
/// The bytes that each node counts in addition to its text, so that empty nodes count too.
const NODE_WEIGHT: usize = 16;

/// Why a text could not be parsed. No message quotes the text, which may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than {} KiB", MAX_BYTES / 1024)]
    TooLarge,
    #[error("{problem} at line {line}, column {column}")]
    At { problem: String, line: usize, column: usize },
}

/// Reads the one document of `text`, with its aliases and merge keys resolved.
pub fn read(text: &str) -> Result<Option<Node>, Unreadable> {
    if text.len() > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, position: Marker::new(0, 1, 0), anchors: HashMap::new(), copied: 0 };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(document),
            event if event.is_node() => {
                let start = reader.position;
                let node = reader.node(event, 0)?;
                // A stray `---` starts an empty document, which is ignored.
                if !matches!(&node, Node::Scalar(scalar) if scalar.to_json().is_null())
                    && document.replace(node).is_some()
                {
                    return Err(at(start, "a second document starts"));
                }
            }
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    position: Marker,
    anchors: HashMap<usize, Node>,
    copied: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, Unreadable> {
        loop {
            match self.parser.next_event() {
                None => return Ok(Event::StreamEnd),
                Some(Err(error)) => {
                    return Err(at(*error.marker(), format!("invalid YAML ({})", error.kind())));
                }
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => {}
                Some(Ok((event, span))) => {
                    self.position = span.start;
                    return Ok(event);
                }
            }
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, Unreadable> {
        self.check_depth(depth)?;
        let is_plain_tag = |tag: &Tag| matches!(tag.core_suffix(), Some("str" | "seq" | "map"));
        if !event.tag().is_none_or(is_plain_tag) {
            return Err(at(self.position, "a tag other than !!str is used"));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None) => Node::Scalar(unquoted(&text)),
            Event::Scalar(text, ..) => Node::text(&text),
            Event::SequenceStart(..) => self.list(depth)?,
            Event::MappingStart(..) => self.map(depth)?,
            Event::Alias(id) => {
                let node = self.anchors.get(&id).cloned();
                let node = node.ok_or_else(|| at(self.position, "an alias is part of its own anchor"))?;
                self.count_copy(&node, depth)?;
                node
            }
            _ => return Err(at(self.position, "a value is missing")),
        };
        if let Some(id) = anchor {
            self.count_copy(&node, depth)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Node, Unreadable> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Node::List(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Node, Unreadable> {
        let (mut entries, mut merged, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                merged.retain(|(key, _): &(Scalar, Node)| names.insert(key.spelling().to_owned()));
                return Ok(Node::Map([entries, merged].concat()));
            }
            let (start, merges) = (self.position, event.scalar() == Some(("<<", ScalarStyle::Plain)));
            let Node::Scalar(key) = self.node(event, depth + 1)? else {
                return Err(at(start, "a list or a mapping is used as a key"));
            };
            let value = self.next().and_then(|event| self.node(event, depth + 1))?;
            if merges {
                merged.extend(entries_of(value).ok_or_else(|| at(start, "`<<` is given no mapping"))?);
            } else if names.insert(key.spelling().to_owned()) {
                entries.push((key, value));
            } else {
                return Err(at(start, "a key is given a second time"));
            }
        }
    }

    fn check_depth(&self, depth: usize) -> Result<(), Unreadable> {
        if depth > MAX_DEPTH {
            return Err(at(self.position, format!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<(), Unreadable> {
        self.check_depth(depth)?;
        self.copied += NODE_WEIGHT;
        match node {
            Node::Scalar(scalar) => self.copied += scalar.spelling().len(),
            Node::List(items) => items.iter().try_for_each(|item| self.count_copy(item, depth + 1))?,
            Node::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.copied += key.spelling().len();
                self.count_copy(value, depth + 1)
            })?,
        }
        if self.copied > MAX_COPIED {
            return Err(at(self.position, format!("aliases expand to more than {} KiB", MAX_COPIED / 1024)));
        }
        Ok(())
    }
}

/// Only a single word can have a type other than string. Such a word is safe to write back unquoted.
fn unquoted(text: &str) -> Scalar {
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_+-./~".contains(&byte));
    match text {
        "" => Scalar::Bare("null".into()),
        _ if is_word && text != "-" => Scalar::Bare(text.into()),
        _ => Scalar::Text(text.into()),
    }
}

/// The entries that a merge key (`<<`) with this value adds.
fn entries_of(node: Node) -> Option<Vec<(Scalar, Node)>> {
    match node {
        Node::Map(entries) => Some(entries),
        Node::List(maps) => Some(maps.into_iter().map(entries_of).collect::<Option<Vec<_>>>()?.concat()),
        Node::Scalar(_) => None,
    }
}

fn at(position: Marker, problem: impl Into<String>) -> Unreadable {
    Unreadable::At { problem: problem.into(), line: position.line(), column: position.col() + 1 }
}
