//! The destroy protocol: prove, call, confirm.

use super::{Destroyer, Observation, Ownership};
use crate::reconcile::{DestroyPermit, intent};
use crate::{Defer, Error, Failure, Interruption, Pass, Reconciled, Result};

impl<K: Reconciled> Pass<K> {
    /// Destroys every resource that is proved to be the object's. It returns only once a read of each
    /// and one more search have found none, and no create of one can still be under way.
    ///
    /// What is found but is not the object's is left alone, with a Warning event.
    pub async fn destroy<D: Destroyer<K>>(&mut self, destroyer: &mut D) -> Result<()> {
        let mut observation = self.read_recorded(destroyer).await?;
        let read = observation.ours.len();
        match self.search(destroyer, &mut observation).await {
            Ok(()) => self.conclude(destroyer, &observation).await?,
            Err(Error::Failed(failure)) if self.has_announced_nothing(destroyer)? => {
                self.emit_warning(
                    "NotSearched",
                    format!("No create was announced, so the deletion goes on: {failure}"),
                );
                return Ok(());
            }
            // A failed search keeps the finalizer, but does not keep the recorded resources running.
            Err(error @ Error::Failed(_)) => {
                observation.ours.truncate(read);
                self.withdraw_if_seen(destroyer, &observation).await?;
                self.destroy_each(destroyer, observation.ours, read).await?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        let needs_second_search = destroyer.needs_second_search(self, &observation);
        let Observation { ours, foreign, .. } = observation;
        if !ours.is_empty() {
            let destroyed: Vec<_> = ours.iter().map(D::id).collect();
            self.destroy_each(destroyer, ours, read).await?;
            if !self.is_plan() {
                self.confirm(destroyer, &destroyed).await?;
            }
        }
        if self.awaited_by(destroyer).is_some() {
            self.ensure_no_pending_intent()?;
        }
        for why in foreign {
            self.emit_warning("LeftAlone", format!("Not destroyed: {why}"));
        }
        if needs_second_search {
            self.confirm_absence(destroyer).await?;
        }
        Ok(())
    }

    fn has_announced_nothing(&self, destroyer: &impl Destroyer<K>) -> Result<bool> {
        Ok(self.awaited_by(destroyer).is_none()
            && destroyer.recorded_ids(self)?.is_empty()
            && !destroyer.may_exist_unrecorded(self))
    }

    /// Once the resource is destroyed, nothing could settle its intent but the whole settle time.
    async fn withdraw_if_seen<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        observation: &Observation<D::Resource>,
    ) -> Result<()> {
        let is_seen = |target| observation.ours.iter().any(|found| destroyer.fulfils_intent(found, target));
        if self.awaited_by(destroyer).is_some_and(is_seen) {
            self.save("withdraw the intent to create", intent::withdraw).await?;
        }
        Ok(())
    }

    /// One that fails or must wait does not hold up the others. The first `read` were read by their IDs.
    async fn destroy_each<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        resources: Vec<D::Resource>,
        read: usize,
    ) -> Result<()> {
        let mut setback = None;
        for (index, resource) in resources.into_iter().enumerate() {
            // A list lags behind edits too, and each destroy takes time.
            let is_fresh = index == 0 && read > 0;
            let destroyed = self.destroy_one(destroyer, resource, is_fresh).await;
            setback = match (setback, destroyed) {
                (setback, Ok(())) => setback,
                (Some(Error::Failed(first)), Err(Error::Failed(next))) => Some(first.and(next).into()),
                (_, Err(error @ Error::Failed(_))) => Some(error),
                (setback, Err(error @ Error::Waiting { .. })) => setback.or(Some(error)),
                (_, Err(error)) => return Err(error),
            };
        }
        setback.map_or(Ok(()), Err)
    }

    async fn destroy_one<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        mut resource: D::Resource,
        is_fresh: bool,
    ) -> Result<()> {
        // A cleanup has done this at its start.
        if !self.is_deleting() {
            self.ensure_current().await?;
        }
        if !is_fresh {
            let Some(fresh) = destroyer.read(self, &D::id(&resource)).await? else { return Ok(()) };
            if let Ownership::Foreign(why) = destroyer.check_ownership(self, &fresh).await? {
                return Err(why.into());
            }
            resource = fresh;
        }
        destroyer.prepare_destroy(self, &resource).await.defer()?;
        let (change, sender, doomed) = (destroyer.describe_destroy(&resource), &mut *destroyer, &resource);
        match self
            .change(change, async move |permit| sender.destroy(DestroyPermit(permit), doomed).await)
            .await
        {
            Err(Error::Interrupted(Interruption::PLANNED)) => Ok(()),
            accepted => destroyer.await_destroy(self, accepted??).await,
        }
    }

    /// A reply does not prove that the work was done, and a duplicate may have been listed meanwhile.
    async fn confirm<D: Destroyer<K>>(&mut self, destroyer: &mut D, destroyed: &[String]) -> Result<()> {
        let mut ids = destroyed.to_vec();
        let listed = destroyer.search(self).await?;
        ids.extend(listed.iter().map(D::id).filter(|id| !destroyed.contains(id)));
        for id in ids {
            if let Some(left) = destroyer.read(self, &id).await?
                && matches!(destroyer.check_ownership(self, &left).await?, Ownership::Ours)
            {
                let attempt = destroyer.describe_destroy(&left).attempt();
                return Err(Failure::new(attempt, "it still exists").into());
            }
        }
        Ok(())
    }
}
