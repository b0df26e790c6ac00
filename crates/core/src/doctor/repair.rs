//! The repair that a finding can offer.

use kube::Client;

use crate::Failure;
use crate::untyped::Edit;

/// The writes with which `--fix` resolves a finding.
#[derive(Debug)]
pub struct Repair {
    /// When it is made.
    pub stage: Stage,
    /// The line that is printed once the repair has been made.
    pub done: String,
    /// The writes, in order.
    pub edits: Vec<Edit>,
}

/// The order of repairs. The first two stages need the Go provider's webhooks, and the last two remove them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Corrects metadata. It comes first, because any other write to such an object erases its field
    /// ownership.
    Metadata,
    /// Rewrites stored objects in the current version.
    Storage,
    /// Edits the labels of a CRD.
    Crd,
    /// Deletes admission webhooks and role bindings.
    Removal,
    /// Removes the conversion webhook from a CRD.
    Conversion,
}

impl Repair {
    pub(super) async fn carry_out(&self, writer: &Client) -> Result<(), Failure> {
        for edit in &self.edits {
            edit.send(writer).await?;
        }
        Ok(())
    }
}
