//! Finds out which settings a cluster was started with.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelson_capi_types::{Cluster, contract};
use keelson_core::{Attempt, Failure, Key, Result};
use kube::ResourceExt;

use super::{complete, for_new_cluster};
use crate::bootstrap::peers::Peer;
use crate::bootstrap::{BootstrapReconciler, Pass, data};
use crate::crit::{Document, Role, Setting, Settings};
use crate::secret;

/// The name suffix of the Secret that records the settings.
const RECORD: &str = "crit-settings";
/// The annotation on that Secret that names the CritConfig which chose the values.
const CHOSEN_BY: &str = "keelson/chosen-by";

impl BootstrapReconciler {
    /// The settings for a host with this document.
    ///
    /// The settings of control-plane hosts are recorded in a Secret that the Cluster owns. The Secret is
    /// needed when the last host is replaced while the workload cluster is down.
    pub(in crate::bootstrap) async fn settings(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        document: &Document,
    ) -> Result<Settings> {
        let key = secret::key(cluster, RECORD);
        let record = secret::find(pass, &self.secrets, &key).await?;
        let mut peers = self.peers(pass, cluster)?;
        let is_running = cluster.status.initialization.control_plane_initialized
            || peers.iter().any(|peer| peer.machine.node_name().is_some());
        // Until the cluster runs, the user may abandon the first start and retry with other values.
        peers.retain(|peer| is_running || peer.machine.metadata.deletion_timestamp.is_none());
        let chooser = record.as_ref().and_then(|record| record.annotations().get(CHOSEN_BY));
        let must_keep_settings = is_running
            || peers.iter().any(|peer| {
                peer.data_secret_name().is_some() || peer.config.metadata.name.as_ref() == chooser
            });
        if let Some(record) = record.as_deref().filter(|_| must_keep_settings) {
            return Ok(recorded(record)?);
        }

        let settings = match agreed(pass, &peers).await? {
            Some(settings) => settings,
            None if is_running => match self.uploaded(pass, cluster).await {
                Ok(settings) => settings,
                Err(failure) => complete(document).ok_or_else(|| unknown(document.role(), &failure))?,
            },
            None => for_new_cluster(cluster, &document.stated_settings())?,
        };
        if document.role() == Role::ControlPlane {
            self.record(pass, cluster, &key.name, record.as_deref(), &settings).await?;
        }
        Ok(settings)
    }

    /// Makes the Cluster the owner of the settings Secret again after a restore. Without an owner, the Secret
    /// would be neither moved nor deleted with the Cluster.
    pub(in crate::bootstrap) async fn adopt_settings_secret(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
    ) -> Result<()> {
        let key = secret::key(cluster, RECORD);
        let Some(record) = pass.get_lazy(&self.secrets, &key).await? else { return Ok(()) };
        if !record.owner_references().is_empty() || !record.annotations().contains_key(CHOSEN_BY) {
            return Ok(());
        }
        // If the cached Cluster no longer exists, the garbage collector would delete the adopted Secret.
        let Some(cluster) = pass.fetch::<Cluster>(&Key::of(&cluster.metadata)).await? else { return Ok(()) };
        let adopt = |meta: &mut _| contract::add_owner(meta, &*cluster, false);
        pass.edit_metadata(&self.secrets, &record.metadata, &format!("adopt Secret {key}"), adopt).await
    }

    /// Reads the settings from the ConfigMap that crit uploads when a control-plane host has started.
    async fn uploaded(&self, pass: &Pass, cluster: &Cluster) -> Result<Settings, Failure> {
        const ATTEMPT: &str = "read ConfigMap kube-system/crit-config in the workload cluster";
        let config_maps = self.workload(pass, cluster).await?.namespaced::<ConfigMap>("kube-system");
        let data = config_maps.get("crit-config").await.attempt(ATTEMPT)?.data.unwrap_or_default();
        let document = Document::parse(data.get("config").map_or("", String::as_str)).attempt(ATTEMPT)?;
        match document.role() {
            Role::ControlPlane => Ok(document.effective_settings()),
            Role::Worker => Err(Failure::new(ATTEMPT, "it holds a worker's configuration")),
        }
    }

    async fn record(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        name: &str,
        outdated: Option<&Secret>,
        settings: &Settings,
    ) -> Result<()> {
        let values =
            data::secret_data(settings.iter().map(|(setting, value)| (setting.name(), value.as_str())));
        let chooser = pass.key().name.to_string();
        let Some(outdated) = outdated else {
            let mut metadata = data::secret_metadata(pass, cluster, name);
            metadata.annotations = Some([(CHOSEN_BY.into(), chooser)].into());
            contract::add_owner(&mut metadata, cluster, false);
            return data::create_secret(pass, metadata, values).await;
        };
        // Fail instead of overwriting an unrelated Secret with the same name.
        recorded(outdated)?;
        pass.update(&self.secrets, outdated, "record the settings of a new first start", |secret| {
            secret.annotations_mut().insert(CHOSEN_BY.into(), chooser);
            secret.data = Some(values);
        })
        .await
    }
}

fn recorded(record: &Secret) -> Result<Settings, Failure> {
    let read = |setting: Setting| match data::text(record, setting.name()) {
        Some(value) => Ok((setting, value.trim().into())),
        None => Err(Failure::new(
            format!("read the cluster's settings from Secret {}", record.name_any()),
            format!("it has no key {}; add it, or delete the Secret", setting.name()),
        )),
    };
    Setting::ALL.into_iter().map(read).collect()
}

/// The settings of the other control-plane hosts, if at least one host's are known and all known ones agree.
async fn agreed(pass: &Pass, peers: &[Peer]) -> Result<Option<Settings>, Failure> {
    let mut known = Vec::new();
    for peer in peers {
        let Some(name) = peer.data_secret_name() else { continue };
        let secret = pass.fetch::<Secret>(&pass.key().sibling(name)).await?;
        let delivered =
            secret.as_deref().and_then(data::document_in).map(|document| document.effective_settings());
        known.extend(delivered.or_else(|| complete(&Document::parse(&peer.config.spec.config).ok()?)));
    }
    known.dedup();
    Ok(known.pop().filter(|settings| known.is_empty() && settings.len() == Setting::ALL.len()))
}

fn unknown(role: Role, cause: &Failure) -> Failure {
    let names: Vec<_> = role.settings().iter().map(|setting| setting.name()).collect();
    let why = format!("{cause}; if that cannot be fixed, set all of {} in the config", names.join(", "));
    Failure::new("find the settings that the running cluster uses", why).with_reason("SettingsUnknown")
}
