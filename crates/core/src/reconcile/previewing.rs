//! What a provider can tell `plan`, and what it must ask about the files of `plan -f`.

use std::any::TypeId;
use std::collections::hash_map::Entry;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, PostParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::writer::collection;
use super::{Pass, Reconciled};
use crate::cache::{self, Decoded};
use crate::preview::{Target, may};
use crate::{Attempt, Change, Failure, Key, Kind, PreflightReport, describe};

impl<K: Reconciled> Pass<K> {
    /// Names changes that later passes will make if all goes well, so that `plan` shows the whole change
    /// and not only its first step. They are listed after the changes of this pass. A real pass ignores them.
    pub fn foresee<Later: IntoIterator<Item = Change>>(&mut self, later: impl FnOnce() -> Later) {
        if self.is_plan() {
            self.log.foreseen.extend(later().into_iter().map(|change| change.as_planned()));
        }
    }

    /// Whether `plan -f` is running, and its files do not define this pass's object.
    pub fn is_outside_files(&self) -> bool {
        let from_files = self.context.overlay.as_ref().and_then(|overlay| overlay.from_files.as_ref());
        from_files.is_some_and(|targets| !targets.contains(&Target::of::<K>(self.key().clone())))
    }

    /// For a preflight: asks the API server, by a dry run, whether it would create this object in the same
    /// namespace. `object` needs no `apiVersion` or `kind`.
    pub async fn check_against_crd<T: Kind>(
        &self,
        mut object: Value,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let (client, kind) = (&self.context.client, ApiResource::erase::<T>(&()));
        let what = format!("whether the CRD accepts its {}", kind.kind);
        if !may(client, "create", &kind, self.key()).await {
            report.not_checked(
                &what,
                format!("this kubeconfig may not create {}, which a dry run needs", kind.plural),
            );
            return Ok(());
        }
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.kind));
        let params = PostParams { dry_run: true, field_manager: None };
        let request = collection(&kind, &self.key().namespace).create(&params, object.to_string().into());
        match client.request::<IgnoredAny>(request.attempt(format!("check {what}"))?).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.code == 422 => {
                for cause in status.details.iter().flat_map(|details| &details.causes) {
                    report.problem(format!(
                        "its {} would be refused: {}: {}",
                        kind.kind, cause.field, cause.message
                    ));
                }
            }
            Err(error) => report.not_checked(&what, describe(&error)),
        }
        Ok(())
    }

    /// Call this before the credentials in `secret` go to a `server` that an object names.
    ///
    /// The files of `plan -f` may come from a pull request that nobody has reviewed, so they must not redirect
    /// a stored Secret. Under `plan -f` this fails unless the Secret itself is from the files, or `names_both`
    /// accepts a stored object of the kind `T`. Objects in all namespaces are offered to it.
    pub async fn ensure_known_destination<T: Kind>(
        &self,
        secret: &Key,
        server: &str,
        names_both: impl Fn(&T) -> bool,
    ) -> Result<(), Failure> {
        let Some(overlay) = &self.context.overlay else { return Ok(()) };
        if overlay.from_files.as_ref().is_none_or(|it| it.contains(&Target::of::<Secret>(secret.clone()))) {
            return Ok(());
        }
        let mut lists = overlay.stored_lists.lock().await;
        if let Entry::Vacant(entry) = lists.entry(TypeId::of::<T>()) {
            let api = Decoded::<T>::api(&overlay.stored, &self.context.namespace);
            let stored: Vec<Decoded<T>> = cache::pages(&api, "").await.attempt(cache::list_attempt::<T>())?;
            entry.insert(Box::new(stored));
        }
        let stored = lists.get(&TypeId::of::<T>()).and_then(|list| list.downcast_ref::<Vec<Decoded<T>>>());
        if stored.into_iter().flatten().any(|object| object.parts().1.is_some_and(&names_both)) {
            return Ok(());
        }
        let cause = format!(
            "only the files name the server {server} for it, and a preview sends a stored Secret to no new \
             server; add the Secret to the files"
        );
        Err(Failure::new(format!("use the Secret {secret}"), cause).permanent())
    }
}
