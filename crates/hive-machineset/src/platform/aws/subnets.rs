//! Assigns the subnets that a pool lists to its zones.

use std::collections::BTreeMap;

use keelson_core::Failure;
use serde_json::{Value, json};

use crate::api::platform::AwsPool;
use crate::aws::{Ec2, RouteTable, Subnet};
use crate::reason::{
    NO_SUBNET_FOR_ZONE, NOT_ENOUGH_SUBNETS, SUBNETS_NOT_FOUND, SUBNETS_SHARE_A_ZONE, WRONG_NUMBER_OF_SUBNETS,
    generation_failure,
};

const ATTEMPT: &str = "use the pool's subnets";
const LOAD_BALANCER_TAG: &str = "kubernetes.io/role/elb";

/// The subnet of one zone.
#[derive(Clone, Debug)]
pub struct ZoneSubnet {
    pub reference: Value,
    /// Describes the subnet's source, if it is copied from another set.
    pub copied: Option<String>,
}

/// A reference to a resource by its ID.
pub(super) fn by_id(id: &str) -> Value {
    json!({"id": id})
}

pub(super) fn check_count(pool: &AwsPool) -> Result<(), Failure> {
    let (subnets, zones) = (pool.subnets.len(), pool.zones.len());
    if [0, zones, 2 * zones].contains(&subnets) {
        return Ok(());
    }
    let cause = format!(
        "there are {subnets} subnets for {zones} listed zones; give one for each, or a private and a public one"
    );
    Err(Failure::new(ATTEMPT, cause).with_reason(WRONG_NUMBER_OF_SUBNETS).permanent())
}

/// The subnet of each listed zone, and the VPC of the first subnet.
pub(super) async fn place(
    ec2: &Ec2,
    pool: &AwsPool,
) -> Result<(BTreeMap<String, ZoneSubnet>, String), Failure> {
    let described = ec2.subnets(&pool.subnets).await.map_err(|error| {
        let failure = generation_failure("look up the pool's subnets", &error);
        if error.is_unknown_subnet() { failure.with_reason(SUBNETS_NOT_FOUND) } else { failure }
    })?;
    let find = |id: &String| {
        let missing =
            || Failure::new(ATTEMPT, format!("EC2 does not list {id}")).with_reason(SUBNETS_NOT_FOUND);
        described.iter().find(|subnet| subnet.id == *id).ok_or_else(missing)
    };
    let mut subnets = pool.subnets.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let vpc = subnets.first().map(|first| first.vpc.clone()).unwrap_or_default();
    if subnets.len() > pool.zones.len() {
        let tables = ec2
            .route_tables(&vpc)
            .await
            .map_err(|error| generation_failure("look up the route tables", error))?;
        subnets = private(&subnets, &tables, &pool.zones)?;
    }
    Ok((assign_to_zones(&subnets, &pool.zones)?, vpc))
}

/// The private subnets. Public subnets get no machines, but Hive requires that they too match the zones.
fn private<'s>(
    subnets: &[&'s Subnet],
    tables: &[RouteTable],
    zones: &[String],
) -> Result<Vec<&'s Subnet>, Failure> {
    let (mut public, mut private) = (Vec::new(), Vec::new());
    for subnet in subnets {
        let own_table = tables.iter().find(|table| table.subnets.contains(&subnet.id));
        let table = own_table.or_else(|| tables.iter().find(|table| table.is_main));
        let table =
            table.ok_or_else(|| generation_failure(ATTEMPT, format!("{} has no route table", subnet.id)))?;
        let is_tagged =
            subnet.tags.get(LOAD_BALANCER_TAG).is_some_and(|value| value.is_empty() || value == "1");
        if table.has_internet_gateway || is_tagged { &mut public } else { &mut private }.push(*subnet);
    }
    if !public.is_empty() {
        assign_to_zones(&public, zones)?;
    }
    Ok(private)
}

fn assign_to_zones(subnets: &[&Subnet], zones: &[String]) -> Result<BTreeMap<String, ZoneSubnet>, Failure> {
    let mut by_zone = BTreeMap::<&str, Vec<&str>>::new();
    for subnet in subnets {
        let ids = by_zone.entry(&subnet.zone).or_default();
        if !ids.contains(&subnet.id.as_str()) {
            ids.push(&subnet.id);
        }
    }
    let mut sharing: Vec<&str> = by_zone.values().filter(|ids| ids.len() > 1).flatten().copied().collect();
    sharing.sort_unstable();
    if !sharing.is_empty() {
        let cause = format!("a zone has more than one of {}", sharing.join(", "));
        return Err(Failure::new(ATTEMPT, cause).with_reason(SUBNETS_SHARE_A_ZONE));
    }
    if by_zone.len() < zones.len() {
        let cause = format!("they cover {} of the {} listed zones", by_zone.len(), zones.len());
        return Err(Failure::new(ATTEMPT, cause).with_reason(NOT_ENOUGH_SUBNETS));
    }
    let subnet_of = |zone: &String| match by_zone.get(zone.as_str()).and_then(|ids| ids.first()) {
        Some(id) => Ok((zone.clone(), ZoneSubnet { reference: by_id(id), copied: None })),
        None => Err(Failure::new(ATTEMPT, format!("none is in {zone}")).with_reason(NO_SUBNET_FOR_ZONE)),
    };
    zones.iter().map(subnet_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `b2` is a subnet in the zone `b`.
    fn subnet(id: &str) -> Subnet {
        Subnet { id: id.into(), zone: id[..1].into(), ..Subnet::default() }
    }

    fn zones() -> [String; 2] {
        ["b".into(), "a".into()]
    }

    #[test]
    fn each_mismatch_of_subnets_and_zones_has_its_own_reason() {
        for (ids, reason) in [
            (["a2", "a1"], SUBNETS_SHARE_A_ZONE),
            (["a1", "a1"], NOT_ENOUGH_SUBNETS),
            (["a1", "c1"], NO_SUBNET_FOR_ZONE),
        ] {
            assert_eq!(
                assign_to_zones(&ids.map(subnet).each_ref(), &zones()).unwrap_err().reason(),
                Some(reason),
                "{ids:?}"
            );
        }
    }

    #[test]
    fn a_gateway_or_the_load_balancer_tag_makes_a_subnet_public() {
        let mut subnets = ["a1", "a2", "b1", "b2"].map(subnet);
        subnets[2].tags.insert(LOAD_BALANCER_TAG.into(), String::new());
        subnets[3].tags.insert(LOAD_BALANCER_TAG.into(), "0".into());
        let tables = [
            RouteTable { is_main: true, ..RouteTable::default() },
            RouteTable { subnets: vec!["a1".into()], has_internet_gateway: true, is_main: false },
        ];
        let chosen =
            assign_to_zones(&private(&subnets.each_ref(), &tables, &zones()).unwrap(), &zones()).unwrap();
        assert_eq!(["b", "a"].map(|zone| chosen[zone].reference.clone()), [by_id("b2"), by_id("a2")]);
        let unrouted = private(&subnets.each_ref(), &tables[1..], &zones()).unwrap_err();
        assert!(unrouted.to_string().contains("a2 has no route table"));
    }
}
