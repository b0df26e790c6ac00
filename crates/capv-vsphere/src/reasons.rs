//! Chooses the condition reason under which a vCenter error is reported.

use keelson_cloud::CloudError;

use crate::conditions::{MISCONFIGURED, NO_ACCESS, VCENTER_UNREACHABLE};
use crate::vcenter::Error;

impl CloudError for Error {
    fn reason(&self) -> Option<&'static str> {
        match self {
            Self::Login { .. } | Self::Certificate { .. } => Some(NO_ACCESS),
            Self::Invalid(_) | Self::NotFound { .. } | Self::Ambiguous { .. } => Some(MISCONFIGURED),
            _ => self.is_unreachable().then_some(VCENTER_UNREACHABLE),
        }
    }
}
