//! The four read-only EC2 calls that the running controller makes.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{self, Filter};
use keelson_cloud::TtlCache;
use tracing::debug;

use super::Error;
use super::catalogue::Catalogue;
use super::reporter::Reporter;

const MAX_PAGES: usize = 100;

/// A client for one identity and region.
pub struct Ec2 {
    pub(super) client: Client,
    pub(super) region: String,
    pub(super) catalogue: Catalogue,
    zones: TtlCache<(), Vec<String>>,
    subnets_by_id: TtlCache<Vec<String>, Vec<Subnet>>,
    subnets_by_name: TtlCache<Vec<String>, Option<Vec<Subnet>>>,
    route_tables: TtlCache<String, Vec<RouteTable>>,
    security_groups: TtlCache<(Vec<String>, Option<String>), Option<bool>>,
}

#[derive(Clone, Debug, Default)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub vpc: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    pub is_main: bool,
    pub subnets: Vec<String>,
    pub has_internet_gateway: bool,
}

impl Ec2 {
    pub(super) fn new(client: Client, region: &str, ttl: Duration) -> Self {
        Self {
            client,
            region: region.into(),
            catalogue: Catalogue::new(ttl),
            zones: TtlCache::new(ttl),
            subnets_by_id: TtlCache::new(ttl),
            subnets_by_name: TtlCache::new(ttl),
            route_tables: TtlCache::new(ttl),
            security_groups: TtlCache::new(ttl),
        }
    }

    /// The region's availability zones, without Local and Wavelength Zones. An empty reply is an error. Zones
    /// are not filtered by state, because an outage must not remove a zone's MachineSet.
    pub async fn zones(&self) -> Result<Vec<String>, Error> {
        let ask = async {
            debug!(region = self.region, "DescribeAvailabilityZones");
            let request = (self.client.describe_availability_zones())
                .filters(filter("region-name", [&self.region]))
                .filters(filter("zone-type", ["availability-zone"]))
                .customize()
                .interceptor(Reporter::default());
            let listed = Box::pin(request.send()).await?.availability_zones.unwrap_or_default();
            let zones: Vec<String> = listed.into_iter().filter_map(|zone| zone.zone_name).collect();
            if zones.is_empty() { Err(Error::NoZones) } else { Ok(zones) }
        };
        self.zones.get((), ask).await
    }

    /// The subnets with these IDs, in any order. `ids` must not be empty, because EC2 would return every
    /// subnet.
    pub async fn subnets(&self, ids: &[String]) -> Result<Vec<Subnet>, Error> {
        self.subnets_by_id.get(ids.to_vec(), self.describe_subnets(Some(ids.to_vec()), None)).await
    }

    /// The subnets with one of these Name tags, or `None` if the IAM policy denies the call.
    pub async fn subnets_named(&self, names: &[String]) -> Result<Option<Vec<Subnet>>, Error> {
        let ask =
            async { unless_denied(self.describe_subnets(None, Some(vec![filter("tag:Name", names)])).await) };
        self.subnets_by_name.get(names.to_vec(), ask).await
    }

    pub(super) async fn describe_subnets(
        &self,
        ids: Option<Vec<String>>,
        filters: Option<Vec<Filter>>,
    ) -> Result<Vec<Subnet>, Error> {
        debug!(region = self.region, "DescribeSubnets");
        let request = self.client.describe_subnets().set_subnet_ids(ids).set_filters(filters);
        let subnets = pages(|token| {
            let request = request.clone().set_next_token(token).customize().interceptor(Reporter::default());
            async { Ok(request.send().await.map(|page| (page.subnets, page.next_token))?) }
        });
        Ok(subnets.await?.into_iter().map(Subnet::from).collect())
    }

    pub async fn route_tables(&self, vpc: &str) -> Result<Vec<RouteTable>, Error> {
        let ask = async {
            debug!(region = self.region, "DescribeRouteTables");
            let request = self.client.describe_route_tables().filters(filter("vpc-id", [vpc]));
            let tables = pages(|token| {
                let request =
                    request.clone().set_next_token(token).customize().interceptor(Reporter::default());
                async { Ok(request.send().await.map(|page| (page.route_tables, page.next_token))?) }
            });
            Ok(tables.await?.iter().map(RouteTable::from).collect())
        };
        self.route_tables.get(vpc.into(), ask).await
    }

    /// Whether any security group has one of these Name tags, or `None` if the IAM policy denies the call.
    pub async fn has_security_group(
        &self,
        names: &[String],
        vpc: Option<&str>,
    ) -> Result<Option<bool>, Error> {
        let ask = async {
            let filters =
                [filter("tag:Name", names)].into_iter().chain(vpc.map(|vpc| filter("vpc-id", [vpc])));
            let groups = self.describe_security_groups(Some(filters.collect())).await;
            unless_denied(groups.map(|groups| !groups.is_empty()))
        };
        self.security_groups.get((names.to_vec(), vpc.map(String::from)), ask).await
    }

    pub(super) async fn describe_security_groups(
        &self,
        filters: Option<Vec<Filter>>,
    ) -> Result<Vec<types::SecurityGroup>, Error> {
        debug!(region = self.region, "DescribeSecurityGroups");
        let request = self.client.describe_security_groups().set_filters(filters);
        pages(|token| {
            let request = request.clone().set_next_token(token).customize().interceptor(Reporter::default());
            async { Ok(request.send().await.map(|page| (page.security_groups, page.next_token))?) }
        })
        .await
    }
}

pub(super) fn filter(name: &str, values: impl IntoIterator<Item: Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

fn unless_denied<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.is_denial() => Ok(None),
        answer => answer.map(Some),
    }
}

/// Fetches every page. The SDK's paginators are not used, because they have no page limit.
pub(super) async fn pages<T, Page>(fetch: impl Fn(Option<String>) -> Page) -> Result<Vec<T>, Error>
where
    Page: Future<Output = Result<(Option<Vec<T>>, Option<String>), Error>>,
{
    let (mut all, mut token) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let (mut items, mut next) = Box::pin(fetch(token.clone())).await?;
        // A page that is wrongly empty would give a new set another subnet for good, or leave a zone out. So
        // an empty page is believed only the second time.
        if items.as_ref().is_none_or(Vec::is_empty) {
            (items, next) = Box::pin(fetch(token)).await?;
        }
        all.extend(items.unwrap_or_default());
        token = next.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(all);
        }
    }
    Err(Error::TooManyPages(MAX_PAGES))
}

impl From<types::Subnet> for Subnet {
    fn from(subnet: types::Subnet) -> Self {
        let tags = subnet
            .tags
            .into_iter()
            .flatten()
            .filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
        Self {
            id: subnet.subnet_id.unwrap_or_default(),
            zone: subnet.availability_zone.unwrap_or_default(),
            vpc: subnet.vpc_id.unwrap_or_default(),
            tags: tags.collect(),
        }
    }
}

impl From<&types::RouteTable> for RouteTable {
    fn from(table: &types::RouteTable) -> Self {
        let mut gateways = table.routes().iter().filter_map(types::Route::gateway_id);
        Self {
            is_main: table.associations().iter().any(|association| association.main == Some(true)),
            subnets: table
                .associations()
                .iter()
                .filter_map(|association| association.subnet_id.clone())
                .collect(),
            has_internet_gateway: gateways.any(|gateway| gateway.starts_with("igw")),
        }
    }
}
