//! Lists the plans, operating systems and locations.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::render;
use crate::metal::catalog::{OPERATING_SYSTEMS, PLACES, PLANS, is_offered, runs_on};

pub(super) fn plans() -> Value {
    let link = |site: Value| json!({"href": site["href"]});
    let plan = |slug: &&str| {
        let facilities = PLACES.iter().copied().filter(|place| is_offered(slug, place.metro));
        let metros = metro_codes().into_iter().filter(|code| is_offered(slug, code));
        let mut plan = render::slug("plans", slug);
        plan["available_in"] = facilities.map(render::facility).map(link).collect();
        plan["available_in_metros"] = metros.map(render::metro).map(link).collect();
        plan
    };
    json!({"plans": PLANS.iter().map(plan).collect::<Value>()})
}

pub(super) fn operating_systems() -> Value {
    let system = |slug: &&str| {
        let mut system = render::slug("operating-systems", slug);
        system["provisionable_on"] = PLANS.iter().copied().filter(|plan| runs_on(slug, plan)).collect();
        system
    };
    json!({"operating_systems": OPERATING_SYSTEMS.iter().map(system).collect::<Value>()})
}

pub(super) fn metros() -> Value {
    json!({"metros": metro_codes().into_iter().map(render::metro).collect::<Value>()})
}

pub(super) fn facilities() -> Value {
    json!({"facilities": PLACES.iter().copied().map(render::facility).collect::<Value>()})
}

fn metro_codes() -> BTreeSet<&'static str> {
    PLACES.iter().map(|place| place.metro).collect()
}
