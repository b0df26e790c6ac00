//! Carries out each fault in a run.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::actors::{self, Actor};
use super::fault::{ApiServerFault, Fault};
use super::life_cycle::{LifeCycle, Stage};
use super::oracle::Oracle;
use super::replicas::{Replicas, start_replica};
use super::run::Run;
use crate::fault_proxy::Side;
use crate::{Kind, Object, Presence, eventually};

/// How long watches stay frozen. This spans several resyncs.
const STALE_TIME: Duration = Duration::from_millis(1500);
const OUTAGE: Duration = Duration::from_secs(3);
/// The shortest retry delay is 100 ms, and doubles. A loop without a delay sends hundreds.
const MOST_REQUESTS_PER_SECOND_OF_OUTAGE: u128 = 20;

impl<C: LifeCycle> Run<'_, C> {
    /// Applies the fault to the held write. Returns the stage that must then be finished.
    pub(super) async fn apply_fault(&self, fault: Fault, mut stage: Stage) -> Result<Stage> {
        let (Oracle { fixture, cycle, proxy, .. }, Replicas { first, link, .. }) =
            (&self.oracle, &self.replicas);
        match fault {
            Fault::KilledBefore | Fault::KilledAfter | Fault::KilledThenDeleted => {
                first.kill().await?;
                proxy.release();
                if fault == Fault::KilledThenDeleted && stage != Stage::Delete {
                    stage = Stage::Delete;
                    self.begin(stage).await?;
                } else if fault == Fault::KilledBefore {
                    // The closing checks search this output for secrets, now that the work is half done.
                    first.run(&["plan"]).await?;
                }
                start_replica(first, proxy).await?;
            }
            Fault::ReplyLost | Fault::Refused(_) => proxy.release(),
            Fault::Stale | Fault::StaleAndReplyLost => {
                link.freeze_watches();
                proxy.set_watches_frozen(true);
                proxy.release();
                sleep(STALE_TIME).await;
                proxy.set_watches_frozen(false);
                link.thaw_watches();
            }
            Fault::LeaderKilled => first.kill().await.map(|()| proxy.release())?,
            Fault::LeaderFrozen => {
                first.freeze()?;
                proxy.release();
                self.finish(stage, true).await?;
                // The standby is idle, so any write from here on comes from the old leader.
                let earlier = proxy.writes().len();
                first.thaw()?;
                self.replicas.until_lease_lost().await?;
                let writes = proxy.writes().split_off(earlier);
                ensure!(writes.is_empty(), "the old leader wrote after it was thawed: {writes:?}");
            }
            Fault::LeaderCutOff => {
                link.set_presence(Presence::Silent).await?;
                proxy.release();
                self.replicas.until_lease_lost().await?;
            }
            Fault::CloudUnreachable => {
                proxy.set_cloud_unreachable(true);
                proxy.release();
                self.without_retry_storm(Side::Cloud, async {
                    sleep(OUTAGE).await;
                    Ok(())
                })
                .await?;
                proxy.set_cloud_unreachable(false);
            }
            Fault::By(actor) => stage = Box::pin(self.let_act(actor, stage)).await?,
            Fault::CredentialsRotated => cycle.rotate_credentials(fixture).await.map(|()| proxy.release())?,
        }
        Ok(stage)
    }

    /// Lets someone else act while the reply to a write is held. Returns the stage that must then be finished.
    async fn let_act(&self, actor: Actor, stage: Stage) -> Result<Stage> {
        let Oracle { fixture, cycle, proxy, .. } = self.oracle;
        match actor {
            Actor::Restored | Actor::Moved => {
                self.replicas.first.kill().await?;
                proxy.release();
                let backup = actors::back_up::<C>(&fixture.api).await?;
                self.restore(&backup, actor == Actor::Moved).await.map(|()| stage)
            }
            // Timing can move a write into the deletion, which also removes objects that the backup lacks.
            Actor::RolledBack if stage == Stage::Delete => {
                Box::pin(self.let_act(Actor::Restored, stage)).await
            }
            Actor::RolledBack => {
                let mut backup = actors::back_up::<C>(&fixture.api).await?;
                // An object that the controller has not touched yet holds no proof of what it will own.
                backup.retain(|object| !object.finalizers().is_empty());
                proxy.release();
                self.finish(stage, false).await?;
                self.replicas.first.kill().await?;
                cycle.before_rollback(fixture, &backup).await?;
                self.restore(&backup, false).await.map(|()| stage)
            }
            Actor::Copied => {
                let copies = actors::copy::<C>(&fixture.api).await?;
                proxy.release();
                actors::delete_copies(fixture, &copies).await.map(|()| stage)
            }
            Actor::NamespaceDeleted => {
                let namespace =
                    fixture.api.cluster_scope().object(Kind::new("v1", "Namespace"), &fixture.namespace);
                namespace.delete().await?;
                proxy.release();
                namespace.until_gone().await.map(|()| Stage::Delete)
            }
            // The machines stay as they were changed, so only the deletion can end as the undisturbed run does.
            Actor::Machines(meddling) => {
                cycle.meddle(fixture, meddling).await?;
                proxy.release();
                actors::until_all_reconciled::<C>(fixture).await?;
                self.begin(Stage::Delete).await.map(|()| Stage::Delete)
            }
        }
    }

    async fn restore(&self, backup: &[Object], keeps_owners: bool) -> Result<()> {
        let fixture = self.oracle.fixture;
        let ownerless = actors::restore::<C>(&fixture.api, backup, keeps_owners).await?;
        start_replica(self.replicas.first, self.oracle.proxy).await?;
        ownerless.adopt(fixture).await
    }

    pub(super) async fn through_api_server_fault(&self, fault: ApiServerFault) -> Result<()> {
        let (fixture, Replicas { link, .. }) = (self.oracle.fixture, &self.replicas);
        self.run_stage(Stage::Create).await?;
        if fault == ApiServerFault::ApiServerRestarted {
            self.without_retry_storm(Side::Management, fixture.installation.plane.restart_api_server(&[]))
                .await?;
            self.begin(Stage::Change).await?;
        } else {
            link.set_presence(Presence::Refusing).await?;
            self.begin(Stage::Change).await?;
            self.until_compacted().await?;
            link.set_presence(Presence::Up).await?;
        }
        self.finish(Stage::Change, true).await?;
        self.run_stage(Stage::Delete).await
    }

    /// Waits until etcd has compacted the current revision.
    async fn until_compacted(&self) -> Result<()> {
        let get = async |query: &str| {
            self.oracle.fixture.kubectl(&["get", "--raw", &format!("/api/v1/namespaces?{query}")]).await
        };
        let now = get("").await?.json()?["metadata"]["resourceVersion"].take();
        let query =
            format!("resourceVersionMatch=Exact&resourceVersion={}", now.as_str().unwrap_or_default());
        eventually("etcd is compacted", async || get(&query).await, |reply| reply.stderr.contains("Expired"))
            .await
            .map(drop)
    }

    async fn without_retry_storm(&self, side: Side, outage: impl Future<Output = Result<()>>) -> Result<()> {
        let (start, earlier) = (Instant::now(), self.oracle.proxy.requests_to(side));
        outage.await?;
        let (time, requests) = (start.elapsed(), self.oracle.proxy.requests_to(side) - earlier);
        let most = time.max(OUTAGE).as_millis() * MOST_REQUESTS_PER_SECOND_OF_OUTAGE / 1000;
        ensure!(requests as u128 <= most, "a storm of retries: {requests} requests in an outage of {time:?}");
        Ok(())
    }
}
