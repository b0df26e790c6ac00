//! Builds `status.machineSets`.

use keelson_cloud::excerpt;
use keelson_core::Failure;
use kube::ResourceExt;
use kube::core::Selector;
use tracing::warn;

use crate::api::remote::{ErrorFields, Machine, MachineSet};
use crate::api::status::SetSummary;
use crate::remote::Remote;
use crate::sets::Size;

const MAX_REASON_LENGTH: usize = 100;
const MAX_MESSAGE_LENGTH: usize = 500;
const MAX_MACHINES_NAMED: usize = 5;

pub(super) async fn of_sets(remote: &Remote, sets: &[(MachineSet, Size)]) -> Vec<SetSummary> {
    let (mut summaries, mut lists_machines) = (Vec::new(), true);
    for (set, size) in sets {
        let (replicas, status) = (set.spec.replicas.unwrap_or(0), set.status.clone().unwrap_or_default());
        let mut error = bounded(&status.error);
        if lists_machines && error.error_reason.is_none() && status.ready_replicas != replicas {
            match machines(remote, set).await {
                Ok(machines) => error = of_machines(&machines).unwrap_or(error),
                // The sets are already synced, so the pass does not fail. The other sets' Machines are not
                // listed, because each request could take a full timeout.
                Err(failure) => {
                    warn!(error = %failure, "the status will not say which Machines have failed");
                    lists_machines = false;
                }
            }
        }
        summaries.push(SetSummary {
            name: excerpt(&set.name_any(), MAX_MESSAGE_LENGTH),
            replicas,
            ready_replicas: status.ready_replicas,
            min_replicas: size.min,
            max_replicas: size.max,
            error,
        });
    }
    summaries
}

async fn machines(remote: &Remote, set: &MachineSet) -> Result<Vec<Machine>, Failure> {
    let selector =
        Selector::try_from(set.spec.selector.clone()).ok().filter(|selector| !selector.selects_all());
    // A set that this pass created has no Machine yet.
    let Some(selector) = selector.filter(|_| set.metadata.uid.is_some()) else { return Ok(Vec::new()) };
    remote.machines(&selector.to_string()).await
}

/// Truncates the texts, which come from the remote cluster and are stored on the hub.
fn bounded(error: &ErrorFields) -> ErrorFields {
    let cut = |text: &Option<String>, limit| {
        text.as_deref().filter(|text| !text.is_empty()).map(|text| excerpt(text, limit))
    };
    ErrorFields {
        error_reason: cut(&error.error_reason, MAX_REASON_LENGTH),
        error_message: cut(&error.error_message, MAX_MESSAGE_LENGTH),
    }
}

fn of_machines(machines: &[Machine]) -> Option<ErrorFields> {
    let errors =
        machines.iter().filter_map(|machine| Some((machine.name_any(), bounded(machine.status.as_ref()?))));
    let mut failed: Vec<_> = errors.filter(|(_, error)| *error != ErrorFields::default()).collect();
    if failed.len() < 2 {
        return failed.pop().map(|(_, error)| error);
    }
    let unnamed = failed.len().saturating_sub(MAX_MACHINES_NAMED);
    let lines = failed.into_iter().take(MAX_MACHINES_NAMED).map(|(name, error)| {
        let (reason, message) =
            (error.error_reason.unwrap_or_default(), error.error_message.unwrap_or_default());
        format!("{} ({reason}): {message}", excerpt(&name, MAX_REASON_LENGTH))
    });
    let lines: Vec<String> = lines.chain((unnamed > 0).then(|| format!("and {unnamed} more"))).collect();
    Some(ErrorFields {
        error_reason: Some("MultipleMachinesFailed".into()),
        error_message: Some(lines.join("\n")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::remote::MachineSpec;

    fn machine(index: usize, message: &str) -> Machine {
        let status = ErrorFields { error_reason: None, error_message: Some(message.into()) };
        Machine { status: Some(status), ..Machine::new(&format!("m{index}"), MachineSpec::default()) }
    }

    #[test]
    fn one_failed_machine_gives_the_sets_error_and_a_list_of_many_is_capped() {
        assert_eq!(of_machines(&[machine(0, "")]), None);
        assert_eq!(
            of_machines(&[machine(0, ""), machine(1, "no capacity")]),
            machine(1, "no capacity").status
        );

        let many: Vec<_> = (0..50).map(|index| machine(index, &"x".repeat(100_000))).collect();
        let error = of_machines(&many).unwrap();
        let message = error.error_message.unwrap();
        assert_eq!(error.error_reason.unwrap(), "MultipleMachinesFailed");
        assert!(message.starts_with("m0 ") && message.ends_with("and 45 more") && message.len() < 4000);
    }
}
