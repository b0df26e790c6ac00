//! AWS. A pool has one set in each availability zone.
//!
//! Hive guesses the subnets, the security groups and the instance profile from the installer's naming scheme.
//! We check each guess in EC2 before we write it. A pool that lists its zones and has all its sets therefore
//! makes no AWS call.

mod existing;
mod needs;
mod network;
mod preflight;
pub(super) mod provider_spec;
mod settings;
mod subnets;
mod update;

use keelson_core::{Failure, Reconciled};
use kube::ResourceExt;
use serde_json::Value;

pub(super) use self::needs::Needs;
use self::network::Network;
pub(super) use self::preflight::check_needs;
use self::provider_spec::{Resources, render};
pub use self::settings::Settings;
use super::clouds::Lookups;
use super::fields::{NewSpec, Source, describe_source};
use super::interface::{Platform, Slot, new_zones};
use super::matching::{Matches, match_in_stages};
use super::view::{View, Zone};
use super::zones::{keep_order, with_existing};
use crate::api::remote::{AWS_KIND, MachineSet};
use crate::reason::generation_failure;
use crate::sets::{Generation, RoleLabels};

pub struct Aws<'a> {
    view: View<'a>,
    settings: &'a Settings<'a>,
    pub(super) resources: Resources,
}

impl<'a> Aws<'a> {
    pub fn new(view: View<'a>, settings: &'a Settings<'a>) -> Self {
        Self { view, settings, resources: Resources::guessed(settings, None) }
    }

    fn network(&self) -> Network<'a> {
        Network { view: self.view, settings: self.settings }
    }

    /// The zones of a pool that lists none.
    async fn unlisted_zones<K: Reconciled>(
        &self,
        lookups: &mut Lookups<'_, K>,
    ) -> Result<Vec<String>, Failure> {
        let mut offered = self.settings.default_zones.clone();
        if offered.is_empty() {
            offered = self.network().discover_zones(lookups, &with_existing(self, self.view, [])).await?;
        }
        let mut zones = with_existing(self, self.view, offered);
        // By name alone, `us-west-2-lax-1a` would come first and take the remainder from `us-west-2a`.
        zones.sort_by_key(|zone| zone.len() != self.settings.region.len() + 1);
        keep_order(self, self.view, &mut zones, |zone| format!("-{zone}"));
        Ok(zones)
    }

    /// The AMI for new sets, and a description of its source.
    async fn find_ami<K: Reconciled>(&self, lookups: &Lookups<'_, K>) -> Result<(Value, String), Failure> {
        let generation = self.settings.generation;
        if let Some(ami) = existing::ami(self.view).filter(|_| generation == Generation::V1alpha1) {
            return Ok(ami);
        }
        let advice = match generation {
            Generation::V1alpha1 => "no set of the pool, worker set or master Machine names one",
            Generation::V1 => "no master Machine names one; set the pool's amiID",
        };
        let of_master = lookups.master().await?.and_then(|master| {
            let ami = existing::ami_of_master(self.settings, &master)?;
            let source = describe_source("AMI", &ami, &Source::from(&master).description);
            Some((ami, source))
        });
        of_master.ok_or_else(|| generation_failure("choose an AMI", advice))
    }

    /// Whether the slot's providerSpec will be written, judging by the guessed names.
    fn is_written(&self, slot: &Slot) -> bool {
        let Some(set) = slot.existing else { return true };
        let found = &set.spec.template.spec.provider_spec.value;
        let mut updated = found.clone();
        self.update_spec(&slot.zone, &mut updated);
        self.view.pool.overrides_platform && updated != *found
    }
}

impl Platform for Aws<'_> {
    const KIND: &'static str = AWS_KIND;
    const ROLE_LABELS: RoleLabels = RoleLabels::PoolName;
    const DELETES_AT_TAKEOVER: bool = true;

    /// A v1alpha1 set is matched by name, so its name can stand in for a providerSpec that has no zone.
    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        let (name, prefix) = (set.name_any(), self.view.set_name("-"));
        let by_name = name.strip_prefix(&prefix).filter(|_| self.settings.generation == Generation::V1alpha1);
        set.aws_zone().or(by_name).map(String::from)
    }

    async fn zones<K: Reconciled>(&mut self, lookups: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        let (view, pool) = (self.view, &self.settings.pool);
        self.settings.check(view)?;
        if !pool.subnets.is_empty() {
            let (subnets, vpc) = self.network().listed_subnets(lookups).await?;
            let vpc = self.settings.extra_security_group.is_some().then_some(vpc);
            self.resources = Resources { subnets, ..Resources::guessed(self.settings, vpc) };
        }
        let zones =
            if pool.zones.is_empty() { self.unlisted_zones(lookups).await? } else { pool.zones.clone() };
        let zone = |key: String| Zone { set_name: Some(view.set_name(format_args!("-{key}"))), key };
        Ok(zones.into_iter().map(zone).collect())
    }

    /// In v1, sets are matched by zone, because installers have changed how they name sets.
    fn match_sets<'v>(&self, view: View<'v>, zones: &[Zone]) -> Result<Matches<'v>, Failure> {
        let with_name = |zone: &Zone| view.sets.iter().find(|set| set.metadata.name == zone.set_name);
        Ok(match self.settings.generation {
            Generation::V1alpha1 => zones.iter().map(with_name).collect(),
            Generation::V1 => match_in_stages(view, zones, &[&|zone, set| set.aws_zone() == Some(zone)]),
        })
    }

    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        let written: Vec<&str> =
            slots.iter().filter(|slot| self.is_written(slot)).map(|slot| &*slot.zone).collect();
        if written.is_empty() {
            return Ok(());
        }
        let (settings, network, creates) = (self.settings, self.network(), !new_zones(slots).is_empty());
        if self.resources.ami.is_null() && creates {
            let (ami, source) = self.find_ami(lookups).await?;
            self.resources.ami = ami;
            self.resources.copied.push(source);
        }
        // Hive syncs a v1alpha1 pool with known zones without AWS credentials, and installers of that time
        // used the guessed names.
        let has_zones = !settings.pool.zones.is_empty() || !settings.default_zones.is_empty();
        if !(settings.generation == Generation::V1alpha1 && has_zones) {
            if settings.pool.subnets.is_empty() {
                self.resources.subnets = network.checked_subnets(lookups, &written).await?;
            }
            network.correct_security_groups(lookups, &mut self.resources, creates).await?;
        }
        let profile = existing::permissions(self.view, "iamInstanceProfile").into_iter().next();
        if let Some(profile) = profile.filter(|profile| *profile.spec != self.resources.instance_profile) {
            self.resources.instance_profile = profile.spec.clone();
            self.resources.copied.push(describe_source(
                "instance profile",
                profile.spec,
                &profile.description,
            ));
        }
        Ok(())
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let mut spec =
            NewSpec::new(&self.settings.pool.instance_type, render(self.settings, &self.resources, zone));
        spec.copied.extend(self.resources.subnets.get(zone).and_then(|subnet| subnet.copied.clone()));
        spec.copied.extend_from_slice(&self.resources.copied);
        Ok(spec)
    }

    fn update_spec(&self, zone: &str, spec: &mut Value) {
        let wanted = render(self.settings, &self.resources, zone);
        update::apply_stated_fields(spec, &wanted, self.settings);
        if self.view.pool.overrides_platform {
            update::apply_derived_fields(spec, &wanted);
        }
    }
}
