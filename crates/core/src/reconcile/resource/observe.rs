//! Finds an object's resources, checks who owns them, and records the result.

use super::{Locator, Ownership};
use crate::reconcile::intent;
use crate::{Failure, Pass, Reconciled, Result};

/// What the cloud holds for an object.
pub struct Observation<T> {
    /// The resources that belong to the object, starting with the recorded ones.
    pub ours: Vec<T>,
    /// For each resource that matches the object's IDs, tags or name but belongs to somebody else, the
    /// reason.
    pub foreign: Vec<Failure>,
    /// The recorded IDs that the cloud says it does not have.
    pub missing: Vec<String>,
    /// Every ID that has been read or checked.
    known: Vec<String>,
}

impl<T> Observation<T> {
    fn sort(&mut self, resource: T, ownership: Ownership) {
        match ownership {
            Ownership::Ours => self.ours.push(resource),
            Ownership::Foreign(why) => self.foreign.push(why),
        }
    }
}

impl<K: Reconciled> Pass<K> {
    /// Finds the object's resources, and records them on the object. It changes nothing in the cloud.
    ///
    /// An empty result proves absence only if [`ensure_no_pending_intent`](Self::ensure_no_pending_intent)
    /// then succeeds.
    pub async fn observe<L: Locator<K>>(&mut self, locator: &mut L) -> Result<Observation<L::Resource>> {
        let mut observation = self.read_recorded(locator).await?;
        let is_complete = !observation.ours.is_empty() && observation.ours.len() == observation.known.len();
        if L::ALWAYS_SEARCHES || !is_complete {
            self.search(locator, &mut observation).await?;
        }
        self.record_observation(locator, &observation).await?;
        Ok(observation)
    }

    pub(super) async fn read_recorded<L: Locator<K>>(
        &mut self,
        locator: &mut L,
    ) -> Result<Observation<L::Resource>> {
        let mut observation = Observation { ours: vec![], foreign: vec![], missing: vec![], known: vec![] };
        for id in locator.recorded_ids(self)? {
            if observation.known.contains(&id) {
                continue;
            }
            observation.known.push(id.clone());
            match locator.read(self, &id).await? {
                Some(resource) => {
                    let ownership = locator.check_ownership(self, &resource).await?;
                    observation.sort(resource, ownership);
                }
                None => observation.missing.push(id),
            }
        }
        Ok(observation)
    }

    /// Adds the resources that only a search finds. Lists lag, so the result of a read by ID takes
    /// precedence.
    pub(super) async fn search<L: Locator<K>>(
        &mut self,
        locator: &mut L,
        observation: &mut Observation<L::Resource>,
    ) -> Result<()> {
        for resource in locator.search(self).await? {
            let id = L::id(&resource);
            if !observation.known.contains(&id) {
                observation.known.push(id);
                let ownership = locator.check_ownership(self, &resource).await?;
                observation.sort(resource, ownership);
            }
        }
        Ok(())
    }

    /// Stores the record. The same write clears an intent whose resource has been found, or whose settle time
    /// has passed. The write is conditional, so a pass over an outdated object adopts nothing.
    pub(super) async fn record_observation<L: Locator<K>>(
        &mut self,
        locator: &mut L,
        observation: &Observation<L::Resource>,
    ) -> Result<()> {
        let is_over = self.pending_target(locator).map(|target| {
            self.settle_time_remaining().is_none()
                || observation.ours.iter().any(|found| locator.fulfils_intent(found, target))
        });
        if is_over == Some(false) {
            self.note_empty_search();
        }
        self.save("record what exists in the cloud", move |object| {
            locator.record(&observation.ours, object);
            if is_over == Some(true) {
                intent::clear(object);
            }
        })
        .await
    }

    /// Waits until a second search has confirmed the first, and records that.
    pub(super) async fn confirm_absence(&mut self, locator: &mut impl Locator<K>) -> Result<()> {
        self.ensure_searched_twice()?;
        self.save("record that nothing was found", move |object| locator.record_absence(object)).await
    }

    /// The target of the pending intent, if this locator's search would find its resource.
    pub(super) fn pending_target(&self, locator: &impl Locator<K>) -> Option<&str> {
        intent::target(&*self.object).filter(|target| locator.covers_intent(target))
    }
}
