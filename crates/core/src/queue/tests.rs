use futures::FutureExt;

use super::lanes::{QUICK_PLACES, SLOW_PLACES};
use super::*;
use crate::testing::key;

fn due_now(queue: &Queue) -> Option<String> {
    queue.next().now_or_never().map(|(key, _)| key.name.into())
}

#[tokio::test(start_paused = true)]
async fn a_change_overtakes_waiting_resyncs() {
    let queue = Queue::new(2);
    queue.offer(&key("unchanged"), "", Priority::Resync);
    tokio::time::advance(Duration::from_secs(1)).await;
    queue.wake(&key("new"), "");
    assert_eq!(queue.load().depth, 2);
    assert_eq!([due_now(&queue).unwrap(), due_now(&queue).unwrap()], ["new", "unchanged"]);
}

#[tokio::test(start_paused = true)]
async fn wakes_during_a_pass_give_one_more_pass_after_it() {
    let queue = Queue::new(2);
    queue.wake(&key("a"), "");
    due_now(&queue).unwrap();
    queue.wake(&key("a"), "");
    queue.wake(&key("a"), "");
    assert_eq!(due_now(&queue), None);
    queue.finish(&key("a"), "", Some((Priority::Resync, Duration::from_secs(600))));
    assert_eq!((due_now(&queue).as_deref(), due_now(&queue)), (Some("a"), None));
}

#[tokio::test(start_paused = true)]
async fn a_wait_counts_from_its_first_pass_until_it_ends() {
    let queue = Queue::new(2);
    for _ in 0..2 {
        queue.set_waiting(&key("a"), true);
        tokio::time::advance(Duration::from_secs(5)).await;
    }
    assert_eq!(queue.load().waits, [Duration::from_secs(10)]);
    queue.set_waiting(&key("a"), false);
    assert!(queue.load().waits.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wake_replaces_the_timer() {
    let queue = Queue::new(2);
    queue.finish(&key("a"), "", Some((Priority::Change, Duration::from_secs(10))));
    queue.wake(&key("a"), "");
    due_now(&queue).unwrap();
    queue.finish(&key("a"), "", None);
    tokio::time::advance(Duration::from_secs(60)).await;
    assert_eq!(due_now(&queue), None);
}

#[tokio::test(start_paused = true)]
async fn a_full_concurrency_group_delays_only_its_own_objects() {
    let queue = Queue::new(1);
    queue.wake(&key("a"), "dead");
    due_now(&queue).unwrap();
    queue.wake(&key("b"), "dead");
    queue.wake(&key("c"), "alive");
    assert_eq!((due_now(&queue).as_deref(), due_now(&queue)), (Some("c"), None));
    queue.finish(&key("a"), "dead", None);
    assert_eq!(due_now(&queue).as_deref(), Some("b"));
}

/// Queues this many objects, each in a group of its own.
fn offer_groups(queue: &Queue, count: usize) {
    for name in (0..count).map(|number| number.to_string()) {
        queue.offer(&key(&name), &name, Priority::Resync);
    }
}

fn start_all(queue: &Queue) -> Vec<String> {
    std::iter::from_fn(|| due_now(queue)).collect()
}

#[tokio::test(start_paused = true)]
async fn many_groups_share_a_bound_and_a_change_in_any_of_them_goes_first() {
    let queue = Queue::new(1);
    offer_groups(&queue, 1000);
    let started = start_all(&queue);
    assert_eq!(started.len(), QUICK_PLACES + 1);
    queue.wake(&key("new"), "new");
    queue.finish(&key(&started[0]), &started[0], None);
    assert_eq!(start_all(&queue), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn passes_that_hang_make_room_for_others_until_the_slow_lane_is_full() {
    let queue = Queue::new(1);
    offer_groups(&queue, 1000);
    let mut running = 0;
    while tokio::time::timeout(SLOW_AFTER * 2, queue.next()).await.is_ok() {
        running += 1;
    }
    assert_eq!(running, QUICK_PLACES + SLOW_PLACES + 2);
}

#[tokio::test(start_paused = true)]
async fn groups_that_are_known_to_hang_leave_the_quick_lane_to_the_others() {
    let queue = Queue::new(1);
    for name in (0..1000).map(|number| format!("dead-{number}")) {
        queue.wake(&key(&name), &name);
        queue.next().await;
        tokio::time::advance(SLOW_AFTER).await;
        queue.finish(&key(&name), &name, Some((Priority::Change, SLOW_AFTER * 1000)));
    }
    tokio::time::advance(SLOW_AFTER * 1000).await;
    assert_eq!(start_all(&queue).len(), SLOW_PLACES + 1);
    offer_groups(&queue, QUICK_PLACES);
    assert_eq!(start_all(&queue).len(), QUICK_PLACES);
}
