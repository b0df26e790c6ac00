//! Runs a test's body between the set-up and the closing checks that all scenarios share.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::installation::{Installation, Provider};
use super::scene::Scene;

type Edit = Box<dyn FnOnce(&mut Vec<Value>)>;

/// Which control plane a scenario runs on.
enum Plane {
    Shared,
    Recent,
    Private(Edit),
}

/// A [`Scene`] together with a simulator of the cloud that a provider manages.
pub trait Fixture: Deref<Target = Scene> + Sized {
    /// How the simulator behaves.
    type Settings: Default;

    /// The provider.
    fn provider() -> &'static Provider;

    /// The provider, for a fixture whose foreign CRDs depend on the settings.
    fn provider_for(_: &Self::Settings) -> &'static Provider {
        Self::provider()
    }

    /// Creates the fixture. Neither the controller nor the fake Cluster API is started. Tests use a
    /// [`Scenario`] instead of calling this.
    fn new(
        installation: Arc<Installation>,
        namespace: Option<&str>,
        settings: Self::Settings,
    ) -> impl Future<Output = Result<Self>>;

    /// Starts copying what the provider reports to Clusters and Machines, as Cluster API does.
    fn start_fake_core(&mut self);

    /// Checks the invariants that must hold after every scenario. Permissions are checked separately, because
    /// a scenario may withhold some on purpose.
    fn run_closing_checks(&self) -> impl Future<Output = Result<()>>;

    /// The end of the simulator's log, under a heading.
    fn simulator_log(&self) -> String;
}

/// A scenario's set-up. By default it uses the shared control plane, the controller is running and ready, the
/// fake Cluster API is running, and the simulator has no delays.
#[must_use]
pub struct Scenario<F: Fixture> {
    settings: F::Settings,
    flags: Vec<(String, String)>,
    plane: Plane,
    api_server_flags: &'static [&'static str],
    stopped: bool,
    without_core: bool,
    allow_forbidden: bool,
}

impl<F: Fixture> Default for Scenario<F> {
    fn default() -> Self {
        Self {
            settings: F::Settings::default(),
            flags: Vec::new(),
            plane: Plane::Shared,
            api_server_flags: &[],
            stopped: false,
            without_core: false,
            allow_forbidden: false,
        }
    }
}

impl<F: Fixture> Scenario<F> {
    /// Sets how the simulator behaves.
    pub fn settings(self, settings: F::Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets one of the controller's flags.
    pub fn flag(mut self, flag: &str, value: &str) -> Self {
        self.flags.push((flag.to_owned(), value.to_owned()));
        self
    }

    /// Leaves starting the controller to the scenario.
    pub fn stopped(self) -> Self {
        Self { stopped: true, ..self }
    }

    /// Leaves the status of Clusters and Machines to the scenario.
    pub fn without_core(self) -> Self {
        Self { without_core: true, ..self }
    }

    /// Uses a separate control plane, with the manifests as changed by `edit`. This takes several seconds.
    pub fn private(self, edit: impl FnOnce(&mut Vec<Value>) + 'static) -> Self {
        Self { plane: Plane::Private(Box::new(edit)), ..self }
    }

    /// Uses a separate control plane, whose API server has these additional flags.
    pub fn api_server_flags(self, api_server_flags: &'static [&'static str]) -> Self {
        Self { api_server_flags, ..self.unshared() }
    }

    /// Uses a separate control plane, and keeps any edit of its manifests.
    pub(crate) fn unshared(self) -> Self {
        if matches!(self.plane, Plane::Private(_)) { self } else { self.private(|_| {}) }
    }

    /// For one of very many runs. See [`Provider::recent`].
    pub(crate) fn on_recent_plane(self) -> Self {
        if matches!(self.plane, Plane::Shared) { Self { plane: Plane::Recent, ..self } } else { self }
    }

    /// For a scenario that withholds a permission on purpose.
    pub fn allow_forbidden(self) -> Self {
        Self { allow_forbidden: true, ..self }
    }

    /// Runs `body` and then the [closing checks](Fixture::run_closing_checks). Also checks that the API
    /// server refused the controller nothing. A failure prints the logs of the controller and the simulator.
    pub async fn run(self, body: impl AsyncFnOnce(&F) -> Result<()>) -> Result<()> {
        let provider = F::provider_for(&self.settings);
        let installation = match self.plane {
            Plane::Shared => provider.shared().await?,
            Plane::Recent => provider.recent().await?,
            Plane::Private(edit) => provider.private(edit).await?,
        };
        if !self.api_server_flags.is_empty() {
            installation.plane.restart_api_server(self.api_server_flags).await?;
        }
        let mut fixture = F::new(installation, None, self.settings).await?;
        for (flag, value) in &self.flags {
            fixture.controller.set_flag(flag, value);
        }
        if !self.without_core {
            fixture.start_fake_core();
        }
        let run = async {
            if !self.stopped {
                fixture.controller.start().await?;
            }
            // Boxed, because a long scenario's future could overflow a test thread's small stack.
            Box::pin(body(&fixture)).await?;
            if !self.allow_forbidden {
                fixture.ensure_nothing_forbidden()?;
            }
            fixture.run_closing_checks().await
        };
        Box::pin(fixture.explain_failure(run, || fixture.simulator_log())).await
    }
}
