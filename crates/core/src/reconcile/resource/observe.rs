//! Reads, searches and proves, and records what was found.

use super::{Locator, Ownership};
use crate::reconcile::intent;
use crate::{Failure, Pass, Reconciled, Result};

/// What the cloud holds for an object.
pub struct Observation<T> {
    /// The resources that are proved to be the object's, the recorded ones first.
    pub ours: Vec<T>,
    /// Why a resource that has one of the object's IDs, its marks or its name is not the object's.
    pub foreign: Vec<Failure>,
    /// The recorded IDs that the cloud says it does not have.
    pub missing: Vec<String>,
    /// Every ID that has been judged.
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
    /// Finds the object's resources, and stores its record of them. It changes nothing in the cloud.
    ///
    /// Finding none proves their absence only if [`ensure_no_pending_intent`](Self::ensure_no_pending_intent) then passes.
    pub async fn observe<L: Locator<K>>(&mut self, locator: &mut L) -> Result<Observation<L::Resource>> {
        let mut observation = self.read_recorded(locator).await?;
        let is_complete = !observation.ours.is_empty() && observation.ours.len() == observation.known.len();
        if L::ALWAYS_SEARCHES || !is_complete {
            self.search(locator, &mut observation).await?;
        }
        self.conclude(locator, &observation).await?;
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

    /// Adds what only a search finds. Lists lag, so of an ID that has been read the read is believed.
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

    /// Stores the record and, in the same write, withdraws an intent that has been fulfilled or has lapsed.
    /// The write is conditional, so a stale copy of the object adopts nothing.
    pub(super) async fn conclude<L: Locator<K>>(
        &mut self,
        locator: &mut L,
        observation: &Observation<L::Resource>,
    ) -> Result<()> {
        let is_over = self.awaited_by(locator).map(|target| {
            self.unsettled().is_none()
                || observation.ours.iter().any(|found| locator.fulfils_intent(found, target))
        });
        if is_over == Some(false) {
            self.note_empty_search();
        }
        self.save("record what exists in the cloud", move |object| {
            locator.record(&observation.ours, object);
            if is_over == Some(true) {
                intent::withdraw(object);
            }
        })
        .await
    }

    /// Waits until a second search has confirmed the first, and records that.
    pub(super) async fn confirm_absence(&mut self, locator: &mut impl Locator<K>) -> Result<()> {
        self.ensure_searched_twice()?;
        self.save("record that nothing was found", move |object| locator.record_absence(object)).await
    }

    /// The target of the open intent, if the locator is the one that would find it.
    pub(super) fn awaited_by(&self, locator: &impl Locator<K>) -> Option<&str> {
        intent::target(&*self.object).filter(|target| locator.covers_intent(target))
    }
}
