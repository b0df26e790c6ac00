//! SOAP messages as plain trees, so that tests share no type with the client.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const MAX_DEPTH: usize = 100;
const PREFIXES: &str =
    r#"xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance""#;

/// A reference to a managed object. It prints as `VirtualMachine:vm-12`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ref {
    /// Such as `VirtualMachine`.
    pub kind: String,
    /// Such as `vm-12`.
    pub id: String,
}

impl Ref {
    /// Names an object.
    pub fn new(kind: &str, id: &str) -> Self {
        Self { kind: kind.to_owned(), id: id.to_owned() }
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.id)
    }
}

/// An element. Paths such as `spec/location/pool` go through children by name; the empty path is itself.
#[derive(Clone, Default, PartialEq)]
pub struct Xml {
    /// The name, without its namespace prefix.
    pub name: String,
    /// Its `xsi:type`, or an empty string.
    pub xsi_type: String,
    /// Its `type` attribute, which only references have, or an empty string.
    pub kind: String,
    /// Its text, if it has no children.
    pub text: String,
    /// Its children, in order.
    pub children: Vec<Xml>,
}

impl Xml {
    /// An empty element.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// A call of `method` on an object.
    pub fn call(method: &str, this: &Ref) -> Self {
        Self::new(method).link("_this", this)
    }

    /// Sets its `xsi:type`.
    pub fn typed(self, xsi_type: &str) -> Self {
        Self { xsi_type: xsi_type.to_owned(), ..self }
    }

    /// Changes its name.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Sets its text.
    pub fn holding(self, text: impl fmt::Display) -> Self {
        Self { text: text.to_string(), ..self }
    }

    /// Makes it a reference.
    pub fn naming(self, to: &Ref) -> Self {
        Self { kind: to.kind.clone(), text: to.id.clone(), ..self }
    }

    /// Appends a child.
    pub fn with(self, child: Self) -> Self {
        self.with_all([child])
    }

    /// Appends children.
    pub fn with_all(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    /// Appends a child that holds text.
    pub fn leaf(self, name: &str, text: impl fmt::Display) -> Self {
        self.with(Self::new(name).holding(text))
    }

    /// Appends a child that is a reference.
    pub fn link(self, name: &str, to: &Ref) -> Self {
        self.with(Self::new(name).naming(to))
    }

    /// Every element at a path, in order.
    pub fn all(&self, path: &str) -> Vec<&Self> {
        path.split_terminator('/').fold(vec![self], |found, name| {
            found.into_iter().flat_map(|parent| &parent.children).filter(|child| child.name == name).collect()
        })
    }

    /// The first element at a path.
    pub fn at(&self, path: &str) -> Option<&Self> {
        self.all(path).into_iter().next()
    }

    /// The text at a path, or an empty string.
    pub fn text(&self, path: &str) -> &str {
        self.at(path).map_or("", |found| &found.text)
    }

    /// The text of every element at a path.
    pub fn texts(&self, path: &str) -> Vec<&str> {
        self.all(path).into_iter().map(|found| found.text.as_str()).collect()
    }

    /// The reference at a path.
    pub fn reference(&self, path: &str) -> Option<Ref> {
        self.at(path).filter(|found| !found.kind.is_empty()).map(|found| Ref::new(&found.kind, &found.text))
    }

    /// The names of the children of the element at a path, in order.
    pub fn order(&self, path: &str) -> Vec<&str> {
        self.at(path).into_iter().flat_map(|found| &found.children).map(|child| child.name.as_str()).collect()
    }

    /// In an `ObjectContent` or an `ObjectUpdate`, the value of a property such as `info.state`.
    pub fn property(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|entry| entry.text("name") == name)?.at("val")
    }

    /// Whether `text` occurs in its text or a descendant's.
    pub fn contains(&self, text: &str) -> bool {
        self.text.contains(text) || self.children.iter().any(|child| child.contains(text))
    }

    /// The content of a SOAP envelope's body.
    pub fn from_envelope(envelope: &[u8]) -> Result<Self> {
        let envelope = Self::parse(str::from_utf8(envelope)?)?;
        let body = envelope.children.into_iter().find(|part| part.name == "Body");
        body.and_then(|body| body.children.into_iter().next()).context("the SOAP body is empty")
    }

    /// A SOAP envelope with this as its body, in a namespace such as `urn:vim25`.
    pub fn to_envelope(&self, namespace: &str) -> String {
        let mut body = String::new();
        self.write(&format!(r#" xmlns="{namespace}" {PREFIXES}"#), &mut body);
        envelope(&body)
    }

    pub(super) fn child_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.children.iter_mut().find(|child| child.name == name)
    }

    /// Replaces the text of the element at a path, if there is one.
    pub(super) fn set_text(&mut self, path: &str, text: &str) {
        if let Some(found) = path.split('/').try_fold(self, |parent, name| parent.child_mut(name)) {
            text.clone_into(&mut found.text);
        }
    }

    /// Visits this element, and then the descendants that the visitor did not remove.
    pub(super) fn visit(&mut self, visitor: &mut impl FnMut(&mut Self)) {
        visitor(self);
        self.children.iter_mut().for_each(|child| child.visit(visitor));
    }

    pub(super) fn write(&self, declarations: &str, out: &mut String) {
        out.extend(["<", &self.name, declarations]);
        for (attribute, value) in [("xsi:type", &self.xsi_type), ("type", &self.kind)] {
            if !value.is_empty() {
                out.extend([" ", attribute, "=\"", &escape(value), "\""]);
            }
        }
        out.extend([">", &escape(&self.text)]);
        self.children.iter().for_each(|child| child.write("", out));
        out.extend(["</", &self.name, ">"]);
    }

    fn parse(text: &str) -> Result<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            match (reader.read_event()?, open.last_mut()) {
                (Event::Start(start), _) => open.push(Self::open(&start)?),
                (Event::Text(text), Some(parent)) => parent.text.push_str(&text),
                (Event::CData(text), Some(parent)) => parent.text.push_str(&text),
                (Event::GeneralRef(entity), Some(parent)) => {
                    parent.text.push_str(&unescape(&format!("&{};", &*entity))?);
                }
                (Event::End(_), _) => {
                    let mut closed = open.pop().context("an element closes twice")?;
                    if !closed.children.is_empty() {
                        closed.text.clear();
                    }
                    let Some(parent) = open.last_mut() else { return Ok(closed) };
                    parent.children.push(closed);
                }
                (Event::Eof, _) => bail!("the XML ends early"),
                _ => {}
            }
            ensure!(open.len() <= MAX_DEPTH, "the XML is nested too deeply");
        }
    }

    fn open(start: &BytesStart) -> Result<Self> {
        let mut element = Self::new(start.local_name().as_ref());
        for attribute in start.attributes() {
            let attribute = attribute?;
            if attribute.key.local_name().as_ref() == "type" {
                // vcsim uses other prefixes for the `xsi` namespace. No other namespace has a `type`
                // attribute.
                let field =
                    if attribute.key.prefix().is_some() { &mut element.xsi_type } else { &mut element.kind };
                *field = attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned();
            }
        }
        Ok(element)
    }
}

impl fmt::Debug for Xml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write("", &mut text);
        f.write_str(&text)
    }
}

pub(super) fn envelope(body: &str) -> String {
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" {PREFIXES}><soapenv:Body>{body}</soapenv:Body></soapenv:Envelope>"#
    )
}
