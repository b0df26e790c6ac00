//! The read-only EC2 calls that only the preflight makes.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use aws_sdk_ec2::types::{Filter, ImageState, InstanceTypeOffering, LocationType};
use keelson_cloud::TtlCache;
use tracing::debug;

use super::ec2::{filter, pages};
use super::reporter::Reporter;
use super::{Ec2, Error};

const NAME_FILTER: &str = "tag:Name";

/// The cached replies. Most pools of an account ask the same questions.
pub(super) struct Catalogue {
    zones: TtlCache<(), Vec<String>>,
    instance_types: TtlCache<(), Vec<String>>,
    zones_by_type: TtlCache<String, BTreeSet<String>>,
    found: TtlCache<(ResourceKind, Selector), Vec<Found>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Subnet,
    SecurityGroup,
    Image,
}

/// How a providerSpec refers to resources.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Selector {
    Id(String),
    /// The name and the values of each filter. Without any, everything matches.
    Filters(Vec<(String, Vec<String>)>),
}

/// A resource of any kind. A field that its kind lacks is empty.
#[derive(Clone, Default)]
pub struct Found {
    pub id: String,
    pub name: Option<String>,
    pub vpc: String,
    pub zone: String,
}

impl Catalogue {
    pub fn new(ttl: Duration) -> Self {
        Self {
            zones: TtlCache::new(ttl),
            instance_types: TtlCache::new(ttl),
            zones_by_type: TtlCache::new(ttl),
            found: TtlCache::new(ttl),
        }
    }
}

impl ResourceKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Subnet => "subnet",
            Self::SecurityGroup => "security group",
            Self::Image => "image",
        }
    }

    /// The IAM action that finds resources of this kind.
    pub fn action(self) -> &'static str {
        match self {
            Self::Subnet => "DescribeSubnets",
            Self::SecurityGroup => "DescribeSecurityGroups",
            Self::Image => "DescribeImages",
        }
    }
}

impl Selector {
    /// The first Name tag that it asks for.
    pub fn name(&self) -> Option<&String> {
        let Self::Filters(filters) = self else { return None };
        filters.iter().find(|(name, _)| name == NAME_FILTER)?.1.first()
    }

    /// An ID becomes the filter `id_filter`, so that an unknown ID gives an empty list and not an error.
    fn filters(&self, id_filter: &str) -> Option<Vec<Filter>> {
        match self {
            Self::Id(id) => Some(vec![filter(id_filter, [id])]),
            Self::Filters(filters) if filters.is_empty() => None,
            Self::Filters(filters) => {
                Some(filters.iter().map(|(name, values)| filter(name, values)).collect())
            }
        }
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "{id:?}"),
            Self::Filters(filters) => {
                let parts: Vec<_> =
                    filters.iter().map(|(name, values)| format!("{name} in {values:?}")).collect();
                write!(f, "with {}", parts.join(" and "))
            }
        }
    }
}

impl Ec2 {
    /// The region's zones, with the Local and Wavelength Zones that the account has opted in to.
    pub async fn zones_of_all_types(&self) -> Result<Vec<String>, Error> {
        let ask = async {
            debug!(region = self.region, "DescribeAvailabilityZones");
            let request =
                self.client.describe_availability_zones().customize().interceptor(Reporter::default());
            let listed = Box::pin(request.send()).await?.availability_zones.unwrap_or_default();
            let zones: Vec<String> = listed.into_iter().filter_map(|zone| zone.zone_name).collect();
            if zones.is_empty() { Err(Error::NoZones) } else { Ok(zones) }
        };
        self.catalogue.zones.get((), ask).await
    }

    /// The zones that offer an instance type. There are none if the region has no such type.
    pub async fn zones_offering(&self, instance_type: &str) -> Result<BTreeSet<String>, Error> {
        let ask = async {
            let filters = Some(vec![filter("instance-type", [instance_type])]);
            let offerings = self.describe_offerings(LocationType::AvailabilityZone, filters).await?;
            Ok(offerings.into_iter().filter_map(|offering| offering.location).collect())
        };
        self.catalogue.zones_by_type.get(instance_type.into(), ask).await
    }

    /// All instance types of the region.
    pub async fn instance_types(&self) -> Result<Vec<String>, Error> {
        let ask = async {
            let offerings = self.describe_offerings(LocationType::Region, None).await?;
            Ok(offerings.into_iter().filter_map(|it| Some(it.instance_type?.as_str().to_owned())).collect())
        };
        self.catalogue.instance_types.get((), ask).await
    }

    async fn describe_offerings(
        &self,
        location: LocationType,
        filters: Option<Vec<Filter>>,
    ) -> Result<Vec<InstanceTypeOffering>, Error> {
        debug!(region = self.region, "DescribeInstanceTypeOfferings");
        let request =
            self.client.describe_instance_type_offerings().location_type(location).set_filters(filters);
        pages(|token| {
            let request = request.clone().set_next_token(token).customize().interceptor(Reporter::default());
            async { Ok(request.send().await.map(|page| (page.instance_type_offerings, page.next_token))?) }
        })
        .await
    }

    /// The resources that a selector matches.
    pub async fn find(&self, kind: ResourceKind, selector: &Selector) -> Result<Vec<Found>, Error> {
        let ask = async {
            match kind {
                ResourceKind::Subnet => self.find_subnets(selector).await,
                ResourceKind::SecurityGroup => self.find_security_groups(selector).await,
                ResourceKind::Image => self.find_images(selector).await,
            }
        };
        self.catalogue.found.get((kind, selector.clone()), Box::pin(ask)).await
    }

    async fn find_subnets(&self, selector: &Selector) -> Result<Vec<Found>, Error> {
        let subnets = self.describe_subnets(None, selector.filters("subnet-id")).await?.into_iter();
        Ok(subnets
            .map(|mut it| Found { id: it.id, name: it.tags.remove("Name"), vpc: it.vpc, zone: it.zone })
            .collect())
    }

    async fn find_security_groups(&self, selector: &Selector) -> Result<Vec<Found>, Error> {
        let groups = self.describe_security_groups(selector.filters("group-id")).await?.into_iter();
        let found = groups.map(|group| Found {
            name: group.tags().iter().find(|tag| tag.key() == Some("Name")).and_then(|tag| tag.value.clone()),
            id: group.group_id.unwrap_or_default(),
            vpc: group.vpc_id.unwrap_or_default(),
            ..Found::default()
        });
        Ok(found.collect())
    }

    /// A deprecated image still starts machines, so it counts. One that is pending or has failed does not.
    async fn find_images(&self, selector: &Selector) -> Result<Vec<Found>, Error> {
        debug!(region = self.region, "DescribeImages");
        let request = self.client.describe_images().include_deprecated(true);
        // A filter makes EC2 search all public images, which is far slower than asking for an ID.
        let request = match selector {
            Selector::Id(id) => request.image_ids(id),
            Selector::Filters(_) => request.set_filters(selector.filters("image-id")),
        };
        let images = pages(|token| {
            let request = request.clone().set_next_token(token).customize().interceptor(Reporter::default());
            async { Ok(request.send().await.map(|page| (page.images, page.next_token))?) }
        });
        let images = images
            .await
            .or_else(|error| if error.is_unknown_image() { Ok(Vec::new()) } else { Err(error) })?;
        let available = images.into_iter().filter(|image| image.state == Some(ImageState::Available));
        Ok(available
            .map(|image| Found { id: image.image_id.unwrap_or_default(), ..Found::default() })
            .collect())
    }
}
