//! The plans, operating systems and locations that Equinix Metal offers. These lists have no pages.

use keelson_cloud::nullable;
use keelson_core::cloud::Verb;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::pages::field_of;
use super::{Error, Metal};

#[derive(Debug, Deserialize)]
pub struct Plan {
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub slug: String,
    /// The facilities that offer it.
    #[serde(default, deserialize_with = "nullable")]
    pub available_in: Vec<Link>,
    #[serde(default, deserialize_with = "nullable")]
    pub available_in_metros: Vec<Link>,
}

#[derive(Debug, Deserialize)]
pub struct Link {
    #[serde(default, deserialize_with = "nullable")]
    href: String,
}

impl Link {
    pub fn leads_to(&self, site: &Site) -> bool {
        self.href.rsplit('/').next() == Some(site.id.as_str())
    }
}

#[derive(Debug, Deserialize)]
pub struct OperatingSystem {
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub slug: String,
    /// The slugs of the plans that it runs on.
    #[serde(default, deserialize_with = "nullable")]
    pub provisionable_on: Vec<String>,
}

/// A metro or a facility.
#[derive(Debug, Deserialize)]
pub struct Site {
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub code: String,
}

impl Metal {
    pub async fn plans(&self) -> Result<Vec<Plan>, Error> {
        self.whole_list(&["plans"], "plans").await
    }

    pub async fn operating_systems(&self) -> Result<Vec<OperatingSystem>, Error> {
        self.whole_list(&["operating-systems"], "operating_systems").await
    }

    pub async fn metros(&self) -> Result<Vec<Site>, Error> {
        self.whole_list(&["locations", "metros"], "metros").await
    }

    pub async fn facilities(&self) -> Result<Vec<Site>, Error> {
        self.whole_list(&["facilities"], "facilities").await
    }

    async fn whole_list<T: DeserializeOwned>(&self, path: &[&str], field: &str) -> Result<Vec<T>, Error> {
        let reply = self.call(Verb::Get, path).send().await?;
        field_of(&keelson_cloud::decode(&reply.body)?, field)
    }
}
