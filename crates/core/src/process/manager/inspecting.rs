//! Runs `plan` and `doctor`, which visit every object once.

use std::path::PathBuf;

use futures::future::{join_all, try_join_all};
use kube::Client;
use tower::BoxError;

use super::Manager;
use crate::client::{self, Limits};
use crate::doctor::{Backup, Diagnosis, DoctorRun, Finding, Installation};
use crate::plan::Plan;
use crate::reconcile::Mode;
use crate::terminal::Progress;
use crate::{Attempt, Manifests};

impl Manager {
    /// One read-only pass over every object.
    pub(in crate::process) async fn plan(self) -> Result<Plan, BoxError> {
        let client = self.reader().await?;
        try_join_all(self.informers.iter().map(|informer| informer.load(&client, &self.flags.namespace)))
            .await?;
        let (context, progress) = (self.context(client, Mode::Plan), Progress::default());
        let passes = self.controllers.iter().map(|controller| controller.plan(&context, &progress));
        Ok(Plan::new(progress.shown_during(join_all(passes)).await.into_iter().flatten().collect()))
    }

    /// Runs all checks. If `backup` names a file, it first makes the repairs that it can.
    pub(in crate::process) async fn doctor(
        self,
        manifests: Manifests,
        command: &clap::Command,
        backup: Option<PathBuf>,
    ) -> Result<Diagnosis, BoxError> {
        let client = self.reader().await?;
        client.apiserver_version().await.attempt("reach the API server")?;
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
            Some(path) => Some((self.inspector(false).await?, Backup::new(path))),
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
            (self.context(client, Mode::Plan), self.flags.max_concurrent_reconciles.get());
        let visits = self.doctor_checks.iter().map(|one| one.visit_all(&context, &run, &progress, workers));
        progress.shown_during(join_all(visits)).await;
        run.into_findings(diagnosis)
    }

    /// A client that cannot write.
    async fn reader(&self) -> Result<Client, BoxError> {
        let client = self.inspector(true).await?;
        let Some(wrap) = self.inspection_client else { return Ok(client) };
        Ok(wrap(client).await?)
    }

    async fn inspector(&self, read_only: bool) -> Result<Client, BoxError> {
        let config = client::discover(self.flags.kubeconfig.as_deref()).await?;
        Ok(self.connect(config, &Limits { read_only, ..self.client_limits() })?)
    }
}
