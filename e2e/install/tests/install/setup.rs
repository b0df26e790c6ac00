//! What a provider needs in order to start from its manifests.
//!
//! A provider that needs anything states it in `e2e/<its package>/install.yaml`, with the fields of [`Setup`].

use std::collections::BTreeMap;

use anyhow::Result;
use keelson_harness::{Object, manifests};
use serde::Deserialize;
use serde_json::Value;

use crate::release;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Setup {
    /// The name of the provider's binary.
    provider: String,
    /// Variables that keep the controller from dialling a real cloud.
    pub environment: BTreeMap<String, String>,
    /// Flags to add. A value that starts with a slash is a path in the container.
    pub flags: BTreeMap<String, String>,
    /// The objects that the comment in the provider's `kustomization.yaml` tells the user to create.
    pub objects: Vec<Value>,
    /// Other projects' kinds that must be served, apart from Cluster API's and cert-manager's.
    pub foreign_kinds: Vec<ForeignKind>,
    /// For a binary that clusterctl installs as several providers: the label that runs each controller.
    pub controller_labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ForeignKind {
    pub api_version: String,
    pub kind: String,
    /// `Namespaced` or `Cluster`.
    pub scope: String,
}

impl Setup {
    pub fn all() -> Result<Vec<Self>> {
        let e2e = manifests::deploy_directory().with_file_name("e2e");
        let files = release::names_in(&e2e)?.into_iter().map(|name| e2e.join(name).join("install.yaml"));
        let documents = files.filter(|file| file.exists()).map(|file| manifests::read(&file));
        let documents = documents.collect::<Result<Vec<_>>>()?.concat();
        Ok(documents.into_iter().map(serde_json::from_value).collect::<Result<_, _>>()?)
    }

    pub fn of(provider: &str) -> Result<Self> {
        Ok(Self::all()?.into_iter().find(|setup| setup.provider == provider).unwrap_or_default())
    }

    /// The setup of the provider whose image a Deployment runs.
    pub fn for_deployment(deployment: &Object) -> Result<Self> {
        let image = deployment.text("/spec/template/spec/containers/0/image");
        Self::of(image.rsplit(['/', ':']).nth(1).unwrap_or_default())
    }
}
