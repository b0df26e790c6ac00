//! What happened to a namespace's Machines, from a watch, which misses no state between two polls.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::task::JoinSet;

use crate::capi::MACHINE;
use crate::harness::{Api, Object, eventually};
use crate::lock;

/// A turn in a Machine's life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// It was created.
    Created,
    /// It got its `nodeRef`.
    Joined,
    /// Its deletion was asked for.
    Deleted,
    /// It ceased to exist.
    Gone,
}

/// One turn of one Machine.
#[derive(Clone)]
pub struct Step {
    /// What happened.
    pub turn: Turn,
    /// The Machine as it was then.
    pub machine: Object,
    /// When the watch told of it, which on a busy machine may be much later.
    pub seen: Instant,
}

/// The steps of all control-plane Machines, in the API server's order.
#[derive(Clone, Debug, Default)]
pub struct History(pub Vec<Step>);

pub(super) struct Recorder {
    api: Api,
    history: Arc<Mutex<History>>,
    _task: JoinSet<()>,
}

impl History {
    /// The most Machines that ever existed at once, terminating ones included.
    pub fn most_at_once(&self) -> usize {
        let counts = self.0.iter().scan(0, |count, step| {
            *count = *count + usize::from(step.turn == Turn::Created) - usize::from(step.turn == Turn::Gone);
            Some(*count)
        });
        counts.max().unwrap_or(0)
    }

    /// The names of the Machines that took this turn, in order.
    pub fn names(&self, turn: Turn) -> Vec<&str> {
        self.0.iter().filter(|step| step.turn == turn).map(|step| step.machine.name()).collect()
    }

    /// A `+` for each create, a `-` for each delete and an `x` for each Machine that has gone.
    /// Three Machines that are then rolled give `++++-x+-x+-x`.
    pub fn order(&self) -> String {
        let sign = |step: &Step| match step.turn {
            Turn::Created => Some('+'),
            Turn::Joined => None,
            Turn::Deleted => Some('-'),
            Turn::Gone => Some('x'),
        };
        self.0.iter().filter_map(sign).collect()
    }

    /// Where a Machine's turn comes among the steps.
    pub fn position(&self, turn: Turn, machine: &str) -> Option<usize> {
        self.0.iter().position(|step| step.turn == turn && step.machine.name() == machine)
    }

    fn has(&self, turn: Turn, machine: &Object) -> bool {
        let uid = |machine: &Object| machine["metadata"]["uid"].clone();
        self.0.iter().any(|step| step.turn == turn && uid(&step.machine) == uid(machine))
    }

    fn record(&mut self, machine: &Object, is_gone: bool) {
        if !super::is_control_plane(machine) && !self.has(Turn::Created, machine) {
            return;
        }
        for turn in turns(machine, is_gone) {
            if !self.has(turn, machine) {
                self.0.push(Step { turn, machine: machine.clone(), seen: Instant::now() });
            }
        }
    }

    fn accounts_for(&self, machines: &[Object]) -> bool {
        let known: Vec<_> = machines
            .iter()
            .filter(|machine| super::is_control_plane(machine) || self.has(Turn::Created, machine))
            .collect();
        known.iter().all(|machine| turns(machine, false).all(|turn| self.has(turn, machine)))
            && self.names(Turn::Created).len() == known.len() + self.names(Turn::Gone).len()
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (version, domain) =
            (self.machine.text("/spec/version"), self.machine.text("/spec/failureDomain"));
        write!(f, "{:?} {} {version} {domain}", self.turn, self.machine.name())
    }
}

impl Recorder {
    /// The namespace must have no Machine yet.
    pub async fn start(api: &Api) -> Result<Self> {
        let mut changes = api.changes(MACHINE);
        while !matches!(changes.next().await.context("the watch has ended")?, Event::InitDone) {}
        let history = Arc::new(Mutex::new(History::default()));
        let (recording, mut task) = (Arc::clone(&history), JoinSet::new());
        task.spawn(async move {
            while let Some(change) = changes.next().await {
                match change {
                    Event::Apply(machine) | Event::InitApply(machine) => {
                        lock(&recording).record(&machine, false);
                    }
                    Event::Delete(machine) => lock(&recording).record(&machine, true),
                    Event::Init | Event::InitDone => {}
                }
            }
        });
        Ok(Self { api: api.clone(), history, _task: task })
    }

    pub fn so_far(&self) -> History {
        lock(&self.history).clone()
    }

    pub async fn caught_up(&self) -> Result<History> {
        let observe = async || {
            let machines = self.api.list(MACHINE).await?;
            let history = self.so_far();
            Ok((history.accounts_for(&machines), history))
        };
        Ok(eventually("the watch of Machines has caught up", observe, |(is_current, _)| *is_current).await?.1)
    }
}

fn turns(machine: &Object, is_gone: bool) -> impl Iterator<Item = Turn> {
    [
        (Turn::Created, true),
        (Turn::Joined, super::has_node(machine)),
        (Turn::Deleted, is_gone || machine.is_deleting()),
        (Turn::Gone, is_gone),
    ]
    .into_iter()
    .filter_map(|(turn, is_taken)| is_taken.then_some(turn))
}
