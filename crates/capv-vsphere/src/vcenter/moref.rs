//! References to vCenter's objects.

use std::fmt::{self, Display};

/// A managed object reference. It is shown as `VirtualMachine:vm-12`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MoRef {
    pub kind: String,
    pub id: String,
}

impl MoRef {
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }

    /// The task with an ID such as `task-12`.
    pub fn task(id: impl Into<String>) -> Self {
        Self::new("Task", id)
    }

    /// The VM with an ID such as `vm-12`.
    pub fn vm(id: impl Into<String>) -> Self {
        Self::new("VirtualMachine", id)
    }

    pub fn is_one_of(&self, types: &[&str]) -> bool {
        types.contains(&self.kind.as_str())
    }
}

impl Display for MoRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.id)
    }
}
