//! Tests of the generator and the diff. The remote cluster is a plain list of sets.

mod diffing;
mod generating;
mod overriding;
mod properties;

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::api::Labels;
use crate::api::remote::MachineSet;
use crate::api::status::Owned;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn cluster(generation: Generation) -> Cluster {
    Cluster {
        generation,
        deployment: "tenant/c1".into(),
        infra_id: "c1".into(),
        region: "us-east-1".into(),
        user_tags: Labels::new(),
    }
}

fn pool(replicas: i64, zones: &[&str]) -> Pool {
    Pool {
        name: "infra".into(),
        size: Size::fixed(Some(replicas)).unwrap(),
        aws: read(json!({"type": "m5.large", "zones": zones, "rootVolume": {"size": 120, "type": "gp3"}})),
        ..Pool::default()
    }
}

fn try_wanted(cluster: &Cluster, pool: &Pool) -> Result<Vec<Wanted>, keelson_core::Failure> {
    let sites = pool.aws.zones.iter().map(|zone| ZoneSubnet::guessed(cluster, zone)).collect();
    let mut resources = Resources::guessed(cluster, pool, sites, None);
    if resources.ami.is_null() {
        resources.ami = provider_spec::by_id("ami-master");
    }
    generate(cluster, pool, &resources)
}

fn wanted(pool: &Pool) -> Vec<Wanted> {
    try_wanted(&cluster(Generation::V1), pool).unwrap()
}

/// The pool's set in one zone, with `patch` merged in.
fn existing(pool: &Pool, zone: usize, patch: &Value) -> MachineSet {
    let mut set = json!(wanted(pool)[zone].set);
    json_patch::merge(&mut set, patch);
    read(set)
}

fn steps(pool: &Pool, owned: &Owned, remote: &[MachineSet]) -> Vec<Step> {
    Rules::OnePool { pool, owned }.diff(&wanted(pool), remote).unwrap().steps
}

fn sentences(steps: &[Step]) -> Vec<String> {
    steps.iter().map(|step| step.change().to_string()).collect()
}

fn after(steps: &[Step], remote: &[MachineSet]) -> Vec<MachineSet> {
    let mut sets: Vec<Value> = remote.iter().map(|set| json!(set)).collect();
    for step in steps {
        let position = sets.iter().position(|set| set["metadata"]["name"] == step.name);
        match (&step.write, position) {
            (Write::Create(set), None) => sets.push(set.clone()),
            (Write::Patch(patch), Some(at)) => json_patch::merge(&mut sets[at], patch),
            (Write::Bookkeeping(metadata), Some(at)) => {
                json_patch::merge(&mut sets[at]["metadata"], metadata);
            }
            (Write::Delete(_), Some(at)) => drop(sets.remove(at)),
            _ => panic!("the remote would refuse {step:?}"),
        }
    }
    sets.into_iter().map(read).collect()
}
