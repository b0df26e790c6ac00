//! Reports an operation in `lastOperation` and `lastError`.

use k8s_openapi::jiff::Timestamp;
use keelson_core::{Failure, Report};

use super::operation::{Operation, State};
use crate::api::{InfrastructureStatus, LastError, LastOperation};

/// The descriptions of an operation in progress and of a finished one. They match those of Gardener's own
/// extensions.
fn wording(operation: Operation) -> (&'static str, &'static str) {
    match operation {
        Operation::Create | Operation::Reconcile => {
            ("reconciling infrastructure", "reconciled infrastructure")
        }
        Operation::Delete => ("deleting Infrastructure", "deleted Infrastructure"),
        Operation::Migrate => ("migrating Infrastructure", "migrated Infrastructure"),
        Operation::Restore => ("restoring Infrastructure", "restored Infrastructure"),
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

impl InfrastructureStatus {
    /// Shows the operation as in progress. If it already was, its description is kept.
    pub(super) fn begin(&mut self, operation: Operation) {
        let shown = self.last_operation.as_ref().map(|last| (&*last.operation, &*last.state));
        if shown != Some((operation.name(), "Processing")) {
            self.set(operation, State::Processing, capitalised(wording(operation).0));
        }
    }

    /// Shows what the operation is waiting for.
    ///
    /// It also clears `lastError`. The pass has got past that error, and gardenlet would fail the shoot if
    /// the error stayed.
    pub(super) fn show_waiting(&mut self, reason: &str) {
        self.last_error = None;
        self.set(self.operation(), State::Processing, capitalised(reason));
    }

    pub(super) fn succeed(&mut self, generation: Option<i64>) {
        let operation = self.operation();
        self.set(operation, State::Succeeded, format!("Successfully {}", wording(operation).1));
        self.last_error = None;
        self.observed_generation = generation;
    }

    fn operation(&self) -> Operation {
        self.last_operation.as_ref().map_or(Operation::Create, |last| Operation::named(&last.operation))
    }

    fn set(&mut self, operation: Operation, state: State, description: String) {
        let (state, progress) = state.name_and_progress();
        let (operation, state) = (operation.name().into(), state.into());
        self.last_operation =
            Some(LastOperation { operation, state, progress, description, ..LastOperation::default() });
    }
}

impl Report for InfrastructureStatus {
    fn show(&mut self, failure: Option<&Failure>) {
        let Some(failure) = failure else { return };
        let operation = self.operation();
        let description = format!("Error {}: {failure}", wording(operation).0);
        self.set(operation, State::Error, description.clone());
        let codes = failure.reason().map(|code| vec![code.into()]);
        self.last_error = Some(LastError { description, codes, last_update_time: None });
    }

    fn shows_failure(&self) -> bool {
        self.last_error.is_some()
    }

    fn stamp(&mut self, stored: &Self, generation: Option<i64>) {
        if self == stored {
            return;
        }
        let now = format!("{:.0}", Timestamp::now());
        let Some(operation) = &mut self.last_operation else { return };
        operation.last_update_time =
            stored.last_operation.as_ref().map(|stored| stored.last_update_time.clone()).unwrap_or_default();
        let has_changed = stored.last_operation.as_ref() != Some(operation);
        if has_changed {
            operation.last_update_time.clone_from(&now);
        }
        if let (State::Error, Some(error)) = (State::named(&operation.state), &mut self.last_error) {
            let earlier = stored.last_error.as_ref().and_then(|stored| stored.last_update_time.clone());
            error.last_update_time = earlier.filter(|_| !has_changed).or(Some(now));
            self.observed_generation = generation;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gardener::code;

    const LONG_AGO: &str = "2001-01-01T00:00:00Z";

    /// The status after one more pass of a Delete operation.
    fn after(
        stored: &InfrastructureStatus,
        pass: impl FnOnce(&mut InfrastructureStatus),
    ) -> InfrastructureStatus {
        let mut status = stored.clone();
        status.begin(Operation::Delete);
        pass(&mut status);
        status.stamp(stored, Some(7));
        status
    }

    fn failure() -> Failure {
        Failure::new("free it", "locked").with_reason(code::DEPENDENCIES)
    }

    fn failed_long_ago() -> InfrastructureStatus {
        let mut status = after(&InfrastructureStatus::default(), |status| status.show(Some(&failure())));
        status.last_operation.as_mut().unwrap().last_update_time = LONG_AGO.into();
        status.last_error.as_mut().unwrap().last_update_time = Some(LONG_AGO.into());
        status
    }

    #[test]
    fn a_failure_has_its_prefix_its_code_and_the_generation_and_a_repeat_changes_nothing() {
        let status = failed_long_ago();
        let error = status.last_error.as_ref().unwrap();
        assert_eq!(error.description, "Error deleting Infrastructure: failed to free it: locked");
        assert_eq!(error.codes, Some(vec![code::DEPENDENCIES.to_owned()]));
        assert_eq!(status.observed_generation, Some(7));
        assert_eq!(after(&status, |status| status.show(Some(&failure()))), status);
    }

    #[test]
    fn a_wait_clears_the_error_and_only_success_replaces_the_generation() {
        let failed = InfrastructureStatus { observed_generation: Some(1), ..failed_long_ago() };
        let waiting = after(&failed, |status| status.show_waiting("waiting"));
        assert_eq!((&waiting.last_error, waiting.observed_generation), (&None, Some(1)));
        assert_eq!(after(&waiting, |_| {}), waiting);

        let done = after(&failed, |status| status.succeed(Some(6)));
        assert_eq!((&done.last_error, done.observed_generation), (&None, Some(6)));
        let last = done.last_operation.unwrap();
        assert_eq!((&*last.description, last.progress), ("Successfully deleted Infrastructure", 100));
        assert!(*last.last_update_time > *LONG_AGO && last.last_update_time.len() == LONG_AGO.len());
    }
}
