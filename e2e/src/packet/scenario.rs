//! Runs a test's body between the set-up and the closing checks that all scenarios share.

use anyhow::Result;
use serde_json::Value;

use super::{PROVIDER, Packet};
use crate::metal::Settings;

const REQUESTS_SHOWN: usize = 40;

type Edit = Box<dyn FnOnce(&mut Vec<Value>)>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Packet) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

/// A scenario's set-up. By default it uses the shared control plane, the controller is running and ready,
/// core is played, and the simulator does everything at once.
#[derive(Default)]
#[must_use]
pub struct Scenario {
    metal: Settings,
    flags: Vec<(String, String)>,
    private: Option<Edit>,
    stopped: bool,
    without_core: bool,
    allow_forbidden: bool,
}

impl Scenario {
    /// Sets how the simulator behaves.
    pub fn metal(self, metal: Settings) -> Self {
        Self { metal, ..self }
    }

    /// Sets one of the controller's flags.
    pub fn flag(mut self, flag: &str, value: &str) -> Self {
        self.flags.push((flag.to_owned(), value.to_owned()));
        self
    }

    /// Leaves starting the controller to the scenario.
    pub fn stopped(self) -> Self {
        Self { stopped: true, ..self }
    }

    /// Leaves the status of Clusters and Machines to the scenario.
    pub fn without_core(self) -> Self {
        Self { without_core: true, ..self }
    }

    /// Uses a control plane of its own, with the manifests as `edit` leaves them. That costs seconds.
    pub fn private(self, edit: impl FnOnce(&mut Vec<Value>) + 'static) -> Self {
        Self { private: Some(Box::new(edit)), ..self }
    }

    /// For a scenario that withholds a permission on purpose.
    pub fn allow_forbidden(self) -> Self {
        Self { allow_forbidden: true, ..self }
    }

    /// Runs `body`, then [checks the controller's conduct](Packet::ensure_good_conduct) and that it was
    /// forbidden nothing. A failure prints the controller's log and the simulator's.
    pub async fn run(self, body: impl AsyncFnOnce(&Packet) -> Result<()>) -> Result<()> {
        let installation = match self.private {
            Some(edit) => PROVIDER.private(edit).await?,
            None => PROVIDER.shared().await?,
        };
        let mut packet = Packet::new(installation, None, self.metal).await?;
        for (flag, value) in &self.flags {
            packet.controller.set_flag(flag, value);
        }
        if !self.without_core {
            packet.play_core();
        }
        let play = async {
            if !self.stopped {
                packet.controller.start().await?;
            }
            // Boxed, or a long scenario's future would be copied about on a test thread's small stack.
            Box::pin(body(&packet)).await?;
            if !self.allow_forbidden {
                packet.ensure_nothing_forbidden()?;
            }
            packet.ensure_good_conduct().await
        };
        Box::pin(packet.explain_failure(play, || last_requests(&packet))).await
    }
}

fn last_requests(packet: &Packet) -> String {
    let requests = packet.metal.requests();
    let lines = requests[requests.len().saturating_sub(REQUESTS_SHOWN)..].iter().map(|request| {
        let status = request.status.map_or("no reply".to_owned(), |status| status.to_string());
        let fault = if request.faulted { " (fault)" } else { "" };
        format!("{} {} -> {status}{fault}", request.method, request.path)
    });
    format!("--- Metal's log ends:\n{}", lines.collect::<Vec<_>>().join("\n"))
}
