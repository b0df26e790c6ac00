//! The create protocol: search, intent, call, record, settle.

use super::Creator;
use crate::reconcile::{CreatePermit, intent};
use crate::{Pass, Reconciled, Result};

/// How [`Pass::ensure`] left a resource.
pub enum Ensured<Resource, Reply> {
    /// It exists, and is the object's.
    Found {
        /// The recorded one, or else the best match.
        resource: Resource,
        /// Further ones that are the object's too. They are destroyed with it.
        duplicates: Vec<Resource>,
    },
    /// It has just been requested. The intent stays until a later pass has seen it.
    Created(Reply),
    /// It was recorded, and is proved to be gone. Another is made only once the record is dropped.
    Gone,
}

impl<K: Reconciled> Pass<K> {
    /// Finds the object's resource, or creates it at most once.
    ///
    /// The pass ends as failed if another's resource stands in its place, and as waiting while an
    /// earlier create may still have succeeded.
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
        // This write is conditional, so it also proves that the object in hand is current.
        let (announcer, announced) = (&mut *creator, &request);
        self.save("record the intent to create", move |object| {
            intent::declare(object, &announcer.target(announced));
            announcer.record_request(announced, object);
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
