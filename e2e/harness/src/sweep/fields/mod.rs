//! Edits each field of a running object. The end state must equal that of an object that had the new value from
//! the start, or else the edit must be refused.

mod values;

use std::fmt::{self, Display};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::life_cycle::{LifeCycle, Stage};
use super::oracle::{Oracle, Snapshot};
use super::replicas::Replicas;
use crate::fault_proxy::FaultProxy;
use crate::{Handle, Kind, Object, Scene, eventually, replacing};

/// The API server's refusal of an edit must say one of these. Any other refusal is about the new value.
const IMMUTABLE: [&str; 2] = ["immutable", "cannot be changed"];

/// A life cycle whose objects users edit after its first stage.
#[expect(async_fn_in_trait, reason = "these futures never move to another thread")]
pub trait Editable: LifeCycle {
    /// The kind and the name of each object. Its fields are taken from the schema that the API server has.
    const EDITED: &[(Kind<'static>, &str)];
    /// Parts of the facts that show which states came before the current one.
    const HISTORY: &[&str] = &[];

    /// New values for the fields that a made-up value does not suit. Each is an object whose keys are paths,
    /// such as `network.devices[].mtu`. A field gets the first that gives it a value, with the other changes
    /// in it.
    fn samples(&self, fixture: &Self::Fixture) -> Vec<Value>;

    /// Whether the field is edited here. Another life cycle must edit it otherwise.
    fn edits(_path: &str) -> bool {
        true
    }

    /// Applies a merge patch to the spec, as its user would.
    async fn edit(&self, object: &Handle, spec: Value) -> Result<()> {
        object.patch(json!({"spec": spec})).await.map(drop)
    }

    /// Waits until the first stage has ended, whatever the spec says.
    async fn until_built(&self, fixture: &Self::Fixture) -> Result<()> {
        self.finish(fixture, Stage::Create).await
    }

    /// The message with which a reconciled object tells its user that the spec has not been applied.
    fn refusal(object: &Object) -> Option<String> {
        let conditions = ["Synced", "SpecApplied"].map(|type_| object.condition(type_));
        conditions.into_iter().find(|condition| condition.status == "False").map(|it| it.message)
    }
}

/// A field of one of the [edited](Editable::EDITED) objects.
#[derive(Clone)]
pub struct Field {
    kind: Kind<'static>,
    object: &'static str,
    path: String,
}

/// What the API server allows, and what must be left in the end.
pub struct Survey {
    pub immutable: usize,
    pub mutable: Vec<Field>,
    after_deletion: Snapshot,
}

impl Survey {
    /// Tries an edit of each field as a dry run. Fails if a field lacks a valid value.
    pub async fn of<C: Editable>() -> Result<Self> {
        with_oracle::<C, _>(async |oracle| {
            let Oracle { fixture, cycle, .. } = *oracle;
            let _replicas = build(oracle).await?;
            let (mut immutable, mut mutable, mut invalid) = (0, Vec::new(), Vec::new());
            for &(kind, object) in C::EDITED {
                let (handle, schema) = (fixture.api.object(kind, object), spec_schema(fixture, kind).await?);
                let (spec, samples) = (handle.get().await?["spec"].clone(), cycle.samples(fixture));
                for path in values::leaves(&schema, &spec, "").into_iter().filter(|path| C::edits(path)) {
                    let field = Field { kind, object, path };
                    let edited = field.changed(&schema, &spec, &samples);
                    ensure!(edited != spec, "the sample for {field} is the value that it has already");
                    match handle
                        .patch_as_dry_run(json!({"spec": edited}))
                        .await
                        .map_err(|it| format!("{it:#}"))
                    {
                        Ok(_) => mutable.push(field),
                        Err(refusal) if IMMUTABLE.iter().any(|it| refusal.contains(it)) => immutable += 1,
                        Err(refusal) => invalid.push(format!("{field}: {refusal}")),
                    }
                }
            }
            ensure!(invalid.is_empty(), "these fields need a sample:\n{}", invalid.join("\n"));
            delete(oracle).await?;
            let after_deletion = oracle.snapshot().await?;
            oracle.ensure_nothing_left(&after_deletion, &cycle.bystanders(fixture).await?).await?;
            Ok(Self { immutable, mutable, after_deletion })
        })
        .await
    }

    /// Edits one field. If the controller refuses the edit, undoing it must bring back the earlier state.
    /// Either way, the deletion must leave nothing.
    pub async fn edit<C: Editable>(&self, field: &Field) -> Result<()> {
        let fresh = Box::pin(field.fresh_state::<C>()).await.context("with the new value from the start")?;
        with_oracle::<C, _>(async |oracle| {
            let Oracle { fixture, cycle, .. } = *oracle;
            let bystanders = cycle.bystanders(fixture).await?;
            let _replicas = build(oracle).await?;
            let before = oracle.snapshot().await?;
            let undo = field.edit(oracle).await?;

            let observe = async || {
                let was_set_back = oracle.differences(&before, C::HISTORY).await?.is_empty();
                let set_back = was_set_back.then(|| "the controller has set it back".to_owned());
                let refusal = refusal::<C>(fixture).await?.or(set_back);
                let differences = match &fresh {
                    Ok(fresh) => oracle.differences(fresh, C::HISTORY).await?,
                    Err(refusal) => vec![format!("a new object would be refused: {refusal}")],
                };
                Ok((refusal, differences))
            };
            let is_settled =
                |(refusal, differences): &(Option<_>, Vec<_>)| refusal.is_some() || differences.is_empty();
            let what = "the edit is refused, or the state is that of an object that always had the new value";
            if eventually(what, &observe, is_settled).await?.0.is_none() {
                oracle.until_quiet().await?;
            }
            if let (Some(refusal), _) = eventually(what, &observe, is_settled).await? {
                eprintln!("{field} is refused: {refusal}");
                cycle.edit(&fixture.api.object(field.kind, field.object), undo).await?;
                let undone = async {
                    cycle.finish(fixture, Stage::Create).await?;
                    oracle.until_matches(&before, C::HISTORY).await
                };
                oracle.watching(&before, &bystanders, undone).await.context("after the edit was undone")?;
            }

            delete(oracle).await.context("in the deletion")?;
            oracle.until_matches(&self.after_deletion, &[]).await.context("after the deletion")?;
            ensure!(
                cycle.bystanders(fixture).await? == bystanders,
                "another tenant's resources were touched"
            );
            Ok(())
        })
        .await
    }
}

impl Field {
    fn changed(&self, schema: &Value, spec: &Value, samples: &[Value]) -> Value {
        let mut spec = spec.clone();
        match samples.iter().find(|sample| !sample[&self.path].is_null()).and_then(Value::as_object) {
            Some(sample) => {
                sample.iter().for_each(|(path, new)| values::change(schema, &mut spec, path, Some(new)));
            }
            None => values::change(schema, &mut spec, &self.path, None),
        }
        spec
    }

    /// Gives the field its new value. Returns the patch that undoes this.
    async fn edit<C: Editable>(&self, oracle: &Oracle<'_, C>) -> Result<Value> {
        let Oracle { fixture, cycle, .. } = *oracle;
        let (object, schema) =
            (fixture.api.object(self.kind, self.object), spec_schema(fixture, self.kind).await?);
        let old = object.get().await?["spec"].clone();
        let new = self.changed(&schema, &old, &cycle.samples(fixture));
        cycle.edit(&object, replacing(&old, &new)).await?;
        Ok(replacing(&new, &old))
    }

    /// The state that results if the controller sees only the new value, or else its refusal.
    async fn fresh_state<C: Editable>(&self) -> Result<Result<Snapshot, String>> {
        with_oracle::<C, _>(async |oracle| {
            let Oracle { fixture, cycle, proxy, .. } = *oracle;
            cycle.begin(fixture, Stage::Create).await?;
            self.edit(oracle).await?;
            let _replicas = Replicas::start(fixture, proxy, false).await?;
            tokio::select! {
                built = cycle.until_built(fixture) => built?,
                Ok(Some(refusal)) = eventually("it is refused", async || refusal::<C>(fixture).await, Option::is_some) => {
                    return Ok(Err(refusal));
                }
            }
            oracle.until_quiet().await?;
            oracle.snapshot().await.map(Ok)
        })
        .await
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.kind.kind, self.path.replace("[]", ""))
    }
}

/// Runs `body` in a new scenario, whose controller has not started.
async fn with_oracle<C: Editable, T>(body: impl AsyncFnOnce(&Oracle<'_, C>) -> Result<T>) -> Result<T> {
    let mut result = None;
    let run = async |fixture: &C::Fixture| {
        let proxy = &FaultProxy::default();
        let cycle = &C::prepare(fixture, proxy).await?;
        result = Some(Box::pin(body(&Oracle::new(fixture, cycle, proxy)?)).await?);
        Ok(())
    };
    Box::pin(C::scenario().stopped().run(run)).await?;
    result.context("the scenario did not run")
}

/// Starts the controller, and runs the first stage.
async fn build<'a, C: Editable>(oracle: &Oracle<'a, C>) -> Result<Replicas<'a>> {
    let replicas = Replicas::start(oracle.fixture, oracle.proxy, false).await?;
    oracle.cycle.begin(oracle.fixture, Stage::Create).await?;
    oracle.cycle.finish(oracle.fixture, Stage::Create).await?;
    oracle.until_quiet().await.map(|()| replicas)
}

async fn delete<C: Editable>(oracle: &Oracle<'_, C>) -> Result<()> {
    oracle.cycle.begin(oracle.fixture, Stage::Delete).await?;
    oracle.cycle.finish(oracle.fixture, Stage::Delete).await
}

async fn refusal<C: Editable>(scene: &Scene) -> Result<Option<String>> {
    for &kind in C::RECONCILED {
        if let Some(refusal) = scene.api.list(kind).await?.iter().find_map(C::refusal) {
            return Ok(Some(refusal));
        }
    }
    // An object whose status has no conditions can only say so in an event.
    let events = scene.api.list(Kind::EVENT).await?;
    Ok(events
        .iter()
        .find(|event| event["reason"] == "SpecNotApplied")
        .map(|event| event.text("/note").into()))
}

async fn spec_schema(scene: &Scene, kind: Kind<'_>) -> Result<Value> {
    let resource = kind.resource();
    let name = format!("{}.{}", resource.plural, resource.group);
    let crd = scene.api.cluster_scope().object(Kind::CRD, &name).get().await?;
    let version = crd.items("/spec/versions").find(|version| version["name"] == resource.version);
    Ok(version.context("the version is not served")?["schema"]["openAPIV3Schema"]["properties"]["spec"]
        .clone())
}
