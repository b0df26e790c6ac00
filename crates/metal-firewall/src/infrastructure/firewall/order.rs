//! Builds and sends the request for a new firewall. The whole request is validated and prepared before an old
//! firewall is touched.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use keelson_core::cloud::{self, CloudAttempt};
use keelson_core::{Change, CreatePermit, Creator, Ensured, Error, Failure, Result};

use super::decision::successor_tag;
use super::drift::Drift;
use super::machines::{FirewallLocator, Selection, entry_of};
use super::{access, changes, ignition};
use crate::api::Infrastructure;
use crate::gardener::{Pass, code};
use crate::infrastructure::failure::with_code;
use crate::infrastructure::inventory::Inventory;
use crate::infrastructure::network;
use crate::infrastructure::shoot::Shoot;
use crate::metal::{self, Firewall, Image, Network, NewFirewall};

const ATTEMPT: &str = "allocate a firewall";

pub struct Order<'a> {
    shoot: &'a Shoot<'a>,
    networks: Vec<String>,
    ssh_key: Option<String>,
    user_data: String,
}

/// How a new firewall relates to the previous one.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    First,
    /// The given firewall keeps serving until the new one is ready.
    SuccessorOf(&'a Firewall, &'a Drift),
    /// The given firewall has been freed. In a dry run it still exists.
    InPlaceOf(&'a Firewall, &'a Drift),
}

/// The job of allocating a firewall.
struct Allocate<'a> {
    request: NewFirewall<'a>,
    change: Change,
}

impl<'a> Order<'a> {
    pub async fn prepare(pass: &mut Pass, shoot: &'a Shoot<'a>, nodes: IpNet) -> Result<Self> {
        pass.ensure_no_pending_intent()?;
        let ssh_key = ssh_key(pass.object().spec.ssh_public_key.as_deref())?;
        check_catalogue(shoot).await?;
        let mut networks = vec![network::id_by_cidr(shoot, nodes).await?];
        for id in &shoot.firewall.networks {
            if !networks.contains(id) {
                networks.push(id.clone());
            }
        }
        let user_data = ignition::render(&access::kubeconfig(pass, shoot.cluster).await?);
        Ok(Self { shoot, networks, ssh_key, user_data })
    }

    /// Sends the request once.
    pub async fn place(self, pass: &mut Pass, role: Role<'a>) -> Result<Firewall> {
        let Shoot { owner, firewall: config, .. } = self.shoot;
        let partition = &owner.partition;
        let (selection, succeeds, replaced) = match role {
            Role::First => (Selection::All, None, None),
            Role::SuccessorOf(old, drift) => (Selection::Besides(old), Some(old), Some((old, drift))),
            Role::InPlaceOf(old, drift) => (Selection::Besides(old), None, Some((old, drift))),
        };
        let name = new_name(&pass.key().namespace, succeeds);
        let request = NewFirewall {
            description: format!("{name} created by Gardener"),
            project: &owner.project,
            partition,
            size: &config.size,
            image: &config.image,
            ssh_key: self.ssh_key.as_deref(),
            networks: self.networks,
            tags: [owner.cluster_tag()].into_iter().chain(succeeds.map(successor_tag)).collect(),
            user_data: self.user_data,
            name,
        };
        let change = changes::allocation(self.shoot, &request.name, replaced)
            .with_generated_name(&request.name, &changes::name_pattern(pass));
        match pass
            .ensure(&mut FirewallLocator::new(self.shoot, selection, Allocate { request, change }))
            .await?
        {
            // The reply's ID is recorded and can be read immediately, so the intent is no longer needed.
            Ensured::Created(firewall) => pass.clear_intent().await.map(|()| firewall),
            Ensured::Found { .. } | Ensured::Gone => {
                let reason = "the shoot's firewalls changed between two searches";
                Err(Error::polling(reason, self.shoot.stack.firewalls.poll_interval))
            }
        }
    }
}

impl Creator<Infrastructure> for FirewallLocator<'_, Allocate<'_>> {
    /// The request is already in the job.
    type Request = ();
    type Reply = Firewall;
    type Error = metal::Error;

    async fn prepare(&mut self, _: &mut Pass) -> Result<()> {
        Ok(())
    }

    fn target(&self, (): &()) -> String {
        self.job.request.name.clone()
    }

    fn describe(&self, (): &()) -> Change {
        self.job.change.clone()
    }

    async fn create(&self, permit: CreatePermit<'_>, (): &()) -> Result<Firewall, metal::Error> {
        self.shoot.metal.allocate_firewall(permit, &self.job.request).await
    }

    fn is_refusal(error: &metal::Error) -> bool {
        error.changed_nothing()
    }

    fn record_reply(&self, firewall: &Firewall, object: &mut Infrastructure) {
        Inventory::edit(object, |inventory| {
            inventory.resources.firewalls.push(entry_of(firewall));
            inventory.resources.firewalls.sort();
        });
    }

    fn explain(&self, _: &mut Pass, (): &(), error: &metal::Error) -> Failure {
        cloud::failure(ATTEMPT, error)
    }
}

/// Picks a random name. The `keelson/replaces` tag refers to names, so a successor must not reuse the name of
/// either of its last two predecessors.
fn new_name(cluster: &str, succeeds: Option<&Firewall>) -> String {
    loop {
        let name = format!("{cluster}-firewall-{:05x}", fastrand::u32(..0x10_0000));
        if succeeds.is_none_or(|old| old.name() != name && !old.tags.iter().any(|tag| tag.ends_with(&name))) {
            return name;
        }
    }
}

/// Decodes the SSH key. A blank key becomes `None`, because the server refuses an empty key.
pub fn ssh_key(encoded: Option<&str>) -> Result<Option<String>, Failure> {
    let encoded: String = encoded.unwrap_or_default().split_whitespace().collect();
    let key = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let key = key
        .ok_or_else(|| with_code(code::CONFIGURATION, ATTEMPT, "spec.sshPublicKey is not text in base64"))?;
    Ok(Some(key).filter(|key| !key.trim().is_empty()))
}

/// Converts the result of looking up a name from the configuration. An unknown name gets a retryable
/// configuration code.
fn look_up<T>(what: &str, name: &str, found: Result<T, metal::Error>) -> Result<T, Failure> {
    let is_unknown = found.as_ref().is_err_and(is_unknown_name);
    let found = found.attempt(format!("look up the {what} {name}"));
    found.map_err(
        |failure| if is_unknown { failure.with_reason(code::RETRYABLE_CONFIGURATION) } else { failure },
    )
}

/// Whether a look-up failed because nothing has that name.
pub fn is_unknown_name(error: &metal::Error) -> bool {
    [400, 404, 422].into_iter().any(|status| error.is_api(status))
}

pub async fn find_image(shoot: &Shoot<'_>) -> Result<Image, Failure> {
    let name = &shoot.firewall.image;
    look_up("image", name, shoot.metal.latest_image(name).await)
}

/// Checks that a firewall could be allocated with this configuration.
pub async fn check(pass: &Pass, shoot: &Shoot<'_>) -> Result<(), Failure> {
    ssh_key(pass.object().spec.ssh_public_key.as_deref())?;
    access::server(shoot.cluster)?;
    check_catalogue(shoot).await
}

/// Checks that the size, the image and the networks exist and suit a firewall.
async fn check_catalogue(shoot: &Shoot<'_>) -> Result<(), Failure> {
    let size = &shoot.firewall.size;
    look_up("size", size, shoot.metal.size(size).await)?;
    let unsuitable = |code, cause: String| with_code(code, ATTEMPT, cause);
    check_image(&find_image(shoot).await?)
        .map_err(|cause| unsuitable(code::RETRYABLE_CONFIGURATION, cause))?;
    for id in &shoot.firewall.networks {
        let network = look_up("network", id, shoot.metal.network(id).await)?;
        check_network(&network).map_err(|cause| unsuitable(code::CONFIGURATION, cause))?;
    }
    Ok(())
}

pub fn check_image(image: &Image) -> Result<(), String> {
    if image.is_for_firewalls() {
        Ok(())
    } else {
        Err(format!("the image {} lacks the feature firewall", image.id))
    }
}

pub fn check_network(network: &Network) -> Result<(), String> {
    let kind = match (network.underlay, network.private_super) {
        (true, _) => "an underlay",
        (_, true) => "a private super",
        _ => return Ok(()),
    };
    Err(format!("{} is {kind} network; remove it from firewall.networks", network.id))
}

/// Checks that a machine of the new size is free. Freeing the old firewall would not provide one.
pub async fn ensure_spare_machine(shoot: &Shoot<'_>) -> Result<(), Failure> {
    let Shoot { metal, owner, firewall: config, .. } = shoot;
    let partition = &owner.partition;
    if metal
        .has_free_machine(&owner.project, partition, &config.size)
        .await
        .attempt("read the partition's capacity")?
    {
        return Ok(());
    }
    Err(with_code(code::RESOURCES_DEPLETED, "replace the firewall", no_spare_machine(shoot)))
}

pub fn no_spare_machine(shoot: &Shoot<'_>) -> String {
    format!("no machine of size {} is free in partition {}", shoot.firewall.size, shoot.owner.partition)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_blank_key_is_none() {
        for encoded in [None, Some(""), Some("Cg==")] {
            assert_eq!(ssh_key(encoded), Ok(None));
        }
        assert_eq!(ssh_key(Some("c3NoLXJzYSBB\nQUFB")).unwrap().unwrap(), "ssh-rsa AAAA");
        assert!(ssh_key(Some("ssh-rsa AAAA")).is_err() && ssh_key(Some("/w==")).is_err());
    }
}
