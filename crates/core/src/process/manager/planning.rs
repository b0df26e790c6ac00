//! Runs `plan`: reads the files, lays them over the cluster, and runs the passes and the preflight checks.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::api::ApiResource;
use tower::BoxError;

use super::Manager;
use crate::Key;
use crate::plan::{Entry, Plan, Rounds};
use crate::preview::{Edits, Effect, Overlay, Resolver, Target, read_documents};
use crate::process::commands::PlanFlags;
use crate::reconcile::{Context, Mode};
use crate::terminal::Progress;

impl Manager {
    pub(in crate::process) async fn plan(self, flags: &PlanFlags) -> Result<Plan, BoxError> {
        let has_files = !flags.files.is_empty();
        let documents = has_files.then(|| read_documents(&flags.files, flags.recursive));
        let documents = documents.transpose().map_err(refused)?.unwrap_or_default();
        let (stored, cluster) = self.reader().await?;
        let creates = |name: &str| {
            documents
                .iter()
                .any(|it| it.object["kind"] == "Namespace" && it.object["metadata"]["name"] == name)
        };
        if !creates(&self.flags.namespace) {
            self.ensure_namespace_exists(&stored).await?;
        }

        let kinds: Vec<_> = self.informers.iter().filter_map(|informer| informer.resource()).collect();
        let kinds = [kinds, vec![ApiResource::erase::<Secret>(&())]].concat();
        let reads = |group: &str, kind: &str| {
            kinds.iter().any(|it| it.group == group && it.kind == kind)
                || self.preview_rules.iter().any(|rules| rules.reads(group, kind))
        };
        let resolver = Resolver {
            client: &stored,
            namespace: &self.flags.namespace,
            is_deletion: flags.delete,
            reads: &reads,
            groups: self.controllers.iter().map(|controller| controller.resource().group).collect(),
        };
        let mut edits = resolver.resolve(documents).await.map_err(refused)?;
        let (mut effects, forecast) = self.forecast(&mut edits, &stored).await?;

        let targets = edits.all.iter().map(|edit| Target::new(&edit.resource, edit.key.clone()));
        let from_files = has_files.then(|| targets.filter(|_| !flags.delete).collect());
        let overlay = Overlay::new(stored, self.preview_rules.clone(), from_files, flags.unpause);
        let context =
            Context { overlay: Some(Arc::clone(&overlay)), ..self.context(overlay.client(), Mode::Plan) };
        let (context, progress) = (Arc::new(context), Progress::default());
        let work = async {
            self.load_with(&overlay, &context.client, std::mem::take(&mut effects)).await?;
            let (checked, mut rounds, mut only) =
                (self.preflight(&context, &progress).await, Rounds::default(), None);
            loop {
                let passes = self.controllers.iter().map(|it| it.plan(&context, &progress, only.as_ref()));
                let Some(next) = rounds.add(join_all(passes).await.into_iter().flatten()) else { break };
                let cascaded = self.load_with(&overlay, &context.client, next.effects).await?;
                only = Some(next.objects.into_iter().chain(cascaded).collect());
            }
            Ok::<_, BoxError>((checked, rounds.entries))
        };
        let (checked, entries) = progress.shown_during(work).await?;
        Ok(Plan::new(
            cluster,
            has_files.then_some(edits),
            [forecast, entries].into_iter().flatten().collect(),
            checked,
        ))
    }

    /// The effects of the edits, and an entry for each edit that makes another controller change machines.
    async fn forecast(
        &self,
        Edits { all: edits, .. }: &mut Edits,
        stored: &Client,
    ) -> Result<(Vec<(Target, Effect)>, Vec<Entry>), BoxError> {
        let (mut effects, mut changes) = (Vec::new(), vec![Vec::new(); edits.len()]);
        for rules in &self.preview_rules {
            let forecast = rules.forecast(edits, stored).await?;
            for (index, change) in forecast.changes {
                changes.get_mut(index).into_iter().for_each(|changes| changes.push(change.clone()));
            }
            for (resource, meta) in forecast.deletions {
                effects.push((Target::new(&resource, Key::of(&meta)), Effect::Delete { uid: meta.uid }));
            }
        }
        let mut entries = Vec::new();
        for (edit, changes) in edits.iter().zip(changes) {
            let target = Target::new(&edit.resource, edit.key.clone());
            let effect = match (&edit.before, &edit.after) {
                (_, Some(after)) => Effect::Replace(after.clone()),
                (Some(before), None) => {
                    Effect::Delete { uid: before["metadata"]["uid"].as_str().map(Into::into) }
                }
                (None, None) => continue,
            };
            effects.push((target.clone(), effect));
            // Without a finalizer, a deleted object is gone at once.
            let is_held = edit.before.as_ref().is_some_and(|it| it["metadata"]["finalizers"][0].is_string());
            effects.extend((edit.after.is_none() && !is_held).then_some((target, Effect::Remove)));
            entries.extend(
                (!changes.is_empty())
                    .then(|| Entry::forecast(&edit.resource.kind, edit.key.clone(), changes)),
            );
        }
        Ok((effects, entries))
    }

    /// Applies the effects to the overlay, and fills the caches through it. Returns the objects that are
    /// deleted along with their owners.
    async fn load_with(
        &self,
        overlay: &Overlay,
        client: &Client,
        mut effects: Vec<(Target, Effect)>,
    ) -> Result<HashSet<Target>, BoxError> {
        let own_kinds: Vec<_> = self.controllers.iter().map(|controller| controller.resource()).collect();
        let mut cascaded = HashSet::new();
        loop {
            // Our controllers delete what their objects own, and their passes list that.
            let is_ours = |target: &Target| {
                own_kinds.iter().any(|it| it.group == target.group && it.plural == target.plural)
            };
            let deleted_owner = |(target, effect): &(Target, Effect)| match effect {
                Effect::Delete { uid } if !is_ours(target) => uid.clone(),
                _ => None,
            };
            let owners: HashSet<String> = effects.iter().filter_map(deleted_owner).collect();
            for (target, effect) in effects {
                overlay.apply(target, effect);
            }
            try_join_all(self.informers.iter().map(|informer| informer.load(client, &self.flags.namespace)))
                .await?;
            effects = self.informers.iter().flat_map(|informer| informer.deletions_after(&owners)).collect();
            effects.retain(|(target, _)| cascaded.insert(target.clone()));
            if effects.is_empty() {
                return Ok(cascaded);
            }
        }
    }
}

fn refused(errors: Vec<String>) -> BoxError {
    let count = errors.len();
    for error in errors {
        tracing::error!("{}", error.replace(char::is_control, " "));
    }
    format!("the files have {}, so nothing was planned", crate::counted(count, "error")).into()
}
