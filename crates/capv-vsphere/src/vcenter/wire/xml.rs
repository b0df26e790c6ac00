//! The part of XML that vCenter's SOAP uses, as a plain tree.

use std::str::FromStr;

use quick_xml::escape::{escape, resolve_xml_entity};
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::{Namespace, NamespaceResolver, QName, ResolveResult};
use quick_xml::{Reader, XmlVersion};

use crate::vcenter::{Error, MoRef, Result};

pub const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";
pub const XSD: &str = "http://www.w3.org/2001/XMLSchema";
/// A snapshot tree nests once for each snapshot in a chain.
const MAX_DEPTH: usize = 256;
const MAX_ELEMENTS: usize = 500_000;
/// The check for repeated attributes takes several times the memory of their tag.
const MAX_TAG_BYTES: usize = 64 * 1024;

/// An XML element. It implements `Debug` only in tests, because requests hold passwords and bootstrap data.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Element {
    /// The name, without its namespace prefix.
    pub name: String,
    /// The `xsi:type`: a vSphere type by its bare name, or `xsd:…`.
    pub class: Option<String>,
    /// The `type` attribute of a reference.
    kind: Option<String>,
    pub text: String,
    pub children: Vec<Element>,
}

/// Methods for building a request. Children are written in the order in which they are added, which must be
/// the schema's order.
impl Element {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn typed(name: &str, class: &str) -> Self {
        Self { class: Some(class.into()), ..Self::new(name) }
    }

    /// The request for a method of `this`.
    pub fn method(name: &str, this: &MoRef) -> Self {
        Self::new(name).reference("_this", this)
    }

    pub fn with_text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub fn with(self, child: Self) -> Self {
        self.with_all([child])
    }

    pub fn with_all(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    pub fn field(self, name: &str, value: impl ToString) -> Self {
        self.fields(name, [value])
    }

    /// Adds one child for each value, and so none for `None`.
    pub fn fields(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with_all(values.into_iter().map(|value| Self::new(name).with_text(value.to_string())))
    }

    pub fn reference(self, name: &str, target: &MoRef) -> Self {
        self.references(name, [target])
    }

    pub fn references<'a>(self, name: &str, targets: impl IntoIterator<Item = &'a MoRef>) -> Self {
        let element = |to: &MoRef| Self { kind: Some(to.kind.clone()), ..Self::new(name).with_text(&to.id) };
        self.with_all(targets.into_iter().map(element))
    }
}

/// Methods for reading a reply. A path is a list of names joined by `/`.
impl Element {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children.iter().find(|child| child.name == name))
    }

    /// `None` if it is absent or empty.
    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path).map(|element| element.text.as_str()).filter(|text| !text.is_empty())
    }

    pub fn get<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text_at(path)?.parse().ok()
    }

    pub fn require<T: FromStr>(&self, path: &str) -> Result<T> {
        self.get(path).ok_or_else(|| Error::lacks(path))
    }

    pub fn as_ref_to(&self) -> Option<MoRef> {
        Some(MoRef::new(self.kind.as_ref()?, &self.text))
    }

    pub fn ref_at(&self, path: &str) -> Option<MoRef> {
        self.at(path)?.as_ref_to()
    }

    pub fn require_ref(&self, path: &str) -> Result<MoRef> {
        self.ref_at(path).ok_or_else(|| Error::lacks(path))
    }

    /// The items of the array at `path`, whatever they are called.
    pub fn items(&self, path: &str) -> &[Self] {
        self.at(path).map_or(&[], |array| &array.children)
    }

    pub fn class(&self) -> &str {
        self.class.as_deref().unwrap_or_default()
    }

    /// This element and all below it.
    pub fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|element| pending.extend(&element.children)))
    }
}

impl Element {
    /// Fails if a text or an attribute holds a character that XML has no way to write.
    pub fn check(&self) -> Result<()> {
        let is_banned =
            |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
        let has_banned = |element: &&Self| {
            element.class.iter().chain(&element.kind).chain([&element.text]).any(|it| it.contains(is_banned))
        };
        match self.descendants().find(has_banned) {
            Some(Self { name, .. }) => Err(Error::Invalid(format!(
                "the {name} holds a control character, which vCenter cannot take"
            ))),
            None => Ok(()),
        }
    }

    /// Appends the element to a document that declares the prefixes `xsi` and `xsd`.
    pub fn write(&self, namespace: Option<&str>, out: &mut String) {
        out.extend(["<", &self.name]);
        let attributes =
            [("xmlns", namespace), ("xsi:type", self.class.as_deref()), ("type", self.kind.as_deref())];
        for (name, value) in attributes {
            if let Some(value) = value {
                // A reader would turn a literal tab or line feed into a space.
                let value = escape(value).replace('\t', "&#9;").replace('\n', "&#10;");
                out.extend([" ", name, "=\"", &value, "\""]);
            }
        }
        // A reader would turn a literal carriage return into a line feed.
        out.extend([">", &escape(&self.text).replace('\r', "&#13;")]);
        for child in &self.children {
            child.write(None, out);
        }
        out.extend(["</", &self.name, ">"]);
    }

    /// Parses a document. The error does not quote it.
    pub fn parse(document: &str) -> Result<Self> {
        // An `NsReader` would read the attributes of a tag before its length can be checked.
        let (mut reader, mut names) = (Reader::from_str(document), NamespaceResolver::default());
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        let mut count = 0;
        loop {
            match (reader.read_event().map_err(malformed)?, open.last_mut()) {
                (Event::Start(start), _) => {
                    count += 1;
                    if open.len() >= MAX_DEPTH || count > MAX_ELEMENTS {
                        return Err(Error::BadReply(format!(
                            "it has more than {MAX_DEPTH} levels or {MAX_ELEMENTS} elements"
                        )));
                    }
                    if start.len() > MAX_TAG_BYTES {
                        return Err(Error::BadReply(format!(
                            "it has a tag of more than {} KiB",
                            MAX_TAG_BYTES / 1024
                        )));
                    }
                    names.push(&start).map_err(malformed)?;
                    open.push(Self::opened_by(&start, &names)?);
                }
                (Event::End(_), _) => {
                    let mut element = open.pop().ok_or_else(|| malformed(()))?;
                    names.pop();
                    if !element.children.is_empty() {
                        // A vector starts with room for four, which would quadruple a tree of only children.
                        element.children.shrink_to_fit();
                        element.text = String::new();
                    }
                    match open.last_mut() {
                        Some(parent) => parent.children.push(element),
                        None => return Ok(element),
                    }
                }
                (Event::Text(text), Some(element)) => element.text.push_str(&text.xml10_content()),
                (Event::CData(text), Some(element)) => element.text.push_str(&text.xml10_content()),
                (Event::GeneralRef(entity), Some(element)) => match entity
                    .resolve_char_ref()
                    .map_err(malformed)?
                {
                    Some(character) => element.text.push(character),
                    None => element.text.push_str(resolve_xml_entity(&entity).ok_or_else(|| malformed(()))?),
                },
                (Event::DocType(_) | Event::Eof, _) => return Err(malformed(())),
                _ => {}
            }
        }
    }

    fn opened_by(start: &BytesStart, names: &NamespaceResolver) -> Result<Self> {
        let mut element = Self::new(start.local_name().into_inner());
        for attribute in start.attributes() {
            let attribute = attribute.map_err(malformed)?;
            let (namespace, name) = names.resolve_attribute(attribute.key);
            if name.into_inner() != "type" {
                continue;
            }
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(malformed)?;
            match namespace {
                ResolveResult::Unbound => element.kind = Some(value.into_owned()),
                ResolveResult::Bound(Namespace(XSI)) => {
                    element.class = Some(match names.resolve_element(QName(&value)) {
                        (ResolveResult::Bound(Namespace(XSD)), class) => {
                            format!("xsd:{}", class.into_inner())
                        }
                        (_, class) => class.into_inner().to_owned(),
                    });
                }
                _ => {}
            }
        }
        Ok(element)
    }
}

fn malformed<E>(_: E) -> Error {
    Error::BadReply("it is not a SOAP message".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::vcenter::testing::{seeded, xml};

    fn trees() -> impl Strategy<Value = Element> {
        let class = proptest::option::of("(xsd:)?[A-Z][a-z]{0,4}");
        let kind = proptest::option::of("[A-Z\"<&]{1,4}");
        let leaf = ("[a-z_]{1,6}", class, kind, "[a-c<>&\"';#\\]\r\n\t é😀]{0,12}")
            .prop_map(|(name, class, kind, text)| Element { name, class, kind, text, children: Vec::new() });
        leaf.prop_recursive(4, 24, 4, |inner| {
            proptest::collection::vec(inner, 0..4)
                .prop_map(|children| Element::new("node").with_all(children))
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_is_read_back_the_same(tree in trees()) {
            let mut text = String::new();
            tree.write(None, &mut text);
            prop_assert_eq!(xml(&text), tree);
        }

        #[test]
        fn a_document_that_is_cut_short_is_an_error(tree in trees(), cut: proptest::sample::Index) {
            let mut text = String::new();
            tree.write(None, &mut text);
            prop_assert!(Element::parse(&text[..text.floor_char_boundary(cut.index(text.len()))]).is_err());
        }
    }

    #[test]
    fn a_type_is_known_by_its_namespace_and_not_its_prefix() {
        let text = format!(r#"<v xmlns:i="{XSI}" xmlns:s="{XSD}" i:type="s:int" type="Task">7</v>"#);
        let element = Element::parse(&text).unwrap();
        assert_eq!((element.class(), element.as_ref_to()), ("xsd:int", Some(MoRef::task("7"))));
    }

    #[test]
    fn nesting_and_entities_are_bounded() {
        let nested = |depth| Element::parse(&("<a>".repeat(depth) + &"</a>".repeat(depth)));
        assert!(nested(MAX_DEPTH).is_ok() && nested(MAX_DEPTH + 1).is_err());
        assert!(Element::parse(r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#).is_err());
    }

    #[test]
    fn a_prefix_ends_with_the_element_that_declares_it() {
        let text = format!(r#"<v xmlns:i="{XSI}"><a xmlns:i="other" i:type="A"/><b i:type="B"/></v>"#);
        let element = Element::parse(&text).unwrap();
        assert_eq!(element.children.iter().map(Element::class).collect::<Vec<_>>(), ["", "B"]);
    }

    #[test]
    fn a_huge_tag_is_refused() {
        let attributes: Vec<_> = (0..10_000).map(|number| format!("a{number}=''")).collect();
        let error = Element::parse(&format!("<a {}/>", attributes.join(" "))).unwrap_err();
        assert_eq!(error, Error::BadReply("it has a tag of more than 64 KiB".into()));
    }

    #[test]
    fn a_parsed_tree_holds_no_spare_room() {
        assert_eq!(Element::parse("<a><b/></a>").unwrap().children.capacity(), 1);
    }

    #[test]
    fn an_attribute_is_read_back_the_same_or_refused() {
        let request = |kind| Element::method("Destroy", &MoRef::new(kind, "1"));
        let mut text = String::new();
        request("a\t\r\nb").write(None, &mut text);
        assert_eq!(xml(&text), request("a\t\r\nb"));
        assert!(matches!(request("a\x02").check(), Err(Error::Invalid(_))));
    }
}
