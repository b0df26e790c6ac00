//! Answers that are kept for a while.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// Those who ask the same thing at once share one request. A failure is not kept.
pub(super) struct Memo<K, V> {
    life: Duration,
    answers: Mutex<HashMap<K, Entry<V>>>,
}

struct Entry<V> {
    asked: Instant,
    answer: Arc<OnceCell<V>>,
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn new(life: Duration) -> Self {
        Self { life, answers: Mutex::default() }
    }

    pub async fn get<E>(&self, question: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let answer = {
            let mut answers = self.answers.lock();
            answers.retain(|_, entry| entry.asked.elapsed() < self.life);
            let entry = answers
                .entry(question)
                .or_insert_with(|| Entry { asked: Instant::now(), answer: Arc::default() });
            Arc::clone(&entry.answer)
        };
        answer.get_or_try_init(|| ask).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_kept_for_its_life_and_a_failure_not_at_all() {
        let memo = Memo::new(Duration::from_secs(60));
        assert_eq!(memo.get("zones", ready(Err("down"))).await, Err("down"));
        let ask = |question, answer| memo.get(question, ready(Ok::<_, &str>(answer)));
        assert_eq!(
            [ask("zones", 1).await, ask("zones", 2).await, ask("subnets", 3).await],
            [Ok(1), Ok(1), Ok(3)]
        );
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(ask("zones", 4).await, Ok(4));
    }
}
