//! Finds and frees a shoot's firewalls.
//!
//! A machine ID names hardware, which goes to another tenant after it is freed. So every read checks who
//! holds the machine's current allocation.

use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, DestroyPermit, Destroyer, Failure, Locator, Observation, Ownership, Result};
use kube::ResourceExt;

use super::changes;
use crate::api::{FirewallDeployment, Infrastructure, Metadata};
use crate::gardener::{Pass, code};
use crate::infrastructure::failure::with_code;
use crate::infrastructure::inventory::{self, Allocated, FirewallEntry, Inventory};
use crate::infrastructure::owner::is_managed_elsewhere;
use crate::infrastructure::shoot::Shoot;
use crate::infrastructure::{machine_in, network};
use crate::metal::Firewall;

pub(super) const ATTEMPT: &str = "manage the firewall";

/// Locates a selection of a shoot's firewalls. `Job` holds the data for creating or destroying them.
pub(super) struct FirewallLocator<'a, Job> {
    pub shoot: &'a Shoot<'a>,
    pub job: Job,
    selection: Selection<'a>,
    /// The machines that still run a recorded firewall, but whose tags no longer show that it is ours.
    disputed: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Selection<'a> {
    All,
    /// All firewalls except this one, which is being replaced.
    Besides(&'a Firewall),
    Only(&'a Firewall),
}

/// The job of freeing firewalls. It holds the reason.
struct Free<'a>(&'a str);

impl Selection<'_> {
    fn includes(self, machine: &str, name: &str) -> bool {
        let is = |firewall: &Firewall| firewall.id == machine && firewall.name() == name;
        match self {
            Self::All => true,
            Self::Besides(firewall) => !is(firewall),
            Self::Only(firewall) => is(firewall),
        }
    }
}

impl<'a, Job> FirewallLocator<'a, Job> {
    pub fn new(shoot: &'a Shoot<'a>, selection: Selection<'a>, job: Job) -> Self {
        Self { shoot, job, selection, disputed: Vec::new() }
    }
}

pub(super) fn entry_of(firewall: &Firewall) -> FirewallEntry {
    FirewallEntry { machine: firewall.id.clone(), name: firewall.name().into() }
}

impl<Job: Send + Sync> Locator<Infrastructure> for FirewallLocator<'_, Job> {
    type Resource = Firewall;

    const ALWAYS_SEARCHES: bool = true;

    fn id(firewall: &Firewall) -> String {
        firewall.id.clone()
    }

    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        let entries = Inventory::of(pass.object()).resources.firewalls.into_iter();
        let selected = entries.filter(|entry| self.selection.includes(&entry.machine, &entry.name));
        // Include the machine in the status. Another controller may have run since the record was written.
        let named = machine_in(pass.status()).filter(|_| matches!(self.selection, Selection::All));
        Ok(selected.map(|entry| entry.machine).chain(named).collect())
    }

    /// If the machine now runs somebody else's firewall, ours is gone.
    async fn read(&mut self, pass: &mut Pass, machine: &str) -> Result<Option<Firewall>> {
        let Shoot { metal, owner, .. } = self.shoot;
        let read = metal.firewall(machine).await.attempt(format!("read machine {machine}"))?;
        let recorded = Inventory::of(pass.object()).resources.firewalls;
        Ok(read.filter(|firewall| {
            let is_recorded = !firewall.name().is_empty()
                && firewall.project() == Some(&owner.project)
                && recorded.contains(&entry_of(firewall));
            self.selection.includes(&firewall.id, firewall.name())
                && (is_recorded || owner.has_tagged(firewall))
        }))
    }

    async fn search(&mut self, _: &mut Pass) -> Result<Vec<Firewall>> {
        let mut found = search(self.shoot).await?;
        found.retain(|firewall| self.selection.includes(&firewall.id, firewall.name()));
        Ok(found)
    }

    async fn check_ownership(&mut self, _: &mut Pass, firewall: &Firewall) -> Result<Ownership> {
        let owner = &self.shoot.owner;
        let why = if is_managed_elsewhere(firewall) {
            other_manager(&format!("firewall {firewall}"))
        } else if owner.has_tagged(firewall) {
            return Ok(Ownership::Ours);
        } else {
            let tag = owner.cluster_tag();
            let cause =
                format!("firewall {firewall} has lost the tag {tag}; put it back, or free the machine");
            with_code(code::DEPENDENCIES, ATTEMPT, cause)
        };
        self.disputed.push(firewall.id.clone());
        Ok(Ownership::Foreign(why))
    }

    fn record(&self, ours: &[Firewall], object: &mut Infrastructure) {
        Inventory::edit(object, |inventory| {
            let entries = &mut inventory.resources.firewalls;
            entries.retain(|entry| {
                !self.selection.includes(&entry.machine, &entry.name)
                    || self.disputed.contains(&entry.machine)
            });
            entries.extend(ours.iter().map(entry_of));
            entries.sort();
            if !ours.is_empty() {
                inventory.account_for(Allocated::Firewall);
            }
        });
    }

    /// A deletion skips this wait. The node network's second search covers the firewall too.
    fn needs_second_search(&self, pass: &Pass, _: &Observation<Firewall>) -> bool {
        !pass.is_deleting() && inventory::is_unaccounted(pass.object(), Allocated::Firewall)
    }

    fn record_absence(&self, object: &mut Infrastructure) {
        Inventory::edit(object, |inventory| inventory.account_for(Allocated::Firewall));
    }

    fn covers_intent(&self, target: &str) -> bool {
        target != network::TARGET && !matches!(self.selection, Selection::Only(_))
    }

    fn fulfils_intent(&self, firewall: &Firewall, target: &str) -> bool {
        firewall.name() == target
    }
}

impl Destroyer<Infrastructure> for FirewallLocator<'_, Free<'_>> {
    type Accepted = ();

    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        !inventory::has_nothing(pass.object())
    }

    /// Reads the machine once more. The server frees whatever runs on it, so no other call may come between
    /// this read and the free.
    async fn prepare_destroy(&mut self, _: &mut Pass, found: &Firewall) -> Result<()> {
        let attempt = format!("free firewall {found}");
        let fresh = self.shoot.metal.firewall(&found.id).await.attempt(&attempt)?;
        if fresh.is_some_and(|fresh| self.shoot.owner.may_free(found, &fresh)) {
            return Ok(());
        }
        let cause =
            "a fresh read does not show this shoot's project, tag and firewall name, so it is left alone";
        Err(with_code(code::DEPENDENCIES, attempt, cause).into())
    }

    fn describe_destroy(&self, firewall: &Firewall) -> Change {
        changes::freeing(firewall, self.job.0)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, firewall: &Firewall) -> Result<()> {
        let freed = self.shoot.metal.free_machine(permit, &firewall.id).await;
        Ok(freed.attempt(format!("free firewall {firewall}"))?)
    }
}

/// Finds the project's firewalls that have the shoot's cluster tag.
pub async fn search(shoot: &Shoot<'_>) -> Result<Vec<Firewall>, Failure> {
    let Shoot { metal, owner, .. } = shoot;
    let mut found =
        metal.firewalls(&owner.project, &owner.cluster_tag()).await.attempt("find the firewalls")?;
    found.retain(|firewall| owner.has_tagged(firewall));
    Ok(found)
}

/// Finds and records the shoot's firewalls.
///
/// It fails if firewall-controller-manager is active, because the two controllers would adopt and replace
/// each other's firewalls.
pub async fn find(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<Vec<Firewall>> {
    let observation = pass.observe(&mut FirewallLocator::new(shoot, Selection::All, ())).await?;
    if let Some(why) = observation.foreign.into_iter().next() {
        return Err(why.into());
    }
    if let Some(deployment) = pass.fetch_all_if_installed::<Metadata<FirewallDeployment>>().await?.first() {
        return Err(other_manager(&format!("FirewallDeployment {}", deployment.name_any())).into());
    }
    let mut found = observation.ours;
    found.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(found)
}

fn other_manager(evidence: &str) -> Failure {
    let cause = format!(
        "{evidence} belongs to firewall-controller-manager; run with --firewall-mode=external beside it"
    );
    with_code(code::DEPENDENCIES, ATTEMPT, cause)
}

/// Frees one firewall, provided that its machine still runs it.
pub(super) async fn free(pass: &mut Pass, shoot: &Shoot<'_>, found: &Firewall, why: &str) -> Result<()> {
    let mut machines = FirewallLocator::new(shoot, Selection::Only(found), Free(why));
    pass.destroy(&mut machines).await?;
    pass.save_with_retry("record that a firewall is freed", |object| machines.record(&[], object)).await
}

/// Frees all of the shoot's firewalls. It waits for a pending allocation, because that firewall would still
/// need the node network.
pub async fn free_all(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    find(pass, shoot).await?;
    pass.destroy(&mut FirewallLocator::new(shoot, Selection::All, Free("its shoot is deleted"))).await
}
