//! Property tests of the decision, on a model of a partition with faults, crashes and other tenants.
//!
//! The model splits a pass into its search and its calls, so that any event can happen between them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::decision::{Roles, Rollover, Step, decide, successor_tag};
use super::drift::Wanted;
use super::readiness::is_ready;
use crate::api::documents::{FirewallConfig, FirewallStatus};
use crate::infrastructure::owner::Owner;
use crate::metal::{Allocation, AttachedNetwork, Event, Events, Firewall, Reference};

const MACHINES: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Refused,
    /// The call takes effect, but the reply is lost or the process crashes.
    Unanswered,
    /// Like `Unanswered`, and searches show the allocation only later.
    Late,
}

#[derive(Clone, Copy, Debug)]
enum ModelEvent {
    /// The controller searches and decides, or makes its next call.
    Turn(Fault),
    Crash,
    /// The settle time elapses, and a late allocation becomes visible.
    Settle,
    Edit {
        size: u8,
        image: u8,
        network: u8,
    },
    PhoneHome(usize),
    Die(usize),
    LoseStatus,
    /// Another shoot allocates the machine if it is free. That shoot may be in the same project.
    Rent {
        machine: usize,
        same_project: bool,
    },
    /// Someone frees the machine by hand, and another shoot allocates it immediately.
    Seize {
        machine: usize,
        same_project: bool,
    },
    /// The other shoot frees the machine.
    Return(usize),
}

#[derive(Debug)]
enum Call {
    Allocate { succeeds: Option<Firewall> },
    Free(Firewall),
}

struct World {
    owner: Owner,
    rollover: Rollover,
    config: FirewallConfig,
    machines: [Option<Firewall>; MACHINES],
    /// The machine whose allocation no search shows yet.
    hidden: Option<usize>,
    status: FirewallStatus,
    /// The firewall name in the pending intent.
    intent: Option<String>,
    /// The remaining calls of the current pass, in reverse order. `read` is the configuration that the pass
    /// read.
    calls: Vec<Call>,
    read: FirewallConfig,
    allocations: usize,
    frees: usize,
}

fn config(size: u8, image: u8, network: u8) -> FirewallConfig {
    let networks = vec![format!("network-{network}")];
    FirewallConfig {
        size: format!("size-{size}"),
        image: format!("image-{image}"),
        networks,
        egress_rules: vec![],
    }
}

fn firewall(
    machine: usize,
    name: &str,
    project: &str,
    tags: Vec<String>,
    config: &FirewallConfig,
) -> Firewall {
    let attach = |id: &String| AttachedNetwork { id: id.clone(), ..AttachedNetwork::default() };
    let allocation = Allocation {
        name: name.into(),
        project: project.into(),
        created: None,
        image: Reference { id: config.image.clone() },
        networks: config.networks.iter().map(attach).collect(),
        ssh_pub_keys: Vec::new(),
    };
    let size = Reference { id: config.size.clone() };
    Firewall { id: machine.to_string(), size, tags, allocation: Some(allocation), ..Firewall::default() }
}

fn is_ours(firewall: &Firewall) -> bool {
    firewall.name().starts_with("ours")
}

impl World {
    fn new(rollover: Rollover) -> Self {
        Self {
            owner: Owner { project: "project".into(), partition: "p".into(), uid: "uid".into() },
            rollover,
            config: config(0, 0, 0),
            machines: Default::default(),
            hidden: None,
            status: FirewallStatus::default(),
            intent: None,
            calls: Vec::new(),
            read: FirewallConfig::default(),
            allocations: 0,
            frees: 0,
        }
    }

    fn ours(&self) -> Vec<&Firewall> {
        self.machines.iter().flatten().filter(|firewall| is_ours(firewall)).collect()
    }

    fn apply(&mut self, event: ModelEvent) {
        match event {
            ModelEvent::Turn(fault) => match self.calls.pop() {
                None => self.search_and_decide(),
                Some(Call::Allocate { succeeds }) => self.allocate(succeeds.as_ref(), fault),
                Some(Call::Free(found)) => self.free(&found, fault),
            },
            ModelEvent::Crash => self.calls.clear(),
            // A pass that began earlier saw the intent as pending, so it has no allocation left to send.
            ModelEvent::Settle => (self.hidden, self.intent) = (None, None),
            ModelEvent::Edit { size, image, network } => self.config = config(size, image, network),
            ModelEvent::PhoneHome(machine) => self.set_health(machine, "Alive"),
            ModelEvent::Die(machine) => self.set_health(machine, "Dead"),
            ModelEvent::LoseStatus => self.status = FirewallStatus::default(),
            ModelEvent::Rent { machine, .. } if self.machines[machine].is_some() => {}
            ModelEvent::Rent { machine, same_project } | ModelEvent::Seize { machine, same_project } => {
                // A firewall in another project is not ours, even if it has our tag.
                let (project, tag) = if same_project {
                    ("project", "theirs".into())
                } else {
                    ("other", self.owner.cluster_tag())
                };
                self.machines[machine] = Some(firewall(machine, "theirs", project, vec![tag], &self.config));
            }
            ModelEvent::Return(machine) => {
                drop(self.machines[machine].take_if(|firewall| !is_ours(firewall)));
            }
        }
    }

    fn set_health(&mut self, machine: usize, liveliness: &str) {
        if let Some(firewall) = &mut self.machines[machine] {
            firewall.liveliness = liveliness.into();
            let log = vec![Event { name: "Phoned Home".into(), ..Event::default() }];
            firewall.events = Events { crash_loop: false, log };
        }
    }

    fn search_and_decide(&mut self) {
        let is_shown =
            |firewall: &&Firewall| self.hidden.is_none_or(|hidden| firewall.id != hidden.to_string());
        let found: Vec<Firewall> = self.ours().into_iter().filter(is_shown).cloned().collect();
        self.intent.take_if(|name| found.iter().any(|firewall| firewall.name() == name));
        let roles = Roles::of(&found).expect("our own steps never leave firewalls that we cannot explain");
        let was_ready = roles.was_ready(&self.status);
        self.status = (roles.serving())
            .map_or_else(FirewallStatus::cleared, |serving| FirewallStatus::of("p", &serving.id, was_ready));

        self.read = self.config.clone();
        let wanted =
            Wanted { config: &self.read, image: &self.read.image, nodes: "10.0.0.0/22".parse().unwrap() };
        self.calls = match decide(roles, &wanted, was_ready, self.rollover) {
            Step::Keep(_) | Step::Await(_) => vec![],
            Step::Retire { old, successor } => {
                assert!(is_ready(successor), "the old firewall is freed before its successor is ready");
                vec![Call::Free(old.clone())]
            }
            Step::Discard { successor, .. } => vec![Call::Free(successor.clone())],
            _ if self.intent.is_some() => vec![],
            Step::Create => vec![Call::Allocate { succeeds: None }],
            Step::AddSuccessor { old, .. } => vec![Call::Allocate { succeeds: Some(old.clone()) }],
            Step::Replace { old, .. } => vec![Call::Allocate { succeeds: None }, Call::Free(old.clone())],
        };
    }

    fn allocate(&mut self, succeeds: Option<&Firewall>, fault: Fault) {
        let free = self.machines.iter().position(Option::is_none);
        let Some(machine) = free.filter(|_| !matches!(fault, Fault::Refused)) else { return };
        self.allocations += 1;
        let name = format!("ours-{}", self.allocations);
        let tags = [self.owner.cluster_tag()].into_iter().chain(succeeds.map(successor_tag)).collect();
        self.machines[machine] = Some(firewall(machine, &name, "project", tags, &self.read));
        self.hidden = matches!(fault, Fault::Late).then_some(machine);
        self.intent = Some(name);
    }

    fn free(&mut self, found: &Firewall, fault: Fault) {
        let machine = &mut self.machines[found.id.parse::<usize>().unwrap()];
        let is_proved = machine.as_ref().is_none_or(|fresh| self.owner.may_free(found, fresh));
        if is_proved && !matches!(fault, Fault::Refused) {
            assert!(machine.take().is_none_or(|freed| is_ours(&freed)), "another shoot's machine was freed");
            self.frees += 1;
        }
        if !is_proved || !matches!(fault, Fault::None) {
            self.calls.clear();
        }
    }

    /// Runs enough fault-free turns for the shoot to converge.
    fn converge(&mut self) {
        for _ in 0..12 {
            self.apply(ModelEvent::Settle);
            for machine in 0..MACHINES {
                self.apply(ModelEvent::Return(machine));
                self.apply(ModelEvent::PhoneHome(machine));
            }
            self.apply(ModelEvent::Turn(Fault::None));
        }
    }
}

fn history(with_seizures: bool) -> impl Strategy<Value = Vec<ModelEvent>> {
    let fault = prop_oneof![5 => Just(Fault::None), 1 => Just(Fault::Refused), 1 => Just(Fault::Unanswered), 1 => Just(Fault::Late)];
    let event = prop_oneof![
        16 => fault.prop_map(ModelEvent::Turn),
        2 => Just(ModelEvent::Crash),
        2 => Just(ModelEvent::Settle),
        3 => (0..2u8, 0..2u8, 0..2u8).prop_map(|(size, image, network)| ModelEvent::Edit { size, image, network }),
        6 => (0..MACHINES).prop_map(ModelEvent::PhoneHome),
        1 => (0..MACHINES).prop_map(ModelEvent::Die),
        1 => Just(ModelEvent::LoseStatus),
        1 => (0..MACHINES).prop_map(ModelEvent::Return),
        2 => (0..MACHINES, any::<bool>(), any::<bool>()).prop_map(move |(machine, same_project, seize)| {
            if seize && with_seizures { ModelEvent::Seize { machine, same_project } } else { ModelEvent::Rent { machine, same_project } }
        }),
    ];
    prop::collection::vec(event, 0..150)
}

fn rollover() -> impl Strategy<Value = Rollover> {
    prop_oneof![Just(Rollover::CreateFirst), Just(Rollover::DeleteFirst)]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The second half of this property is asserted in `World::free`.
    #[test]
    fn there_are_never_more_than_two_and_only_ours_are_freed(rollover in rollover(), history in history(true)) {
        let (mut world, most) = (World::new(rollover), if rollover == Rollover::CreateFirst { 2 } else { 1 });
        for event in history {
            world.apply(event);
            prop_assert!(world.ours().len() <= most);
        }
    }

    #[test]
    fn create_first_never_leaves_a_shoot_without_the_firewall_it_once_had(history in history(false)) {
        let mut world = World::new(Rollover::CreateFirst);
        for event in history {
            world.apply(event);
            prop_assert!(world.allocations == 0 || !world.ours().is_empty());
        }
    }

    #[test]
    fn once_faults_stop_one_matching_firewall_is_left_and_stays(rollover in rollover(), history in history(true)) {
        let mut world = World::new(rollover);
        for event in history {
            world.apply(event);
        }
        world.converge();
        let changes = (world.allocations, world.frees);
        world.converge();
        prop_assert_eq!((world.allocations, world.frees), changes);

        let ours = world.ours();
        prop_assert_eq!(ours.len(), 1);
        let (only, allocation) = (ours[0], ours[0].allocation.as_ref().unwrap());
        let FirewallConfig { size, image, networks, .. } = &world.config;
        prop_assert_eq!([&only.size.id, &allocation.image.id, &allocation.networks[0].id], [size, image, &networks[0]]);
        prop_assert_eq!(&world.status, &FirewallStatus::of("p", &only.id, true));
    }
}
