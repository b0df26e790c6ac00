//! Remembers what names resolved to.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::time::Duration;

use keelson_core::KeyedLock;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::vcenter::Result;

type Key = (TypeId, Vec<String>);
type Answer = Box<dyn Any + Send>;

pub struct Memo {
    ttl: Duration,
    answers: Mutex<HashMap<Key, (Instant, Answer)>>,
    lookups: KeyedLock<Key>,
}

impl Memo {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, answers: Mutex::default(), lookups: KeyedLock::default() }
    }

    /// The answer to `question`. Those who ask at once share one `lookup`; a failure is not kept.
    pub async fn get<T: Clone + Send + 'static>(
        &self,
        question: &[&str],
        lookup: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = (TypeId::of::<T>(), question.iter().map(ToString::to_string).collect());
        let _turn = self.lookups.lock(key.clone()).await;
        if let Some((at, answer)) = self.answers.lock().get(&key)
            && at.elapsed() < self.ttl
            && let Some(answer) = answer.downcast_ref::<T>()
        {
            return Ok(answer.clone());
        }
        let answer = lookup.await?;
        let mut answers = self.answers.lock();
        answers.retain(|_, (at, _)| at.elapsed() < self.ttl);
        answers.insert(key, (Instant::now(), Box::new(answer.clone())));
        Ok(answer)
    }

    pub fn clear(&self) {
        self.answers.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vcenter::Error;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_shared_until_it_expires_and_a_failure_is_not() {
        let memo = Memo::new(Duration::from_secs(60));
        let ask = |answer: Result<u8>| {
            memo.get(&["q"], async {
                tokio::task::yield_now().await;
                answer
            })
        };
        assert!(ask(Err(Error::NotAuthenticated)).await.is_err());
        assert_eq!(tokio::join!(ask(Ok(1)), ask(Ok(2))), (Ok(1), Ok(1)));
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(ask(Ok(3)).await, Ok(3));
        memo.clear();
        assert_eq!(ask(Ok(4)).await, Ok(4));
    }
}
