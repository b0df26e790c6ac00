//! Finds what a pool's sets refer to: zones, subnets, security groups, the instance profile and the AMI.
//!
//! Hive guesses most of them from the installer's naming scheme. We check each guess in EC2 before we write
//! it. A pool that lists its zones and has all its sets therefore makes no AWS call.

mod accounts;
mod existing;
mod order;
mod subnets;

use std::collections::BTreeSet;
use std::sync::Arc;

use keelson_core::{Failure, Pass, Reconciled};
use kube::ResourceExt;
use serde_json::Value;

pub use self::accounts::{Accounts, Credentials};
use self::existing::{ExistingSets, SetField, ami_of_master, describe_source, matches_only};
use crate::api::remote::{MachineSet, TYPE_LABEL};
use crate::aws::{self, Ec2, Subnet};
use crate::reason::{GENERATION_FAILED, NO_SUBNET_FOR_ZONE, SET_SYNC_FAILED, generation_failure, invalid};
use crate::remote::Remote;
use crate::sets::provider_spec::{additional_security_groups, by_name, security_group_names, subnet_names};
use crate::sets::{Cluster, Generation, Pool, Resources, Rules, Size, Wanted, ZoneSubnet, generate};

/// The inputs for generating the sets of a cluster's pools.
pub struct Resolver<'a> {
    pub accounts: &'a Accounts,
    pub credentials: Credentials<'a>,
    pub cluster: &'a Cluster,
    pub remote: &'a Remote,
    pub sets: &'a [MachineSet],
    /// The names of the pool's sets, in the order of an earlier sync.
    pub known_sets: &'a [String],
    pub rules: Rules<'a>,
}

/// The subnets that have the installer's names, or `None` if the IAM policy denies the look-up.
type NamedSubnets = Option<Vec<Subnet>>;

impl Resolver<'_> {
    /// Whether the pool has machines but sets neither replicas nor autoscaling. Hive scales such a pool to 0,
    /// but the omission is most likely a mistake.
    pub fn has_machines_but_no_size(&self, pool: &Pool) -> bool {
        let existing = ExistingSets { cluster: self.cluster, pool, sets: self.sets };
        pool.has_no_size && existing.own().any(|set| set.spec.replicas != Some(0))
    }

    /// The sets that the pool should have. A pool without an instance type keeps its existing sets and gets
    /// no new ones.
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
            existing: ExistingSets { cluster: self.cluster, pool, sets: self.sets },
            pass,
            vpc: None,
        };
        resolution.wanted().await
    }
}

/// The state of the look-ups for one pool.
struct Resolution<'a, K: Reconciled> {
    resolver: &'a Resolver<'a>,
    pool: &'a Pool,
    existing: ExistingSets<'a>,
    pass: &'a mut Pass<K>,
    /// The VPC of the pool's extra security group, if it has such a group.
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
            if wanted.iter().any(is_new) {
                // The existing sets must not lose replicas to sets that will not be created.
                wanted.retain(|wanted| !is_new(wanted));
                for kept in &mut wanted {
                    kept.size = Size::ANY;
                }
            }
            return Ok(wanted);
        }
        let to_write = wanted.iter().filter(|wanted| rules.writes_provider_spec(wanted, sets));
        let zones_to_write: Vec<&str> = to_write.map(|wanted| wanted.zone.as_str()).collect();
        if zones_to_write.is_empty() {
            return Ok(wanted);
        }
        let creates = wanted.iter().any(is_new);
        if resources.ami.is_null() && creates {
            let (ami, source) = self.ami().await?;
            resources.ami = ami;
            resources.copied.push(source);
        }
        // Hive syncs such a pool without AWS credentials, and installers of that time used the guessed names.
        let has_zones = !pool.aws.zones.is_empty() || !pool.default_zones.is_empty();
        let needs_no_aws = cluster.generation == Generation::V1alpha1 && has_zones;
        if !needs_no_aws {
            self.correct_subnets(&mut resources.sites, &zones_to_write).await?;
            self.correct_security_groups(&mut resources, creates).await?;
        }
        let profile = self.existing.permissions("iamInstanceProfile").next();
        if let Some(profile) = profile.filter(|profile| *profile.value != resources.instance_profile) {
            resources.instance_profile = profile.value.clone();
            resources.copied.push(profile.describe_source("instance profile"));
        }
        generate(cluster, pool, &resources)
    }

    async fn ec2(&self) -> Result<Arc<Ec2>, Failure> {
        let Resolver { accounts, credentials, cluster, .. } = self.resolver;
        accounts.ec2(self.pass, *credentials, &cluster.region).await
    }

    async fn sites(&mut self) -> Result<Vec<ZoneSubnet>, Failure> {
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
            if pool.aws.zones.is_empty() { self.unlisted_zones().await? } else { pool.aws.zones.clone() };
        Ok(zones.iter().map(|zone| ZoneSubnet::guessed(self.resolver.cluster, zone)).collect())
    }

    /// The zones of a pool that lists none. A zone that has a set always stays, so that no reply from EC2 can
    /// remove a set.
    async fn unlisted_zones(&mut self) -> Result<Vec<String>, Failure> {
        let present = self.existing.own().filter_map(|set| self.existing.zone_of(set));
        let mut zones: BTreeSet<String> = present.map(String::from).collect();
        if self.pool.default_zones.is_empty() {
            zones.extend(self.discover_zones(&zones).await?);
        }
        zones.extend(self.pool.default_zones.iter().cloned());
        if zones.is_empty() {
            return Err(no_subnet(self.resolver.cluster, "any zone"));
        }
        Ok(order::arrange(zones, &self.existing, self.resolver.known_sets))
    }

    /// The region's other zones in which the cluster has a subnet.
    async fn discover_zones(&mut self, present: &BTreeSet<String>) -> Result<Vec<String>, Failure> {
        let offered = self
            .ec2()
            .await?
            .zones()
            .await
            .map_err(|error| generation_failure("discover the zones", error))?;
        let mut further: Vec<&str> =
            offered.iter().filter(|zone| !present.contains(*zone)).map(String::as_str).collect();
        if !further.is_empty() {
            let named = self.named_subnets(&further).await?;
            // A pool that has sets must not move replicas to a zone whose subnet is an unchecked guess.
            let needs_existing_subnet = named.is_none() && !present.is_empty();
            further.retain(|zone| {
                self.site(zone, &named).is_some()
                    && !(needs_existing_subnet && self.existing.subnets(zone).next().is_none())
            });
        }
        Ok(further.into_iter().map(String::from).collect())
    }

    async fn named_subnets(&mut self, zones: &[&str]) -> Result<NamedSubnets, Failure> {
        let names: Vec<_> = zones.iter().flat_map(|zone| subnet_names(self.resolver.cluster, zone)).collect();
        let named = self.ec2().await?.subnets_named(&names).await;
        let named = named.map_err(|error| generation_failure("look up the cluster's subnets", error))?;
        if named.is_none() {
            self.warn_of_denial("DescribeSubnets");
        }
        Ok(named)
    }

    /// The subnet for a zone: the guessed name if EC2 has it, or else the subnet of a worker set in the zone.
    /// An existing set keeps its subnet unless a better subnet is found.
    fn site(&self, zone: &str, named: &NamedSubnets) -> Option<ZoneSubnet> {
        let names = subnet_names(self.resolver.cluster, zone);
        let fits = |subnet: &Subnet| {
            subnet.zone == zone && subnet.tags.get("Name").is_some_and(|name| names.contains(name))
        };
        let present = self.existing.own_values("subnet", Some(zone)).next();
        let guessed = ZoneSubnet::guessed(self.resolver.cluster, zone);
        let copy = |field: SetField| ZoneSubnet {
            zone: zone.into(),
            subnet: field.value.clone(),
            copied: Some(field.describe_source("subnet")),
        };
        match named {
            None => Some(present.map_or(guessed, copy)),
            Some(subnets) if subnets.iter().any(fits) => Some(guessed),
            Some(_) => {
                let mut existing = self.existing.subnets(zone);
                existing.find(|subnet| !matches_only(subnet.value, &names)).or(present).map(copy)
            }
        }
    }

    async fn correct_subnets(&mut self, sites: &mut [ZoneSubnet], zones: &[&str]) -> Result<(), Failure> {
        if !self.pool.aws.subnets.is_empty() {
            return Ok(());
        }
        let named = self.named_subnets(zones).await?;
        for site in sites.iter_mut().filter(|site| zones.contains(&site.zone.as_str())) {
            *site =
                self.site(&site.zone, &named).ok_or_else(|| no_subnet(self.resolver.cluster, &site.zone))?;
        }
        Ok(())
    }

    async fn correct_security_groups(
        &mut self,
        resources: &mut Resources,
        creates: bool,
    ) -> Result<(), Failure> {
        const ATTEMPT: &str = "find the workers' security groups";
        let (names, vpc) = (security_group_names(self.resolver.cluster), self.vpc.clone());
        let vpc = vpc.as_deref();
        let exists = self
            .ec2()
            .await?
            .has_security_group(&names, vpc)
            .await
            .map_err(|error| generation_failure(ATTEMPT, error))?;
        if exists.is_none() {
            self.warn_of_denial("DescribeSecurityGroups");
        }
        let tried: Vec<_> = names.iter().chain(&self.pool.extra_security_group).cloned().collect();
        let is_guess = |group: &Value| matches_only(group, &tried);
        let present = self.existing.own_values("securityGroups", None).next();
        let present_groups = present.and_then(|field| field.value.as_array());
        // An unchecked guess must not replace groups that the pool's machines already work with.
        if exists.unwrap_or_else(|| present_groups.is_none_or(|groups| groups.iter().any(is_guess))) {
            return Ok(());
        }
        let mut added = additional_security_groups(self.pool);
        added.extend(self.pool.extra_security_group.clone().map(|name| by_name(&[name], vpc)));
        // The pool's existing sets may keep their groups, but a new set does not copy them.
        let existing = self.existing.permissions("securityGroups").chain(present.filter(|_| !creates));
        let mut existing = existing.filter_map(|field| Some((field, field.value.as_array()?)));
        match existing.find(|(_, groups)| !groups.iter().all(is_guess)) {
            Some((field, groups)) => {
                added.retain(|group| !groups.contains(group));
                resources.security_groups = [groups.clone(), added].concat();
                resources.copied.push(field.describe_source("security groups"));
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

    fn warn_of_denial(&mut self, action: &str) {
        let text = format!(
            "AWS denies ec2:{action}, so the installer's names are used unchecked; allow that action"
        );
        self.pass.emit_warning("LookupDenied", text);
    }

    /// The AMI for new sets, and a text that says where it is from.
    async fn ami(&self) -> Result<(Value, String), Failure> {
        let cluster = self.resolver.cluster;
        if let Some(ami) = self.existing.ami().filter(|_| cluster.generation == Generation::V1alpha1) {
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
            .and_then(|master| {
                let ami = ami_of_master(cluster, master)?;
                let source = describe_source("AMI", &ami, &format!("Machine {}", master.name_any()));
                Some((ami, source))
            })
            .ok_or_else(|| generation_failure("choose an AMI", advice))
    }
}

fn no_subnet(cluster: &Cluster, zone: &str) -> Failure {
    let names = subnet_names(cluster, "<zone>").join(" or ");
    let cause = format!("none has the Name {names}, and no worker set there has another to copy");
    Failure::new(format!("find a subnet in {zone}"), cause).with_reason(NO_SUBNET_FOR_ZONE)
}
