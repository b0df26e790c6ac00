//! Finds what a pool's sets refer to: zones, subnets, security groups, the instance profile and the AMI.
//!
//! Hive guesses most of them by name. A guess is checked here before it is written, so a pool that lists
//! its zones and has all its sets asks AWS nothing.

mod accounts;
mod examples;
mod subnets;

use std::collections::BTreeSet;
use std::sync::Arc;

use keelson_core::{Failure, Pass, Reconciled};
use serde_json::Value;

pub use self::accounts::{Accounts, Credentials};
use self::examples::{Examples, ami_of_master};
use crate::api::remote::{MachineSet, TYPE_LABEL};
use crate::aws::{self, Ec2, Subnet};
use crate::reason::{GENERATION_FAILED, NO_SUBNET_FOR_ZONE, SET_SYNC_FAILED, invalid, ungenerated};
use crate::remote::Remote;
use crate::sets::provider_spec::{additional_security_groups, by_name, security_group_names, subnet_names};
use crate::sets::{Cluster, Generation, Pool, Resources, Rules, Site, Wanted, generate};

/// What one pass knows of a cluster.
pub struct Resolver<'a> {
    pub accounts: &'a Accounts,
    pub credentials: Credentials<'a>,
    pub cluster: &'a Cluster,
    pub remote: &'a Remote,
    pub sets: &'a [MachineSet],
    pub rules: Rules<'a>,
}

/// The subnets that bear the installer's names, or `None` if we may not ask.
type NamedSubnets = Option<Vec<Subnet>>;

impl Resolver<'_> {
    /// The sets that the pool should have. One without an instance type can only keep those it has.
    pub async fn wanted<K: Reconciled>(
        &self,
        pass: &mut Pass<K>,
        pool: &Pool,
    ) -> Result<Vec<Wanted>, Failure> {
        if !aws::is_region(&self.cluster.region) {
            return Err(invalid(&pool.name, aws::Error::Region(self.cluster.region.clone())));
        }
        subnets::check_count(&pool.aws)?;
        let mut resolution = Resolution {
            resolver: self,
            pool,
            examples: Examples { cluster: self.cluster, pool, sets: self.sets },
            pass,
            vpc: None,
        };
        resolution.wanted().await
    }
}

/// The work on one pool.
struct Resolution<'a, K: Reconciled> {
    resolver: &'a Resolver<'a>,
    pool: &'a Pool,
    examples: Examples<'a>,
    pass: &'a mut Pass<K>,
    /// Where the pool's extra security group is, if it has one.
    vpc: Option<String>,
}

impl<K: Reconciled> Resolution<'_, K> {
    async fn wanted(&mut self) -> Result<Vec<Wanted>, Failure> {
        let (&Resolver { cluster, sets, rules, .. }, pool) = (self.resolver, self.pool);
        let sites = self.sites().await?;
        let mut resources = Resources::guessed(cluster, pool, sites, self.vpc.as_deref());
        let mut wanted = generate(cluster, pool, &resources)?;
        let is_new = |wanted: &Wanted| rules.counterpart(wanted, sets).is_none();
        if pool.aws.instance_type.is_empty() {
            wanted.retain(|wanted| !is_new(wanted));
            return Ok(wanted);
        }
        let to_write = wanted.iter().filter(|wanted| rules.writes_provider_spec(wanted, sets));
        let zones_to_write: Vec<&str> = to_write.map(|wanted| wanted.zone.as_str()).collect();
        if zones_to_write.is_empty() {
            return Ok(wanted);
        }
        if resources.ami.is_null() && wanted.iter().any(is_new) {
            resources.ami = self.ami().await?;
        }
        // Such a pool has always worked without AWS credentials, and its installer used the guessed names.
        let needs_no_aws = cluster.generation == Generation::V1alpha1 && !pool.aws.zones.is_empty();
        if !needs_no_aws {
            self.correct_subnets(&mut resources.sites, &zones_to_write).await?;
            self.correct_security_groups(&mut resources.security_groups).await?;
        }
        if let Some(profile) = self.examples.field("iamInstanceProfile", None) {
            resources.instance_profile = profile.clone();
        }
        generate(cluster, pool, &resources)
    }

    async fn ec2(&self) -> Result<Arc<Ec2>, Failure> {
        let Resolver { accounts, credentials, cluster, .. } = self.resolver;
        accounts.ec2(self.pass, *credentials, &cluster.region).await
    }

    async fn sites(&mut self) -> Result<Vec<Site>, Failure> {
        let pool = self.pool;
        if !pool.aws.subnets.is_empty() {
            let (sites, vpc) = subnets::place(&*self.ec2().await?, &pool.aws).await?;
            self.vpc = pool.extra_security_group.is_some().then_some(vpc);
            return Ok(sites);
        }
        if pool.extra_security_group.is_some() {
            return Err(invalid(
                &pool.name,
                "an extra worker security group needs subnets, which give its VPC",
            ));
        }
        let zones =
            if pool.aws.zones.is_empty() { self.discover_zones().await? } else { pool.aws.zones.clone() };
        Ok(zones.iter().map(|zone| Site::guessed(self.resolver.cluster, zone)).collect())
    }

    /// The region's zones in which the cluster has a subnet. The pool's present zones always stay, so no
    /// answer of EC2 can cost it a set.
    async fn discover_zones(&mut self) -> Result<Vec<String>, Failure> {
        let offered =
            self.ec2().await?.zones().await.map_err(|error| ungenerated("discover the zones", error))?;
        let mut zones: BTreeSet<String> = self.examples.own_zones().collect();
        let further: Vec<&str> =
            offered.iter().filter(|zone| !zones.contains(*zone)).map(String::as_str).collect();
        if !further.is_empty() {
            let named = self.named_subnets(&further).await?;
            zones.extend(
                further.into_iter().filter(|zone| self.subnet(zone, &named).is_some()).map(String::from),
            );
        }
        if zones.is_empty() {
            return Err(no_subnet(self.resolver.cluster, "any zone"));
        }
        Ok(zones.into_iter().collect())
    }

    async fn named_subnets(&mut self, zones: &[&str]) -> Result<NamedSubnets, Failure> {
        let names: Vec<_> = zones.iter().flat_map(|zone| subnet_names(self.resolver.cluster, zone)).collect();
        let named = self.ec2().await?.subnets_named(&names).await;
        let named = named.map_err(|error| ungenerated("look up the cluster's subnets", error))?;
        if named.is_none() {
            self.warn_of_denial("DescribeSubnets");
        }
        Ok(named)
    }

    /// The guess unless it is known to be wrong, else what a worker set in that zone uses.
    fn subnet(&self, zone: &str, named: &NamedSubnets) -> Option<Value> {
        let names = subnet_names(self.resolver.cluster, zone);
        let fits = |subnet: &Subnet| {
            subnet.zone == zone && subnet.tags.get("Name").is_some_and(|name| names.contains(name))
        };
        if named.as_ref().is_none_or(|subnets| subnets.iter().any(fits)) {
            return Some(by_name(&names, None));
        }
        self.examples.field("subnet", Some(zone)).cloned()
    }

    async fn correct_subnets(&mut self, sites: &mut [Site], zones: &[&str]) -> Result<(), Failure> {
        if !self.pool.aws.subnets.is_empty() {
            return Ok(());
        }
        let named = self.named_subnets(zones).await?;
        for site in sites.iter_mut().filter(|site| zones.contains(&site.zone.as_str())) {
            site.subnet = self
                .subnet(&site.zone, &named)
                .ok_or_else(|| no_subnet(self.resolver.cluster, &site.zone))?;
        }
        Ok(())
    }

    async fn correct_security_groups(&mut self, groups: &mut Vec<Value>) -> Result<(), Failure> {
        const STEP: &str = "find the workers' security groups";
        let (names, vpc) = (security_group_names(self.resolver.cluster), self.vpc.as_deref());
        let exists = self
            .ec2()
            .await?
            .has_security_group(&names, vpc)
            .await
            .map_err(|error| ungenerated(STEP, error))?;
        if exists != Some(false) {
            if exists.is_none() {
                self.warn_of_denial("DescribeSecurityGroups");
            }
            return Ok(());
        }
        let mut added = additional_security_groups(self.pool);
        added.extend(self.pool.extra_security_group.clone().map(|name| by_name(&[name], vpc)));
        match self.examples.field("securityGroups", None).and_then(Value::as_array) {
            Some(copied) => {
                added.retain(|group| !copied.contains(group));
                *groups = [copied.clone(), added].concat();
            }
            // The Machine API passes over filters that match nothing, provided something else does.
            None if !added.is_empty() => {}
            None => {
                let names = names.join(", ");
                return Err(ungenerated(
                    STEP,
                    format!("none has the Name {names}, and there is no worker set to copy from"),
                ));
            }
        }
        Ok(())
    }

    fn warn_of_denial(&mut self, action: &str) {
        let text = format!(
            "AWS denies ec2:{action}, so the installer's names are used unchecked; allow that action"
        );
        self.pass.warn("LookupDenied", text);
    }

    async fn ami(&self) -> Result<Value, Failure> {
        let cluster = self.resolver.cluster;
        if let Some(ami) = self.examples.ami().filter(|_| cluster.generation == Generation::V1alpha1) {
            return Ok(ami);
        }
        let masters =
            self.resolver.remote.machines(&format!("{TYPE_LABEL}=master")).await.map_err(|failure| {
                if failure.reason() == Some(SET_SYNC_FAILED) {
                    failure.with_reason(GENERATION_FAILED)
                } else {
                    failure
                }
            })?;
        let advice = match cluster.generation {
            Generation::V1alpha1 => "no set of the pool, worker set or master Machine names one",
            Generation::V1 => "no master Machine names one; set the pool's amiID",
        };
        masters
            .first()
            .and_then(|master| ami_of_master(cluster, master))
            .ok_or_else(|| ungenerated("choose an AMI", advice))
    }
}

fn no_subnet(cluster: &Cluster, zone: &str) -> Failure {
    let names = subnet_names(cluster, "<zone>").join(" or ");
    let cause = format!("none has the Name {names}, and no worker set is there to copy from");
    Failure::new(format!("find a subnet in {zone}"), cause).with_reason(NO_SUBNET_FOR_ZONE)
}
