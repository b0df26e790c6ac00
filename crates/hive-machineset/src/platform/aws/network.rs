//! Looks up a pool's zones, subnets and security groups in EC2.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_core::{Failure, Reconciled};
use serde_json::Value;

use super::existing::{self, matches_only};
use super::provider_spec::{
    Resources, additional_security_groups, by_name, guessed_subnet, security_group_names, subnet_names,
};
use super::settings::Settings;
use super::subnets::{self, ZoneSubnet};
use crate::aws::{Ec2, Subnet};
use crate::platform::clouds::Lookups;
use crate::platform::fields::{Source, describe_source};
use crate::platform::view::View;
use crate::platform::zones::check_offered;
use crate::reason::{NO_SUBNET_FOR_ZONE, generation_failure};

/// The subnets that have the installer's names, or `None` if the IAM policy denies the look-up.
type NamedSubnets = Option<Vec<Subnet>>;

#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub view: View<'a>,
    pub settings: &'a Settings<'a>,
}

impl Network<'_> {
    async fn ec2<K: Reconciled>(self, lookups: &Lookups<'_, K>) -> Result<Arc<Ec2>, Failure> {
        lookups.clouds.aws.ec2(lookups.pass, self.settings.credentials, self.settings.region).await
    }

    /// The region's zones in which the cluster has a subnet, other than the `present` ones.
    pub async fn discover_zones<K: Reconciled>(
        self,
        lookups: &mut Lookups<'_, K>,
        present: &[String],
    ) -> Result<Vec<String>, Failure> {
        let offered = self
            .ec2(lookups)
            .await?
            .zones()
            .await
            .map_err(|error| generation_failure("discover the zones", error))?;
        let mut further: Vec<&str> =
            offered.iter().filter(|zone| !present.contains(zone)).map(String::as_str).collect();
        let Some(example) = further.iter().min().copied() else { return Ok(Vec::new()) };
        let named = self.named_subnets(lookups, &further).await?;
        // A pool that has sets must not move replicas to a zone whose subnet is an unchecked guess.
        let needs_existing_subnet = named.is_none() && !present.is_empty();
        further.retain(|zone| {
            self.subnet_in(zone, &named).is_some()
                && !(needs_existing_subnet && existing::subnets(self.view, zone).is_empty())
        });
        if further.is_empty() && present.is_empty() {
            return Err(self.no_subnet(&format!("any zone, such as {example}"), example));
        }
        Ok(further.into_iter().map(String::from).collect())
    }

    /// The subnet of each zone of a pool that lists its subnets, and the VPC of the first subnet.
    pub async fn listed_subnets<K: Reconciled>(
        self,
        lookups: &Lookups<'_, K>,
    ) -> Result<(BTreeMap<String, ZoneSubnet>, String), Failure> {
        let (ec2, pool) = (self.ec2(lookups).await?, &self.settings.pool);
        let placed = subnets::place(&ec2, pool).await;
        if placed.as_ref().is_err_and(|failure| failure.reason() == Some(NO_SUBNET_FOR_ZONE)) {
            let listed = ec2.subnets(&pool.subnets).await.unwrap_or_default();
            let uncovered =
                pool.zones.iter().filter(|zone| listed.iter().all(|subnet| subnet.zone != **zone));
            self.check_zones_exist(&ec2, &uncovered.map(String::as_str).collect::<Vec<_>>()).await?;
        }
        placed
    }

    /// The subnet of each of these zones, for a pool that lists no subnets.
    pub async fn checked_subnets<K: Reconciled>(
        self,
        lookups: &mut Lookups<'_, K>,
        zones: &[&str],
    ) -> Result<BTreeMap<String, ZoneSubnet>, Failure> {
        let (named, mut subnets) = (self.named_subnets(lookups, zones).await?, BTreeMap::new());
        for &zone in zones {
            let Some(subnet) = self.subnet_in(zone, &named) else {
                self.check_zones_exist(&*self.ec2(lookups).await?, &[zone]).await?;
                return Err(self.no_subnet(zone, zone));
            };
            subnets.insert(zone.to_owned(), subnet);
        }
        Ok(subnets)
    }

    /// Tells a mistyped zone from a zone that only lacks a subnet. If EC2 cannot say, the caller's error stands.
    async fn check_zones_exist(self, ec2: &Ec2, zones: &[&str]) -> Result<(), Failure> {
        let Ok(offered) = ec2.zones().await else { return Ok(()) };
        check_offered(zones, &format!("the region {}", self.settings.region), &offered).map_err(|failure| {
            failure.and("a Local or Wavelength Zone can be used only if the cluster has a subnet there")
        })
    }

    async fn named_subnets<K: Reconciled>(
        self,
        lookups: &mut Lookups<'_, K>,
        zones: &[&str],
    ) -> Result<NamedSubnets, Failure> {
        let names: Vec<_> = zones.iter().flat_map(|zone| subnet_names(self.settings, zone)).collect();
        let named = self.ec2(lookups).await?.subnets_named(&names).await;
        let named = named.map_err(|error| generation_failure("look up the cluster's subnets", error))?;
        if named.is_none() {
            lookups.warn_of_denial(denial("DescribeSubnets"));
        }
        Ok(named)
    }

    /// The subnet for a zone: the guessed name if EC2 has it, or else the subnet of a worker set in the zone.
    /// An existing set keeps its subnet unless a better subnet is found.
    fn subnet_in(self, zone: &str, named: &NamedSubnets) -> Option<ZoneSubnet> {
        let names = subnet_names(self.settings, zone);
        let fits = |subnet: &Subnet| {
            subnet.zone == zone && subnet.tags.get("Name").is_some_and(|name| names.contains(name))
        };
        let (present, guessed) =
            (existing::own_value(self.view, "subnet", Some(zone)), guessed_subnet(self.settings, zone));
        let copy = |subnet: Source| ZoneSubnet {
            reference: subnet.spec.clone(),
            copied: Some(describe_source("subnet", subnet.spec, &subnet.description)),
        };
        match named {
            None => Some(present.map_or(guessed, copy)),
            Some(subnets) if subnets.iter().any(fits) => Some(guessed),
            Some(_) => {
                let mut subnets = existing::subnets(self.view, zone).into_iter();
                subnets.find(|subnet| !matches_only(subnet.spec, &names)).or(present).map(copy)
            }
        }
    }

    fn no_subnet(self, place: &str, zone: &str) -> Failure {
        let names = subnet_names(self.settings, zone).join(" or ");
        let cause = format!("none has the Name {names}, and no worker set there has another to copy");
        Failure::new(format!("find a subnet in {place}"), cause).with_reason(NO_SUBNET_FOR_ZONE)
    }

    /// Replaces the guessed groups with those of a worker set, if EC2 has none of the guessed names.
    pub async fn correct_security_groups<K: Reconciled>(
        self,
        lookups: &mut Lookups<'_, K>,
        resources: &mut Resources,
        creates: bool,
    ) -> Result<(), Failure> {
        const ATTEMPT: &str = "find the workers' security groups";
        let (names, extra) = (security_group_names(self.settings), &self.settings.extra_security_group);
        let vpc = resources.vpc.as_deref();
        let exists = self.ec2(lookups).await?.has_security_group(&names, vpc).await;
        let exists = exists.map_err(|error| generation_failure(ATTEMPT, error))?;
        if exists.is_none() {
            lookups.warn_of_denial(denial("DescribeSecurityGroups"));
        }
        let tried: Vec<_> = names.iter().chain(extra).cloned().collect();
        let is_guess = |group: &Value| matches_only(group, &tried);
        let present = existing::own_value(self.view, "securityGroups", None);
        let present_groups = present.as_ref().and_then(|groups| groups.spec.as_array());
        // An unchecked guess must not replace groups that the pool's machines already work with.
        if exists.unwrap_or_else(|| present_groups.is_none_or(|groups| groups.iter().any(is_guess))) {
            return Ok(());
        }
        let mut added = additional_security_groups(self.settings);
        added.extend(extra.clone().map(|name| by_name(&[name], vpc)));
        // The pool's existing sets may keep their groups, but a new set does not copy them.
        let sources = existing::permissions(self.view, "securityGroups")
            .into_iter()
            .chain(present.filter(|_| !creates));
        let mut sources = sources.filter_map(|source| Some((source.spec.as_array()?, source)));
        match sources.find(|(groups, _)| !groups.iter().all(is_guess)) {
            Some((groups, source)) => {
                added.retain(|group| !groups.contains(group));
                resources.security_groups = [groups.clone(), added].concat();
                resources.copied.push(describe_source("security groups", source.spec, &source.description));
            }
            // The Machine API ignores a filter that matches nothing, as long as another entry matches.
            None if !added.is_empty() => {}
            None => {
                let cause = format!(
                    "none was found with the Name {}, and no set of the installer or of the pool worker has \
                     others to copy; set additionalSecurityGroupIDs",
                    names.join(", ")
                );
                return Err(generation_failure(ATTEMPT, cause));
            }
        }
        Ok(())
    }
}

fn denial(action: &str) -> String {
    format!("AWS denies ec2:{action}, so the installer's names are used unchecked; allow that action")
}
