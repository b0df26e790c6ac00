//! Tests of the generator and the diff, on AWS. The remote cluster is a plain list of sets.

mod diffing;
mod generating;
mod overriding;
mod properties;

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use keelson_core::Failure;

use super::aws::{Aws, Settings};
use super::generate::{assign_slots, build};
use super::view::{View, Zone};
use crate::api::platform::{AwsCluster, AwsPool};
use crate::api::remote::MachineSet;
use crate::api::status::Owned;
use crate::api::{Labels, Taint};
use crate::sets::{self, Cluster, Diff, Generation, Rules, Size, Step, Wanted, Write, autoscalers};

/// A pool together with its AWS settings.
#[derive(Clone, Debug, Default)]
struct Pool {
    name: String,
    size: Size,
    node_labels: Labels,
    machine_labels: Labels,
    taints: Vec<Taint>,
    overrides_platform: bool,
    aws: AwsPool,
}

impl Pool {
    fn common(&self) -> sets::Pool {
        let Self { name, size, node_labels, machine_labels, taints, overrides_platform, .. } = self.clone();
        sets::Pool {
            name,
            size,
            node_labels,
            machine_labels,
            taints,
            overrides_platform,
            ..sets::Pool::default()
        }
    }
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn pool(replicas: i64, zones: &[&str]) -> Pool {
    Pool {
        name: "infra".into(),
        size: Size::fixed(Some(replicas)).unwrap(),
        aws: read(json!({"type": "m5.large", "zones": zones, "rootVolume": {"size": 120, "type": "gp3"}})),
        ..Pool::default()
    }
}

/// Generates the pool's sets from the guessed names, without any look-up.
fn try_wanted(generation: Generation, pool: &Pool, remote: &[MachineSet]) -> Result<Vec<Wanted>, Failure> {
    let cluster = Cluster { generation, deployment: "tenant/c1".into(), infra_id: "c1".into() };
    let view =
        View { cluster: &cluster, pool: &pool.common(), sets: remote, known_sets: &[], is_takeover: false };
    let region = AwsCluster { region: "us-east-1".into(), ..AwsCluster::default() };
    let settings = Settings::new(&cluster, &region, pool.aws.clone());
    settings.check(view)?;
    let mut aws = Aws::new(view, &settings);
    if aws.resources.ami.is_null() {
        aws.resources.ami = json!({"id": "ami-master"});
    }
    let zone =
        |zone: &String| Zone { key: zone.clone(), set_name: Some(view.set_name(format_args!("-{zone}"))) };
    let slots = assign_slots(&aws, view, &pool.aws.zones.iter().map(zone).collect::<Vec<_>>())?;
    Ok(build(&aws, view, slots)?.wanted)
}

fn wanted(pool: &Pool) -> Vec<Wanted> {
    try_wanted(Generation::V1, pool, &[]).unwrap()
}

fn owned_by(pool: &Pool) -> Owned {
    sets::owned_by(&pool.common())
}

fn diff(pool: &Pool, owned: &Owned, remote: &[MachineSet]) -> Result<Diff, Failure> {
    Rules::OnePool { pool: &pool.common(), owned }.diff(&try_wanted(Generation::V1, pool, remote)?, remote)
}

fn v1alpha1_steps(pool: &Pool, remote: &[MachineSet]) -> Vec<Step> {
    let wanted = try_wanted(Generation::V1alpha1, pool, remote).unwrap();
    Rules::WholeCluster { spared: &[] }.diff(&wanted, remote).unwrap().steps
}

/// The pool's set in one zone, with `patch` merged in.
fn existing(pool: &Pool, zone: usize, patch: &Value) -> MachineSet {
    let mut set = json!(wanted(pool)[zone].set);
    json_patch::merge(&mut set, patch);
    read(set)
}

fn steps(pool: &Pool, owned: &Owned, remote: &[MachineSet]) -> Vec<Step> {
    diff(pool, owned, remote).unwrap().steps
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
