//! The create protocol: search, store the intent, send the request, record the reply.

use super::Creator;
use crate::reconcile::intent;
use crate::{CreatePermit, Pass, Reconciled, Result};

/// The result of [`Pass::ensure`].
pub enum Ensured<Resource, Reply> {
    /// The resource exists, and belongs to the object.
    Found {
        /// The recorded resource, or else the best match.
        resource: Resource,
        /// Other resources that also belong to the object. They are destroyed when it is deleted.
        duplicates: Vec<Resource>,
    },
    /// The resource has just been requested. The intent stays pending until a later pass finds the resource.
    Created(Reply),
    /// The recorded resource no longer exists. A new resource is created only after the record has been
    /// removed.
    Gone,
}

impl<K: Reconciled> Pass<K> {
    /// Finds the object's resource, or creates it at most once.
    ///
    /// The pass fails if the resource that is found belongs to somebody else. It waits while an earlier
    /// create may have succeeded.
    pub async fn ensure<C: Creator<K>>(&mut self, creator: &mut C) -> Result<Ensured<C::Resource, C::Reply>> {
        let observation = self.observe(creator).await?;
        let needs_second_search = creator.needs_second_search(self, &observation);
        let mut ours = observation.ours.into_iter();
        if let Some(resource) = ours.next() {
            return Ok(Ensured::Found { resource, duplicates: ours.collect() });
        }
        if let Some(why) = observation.foreign.into_iter().next() {
            return Err(why.into());
        }
        self.ensure_no_pending_intent()?;
        if !observation.missing.is_empty() {
            return Ok(Ensured::Gone);
        }
        if needs_second_search {
            self.confirm_absence(creator).await?;
        }
        self.request(creator).await.map(Ensured::Created)
    }

    async fn request<C: Creator<K>>(&mut self, creator: &mut C) -> Result<C::Reply> {
        let mut request = creator.prepare(self).await?;
        // This write is conditional, so it also proves that the pass has the current version of the object.
        let (recorder, recorded) = (&mut *creator, &request);
        self.save("record the intent to create", move |object| {
            intent::set(object, &recorder.target(recorded));
            recorder.record_request(recorded, object);
        })
        .await?;
        let error = loop {
            let (change, sender, sent) = (creator.describe(&request), &mut *creator, &request);
            match self
                .change(change, async move |permit| sender.create(CreatePermit(permit), sent).await)
                .await?
            {
                Ok(reply) => {
                    let (recorder, recorded) = (&mut *creator, &reply);
                    self.save_with_retry("record the reply to the create", move |object| {
                        recorder.record_reply(recorded, object);
                    })
                    .await?;
                    return Ok(reply);
                }
                Err(error) if C::is_refusal(&error) && creator.try_another(&mut request, &error) => {}
                Err(error) => break error,
            }
        };
        if C::is_refusal(&error) {
            self.clear_intent().await?;
            return Err(creator.explain(self, &request, &error).into());
        }
        let failure = creator.explain(self, &request, &error);
        Err(failure.and("it may exist, and is searched for before another attempt").into())
    }
}
