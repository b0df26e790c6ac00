//! Collects the body of a reply. All large replies in the process share one budget of memory.

use tokio::sync::{Semaphore, SemaphorePermit};

const BUDGET_MIB: u32 = 64;
/// A reply up to this size never waits, so large or slow replies cannot hold up the ordinary ones.
const ORDINARY_BYTES: usize = 512 * 1024;

static BUDGET: Semaphore = Semaphore::const_new(BUDGET_MIB as usize);

/// A reply has exceeded its limit.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("larger than {0} MiB")]
pub struct TooLarge(pub u32);

/// The part of a reply that has been received.
pub struct ReplyBuffer {
    bytes: Vec<u8>,
    max_mib: u32,
    /// `None` if the reply does not count towards the budget.
    budget: Option<&'static Semaphore>,
    share: Option<SemaphorePermit<'static>>,
}

impl ReplyBuffer {
    /// An empty buffer for a reply of at most `max_mib`.
    pub fn new(max_mib: u32) -> Self {
        Self { bytes: Vec::new(), max_mib, budget: Some(&BUDGET), share: None }
    }

    /// Like [`new`](Self::new), for a reply of a trusted server that must never wait for other replies.
    pub fn outside_budget(max_mib: u32) -> Self {
        Self { budget: None, ..Self::new(max_mib) }
    }

    /// Appends a chunk. If the reply turns out to be large, this waits until the budget has room for it.
    pub async fn push(&mut self, chunk: &[u8]) -> Result<(), TooLarge> {
        let (length, max_bytes) = (self.bytes.len() + chunk.len(), (self.max_mib as usize) << 20);
        if length > max_bytes {
            return Err(TooLarge(self.max_mib));
        }
        if let Some(budget) = self.budget.filter(|_| length > ORDINARY_BYTES && self.share.is_none()) {
            // The reply takes its whole limit at once. Replies that took a little at a time could each wait
            // for the others.
            self.share = budget.acquire_many(self.max_mib.min(BUDGET_MIB)).await.ok();
            self.bytes.reserve_exact(max_bytes - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// The whole reply. Its share of the budget is released, so decode it before the next `await`.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.shrink_to_fit();
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn poll<T>(future: std::pin::Pin<&mut impl Future<Output = T>>) -> Poll<T> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn a_large_reply_waits_for_the_budget_and_an_ordinary_one_does_not() {
        let large = vec![0; ORDINARY_BYTES + 1];
        let [mut first, mut second, mut third, mut ordinary] = [BUDGET_MIB / 2; 4].map(ReplyBuffer::new);
        assert!(poll(pin!(first.push(&large))).is_ready() && poll(pin!(second.push(&large))).is_ready());

        let mut waiting = pin!(third.push(&large));
        assert!(poll(waiting.as_mut()).is_pending());
        assert!(poll(pin!(ordinary.push(&large[1..]))).is_ready());

        assert_eq!(first.finish(), large);
        assert_eq!(poll(waiting), Poll::Ready(Ok(())));
    }
}
