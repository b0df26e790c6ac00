//! A control plane on which a provider's manifests are applied.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::sync::Mutex;

use super::control_plane::{ControlPlane, Identity};
use super::manifests;
use super::object::Object;

const SCENARIOS_PER_RECENT_PLANE: usize = 150;

/// What the harness needs to know of a provider.
pub struct Provider {
    name: &'static str,
    foreign_crds: fn() -> Result<Vec<Value>>,
    companion: Option<&'static str>,
    shared: Mutex<Option<Shared>>,
}

struct Shared {
    /// A failure to start is kept too, so that the remaining scenarios fail immediately with the same error.
    started: Result<Arc<Installation>, String>,
    uses: usize,
}

/// A control plane with a provider's CRDs, RBAC and Deployment. It has no nodes, so no pod runs.
pub struct Installation {
    /// The control plane.
    pub plane: Arc<ControlPlane>,
    /// The name of the provider's binary.
    pub provider: &'static str,
    /// The Deployment's namespace.
    pub namespace: String,
    service_account: String,
    companion: Option<Arc<Installation>>,
}

impl Provider {
    /// `name` is the name of the provider's binary and of its folder in `deploy/`.
    pub const fn new(name: &'static str, foreign_crds: fn() -> Result<Vec<Value>>) -> Self {
        Self { name, foreign_crds, companion: None, shared: Mutex::const_new(None) }
    }

    /// The name of the provider's binary.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Installs another provider's manifests too; see [`Installation::companion`].
    pub const fn along_with(mut self, companion: &'static str) -> Self {
        self.companion = Some(companion);
        self
    }

    /// The installation that all scenarios in this process share. The first caller starts it.
    pub async fn shared(&self) -> Result<Arc<Installation>> {
        self.shared_by_at_most(usize::MAX).await
    }

    /// Like [`Self::shared`], but replaced from time to time. Each scenario leaves its namespace and its
    /// cluster-scoped objects behind, and every later controller has to list them.
    pub(crate) async fn recent(&self) -> Result<Arc<Installation>> {
        self.shared_by_at_most(SCENARIOS_PER_RECENT_PLANE).await
    }

    async fn shared_by_at_most(&self, most_uses: usize) -> Result<Arc<Installation>> {
        let mut kept = self.shared.lock().await;
        let shared = match kept.take().filter(|shared| shared.uses < most_uses) {
            Some(shared) => shared,
            None => {
                Shared { started: self.private(|_| {}).await.map_err(|error| format!("{error:#}")), uses: 0 }
            }
        };
        let shared = kept.insert(Shared { uses: shared.uses + 1, ..shared });
        shared.started.clone().map_err(|error| anyhow!(error))
    }

    /// A new installation. `edit` may change the manifests, foreign CRDs included, before they are applied.
    pub async fn private(&self, edit: impl FnOnce(&mut Vec<Value>)) -> Result<Arc<Installation>> {
        let plane = ControlPlane::start().await?;
        let mut manifests = (self.foreign_crds)()?;
        manifests.extend(manifests::deployed(&plane, self.name).await?);
        edit(&mut manifests);

        let companions = match self.companion {
            Some(name) => manifests::deployed(&plane, name).await?,
            None => Vec::new(),
        };

        let plane = Arc::new(plane.install([manifests.as_slice(), &companions].concat()).await?);
        let companion = self.companion.map(|name| Installation::new(&plane, name, &companions, None));
        Installation::new(&plane, self.name, &manifests, companion.transpose()?)
    }
}

impl Installation {
    fn new(
        plane: &Arc<ControlPlane>,
        provider: &'static str,
        manifests: &[Value],
        companion: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let deployment = manifests.iter().find(|manifest| manifest["kind"] == "Deployment");
        let deployment = Object(deployment.context("the manifests have no Deployment")?.clone());
        let service_account = deployment.text("/spec/template/spec/serviceAccountName").to_owned();
        ensure!(!service_account.is_empty(), "the Deployment names no service account");
        let namespace = deployment.text("/metadata/namespace").to_owned();
        Ok(Arc::new(Self { plane: Arc::clone(plane), provider, namespace, service_account, companion }))
    }

    /// The other provider's installation on the same control plane.
    pub fn companion(&self) -> Result<Arc<Self>> {
        self.companion.clone().with_context(|| format!("{} is installed alone", self.provider))
    }

    /// A new token for the service account that the provider's pods would run under.
    pub async fn identity(&self) -> Result<Identity> {
        self.plane.identity(&self.namespace, &self.service_account).await
    }
}
