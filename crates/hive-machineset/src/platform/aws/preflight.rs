//! Checks in EC2 that what a pool's machines need exists, and fits together.

use std::collections::{BTreeMap, BTreeSet};

use keelson_cloud::{did_you_mean, excerpt, not_found};
use keelson_core::{Failure, Pass, PreflightReport, Reconciled};

use super::needs::Needs;
use crate::api::platform::AwsCluster;
use crate::aws::{Ec2, Error, Found, ResourceKind, Selector};
use crate::platform::accounts::{Accounts, Credentials};
use crate::platform::zones::report_unoffered;
use crate::reason::generation_failure;

const MAX_LIST_LENGTH: usize = 500;

pub async fn check_needs<K: Reconciled>(
    pass: &Pass<K>,
    accounts: &Accounts,
    cluster: &AwsCluster,
    needs: &Needs,
    report: &mut PreflightReport,
) -> Result<(), Failure> {
    let (credentials, region) = (Credentials::of(cluster), cluster.region.as_str());
    if !accounts.has_identity(credentials) {
        report.not_checked("its names in EC2", "the ClusterDeployment names no credentials");
        return Ok(());
    }
    let ec2 = accounts.ec2(pass, credentials, region).await?;
    let mut check = Check { ec2: &ec2, region, report, by_vpc: BTreeMap::new() };
    let unknown_zones = check.zones(&needs.zones).await?;
    for (name, zones) in &needs.instance_types {
        check.instance_type(name, &(zones - &unknown_zones)).await?;
    }
    for (subnet, zones) in &needs.subnets {
        check.subnet(subnet, zones).await?;
    }
    for image in &needs.images {
        check.one_of(ResourceKind::Image, std::slice::from_ref(image)).await?;
    }
    for groups in &needs.groups {
        let found = check.one_of(ResourceKind::SecurityGroup, groups).await?;
        check.note_vpcs(&found);
    }
    for group in &needs.optional_groups {
        let found = check.find(ResourceKind::SecurityGroup, group).await?;
        check.note_vpcs(&found.unwrap_or_default());
    }
    check.one_vpc();
    Ok(())
}

struct Check<'a> {
    ec2: &'a Ec2,
    region: &'a str,
    report: &'a mut PreflightReport,
    /// The IDs of the subnets and groups that were found.
    by_vpc: BTreeMap<String, BTreeSet<String>>,
}

impl Check<'_> {
    /// Returns the zones that do not exist, so that later checks do not report them again.
    async fn zones(&mut self, wanted: &BTreeSet<String>) -> Result<BTreeSet<String>, Failure> {
        let reply = self.ec2.zones_of_all_types().await;
        let Some(offered) = self.unless_denied(reply, "its zones", "DescribeAvailabilityZones")? else {
            return Ok(BTreeSet::new());
        };
        report_unoffered(wanted, &format!("the region {}", self.region), &offered, self.report);
        Ok(wanted.iter().filter(|zone| !offered.contains(zone)).cloned().collect())
    }

    async fn instance_type(&mut self, name: &str, zones: &BTreeSet<String>) -> Result<(), Failure> {
        let reply = self.ec2.zones_offering(name).await;
        let Some(offering) =
            self.unless_denied(reply, "its instance type", "DescribeInstanceTypeOfferings")?
        else {
            return Ok(());
        };
        if offering.is_empty() {
            let existing = self.ec2.instance_types().await.unwrap_or_default();
            self.report.problem(not_found("instance type", name, existing));
        } else if !zones.is_subset(&offering) {
            let (lacking, offering) = (list(zones - &offering), list(offering));
            self.report
                .problem(format!("the instance type {name} is not offered in {lacking}, only in {offering}"));
        }
        Ok(())
    }

    async fn subnet(&mut self, selector: &Selector, zones: &BTreeSet<String>) -> Result<(), Failure> {
        let mut found = self.one_of(ResourceKind::Subnet, std::slice::from_ref(selector)).await?;
        let actual: BTreeSet<_> = found.iter().map(|subnet| subnet.zone.clone()).collect();
        for zone in zones.difference(&actual).filter(|_| !actual.is_empty()) {
            let actual = list(actual.clone());
            self.report.problem(format!("the subnet {selector} is in {actual}, but its set is in {zone}"));
        }
        // The Machine API applies a filter only within the set's zone.
        found.retain(|subnet| zones.is_empty() || zones.contains(&subnet.zone));
        self.note_vpcs(&found);
        Ok(())
    }

    /// What the selectors match. It is a problem if none matches anything.
    async fn one_of(&mut self, kind: ResourceKind, selectors: &[Selector]) -> Result<Vec<Found>, Failure> {
        let mut all = Vec::new();
        for selector in selectors {
            let Some(found) = self.find(kind, selector).await? else { return Ok(all) };
            all.extend(found);
        }
        if let ([first, ..], []) = (selectors, all.as_slice()) {
            let sought: Vec<_> = selectors.iter().map(Selector::to_string).collect();
            let (sought, nearest) =
                (excerpt(&sought.join(" or "), MAX_LIST_LENGTH), self.nearest(kind, first).await);
            self.report.problem(format!("found no {} {sought}{nearest}", kind.noun()));
        }
        Ok(all)
    }

    async fn nearest(&self, kind: ResourceKind, selector: &Selector) -> String {
        // A region has far too many public images to list.
        if kind == ResourceKind::Image {
            return format!(" that is available to the account in {}", self.region);
        }
        let existing = self.ec2.find(kind, &Selector::Filters(Vec::new())).await.unwrap_or_default();
        match (selector, selector.name()) {
            (Selector::Id(id), _) => did_you_mean(id, existing.iter().map(|found| &found.id)),
            (_, Some(name)) => did_you_mean(name, existing.iter().filter_map(|found| found.name.as_ref())),
            (_, None) => String::new(),
        }
    }

    async fn find(&mut self, kind: ResourceKind, selector: &Selector) -> Result<Option<Vec<Found>>, Failure> {
        let reply = self.ec2.find(kind, selector).await;
        self.unless_denied(reply, &format!("its {}s", kind.noun()), kind.action())
    }

    fn note_vpcs(&mut self, found: &[Found]) {
        for Found { id, vpc, .. } in found {
            self.by_vpc.entry(vpc.clone()).or_default().insert(id.clone());
        }
    }

    fn one_vpc(self) {
        if self.by_vpc.len() > 1 {
            let parts: Vec<_> =
                self.by_vpc.into_iter().map(|(vpc, ids)| format!("{vpc} has {}", list(ids))).collect();
            self.report
                .problem(format!("its subnets and security groups are not in one VPC: {}", parts.join("; ")));
        }
    }

    /// The reply to a call. If the IAM policy denies it, `what` is listed as not checked.
    fn unless_denied<T>(
        &mut self,
        reply: Result<T, Error>,
        what: &str,
        action: &str,
    ) -> Result<Option<T>, Failure> {
        match reply {
            Err(error) if error.is_denial() => {
                self.report.not_checked(what, format!("AWS denies ec2:{action}"));
                Ok(None)
            }
            reply => reply.map(Some).map_err(|error| generation_failure(format!("check {what}"), error)),
        }
    }
}

fn list(names: BTreeSet<String>) -> String {
    excerpt(&Vec::from_iter(names).join(", "), MAX_LIST_LENGTH)
}
