//! Runs the listeners and, while this process leads, the controllers.

use std::sync::Arc;

use axum::Router;
use futures::future::join_all;
use kube::Client;
use rustls::server::ResolvesServerCert;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower::BoxError;
use tracing::{info, warn};

use super::Manager;
use crate::Leases;
use crate::client::Limits;
use crate::leadership::Leadership;
use crate::process::leader::Elector;
use crate::process::{diagnostics, health, listener};
use crate::reconcile::{Context, Mode};

impl Manager {
    /// Runs until a signal arrives. Losing the lease ends it with an error.
    pub(in crate::process) async fn run(mut self) -> Result<(), BoxError> {
        let mut signalled = Box::pin(termination()?);
        info!(version = self.about.version, "starting {}", self.about.name);
        self.warn_of_ignored_flags();
        let (endpoint, _) = self.discover()?;
        // Leader election and the authorisation of metrics have their own client, so that busy controllers
        // cannot starve them. It uses HTTP/1, so that one dead connection does not cost the lease.
        let priority = Limits { http1_only: true, ..Limits::with_timeout(self.flags.kube_api_timeout) };
        let priority_client = self.connect(&endpoint, &priority)?;
        let client = self.connect(&endpoint, &self.client_limits())?;
        let elector = (self.flags.election.enabled.unwrap_or(self.about.leader_elect))
            .then(|| {
                Elector::new(
                    priority_client.clone(),
                    &self.flags.election,
                    self.about.lease,
                    self.identity.clone(),
                )
            })
            .transpose()?;
        let read_only = Limits { read_only: true, ..Limits::with_timeout(self.flags.kube_api_timeout) };
        for hook in std::mem::take(&mut self.startup_hooks) {
            let reader = self.connect(&endpoint, &read_only)?;
            hook(&mut self, reader).await?;
        }
        self.listen(priority_client).await?;

        let mut watches = JoinSet::new();
        for informer in &self.informers {
            let (informer, client, namespace) =
                (Arc::clone(informer), client.clone(), self.flags.namespace.clone());
            watches.spawn(async move { informer.watch(&client, &namespace).await });
        }
        tokio::select! {
            ended = self.lead(client, elector, &mut signalled) => ended,
            Some(_) = watches.join_next() => Err("a watch has stopped for good".into()),
        }
    }

    /// Runs the controllers for as long as this process leads.
    async fn lead(
        &self,
        client: Client,
        elector: Option<Elector>,
        signalled: &mut (impl Future<Output = ()> + Unpin),
    ) -> Result<(), BoxError> {
        let Some(mut elector) = elector else {
            return self
                .reconcile(Arc::new(self.context(client, Mode::Live(Leadership::uncontested()))), signalled)
                .await;
        };
        let leading = self.metrics.leading(&elector.lease.name);
        tokio::select! {
            () = elector.acquire() => leading.set(1),
            () = &mut *signalled => return Ok(()),
        };
        let context = Arc::new(self.context(client, Mode::Live(elector.leadership())));
        let ended = tokio::select! {
            lost = elector.hold() => return Err(lost.into()),
            ended = self.reconcile(context, signalled) => ended,
        };
        elector.release().await;
        ended
    }

    /// Runs the controllers until a signal arrives, then lets the running passes finish.
    async fn reconcile(
        &self,
        context: Arc<Context>,
        signalled: &mut (impl Future<Output = ()> + Unpin),
    ) -> Result<(), BoxError> {
        tokio::select! {
            _ = join_all(self.informers.iter().map(|informer| informer.until_loaded())) => info!("caches are loaded; reconciling"),
            () = &mut *signalled => return Ok(()),
        }
        let (stop, stopped) = watch::channel(false);
        let mut controllers: JoinSet<()> = (self.controllers.iter())
            .map(|controller| Arc::clone(controller).run(Arc::clone(&context), stopped.clone()))
            .collect();
        let mut leader_tasks = JoinSet::new();
        if let Mode::Live(leadership) = &context.mode {
            let leases = || Leases { client: context.client.clone(), leadership: leadership.clone() };
            leader_tasks.extend(self.leader_tasks.iter().map(|task| task(leases())));
        }
        tokio::select! {
            Some(_) = leader_tasks.join_next() => return Err("a background task has stopped for good".into()),
            Some(_) = controllers.join_next() => return Err("a controller has stopped for good".into()),
            () = signalled => info!("shutting down"),
        }
        stop.send_replace(true);
        if tokio::time::timeout(self.flags.shutdown_timeout, controllers.join_all()).await.is_err() {
            warn!("cutting off the passes still in progress; the next leader resumes them");
        }
        Ok(())
    }

    /// Serves a webhook over HTTPS, with the TLS flags of the process. Call it from a
    /// [startup hook](Self::startup_hook). Readiness then no longer waits for the caches.
    pub async fn serve_webhook(
        &mut self,
        address: &str,
        router: Router,
        certificate: Arc<dyn ResolvesServerCert>,
    ) -> Result<(), BoxError> {
        let tls = self.flags.listeners.tls.acceptor(certificate)?;
        self.serves_webhook = true;
        Ok(listener::spawn("webhook", address, router, Some(tls)).await?)
    }

    async fn listen(&self, reviewer: Client) -> Result<(), BoxError> {
        let flags = &self.flags.listeners;
        // The caches may need the webhook in order to sync, and a Service sends no requests to a pod that is
        // not ready.
        let awaited = if self.serves_webhook { Vec::new() } else { self.informers.clone() };
        listener::spawn("health", &flags.health_addr, health::router(awaited), None).await?;
        let (address, secure) = match flags.metrics_bind_addr.as_ref().filter(|address| !address.is_empty()) {
            Some(address) => (address, false),
            None => (&flags.diagnostics_address, !flags.insecure_diagnostics),
        };
        let router = diagnostics::router(Arc::clone(&self.metrics), secure.then_some(reviewer));
        let tls = secure.then(|| flags.tls.self_signed()).transpose()?;
        Ok(listener::spawn("diagnostics", address, router, tls).await?)
    }

    fn warn_of_ignored_flags(&self) {
        for flag in &self.flags.ignored.0 {
            warn!("--{flag} has no effect");
        }
        for (gate, _) in self
            .flags
            .feature_gates
            .iter()
            .filter(|(gate, _)| !["", super::ALL_ALPHA].contains(&gate.as_str()))
        {
            warn!("the feature gate {gate} has no effect");
        }
    }
}

/// Returns a future that completes on SIGTERM or SIGINT. The signals are caught from this call on.
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use tokio::time::sleep;

    use super::*;
    use crate::Provider;
    use crate::process::tests::{NoFlags, flags};
    use crate::testing::{FakeApi, counting_waker};

    #[tokio::test(start_paused = true)]
    async fn a_leader_task_runs_only_while_the_process_leads() {
        let (mut manager, (beat, beats)) =
            (Manager::new(NoFlags::ABOUT, Vec::new, flags("").unwrap()), counting_waker());
        manager.leader_task(move |_| {
            let beat = Arc::clone(&beat);
            async move {
                loop {
                    beat();
                    sleep(Duration::from_secs(2)).await;
                }
            }
        });
        sleep(Duration::from_secs(60)).await;
        assert_eq!(beats(), 0);

        let mut signalled = sleep(Duration::from_secs(5)).boxed();
        manager.lead(FakeApi::default().client(), None, &mut signalled).await.unwrap();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(beats(), 3);
    }
}
