//! Accounts, and the networks that an installer or an administrator has made in them.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use anyhow::{Result, ensure};

use super::moto::Moto;
use super::{REGION, xml};

static ACCOUNTS: AtomicU64 = AtomicU64::new(100_000_000_000);

/// An AWS account, which sees no other's resources. What is done through it is not among the calls.
#[derive(Clone)]
pub struct Account {
    /// Its twelve digits.
    pub id: String,
    moto: Moto,
}

/// A VPC in [`REGION`]. Its main route table leads to no gateway.
pub struct Vpc {
    /// Such as `vpc-1a2b`.
    pub id: String,
    account: Account,
    subnets: AtomicU8,
}

impl Account {
    pub(super) fn new(moto: &Moto) -> Self {
        Self { id: ACCOUNTS.fetch_add(1, Ordering::Relaxed).to_string(), moto: moto.clone() }
    }

    /// Makes a VPC with nothing in it.
    pub async fn vpc(&self) -> Result<Vpc> {
        let id = self.create("CreateVpc", &[("CidrBlock", "10.0.0.0/16")], "vpcId").await?;
        Ok(Vpc { id, account: self.clone(), subnets: AtomicU8::new(0) })
    }

    async fn create(&self, action: &str, parameters: &[(&str, &str)], id: &str) -> Result<String> {
        Ok(xml::text(&self.call(action, parameters).await?, id)?.to_owned())
    }

    async fn call(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", "2016-11-15")].iter().chain(parameters))
            .finish();
        let authorization = format!("AWS4-HMAC-SHA256 Credential=admin/20200101/{REGION}/ec2/aws4_request,");
        let (code, reply) = self.moto.post(&authorization, Some(&self.id), form).await?;
        ensure!(code == 200, "moto answered {action} with {code}: {reply}");
        Ok(reply)
    }
}

impl Vpc {
    /// Makes a subnet with this `Name` tag in the zone of this letter, and returns its ID.
    pub async fn subnet(&self, zone: &str, name: &str) -> Result<String> {
        let block = format!("10.0.{}.0/24", self.subnets.fetch_add(1, Ordering::Relaxed));
        let zone = format!("{REGION}{zone}");
        let parameters = [("VpcId", &*self.id), ("CidrBlock", &block), ("AvailabilityZone", &zone)];
        let id = self.account.create("CreateSubnet", &parameters, "subnetId").await?;
        self.tag(&id, "Name", name).await.map(|()| id)
    }

    /// Makes a security group with this `Name` tag, and returns its ID.
    pub async fn security_group(&self, name: &str) -> Result<String> {
        let parameters = [("VpcId", &*self.id), ("GroupName", name), ("GroupDescription", name)];
        let id = self.account.create("CreateSecurityGroup", &parameters, "groupId").await?;
        self.tag(&id, "Name", name).await.map(|()| id)
    }

    /// Tags a resource.
    pub async fn tag(&self, resource: &str, key: &str, value: &str) -> Result<()> {
        let parameters = [("ResourceId.1", resource), ("Tag.1.Key", key), ("Tag.1.Value", value)];
        self.account.call("CreateTags", &parameters).await.map(drop)
    }

    /// Gives these subnets a route table that leads to a new internet gateway. A VPC can have only one.
    pub async fn open_to_the_internet(&self, subnets: &[&str]) -> Result<()> {
        let (account, vpc) = (&self.account, ("VpcId", &*self.id));
        let gateway = account.create("CreateInternetGateway", &[], "internetGatewayId").await?;
        account.call("AttachInternetGateway", &[vpc, ("InternetGatewayId", &gateway)]).await?;
        let table = account.create("CreateRouteTable", &[vpc], "routeTableId").await?;
        let table = ("RouteTableId", &*table);
        let route = [table, ("DestinationCidrBlock", "0.0.0.0/0"), ("GatewayId", &gateway)];
        account.call("CreateRoute", &route).await?;
        for subnet in subnets {
            account.call("AssociateRouteTable", &[table, ("SubnetId", subnet)]).await?;
        }
        Ok(())
    }
}
