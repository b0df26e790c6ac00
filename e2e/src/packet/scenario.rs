//! The set-up of Packet's scenarios.

use anyhow::Result;

use super::Packet;
use crate::metal::Settings;

/// A scenario's set-up.
pub type Scenario = crate::harness::Scenario<Packet>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Packet) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

impl Scenario {
    /// Sets how the simulator behaves.
    pub fn metal(self, metal: Settings) -> Self {
        self.far_side(metal)
    }
}
