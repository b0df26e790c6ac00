//! Tags, which are known by their ids, since names repeat across categories.

use keelson_core::Permit;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, check_success, unless_absent};
use crate::vcenter::{Error, MoRef, Result, Session};

/// A list of ids. An empty one may come as `null`.
type Ids = Option<Vec<String>>;

impl Session {
    /// The id of the tag with this name in this category. The answer is cached.
    pub async fn tag_id(&self, category: &str, name: &str) -> Result<String> {
        let lookup = async {
            let categories = self.rest.read(tagging(Method::GET, "category")).await?;
            let category_id = (self.id_named("category", categories, category).await?)
                .ok_or_else(|| Error::NotFound { kind: "tag category", sought: category.into() })?;
            let list = tagging(Method::POST, "tag").segment(format!("id:{category_id}"));
            let tags = self.rest.read(list.query("~action=list-tags-for-category")).await?;
            (self.id_named("tag", tags, name).await?)
                .ok_or_else(|| Error::NotFound { kind: "tag", sought: format!("{category}/{name}") })
        };
        self.memo.get(&["tag", category, name], lookup).await
    }

    /// The ids of the tags that are attached to `object`.
    pub async fn attached_tags(&self, object: &MoRef) -> Result<Vec<String>> {
        let call = association("list-attached-tags", json!({"object_id": object_id(object)}));
        Ok(self.rest.read::<Ids>(call).await?.unwrap_or_default())
    }

    pub async fn attach_tags(&self, _: Permit, object: &MoRef, tag_ids: &[String]) -> Result<()> {
        let body = json!({"object_id": object_id(object), "tag_ids": tag_ids});
        check_success(&self.rest.send(association("attach-multiple-tags-to-object", body)).await?)
    }

    /// The API has no search, so this reads one after another.
    async fn id_named(&self, collection: &str, ids: Ids, wanted: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        for id in ids.unwrap_or_default() {
            let call = tagging(Method::GET, collection).segment(format!("id:{id}"));
            if id == wanted
                || unless_absent(self.rest.read(call).await)?.is_some_and(|Named { name }| name == wanted)
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn tagging(method: Method, collection: &str) -> Call {
    Call::new(method, "com/vmware/cis/tagging").segment(collection)
}

fn association(action: &str, body: Value) -> Call {
    tagging(Method::POST, "tag-association").query(format!("~action={action}")).body(body)
}

fn object_id(object: &MoRef) -> Value {
    json!({"type": object.kind, "id": object.id})
}
