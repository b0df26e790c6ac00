//! Runs `doctor`, and holds what it shares with `plan`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use keelson_cloud::not_found;
use kube::Client;
use kube::api::ApiResource;
use serde::de::IgnoredAny;
use tower::BoxError;

use super::Manager;
use crate::client::{ClusterName, Limits};
use crate::doctor::{Backup, Diagnosis, DoctorRun, Finding, Installation};
use crate::preflight::Checked;
use crate::preview::may;
use crate::reconcile::{Context, Mode};
use crate::terminal::Progress;
use crate::untyped::Collection;
use crate::{Attempt, Key, Manifests};

impl Manager {
    /// Runs all checks. If `backup` names a file, it first makes the repairs that it can.
    pub(in crate::process) async fn doctor(
        self,
        manifests: Manifests,
        command: &clap::Command,
        backup: Option<PathBuf>,
    ) -> Result<Diagnosis, BoxError> {
        let (client, cluster) = self.reader().await?;
        self.ensure_namespace_exists(&client).await?;
        let installation = Installation {
            client: client.clone(),
            namespace: &self.flags.namespace,
            lease: self.about.lease,
            command,
            crds: (self.crds)(),
            rbac: manifests.rbac(&self.unused_roles)?,
            manifests,
            checks: &self.installation_checks,
        };
        let mut fix = match backup {
            Some(path) => Some((self.inspector(false)?.0, Backup::new(path))),
            None => None,
        };
        let mut diagnosis = match &mut fix {
            Some((writer, backup)) => installation.repair(writer, backup).await?,
            None => installation.diagnose().await,
        };
        installation.permissions(&mut diagnosis).await;
        let mut findings = self.check_objects(client.clone(), &mut diagnosis).await;
        if let Some((writer, backup)) = &mut fix
            && diagnosis.repair(&findings, writer, backup).await?
        {
            findings = self.check_objects(client, &mut diagnosis).await;
        }
        diagnosis.add(findings);
        diagnosis.cluster = cluster;
        Ok(diagnosis)
    }

    async fn check_objects(&self, client: Client, diagnosis: &mut Diagnosis) -> Vec<Finding> {
        let loads = self.informers.iter().map(|informer| informer.load(&client, &self.flags.namespace));
        let loads = join_all(loads).await;
        if !diagnosis.note_loads(self.informers.iter().map(|informer| informer.kind()).zip(loads)) {
            return Vec::new();
        }
        let (run, progress) = (DoctorRun::new(client.clone()), Progress::default());
        let (context, workers) =
            (Arc::new(self.context(client, Mode::Plan)), self.flags.max_concurrent_reconciles.get());
        let visits = self.doctor_checks.iter().map(|one| one.visit_all(&context, &run, &progress, workers));
        progress.shown_during(join_all(visits)).await;
        run.report(
            diagnosis.note_preflight(progress.shown_during(self.preflight(&context, &progress)).await),
        );
        run.into_findings(diagnosis)
    }

    pub(super) async fn preflight(&self, context: &Arc<Context>, progress: &Progress) -> Vec<Checked> {
        let workers = self.flags.max_concurrent_reconciles.get();
        let checks = self.preflights.iter().map(|preflight| preflight.check_all(context, progress, workers));
        join_all(checks).await.into_iter().flatten().collect()
    }

    /// A client that cannot write. The cluster is named on standard error before anything else happens.
    pub(super) async fn reader(&self) -> Result<(Client, ClusterName), BoxError> {
        let (client, cluster) = self.inspector(true)?;
        let _ = writeln!(io::stderr(), "Using {cluster}.");
        client.apiserver_version().await.attempt("reach the API server")?;
        let Some(wrap) = self.inspection_client else { return Ok((client, cluster)) };
        Ok((wrap(client).await?, cluster))
    }

    fn inspector(&self, read_only: bool) -> Result<(Client, ClusterName), BoxError> {
        let (endpoint, cluster) = self.discover()?;
        Ok((self.connect(&endpoint, &Limits { read_only, ..self.client_limits() })?, cluster))
    }

    /// A mistyped `--namespace` has no objects, and would pass as "nothing to do".
    pub(super) async fn ensure_namespace_exists(&self, client: &Client) -> Result<(), BoxError> {
        let name = &self.flags.namespace;
        if name.is_empty() {
            return Ok(());
        }
        let namespaces = Collection::of::<Namespace>();
        // A caller who may not read namespaces cannot find out. Asking first avoids a logged refusal.
        if !may(client, "get", &ApiResource::erase::<Namespace>(&()), &Key::new(name, name)).await
            || !matches!(namespaces.get::<IgnoredAny>(client, &Key::new("", name)).await, Ok(None))
        {
            return Ok(());
        }
        let existing = namespaces.metadata(client, "").await.unwrap_or_default();
        Err(not_found("namespace", name, existing.into_iter().filter_map(|meta| meta.name)).into())
    }
}
