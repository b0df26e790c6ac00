//! Creates a Machine and its two parts: the infrastructure object and the CritConfig.
//!
//! The three names are derived from the ledger's serial number. So the next pass completes an interrupted
//! create, a delayed request cannot add a second Machine, and `plan` can name the next Machine.

use std::sync::Arc;

use keelson_capi_types::{Cluster, ProviderRef, contract, references};
use keelson_core::{Defer, Error, Executor, Failure, Result};
use kube::api::{ApiResource, ObjectMeta};
use kube::core::GroupVersionKind;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::names::{Names, clone_kind};
use super::planner::{Ledger, Parts, Purpose};
use super::{
    Desired, Pass, PlaneReconciler, StepInputs, age, annotations, digest, in_place, labels, machine_kind,
    orphans,
};
use crate::api::{CritConfig, CritControlPlane, E2D_SIZE_ANNOTATION, EtcdTopology};
use crate::views::MachineDetail;

/// How many names that are already in use are skipped before the pass fails.
const MAX_SKIPS: usize = 100;

/// An infrastructure provider's machine template.
pub struct Template {
    /// The kind of the objects that are cloned from the template.
    pub kind: ApiResource,
    /// The template's `spec.template`.
    content: Value,
}

/// A Machine, or one of its two parts, that is to be created.
struct NewObject {
    kind: ApiResource,
    metadata: ObjectMeta,
    fields: Value,
    why: String,
}

struct ObjectCreator;

impl Executor<CritControlPlane> for ObjectCreator {
    type Step = NewObject;

    async fn execute(&self, pass: &mut Pass, new: &NewObject) -> Result<()> {
        pass.create_dynamic(vec![(&new.kind, new.metadata.clone(), new.fields.clone())], &new.why).await
    }
}

impl PlaneReconciler {
    /// Reads the template from the Cluster's namespace. Also makes the Cluster an owner of the template, so
    /// that `clusterctl move` moves the template too.
    pub(super) async fn template(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        desired: &Desired,
    ) -> Result<Template> {
        let ProviderRef { api_group, kind, name } = &desired.template;
        let unusable = |why| Failure::new("read the infrastructure template", format!("{kind} {name} {why}"));
        let resource = references::resolve(pass, &self.crds, api_group, kind).await?;
        let mut template =
            pass.fetch_dynamic(&resource, name).await?.ok_or_else(|| unusable("does not exist"))?;
        // Several Clusters may share a template. Each becomes an owner, so the template outlives them all.
        let is_owned =
            template.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref());
        if kind.ends_with("Template") && !is_owned {
            let what = format!("make the Cluster an owner of {kind} {name}");
            pass.edit_metadata_dynamic(&resource, &template.metadata, &what, |meta| {
                contract::add_owner(meta, cluster, false);
            })
            .await?;
        }
        let content = template.data.pointer_mut("/spec/template").map(Value::take).filter(Value::is_object);
        Ok(Template {
            kind: ApiResource::from_gvk(&GroupVersionKind::gvk(
                api_group,
                &resource.version,
                clone_kind(kind),
            )),
            content: content.ok_or_else(|| unusable("has no spec.template"))?,
        })
    }

    pub(super) async fn create_machines(
        &self,
        pass: &mut Pass,
        inputs: &StepInputs<'_>,
        domains: &[String],
        purpose: Purpose,
        mut ledger: Ledger,
    ) -> Result<()> {
        let (plane, mut created) = (Arc::clone(pass.object()), Ok(()));
        for domain in domains {
            let (names, [has_infrastructure, has_config]) = next_names(pass, inputs, &mut ledger).await?;
            ledger.members.insert(names.machine.clone());
            ledger.unfinished.insert(names.machine.clone(), parts(inputs, &names));
            annotations::store(pass, &ledger).await?;
            pass.get(&self.machines, &pass.key().sibling(&names.machine))?;

            let why = format!("for Machine {}", names.machine);
            let mut steps = Vec::new();
            if !has_infrastructure {
                let (metadata, fields) = infrastructure(&plane, inputs, &names);
                steps.push(NewObject {
                    kind: inputs.template.kind.clone(),
                    metadata,
                    fields,
                    why: why.clone(),
                });
            }
            if !has_config {
                let size = ledger.size.filter(|_| plane.spec.etcd_topology != Some(EtcdTopology::External));
                let annotations = size.map(|size| [(E2D_SIZE_ANNOTATION.into(), size.to_string())].into());
                let metadata = ObjectMeta { annotations, ..ObjectMeta::default() };
                let metadata = part_metadata(&plane, inputs, &names.config, metadata);
                let fields = json!({"spec": plane.spec.crit_config_spec});
                steps.push(NewObject { kind: ApiResource::erase::<CritConfig>(&()), metadata, fields, why });
            }
            let (metadata, fields) = machine(&plane, inputs, &names, domain);
            let why = reason(inputs.desired, domain, purpose);
            steps.push(NewObject { kind: machine_kind(), metadata, fields, why });
            // The next Machine does not depend on this one.
            created = pass.execute(&ObjectCreator, &steps).await.defer()?.require();
            ledger.finish_create(&names.machine);
        }
        created?;
        annotations::store(pass, &ledger).await
    }
}

/// Why a Machine is created, and where.
pub fn reason(desired: &Desired, domain: &str, purpose: Purpose) -> String {
    let place = if domain.is_empty() { String::new() } else { format!(" in failure domain {domain}") };
    format!("{}{place}, since {}", desired.version, purpose.describe().1)
}

/// Returns the names for the next Machine. Also returns whether an interrupted pass has already created the
/// infrastructure object and the CritConfig.
async fn next_names(pass: &Pass, inputs: &StepInputs<'_>, ledger: &mut Ledger) -> Result<(Names, [bool; 2])> {
    let plane = pass.object();
    let is_left_over =
        |meta: &ObjectMeta| meta.deletion_timestamp.is_none() && orphans::is_unclaimed(meta, plane);
    for _ in 0..MAX_SKIPS {
        let names = Names::new(plane, inputs.desired, ledger.serial);
        let infrastructure = pass
            .fetch_dynamic(&inputs.template.kind, &names.infrastructure)
            .await?
            .map(|found| found.metadata);
        let config = pass
            .fetch::<CritConfig>(&pass.key().sibling(&names.config))
            .await?
            .map(|found| found.metadata.clone());
        let is_taken = inputs.machines.iter().any(|machine| machine.name_any() == names.machine);
        if !is_taken && infrastructure.iter().chain(&config).all(is_left_over) {
            return Ok((names, [infrastructure.is_some(), config.is_some()]));
        }
        // The parts belong to a Machine that this pass has not counted, so the pass is out of date.
        if !is_taken && pass.fetch::<MachineDetail>(&pass.key().sibling(&names.machine)).await?.is_some() {
            return Err(Error::Stale);
        }
        ledger.serial += 1;
    }
    Err(Failure::new("name the next Machine", format!("{MAX_SKIPS} names in a row are taken")).into())
}

fn parts(inputs: &StepInputs<'_>, names: &Names) -> Parts {
    let ApiResource { group, kind, .. } = inputs.template.kind.clone();
    let infrastructure = ProviderRef { api_group: group, kind, name: names.infrastructure.clone() };
    Parts { infrastructure, config: names.config.clone() }
}

/// The plane owns each part until the Machine takes it over, so that no part outlives the plane.
fn part_metadata(
    plane: &CritControlPlane,
    inputs: &StepInputs<'_>,
    name: &str,
    mut meta: ObjectMeta,
) -> ObjectMeta {
    let (labels, annotations) = in_place::metadata(&plane.spec);
    (meta.name, meta.namespace) = (Some(name.into()), plane.namespace());
    meta.labels.get_or_insert_default().extend(labels);
    meta.annotations.get_or_insert_default().extend(annotations);
    labels::apply(&mut meta, plane, &inputs.cluster.name_any());
    digest::stamp(&mut meta, &inputs.desired.digest);
    contract::add_owner(&mut meta, plane, false);
    meta
}

fn infrastructure(plane: &CritControlPlane, inputs: &StepInputs<'_>, names: &Names) -> (ObjectMeta, Value) {
    let (content, source) = (&inputs.template.content, &inputs.desired.template);
    let ObjectMeta { labels, annotations, .. } =
        ObjectMeta::deserialize(&content["metadata"]).unwrap_or_default();
    let mut meta = part_metadata(
        plane,
        inputs,
        &names.infrastructure,
        ObjectMeta { annotations, labels, ..ObjectMeta::default() },
    );
    meta.annotations.get_or_insert_default().extend([
        ("cluster.x-k8s.io/cloned-from-name".into(), source.name.clone()),
        ("cluster.x-k8s.io/cloned-from-groupkind".into(), format!("{}.{}", source.kind, source.api_group)),
    ]);
    (meta, json!({"spec": content.get("spec").cloned().unwrap_or_else(|| json!({}))}))
}

fn machine(
    plane: &CritControlPlane,
    inputs: &StepInputs<'_>,
    names: &Names,
    domain: &str,
) -> (ObjectMeta, Value) {
    let Parts { infrastructure, config } = parts(inputs, names);
    let mut machine = MachineDetail::default();
    machine.metadata = part_metadata(plane, inputs, &names.machine, machine.metadata);
    contract::add_owner(&mut machine.metadata, plane, true);
    let spec = &mut machine.spec;
    spec.cluster_name = inputs.cluster.name_any();
    spec.version = inputs.desired.version.to_string();
    spec.failure_domain = domain.into();
    spec.infrastructure_ref = infrastructure;
    spec.bootstrap.config_ref = ProviderRef {
        api_group: CritConfig::group(&()).into(),
        kind: CritConfig::kind(&()).into(),
        name: config,
    };
    in_place::apply(&mut machine, &plane.spec);
    age::record(&mut machine);

    let mut spec = json!(machine.spec);
    // Cluster API reports a Machine as available only if `minReadySeconds` is set.
    spec["minReadySeconds"] = json!(0);
    (machine.metadata, json!({"spec": spec}))
}
