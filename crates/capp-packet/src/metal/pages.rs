//! Reads paginated lists. Creates and deletes depend on what a list lacks, so an incomplete list is an error.

use std::collections::HashMap;

use keelson_cloud::decode;
use keelson_core::cloud::Verb;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::types::{Device, IpReservation};
use super::{Error, Id, Metal};

/// The largest page size that the API allows.
const PAGE_SIZE: u32 = 100;
const MAX_PAGES: u32 = 1000;
/// How many times a list is read if it keeps changing between pages.
const MAX_ATTEMPTS: u32 = 3;

pub(super) trait Item: DeserializeOwned {
    fn id(&self) -> &Id;
}

/// An item of which only the ID matters.
#[derive(Debug, Deserialize)]
pub(super) struct IdOnly {
    pub id: Id,
}

impl Item for IdOnly {
    fn id(&self) -> &Id {
        &self.id
    }
}

impl Item for Device {
    fn id(&self) -> &Id {
        &self.id
    }
}

impl Item for IpReservation {
    fn id(&self) -> &Id {
        &self.id
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
struct Meta {
    last_page: Option<u32>,
    total: Option<usize>,
}

impl Metal {
    /// Reads all pages of a list. `field` is the JSON field that holds a page's items.
    pub(super) async fn all_pages<T: Item>(
        &self,
        path: &[&str],
        filter: &[(&str, &str)],
        field: &str,
    ) -> Result<Vec<T>, Error> {
        collect(|page| async move {
            let call =
                self.call(Verb::Get, path).query(filter).query(&[("page", page), ("per_page", PAGE_SIZE)]);
            split(&call.send().await?.body, field)
        })
        .await
    }
}

fn split<T: Item>(body: &[u8], field: &str) -> Result<(Vec<T>, Meta), Error> {
    let fields: HashMap<String, &RawValue> = decode(body)?;
    let meta = fields.get("meta").map(|meta| decode::<Option<Meta>>(meta.get().as_bytes())).transpose()?;
    Ok((field_of(&fields, field)?, meta.flatten().unwrap_or_default()))
}

pub(super) fn field_of<T: DeserializeOwned>(
    fields: &HashMap<String, &RawValue>,
    field: &str,
) -> Result<T, Error> {
    let value = fields.get(field).ok_or_else(|| Error::BadReply(format!("it has no `{field}`")))?;
    Ok(decode(value.get().as_bytes())?)
}

async fn collect<T: Item, Page>(read_page: impl Fn(u32) -> Page) -> Result<Vec<T>, Error>
where
    Page: Future<Output = Result<(Vec<T>, Meta), Error>>,
{
    for _ in 0..MAX_ATTEMPTS {
        let (mut items, meta) = read_page(1).await?;
        let last_page = meta.last_page.unwrap_or(1);
        if last_page > MAX_PAGES {
            return Err(Error::BadReply(format!("the list has more than {MAX_PAGES} pages")));
        }
        // A deletion between two requests moves an item to a page that was already read. A changed total
        // reveals that.
        let mut is_unchanged = true;
        for page in 2..=last_page {
            let (more, later) = read_page(page).await?;
            items.extend(more);
            is_unchanged &= later == meta;
        }
        let mut ids: Vec<_> = items.iter().map(Item::id).collect();
        ids.sort();
        ids.dedup();
        if is_unchanged && ids.len() == items.len() && meta.total.is_none_or(|total| total <= ids.len()) {
            return Ok(items);
        }
    }
    Err(Error::BadReply("the list is incomplete, or kept changing while it was read".into()))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Lists five items, two on a page, and calls `edit` on the list after each page.
    async fn list(edit: impl Fn(&mut Vec<u32>)) -> Result<Vec<String>, Error> {
        let numbers = RefCell::new(vec![1, 2, 3, 4, 5]);
        let items = collect(|page| {
            let mut numbers = numbers.borrow_mut();
            let on_page = numbers.chunks(2).nth(page as usize - 1).unwrap_or_default().iter();
            let ids =
                on_page.map(|number| format!("{number:08}-0000-4000-8000-000000000000").parse().unwrap());
            let items: Vec<_> = ids.map(|id| IdOnly { id }).collect();
            let meta =
                Meta { last_page: numbers.len().div_ceil(2).try_into().ok(), total: Some(numbers.len()) };
            edit(&mut numbers);
            std::future::ready(Ok((items, meta)))
        });
        Ok(items.await?.iter().map(|item| item.id.as_str()[7..8].to_owned()).collect())
    }

    #[tokio::test]
    async fn an_item_that_a_deletion_shifts_between_pages_is_not_missed() {
        assert_eq!(
            list(|numbers| numbers.retain(|number| *number != 1)).await.unwrap(),
            ["2", "3", "4", "5"]
        );
    }

    #[tokio::test]
    async fn a_list_that_keeps_changing_is_an_error() {
        let error = list(|numbers| numbers.push(numbers.last().unwrap() + 1)).await.unwrap_err();
        assert!(error.to_string().contains("kept changing"), "{error}");
    }

    #[test]
    fn a_missing_meta_is_one_page_and_a_missing_list_is_not_an_empty_one() {
        assert_eq!(split::<IdOnly>(br#"{"devices": []}"#, "devices").unwrap().1, Meta::default());
        assert!(split::<IdOnly>(b"{}", "devices").is_err());
    }
}
