//! Reads properties of objects.

use super::wire::soap::localized_error;
use super::wire::xml::Element;
use super::{Error, MoRef, Result, Session};

const PAGE_SIZE: usize = 1000;
const MAX_PAGES: usize = 200;

/// A PropertySpec: the properties to read from the objects of one type.
pub(super) fn property_spec(kind: &str, paths: &[&str]) -> Element {
    Element::new("propSet").field("type", kind).fields("pathSet", paths)
}

/// An ObjectSpec: the object at which a search starts, and the traversals that it may follow from there.
pub(super) fn object_spec(object: &MoRef, traversals: impl IntoIterator<Item = Element>) -> Element {
    Element::new("objectSet").reference("obj", object).field("skip", false).with_all(traversals)
}

/// A TraversalSpec called `name`, which follows the property `path` of a `kind`. The traversals named in
/// `then` are applied to the objects that it reaches.
pub(super) fn traversal(name: &str, kind: &str, path: &str, then: &[&str]) -> Element {
    Element::typed("selectSet", "TraversalSpec")
        .field("name", name)
        .field("type", kind)
        .field("path", path)
        .field("skip", false)
        .with_all(then.iter().map(|name| Element::new("selectSet").field("name", name)))
}

pub(super) struct Object {
    pub moref: MoRef,
    /// One child for each property that is set, named by its path. It is an error if any property could not
    /// be read, so that such a property is never mistaken for an unset one.
    pub properties: Result<Element>,
}

impl Object {
    fn parse(content: Element) -> Result<Self> {
        let moref = content.require_ref("obj")?;
        if let Some(missing) = content.at("missingSet") {
            let error = missing.at("fault").map_or_else(|| Error::lacks("fault"), localized_error);
            return Ok(Self { moref, properties: Err(error) });
        }
        let properties = content.children.into_iter().filter_map(|property| {
            let name = property.get("name")?;
            let mut value = property.children.into_iter().find(|child| child.name == "val")?;
            value.name = name;
            Some(value)
        });
        Ok(Self { moref, properties: Ok(Element::default().with_all(properties)) })
    }
}

/// Leaves out the objects that have just been deleted, and those that the account may not read.
pub(super) fn visible(objects: Vec<Object>) -> Result<Vec<(MoRef, Element)>> {
    let is_hidden = |error: &Error| matches!(error, Error::Gone(_)) || error.is_no_permission();
    let visible = objects.into_iter().filter(|object| !object.properties.as_ref().is_err_and(is_hidden));
    visible.map(|object| Ok((object.moref, object.properties?))).collect()
}

impl Session {
    /// Reads every page of a search. The search lists each [`property_spec`], and then each [`object_spec`].
    pub(super) async fn retrieve(&self, search: Vec<Element>) -> Result<Vec<Object>> {
        let collector = self.service_object("propertyCollector").await?;
        let mut request = Element::method("RetrievePropertiesEx", &collector)
            .with(Element::new("specSet").with_all(search))
            .with(Element::new("options").field("maxObjects", PAGE_SIZE));
        let mut objects = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.read(&request).await?.children.pop().unwrap_or_default();
            let token: Option<String> = page.get("token");
            for content in page.children.into_iter().filter(|child| child.name == "objects") {
                objects.push(Object::parse(content)?);
            }
            let Some(token) = token else { return Ok(objects) };
            request = Element::method("ContinueRetrievePropertiesEx", &collector).field("token", token);
        }
        Err(Error::BadReply(format!("it has more than {MAX_PAGES} pages")))
    }

    pub(super) async fn properties(&self, object: &MoRef, paths: &[&str]) -> Result<Element> {
        let found = self.retrieve(vec![property_spec(&object.kind, paths), object_spec(object, [])]).await?;
        let found = found.into_iter().find(|found| found.moref == *object);
        found.ok_or_else(|| Error::lacks(&object.kind))?.properties
    }
}
