//! Checks a machine's plan, operating system and location against what Equinix Metal offers.

use std::sync::Arc;

use keelson_cloud::not_found;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Failure, PreflightReport};
use tokio::sync::OnceCell;

use crate::api::{PacketMachineSpec, non_blank_field};
use crate::metal::{self, Location, Metal, OperatingSystem, Plan, Site};

/// The location that lets Equinix Metal choose.
const ANYWHERE: &str = "any";

/// A list that is read when it is first needed. A failure is kept too, so that it is not repeated for each
/// template.
type Listed<T> = OnceCell<Result<Vec<T>, Failure>>;

/// The catalogues, as one run of `plan` or `doctor` sees them.
pub struct Offers {
    metal: Arc<Metal>,
    plans: Listed<Plan>,
    systems: Listed<OperatingSystem>,
    metros: Listed<Site>,
    facilities: Listed<Site>,
}

impl Offers {
    pub fn new(metal: Arc<Metal>) -> Self {
        Self {
            metal,
            plans: Listed::new(),
            systems: Listed::new(),
            metros: Listed::new(),
            facilities: Listed::new(),
        }
    }

    pub(super) async fn check(
        &self,
        spec: &PacketMachineSpec,
        location: Option<&Location>,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let plans = once(&self.plans, "plans", self.metal.plans()).await?;
        let plan = report.passed(find("plan", spec.machine_type.trim(), plans, |it| (&it.slug, &it.id)));
        let systems = once(&self.systems, "operating systems", self.metal.operating_systems()).await?;
        let system =
            report.passed(find("operating system", spec.os.trim(), systems, |it| (&it.slug, &it.id)));
        // An empty list does not say what goes together.
        if let (Some(plan), Some(OperatingSystem { slug, provisionable_on, .. })) = (plan, system)
            && !provisionable_on.is_empty()
            && !provisionable_on.contains(&plan.slug)
        {
            report.problem(format!("the operating system {slug} does not run on the plan {}", plan.slug));
        }
        // Reserved hardware stays usable where its plan is no longer sold.
        let on_demand = plan.filter(|_| non_blank_field(spec.hardware_reservation_id.as_ref()).is_none());
        match location {
            Some(location) => self.check_location(location, on_demand, report).await,
            None => Ok(()),
        }
    }

    async fn check_location(
        &self,
        location: &Location,
        plan: Option<&Plan>,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let (noun, code, sites, links) = match location {
            Location::Metro(code) | Location::Facility([code]) if code == ANYWHERE => return Ok(()),
            Location::Metro(code) => {
                let metros = once(&self.metros, "metros", self.metal.metros()).await?;
                ("metro", code, metros, plan.map(|plan| &plan.available_in_metros))
            }
            Location::Facility([code]) => {
                let facilities = once(&self.facilities, "facilities", self.metal.facilities()).await?;
                ("facility", code, facilities, plan.map(|plan| &plan.available_in))
            }
        };
        let site = report.passed(find(noun, &code.to_lowercase(), sites, |it| (&it.code, &it.id)));
        let (Some(site), Some(plan), Some(links)) = (site, plan, links) else { return Ok(()) };
        let offering = sites.iter().filter(|site| links.iter().any(|link| link.leads_to(site)));
        let codes: Vec<_> = offering.map(|site| site.code.as_str()).collect();
        if !codes.is_empty() && !codes.contains(&site.code.as_str()) {
            let (slug, codes) = (&plan.slug, codes.join(", "));
            report.problem(format!("the plan {slug} is not offered in {location}, but only in {codes}"));
        }
        Ok(())
    }
}

async fn once<'a, T>(
    cell: &'a Listed<T>,
    what: &str,
    list: impl Future<Output = Result<Vec<T>, metal::Error>>,
) -> Result<&'a [T], Failure> {
    let listed = cell.get_or_init(|| async { list.await.attempt(format!("list the {what}")) }).await;
    listed.as_deref().map_err(Failure::clone)
}

/// A device request may give an item's name or its ID. `keys` returns both.
fn find<'a, T>(
    noun: &str,
    sought: &str,
    items: &'a [T],
    keys: fn(&T) -> (&String, &String),
) -> Result<&'a T, String> {
    let is_sought = |item: &&T| !sought.is_empty() && (keys(item).0 == sought || keys(item).1 == sought);
    items.iter().find(is_sought).ok_or_else(|| not_found(noun, sought, items.iter().map(|item| keys(item).0)))
}
