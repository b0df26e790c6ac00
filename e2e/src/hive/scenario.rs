//! The set-up of Hive's scenarios.

use anyhow::{Context, Result};

use super::Hive;
use super::kinds::{CLUSTER_DEPLOYMENT, OLD_CLUSTER_DEPLOYMENT};
use crate::harness::Kind;

/// Which of Hive's APIs a hub serves. They share a CRD's name, so each has a control plane of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Generation {
    /// Pools are in the ClusterDeployment.
    V1alpha1,
    /// Pools are MachinePools.
    #[default]
    V1,
}

impl Generation {
    /// Its ClusterDeployment.
    pub const fn cluster_deployment(self) -> Kind<'static> {
        match self {
            Self::V1alpha1 => OLD_CLUSTER_DEPLOYMENT,
            Self::V1 => CLUSTER_DEPLOYMENT,
        }
    }
}

/// A scenario's set-up. The hub serves v1 by default.
pub type Scenario = crate::harness::Scenario<Hive>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Hive) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

/// Runs a scenario on a hub of each generation, one after the other. `set_up` gets the default set-up.
pub async fn in_both_generations(
    set_up: impl Fn(Scenario) -> Scenario,
    body: impl AsyncFn(&Hive) -> Result<()>,
) -> Result<()> {
    for generation in [Generation::V1, Generation::V1alpha1] {
        let scenario = set_up(Scenario::default().far_side(generation));
        scenario.run(&body).await.with_context(|| format!("on a {generation:?} hub"))?;
    }
    Ok(())
}

impl Scenario {
    /// Uses a hub that serves v1alpha1.
    pub fn v1alpha1() -> Self {
        Self::default().far_side(Generation::V1alpha1)
    }
}
