//! The destroy protocol: check ownership, send the request, confirm that the resource is gone.

use super::{Destroyer, Observation, Ownership};
use crate::reconcile::intent;
use crate::{Defer, DestroyPermit, Error, Failure, Interruption, Pass, Reconciled, Result};

impl<K: Reconciled> Pass<K> {
    /// Destroys every resource that belongs to the object. It succeeds only when a read of each resource and
    /// another search find none, and no create is pending.
    ///
    /// A resource that is found but belongs to somebody else is left alone, with a Warning event.
    pub async fn destroy<D: Destroyer<K>>(&mut self, destroyer: &mut D) -> Result<()> {
        let mut observation = self.read_recorded(destroyer).await?;
        let read = observation.ours.len();
        match self.search(destroyer, &mut observation).await {
            Ok(()) => self.record_observation(destroyer, &observation).await?,
            Err(Error::Failed(failure)) if self.never_requested_a_create(destroyer)? => {
                self.emit_warning(
                    "NotSearched",
                    format!("This object never requested a create, so the deletion continues: {failure}"),
                );
                return Ok(());
            }
            // After a failed search the finalizer stays, but the recorded resources are destroyed anyway.
            Err(error @ Error::Failed(_)) => {
                observation.ours.truncate(read);
                self.clear_intent_if_found(destroyer, &observation).await?;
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
        if self.pending_target(destroyer).is_some() {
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

    fn never_requested_a_create(&self, destroyer: &impl Destroyer<K>) -> Result<bool> {
        Ok(self.pending_target(destroyer).is_none()
            && destroyer.recorded_ids(self)?.is_empty()
            && !destroyer.may_exist_unrecorded(self))
    }

    /// Clears the intent if its resource has been found. After the destroy, only the full settle time could
    /// clear it.
    async fn clear_intent_if_found<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        observation: &Observation<D::Resource>,
    ) -> Result<()> {
        let is_seen = |target| observation.ours.iter().any(|found| destroyer.fulfils_intent(found, target));
        if self.pending_target(destroyer).is_some_and(is_seen) {
            self.save("withdraw the intent to create", intent::clear).await?;
        }
        Ok(())
    }

    /// Destroys each resource, even if an earlier one fails or has to wait. The first `read` resources were
    /// read by their IDs, and the others come from a search.
    async fn destroy_each<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        resources: Vec<D::Resource>,
        read: usize,
    ) -> Result<()> {
        let mut first_error = None;
        for (index, resource) in resources.into_iter().enumerate() {
            // Read the others again: a search can return outdated tags, and each destroy takes time.
            let is_fresh = index == 0 && read > 0;
            let destroyed = self.destroy_one(destroyer, resource, is_fresh).await;
            first_error = match (first_error, destroyed) {
                (first_error, Ok(())) => first_error,
                (Some(Error::Failed(first)), Err(Error::Failed(next))) => Some(first.and(next).into()),
                (_, Err(error @ Error::Failed(_))) => Some(error),
                (first_error, Err(error @ Error::Waiting { .. })) => first_error.or(Some(error)),
                (_, Err(error)) => return Err(error),
            };
        }
        first_error.map_or(Ok(()), Err)
    }

    async fn destroy_one<D: Destroyer<K>>(
        &mut self,
        destroyer: &mut D,
        mut resource: D::Resource,
        is_fresh: bool,
    ) -> Result<()> {
        // A cleanup has already checked this when it started.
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
        let (change, sender, target) = (destroyer.describe_destroy(&resource), &mut *destroyer, &resource);
        match self
            .change(change, async move |permit| sender.destroy(DestroyPermit(permit), target).await)
            .await
        {
            Err(Error::Interrupted(Interruption::PLANNED)) => Ok(()),
            accepted => destroyer.await_destroy(self, accepted??).await,
        }
    }

    /// Checks that the resources are gone. A reply does not prove that, and a duplicate may have appeared in
    /// the meantime.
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
