//! Finds values in a cluster's existing sets that a new set can copy. Each result is a [`Source`] whose `spec`
//! is the one field.

use kube::ResourceExt;
use serde_json::Value;

use super::provider_spec::by_name;
use super::settings::Settings;
use super::subnets::by_id;
use crate::api::remote::{AWS_KIND, Machine, MachineSet};
use crate::platform::fields::{Source, describe_source, items, normalised, text};
use crate::platform::view::{View, WORKER_POOL};

const ZONE: &str = "placement.availabilityZone";

fn ordinary_workers(view: View<'_>) -> Vec<Source<'_>> {
    view.sources(AWS_KIND, |name, spec| name == format!("{WORKER_POOL}-{}", text(spec, ZONE)))
}

fn specs<'a>(sets: impl Iterator<Item = &'a MachineSet>) -> impl Iterator<Item = Source<'a>> {
    sets.filter_map(|set| {
        Some(Source {
            spec: set.provider_spec(AWS_KIND)?,
            description: format!("MachineSet {}", set.name_any()),
        })
    })
}

fn values<'a>(
    sources: impl IntoIterator<Item = Source<'a>>,
    name: &str,
    zone: Option<&str>,
) -> Vec<Source<'a>> {
    let in_zone =
        sources.into_iter().filter(|source| zone.is_none_or(|zone| text(source.spec, ZONE) == zone));
    let fields = in_zone.map(|source| Source { spec: &source.spec[name], ..source });
    fields.filter(|field| normalised(field.spec).is_some()).collect()
}

/// The values of a field that grants permissions. They come only from the installer's sets and the pool `worker`'s.
pub fn permissions<'a>(view: View<'a>, name: &str) -> Vec<Source<'a>> {
    values(ordinary_workers(view), name, None)
}

/// The subnets that sets use in a zone. The installer's sets and the pool `worker`'s come first, then other
/// workers, then the pool's own sets.
pub fn subnets<'a>(view: View<'a>, zone: &str) -> Vec<Source<'a>> {
    let others = specs(view.workers().chain(view.own_sets()));
    values(ordinary_workers(view).into_iter().chain(others), "subnet", Some(zone))
}

/// A field of the pool's first set that has it. With `zone`, only sets in that zone count.
pub fn own_value<'a>(view: View<'a>, name: &str, zone: Option<&str>) -> Option<Source<'a>> {
    values(specs(view.own_sets()), name, zone).into_iter().next()
}

/// The AMI of the pool's own sets, or else of a worker set, with a description of its source. Other sets may
/// use another operating system or architecture.
pub fn ami(view: View) -> Option<(Value, String)> {
    let any_worker = specs(view.sets.iter().filter(|set| set.is_linux_worker()));
    let mut sources = specs(view.own_sets()).chain(ordinary_workers(view)).chain(any_worker);
    let source = sources.find(|source| !text(source.spec, "ami.id").is_empty())?;
    let ami = by_id(text(source.spec, "ami.id"));
    let description = describe_source("AMI", &ami, &source.description);
    Some((ami, description))
}

/// The AMI of a master. A master that uses a filter has an AMI that the installer copied into the region, under
/// a fixed name.
pub fn ami_of_master(settings: &Settings, master: &Machine) -> Option<Value> {
    let spec = Some(&master.spec.provider_spec.value).filter(|spec| spec["kind"] == AWS_KIND)?;
    if normalised(&spec["ami"]["filters"]).is_some() {
        return Some(by_name(&[format!("{}-ami-{}", settings.infra_id, settings.region)], None));
    }
    Some(text(spec, "ami.id")).filter(|id| !id.is_empty()).map(by_id)
}

/// Whether a reference can only match resources whose Name tag is one of `names`.
pub fn matches_only(reference: &Value, names: &[String]) -> bool {
    let is_among = |value: &Value| names.iter().any(|name| value == name);
    normalised(&reference["id"]).is_none()
        && items(reference, "filters").iter().any(|filter| {
            filter["name"] == "tag:Name"
                && filter["values"].as_array().is_some_and(|values| values.iter().all(is_among))
        })
}
