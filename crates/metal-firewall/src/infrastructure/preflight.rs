//! Checks, with reads alone, that a shoot's next firewall could be built and that its egress IPs can be used.

use keelson_core::cloud::{self, CloudAttempt};
use keelson_core::{Failure, PreflightReport};

use super::shoot::Shoot;
use super::{Mode, egress, firewall};
use crate::gardener::Pass;
use crate::metal;

pub async fn check(pass: &Pass, shoot: &Shoot<'_>, report: &mut PreflightReport) -> Result<(), Failure> {
    // Refused credentials also get a 403. Once this call has passed, a 403 means a missing permission.
    let Shoot { metal, owner, .. } = shoot;
    metal.networks_labelled(&owner.project, owner.label()).await.attempt("find the node network")?;
    if shoot.stack.mode == Mode::Managed {
        firewall::preflight(pass, shoot, report).await?;
    }
    egress::preflight(shoot, report).await
}

/// The reply to a look-up. If the credentials may not make it, `what` is listed as not checked.
pub fn unless_denied<T>(
    reply: Result<T, metal::Error>,
    what: &str,
    report: &mut PreflightReport,
) -> Result<Option<T>, Failure> {
    match reply {
        Err(error) if error.is_api(403) => {
            report.not_checked(what, error);
            Ok(None)
        }
        reply => reply.map(Some).map_err(|error| cloud::failure(format!("check {what}"), &error)),
    }
}
