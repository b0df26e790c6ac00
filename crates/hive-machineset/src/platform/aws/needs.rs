//! Collects what must exist in EC2 for a pool's machines, each thing once.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::platform::AwsPool;
use crate::api::v1::{IMAGE_OVERRIDE, MachinePool};
use crate::aws::Selector;
use crate::platform::fields::{items, or, text};

#[derive(Default)]
pub struct Needs {
    pub zones: BTreeSet<String>,
    /// Each instance type, with the zones that must offer it.
    pub instance_types: BTreeMap<String, BTreeSet<String>>,
    /// Each subnet, with the zone that it must be in if a set says so.
    pub subnets: BTreeMap<Selector, BTreeSet<String>>,
    pub images: BTreeSet<Selector>,
    /// One selector of each list must match a security group. The Machine API ignores a filter that matches
    /// nothing, as long as another entry matches.
    pub groups: BTreeSet<Vec<Selector>>,
    /// The filters that need not match, because their set also has a group by its ID.
    pub optional_groups: BTreeSet<Selector>,
}

impl Needs {
    /// What the pool's spec names, and what the providerSpecs of its sets do.
    pub fn of(object: &MachinePool, pool: &AwsPool, specs: &[&Value]) -> Self {
        let by_id = |id: &String| Selector::Id(id.clone());
        let image = or(&pool.ami_id, object.annotation(IMAGE_OVERRIDE).unwrap_or_default());
        let mut needs = Self {
            zones: pool.zones.iter().cloned().collect(),
            subnets: pool.subnets.iter().map(|id| (by_id(id), BTreeSet::new())).collect(),
            images: (!image.is_empty()).then(|| Selector::Id(image.into())).into_iter().collect(),
            groups: pool.additional_security_group_ids.iter().map(|id| vec![by_id(id)]).collect(),
            ..Self::default()
        };
        for spec in specs {
            needs.add_set(spec);
        }
        needs.instance_types.insert(pool.instance_type.clone(), needs.zones.clone());
        needs.instance_types.remove("");
        needs
    }

    fn add_set(&mut self, spec: &Value) {
        let zone = text(spec, "placement.availabilityZone");
        self.zones.insert(zone.into());
        self.instance_types.entry(text(spec, "instanceType").into()).or_default().insert(zone.into());
        if let Some(subnet) = selector(&spec["subnet"]) {
            self.subnets.entry(subnet).or_default().insert(zone.into());
        }
        self.images.extend(selector(&spec["ami"]));
        let groups = items(spec, "securityGroups").iter().filter_map(selector);
        let (by_id, by_filters): (Vec<_>, Vec<_>) =
            groups.partition(|group| matches!(group, Selector::Id(_)));
        if !by_id.is_empty() {
            self.groups.extend(by_id.into_iter().map(|group| vec![group]));
            self.optional_groups.extend(by_filters);
        } else if !by_filters.is_empty() {
            self.groups.insert(by_filters);
        }
    }
}

/// Reads a reference in a providerSpec. As in the Machine API, an ID wins over filters.
fn selector(reference: &Value) -> Option<Selector> {
    let id = text(reference, "id");
    if !id.is_empty() {
        return Some(Selector::Id(id.into()));
    }
    let filter = |filter: &Value| {
        let values = items(filter, "values").iter().filter_map(Value::as_str).map(String::from);
        (text(filter, "name").to_owned(), values.collect())
    };
    let filters: Vec<_> = items(reference, "filters").iter().map(filter).collect();
    (!filters.is_empty()).then_some(Selector::Filters(filters))
}
