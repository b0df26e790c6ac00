//! Tags. They are identified by ID, because tags in different categories can have the same name.

use std::collections::HashMap;

use keelson_core::Permit;
use keelson_core::cloud::Verb;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Call, check_success, unless_absent, value};
use crate::vcenter::{Error, MoRef, Result, Session};

const DESCRIPTION: &str = "Marks a failure domain of Cluster API";

/// A list of IDs. vCenter may send an empty one as `null`.
type Ids = Option<Vec<String>>;

#[derive(Deserialize)]
pub struct Category {
    pub id: String,
    /// The types of object that its tags can be attached to. An empty list means all types.
    #[serde(default)]
    associable_types: Ids,
}

impl Category {
    pub fn takes(&self, kind: &str) -> bool {
        let kinds = self.associable_types.as_deref().unwrap_or_default();
        // vCenter prefixes some types with a namespace, as in `urn:vim25:HostSystem`.
        kinds.is_empty() || kinds.iter().any(|taken| taken.rsplit(':').next() == Some(kind))
    }
}

impl Session {
    pub async fn category(&self, name: &str) -> Result<Option<Category>> {
        let ids = self.rest.read(tagging(Verb::Get, "category")).await?;
        let Some(id) = self.id_named("category", ids, name).await? else { return Ok(None) };
        self.rest.read(tagging(Verb::Get, "category").segment(format!("id:{id}"))).await.map(Some)
    }

    /// Creates a category for objects of `kind`, and returns its ID. An object may have several of its tags.
    pub async fn create_category(&self, permit: Permit<'_>, name: &str, kind: &str) -> Result<String> {
        let spec = json!({"name": name, "description": DESCRIPTION, "cardinality": "MULTIPLE", "associable_types": [kind]});
        value(
            &self
                .rest
                .send(tagging(Verb::Post(&permit), "category").body(json!({"create_spec": spec})))
                .await?,
        )
    }

    pub async fn extend_category(&self, permit: Permit<'_>, category: &Category, kind: &str) -> Result<()> {
        let kinds: Vec<_> =
            category.associable_types.iter().flatten().map(String::as_str).chain([kind]).collect();
        let call = tagging(Verb::Patch(&permit), "category").segment(format!("id:{}", category.id));
        self.rest.send(call.body(json!({"update_spec": {"associable_types": kinds}}))).await.map(drop)
    }

    /// Returns the new tag's ID.
    pub async fn create_tag(&self, permit: Permit<'_>, category_id: &str, name: &str) -> Result<String> {
        let spec = json!({"name": name, "description": DESCRIPTION, "category_id": category_id});
        value(&self.rest.send(tagging(Verb::Post(&permit), "tag").body(json!({"create_spec": spec}))).await?)
    }

    /// The ID of the tag with this name in this category. The answer is cached.
    pub async fn tag_id(&self, category: &str, name: &str) -> Result<String> {
        let lookup = async {
            let category_id = (self.category(category).await?.map(|category| category.id))
                .ok_or_else(|| Error::NotFound { kind: "tag category", sought: category.into() })?;
            let list = tagging(Verb::Query, "tag").segment(format!("id:{category_id}"));
            let tags = self.rest.read(list.query("~action=list-tags-for-category")).await?;
            (self.id_named("tag", tags, name).await?)
                .ok_or_else(|| Error::NotFound { kind: "tag", sought: format!("{category}/{name}") })
        };
        self.cache.get(&["tag", category, name], lookup).await
    }

    pub async fn ensure_tag_exists(&self, id: &str) -> Result<()> {
        match self.rest.read::<IgnoredAny>(tagging(Verb::Get, "tag").segment(format!("id:{id}"))).await {
            Err(Error::Rest { status: 400 | 403 | 404, .. }) => {
                Err(Error::NotFound { kind: "tag with the ID", sought: id.into() })
            }
            read => read.map(drop),
        }
    }

    /// The IDs of the tags that are attached to `object`.
    pub async fn attached_tags(&self, object: &MoRef) -> Result<Vec<String>> {
        let call = association(Verb::Query, "list-attached-tags", json!({"object_id": object_id(object)}));
        Ok(self.rest.read::<Ids>(call).await?.unwrap_or_default())
    }

    /// The IDs of the tags that are attached to each of `objects`, by the object's ID.
    pub async fn tags_on(&self, objects: &[MoRef]) -> Result<HashMap<String, Vec<String>>> {
        #[derive(Deserialize)]
        struct ObjectId {
            id: String,
        }
        #[derive(Deserialize)]
        struct Attached {
            object_id: ObjectId,
            tag_ids: Ids,
        }
        if objects.is_empty() {
            return Ok(HashMap::new());
        }
        let body = json!({"object_ids": objects.iter().map(object_id).collect::<Vec<_>>()});
        let call = association(Verb::Query, "list-attached-tags-on-objects", body);
        let attached = self.rest.read::<Option<Vec<Attached>>>(call).await?.into_iter().flatten();
        Ok(attached.map(|it| (it.object_id.id, it.tag_ids.unwrap_or_default())).collect())
    }

    pub async fn attach_tags(&self, permit: Permit<'_>, object: &MoRef, tag_ids: &[String]) -> Result<()> {
        let body = json!({"object_id": object_id(object), "tag_ids": tag_ids});
        check_success(
            &self.rest.send(association(Verb::Post(&permit), "attach-multiple-tags-to-object", body)).await?,
        )
    }

    /// Finds the ID that has this name. The API cannot search by name, so this reads each item in turn.
    async fn id_named(&self, collection: &str, ids: Ids, wanted: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        for id in ids.unwrap_or_default() {
            let call = tagging(Verb::Get, collection).segment(format!("id:{id}"));
            if id == wanted
                || unless_absent(self.rest.read(call).await)?.is_some_and(|Named { name }| name == wanted)
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn tagging<'a>(verb: Verb<'a>, collection: &str) -> Call<'a> {
    Call::new(verb, "com/vmware/cis/tagging").segment(collection)
}

fn association<'a>(verb: Verb<'a>, action: &str, body: Value) -> Call<'a> {
    tagging(verb, "tag-association").query(format!("~action={action}")).body(body)
}

fn object_id(object: &MoRef) -> Value {
    json!({"type": object.kind, "id": object.id})
}
