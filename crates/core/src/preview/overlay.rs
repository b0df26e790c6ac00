//! A client that shows the cluster with changes that have not been made.
//!
//! It rewrites the API server's replies. So caches and live reads alike see the changes, and the controllers
//! need no code for that.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use kube::api::ApiResource;
use kube::client::Body;
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::BoxError;

use super::PreviewRules;
use super::edits::apply_locally;
use crate::Key;

/// One object, in any version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    pub group: String,
    pub plural: String,
    pub key: Key,
}

impl Target {
    pub fn new(resource: &ApiResource, key: Key) -> Self {
        Self { group: resource.group.clone(), plural: resource.plural.clone(), key }
    }

    pub fn of<K: Resource<DynamicType = ()>>(key: Key) -> Self {
        Self::new(&ApiResource::erase::<K>(&()), key)
    }
}

/// A change to one object.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// The object is created from this manifest.
    Create(Value),
    /// The object becomes exactly this.
    Replace(Value),
    /// A merge patch, in the version in which the controllers read the object.
    Patch(Value),
    /// The object gets a deletion timestamp.
    Delete { uid: Option<String> },
    /// The object is gone.
    Remove,
}

#[derive(Default)]
struct Override {
    replacement: Option<Value>,
    patches: Vec<Value>,
    is_removed: bool,
}

pub(crate) struct Overlay {
    /// Reads the cluster as it is.
    pub stored: Client,
    /// The objects that files define. `None` if no files were given.
    pub from_files: Option<HashSet<Target>>,
    /// The stored objects of each kind that names servers. Each kind is listed once, however many Secrets ask.
    pub stored_lists: tokio::sync::Mutex<HashMap<TypeId, Box<dyn Any + Send + Sync>>>,
    rules: Vec<Arc<dyn PreviewRules>>,
    unpauses: bool,
    /// By group and plural.
    overrides: Mutex<HashMap<(String, String), BTreeMap<Key, Override>>>,
}

impl Overlay {
    pub fn new(
        stored: Client,
        rules: Vec<Arc<dyn PreviewRules>>,
        from_files: Option<HashSet<Target>>,
        unpauses: bool,
    ) -> Arc<Self> {
        let (stored_lists, overrides) = (tokio::sync::Mutex::default(), Mutex::default());
        Arc::new(Self { stored, from_files, stored_lists, rules, unpauses, overrides })
    }

    pub fn apply(&self, Target { group, plural, key }: Target, effect: Effect) {
        let mut overrides = self.overrides.lock();
        let object = overrides.entry((group, plural)).or_default().entry(key).or_default();
        match effect {
            Effect::Create(manifest) => object.replacement = Some(apply_locally(None, &manifest)),
            Effect::Replace(replacement) => object.replacement = Some(replacement),
            Effect::Patch(patch) => object.patches.push(patch),
            Effect::Delete { .. } => {
                object.patches.push(json!({"metadata": {"deletionTimestamp": Timestamp::now().to_string()}}));
            }
            Effect::Remove => object.is_removed = true,
        }
    }

    pub fn client(self: &Arc<Self>) -> Client {
        let overlay = Arc::clone(self);
        let answer = tower::service_fn(move |request| Arc::clone(&overlay).answer(request));
        Client::new(answer, self.stored.default_namespace())
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let read = Read::of(&request)
            .filter(|read| self.unpauses || self.overrides.lock().contains_key(&read.resource));
        let response = self.stored.send(request).await?;
        let Some(read) = read else { return Ok(response) };
        let (mut head, body) = response.into_parts();
        let body = body.collect_bytes().await?;
        let stored = head.status.is_success().then(|| serde_json::from_slice::<Value>(&body)).transpose()?;
        let shown = match (&read.name, stored) {
            (None, Some(page)) => self.page(&read, page),
            (Some(name), stored) if stored.is_some() || head.status == StatusCode::NOT_FOUND => {
                match self.object(&read, &Key::new(&read.namespace, name), stored.as_ref()) {
                    Some(object) => {
                        head.status = StatusCode::OK;
                        object
                    }
                    None if stored.is_some() => {
                        head.status = StatusCode::NOT_FOUND;
                        json!({"status": "Failure", "reason": "NotFound", "code": 404})
                    }
                    None => return Ok(Response::from_parts(head, body.into())),
                }
            }
            _ => return Ok(Response::from_parts(head, body.into())),
        };
        head.headers.clear();
        Ok(Response::from_parts(head, serde_json::to_vec(&shown)?.into()))
    }

    /// Replaced objects leave their pages, and are all added to the last page.
    fn page(&self, read: &Read, mut page: Value) -> Value {
        let replaced: Vec<Key> = {
            let overrides = self.overrides.lock();
            let objects = overrides.get(&read.resource).into_iter().flatten();
            objects.filter(|(_, object)| object.replacement.is_some()).map(|(key, _)| key.clone()).collect()
        };
        let mut items = Vec::new();
        for stored in page["items"].as_array().into_iter().flatten() {
            let text = |field: &str| stored["metadata"][field].as_str().unwrap_or_default();
            let key = Key::new(text("namespace"), text("name"));
            if replaced.binary_search(&key).is_err() {
                items.extend(self.object(read, &key, Some(stored)));
            }
        }
        if page["metadata"]["continue"].as_str().is_none_or(str::is_empty) {
            let in_scope =
                replaced.iter().filter(|key| read.namespace.is_empty() || key.namespace == read.namespace);
            let objects = in_scope.filter_map(|key| self.object(read, key, None));
            items.extend(objects.filter(|object| matches(&read.selector, &object["metadata"]["labels"])));
        }
        page["items"] = items.into();
        page
    }

    fn object(&self, read: &Read, key: &Key, stored: Option<&Value>) -> Option<Value> {
        let overrides = self.overrides.lock();
        let none = Override::default();
        let changes = overrides.get(&read.resource).and_then(|objects| objects.get(key)).unwrap_or(&none);
        let mut object = changes.replacement.as_ref().or(stored).filter(|_| !changes.is_removed)?.clone();
        if changes.replacement.is_some() && object["apiVersion"] != read.api_version {
            for rules in &self.rules {
                rules.convert(&mut object, &read.api_version);
            }
            object["apiVersion"] = json!(read.api_version);
        }
        for patch in &changes.patches {
            json_patch::merge(&mut object, patch);
        }
        for rules in self.rules.iter().filter(|_| self.unpauses) {
            rules.unpause(&mut object);
        }
        Some(object)
    }
}

/// A get or a list.
#[derive(Debug, PartialEq)]
struct Read {
    api_version: String,
    /// The group and the plural.
    resource: (String, String),
    namespace: String,
    name: Option<String>,
    selector: String,
}

impl Read {
    fn of<B>(request: &Request<B>) -> Option<Self> {
        let segments: Vec<&str> = request.uri().path().split('/').skip(1).collect();
        let (group, api_version, rest) = match &segments[..] {
            _ if request.method() != Method::GET => return None,
            ["api", version, rest @ ..] => ("", (*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (*group, format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            ["namespaces", namespace, plural] => (namespace, plural, None),
            ["namespaces", namespace, plural, name] => (namespace, plural, Some(name)),
            [plural] => ("", plural, None),
            [plural, name] => ("", plural, Some(name)),
            _ => return None,
        };
        let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let selector = query.find(|(name, _)| name == "labelSelector").map(|(_, value)| value.into_owned());
        Some(Self {
            api_version,
            resource: (group.into(), plural.into()),
            namespace: namespace.into(),
            name: name.map(String::from),
            selector: selector.unwrap_or_default(),
        })
    }
}

/// Knows the two forms of requirement that the controllers use: `key=value` and `key`.
fn matches(selector: &str, labels: &Value) -> bool {
    selector.split(',').filter(|part| !part.is_empty()).all(|part| match part.split_once('=') {
        Some((key, value)) => labels[key] == value,
        None => labels.get(part).is_some(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(uri: &str) -> Read {
        Read::of(&Request::get(uri).body(()).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn a_paged_list_has_each_object_once_with_its_changes() {
        let unused = tower::service_fn(async |_| Ok::<_, BoxError>(Response::new(Body::empty())));
        let overlay = Overlay::new(Client::new(unused, "default"), Vec::new(), None, false);
        let object = |namespace: &str, name: &str, tier: &str| json!({"apiVersion": "v1", "metadata": {"namespace": namespace, "name": name, "labels": {"tier": tier}}});
        let apply = |namespace, name, effect| {
            overlay.apply(
                Target { group: String::new(), plural: "secrets".into(), key: Key::new(namespace, name) },
                effect,
            );
        };
        apply("a", "edited", Effect::Replace(object("a", "edited", "web")));
        apply("a", "relabelled", Effect::Replace(object("a", "relabelled", "db")));
        apply("a", "new", Effect::Create(object("a", "new", "web")));
        apply("b", "elsewhere", Effect::Create(object("b", "elsewhere", "web")));
        apply("a", "gone", Effect::Remove);

        let list = read("/api/v1/namespaces/a/secrets?&labelSelector=tier%3Dweb&limit=2");
        let names = |stored: &[&str], next: &str| {
            let items: Vec<_> = stored.iter().map(|name| object("a", name, "web")).collect();
            let page = overlay.page(&list, json!({"metadata": {"continue": next}, "items": items}));
            page["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["metadata"]["name"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(names(&["edited", "gone", "kept"], "more"), ["kept"]);
        assert_eq!(names(&["relabelled"], ""), ["edited", "new"]);
    }

    #[test]
    fn a_namespace_is_told_from_the_objects_in_it() {
        let namespace = read("/api/v1/namespaces/a");
        assert_eq!((&*namespace.resource.1, namespace.name.as_deref()), ("namespaces", Some("a")));
        assert_eq!(read("/apis/g/v1/namespaces/a/widgets").namespace, "a");
    }
}
