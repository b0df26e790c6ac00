//! Tags a shoot's egress IPs. The IPs belong to the user, so they are never allocated or freed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelson_cloud::not_found;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Error, Failure, PreflightReport, Result};

use super::failure::{self, collect_failure, comma_list, misconfigured, with_code};
use super::inventory::Inventory;
use super::preflight::unless_denied;
use super::shoot::{Shoot, require};
use crate::api::documents::EgressRule;
use crate::gardener::{Pass, code};
use crate::metal::{Ip, IpFilter, if_found};

/// The addresses that the egress rules ask for.
#[derive(Default)]
pub struct Wanted<'a> {
    /// Each address, and the network that it must be in.
    addresses: BTreeMap<IpAddr, &'a str>,
    pub malformed: Vec<Failure>,
}

pub struct Egress {
    /// The addresses that have the egress tag. `None` if the search failed.
    pub tagged: Option<BTreeSet<IpAddr>>,
    pub failures: Vec<Failure>,
}

pub fn wanted(rules: &[EgressRule]) -> Wanted<'_> {
    let mut wanted = Wanted::default();
    for (index, rule) in rules.iter().enumerate() {
        let field = format!("firewall.egressRules[{index}]");
        for ip in &rule.ips {
            let address = require(&[(&format!("{field}.networkID"), &rule.network)]).and_then(|()| {
                (ip.trim().parse())
                    .map_err(|_| misconfigured(format!("has {ip:?} in {field}, which is not an IP address")))
            });
            match address {
                Ok(address) => drop(wanted.addresses.entry(address).or_insert(&rule.network)),
                Err(failure) => wanted.malformed.push(failure),
            }
        }
    }
    wanted.malformed.dedup();
    wanted
}

/// Adds and removes egress tags. A failure for one address does not stop the others.
pub async fn reconcile(pass: &mut Pass, shoot: &Shoot<'_>, wanted: &Wanted<'_>) -> Result<Egress> {
    let mut failures = wanted.malformed.clone();
    let networks = match find(pass, shoot).await {
        Err(Error::Failed(failure)) => {
            return Ok(Egress { tagged: None, failures: [failures, vec![failure]].concat() });
        }
        found => found?,
    };
    let mut tagged: BTreeSet<_> = networks.keys().copied().collect();
    for (&address, &network) in &wanted.addresses {
        if let Some(actual) = networks.get(&address) {
            failures.extend(other_network(address, actual, network));
        } else if collect_failure(tag(pass, shoot, address, network).await, &mut failures)? {
            tagged.insert(address);
        }
    }
    // Remove no tag after a failure. The failed entry may be a typo for an address that is in use.
    if failures.is_empty() {
        for address in tagged.clone().into_iter().filter(|address| !wanted.addresses.contains_key(address)) {
            if collect_failure(untag(pass, shoot, address).await, &mut failures)? {
                tagged.remove(&address);
            }
        }
    }
    if failures.is_empty() {
        record(pass, &tagged).await?;
    }
    Ok(Egress { tagged: Some(tagged), failures })
}

/// The failure for a tagged address whose rule names another network. The firewall would not use it.
fn other_network(address: IpAddr, actual: &str, wanted: &str) -> Option<Failure> {
    let attempt = format!("use IP {address} for egress");
    (actual != wanted).then(|| {
        with_code(
            code::RETRYABLE_CONFIGURATION,
            attempt,
            format!("it is in network {actual}, not in {wanted}"),
        )
    })
}

pub async fn untag_all(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let mut failures = Vec::new();
    for address in find(pass, shoot).await?.into_keys() {
        collect_failure(untag(pass, shoot, address).await, &mut failures)?;
    }
    Ok(failure::combine(failures)?)
}

/// Finds and records the addresses that have the egress tag, and returns the network of each. A recorded address
/// that the search misses is read directly.
pub async fn find(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<BTreeMap<IpAddr, String>> {
    const ATTEMPT: &str = "find the egress IPs";
    let Shoot { metal, owner, .. } = shoot;
    let tag = owner.egress_tag();
    let is_tagged = |ip: &Ip| ip.kind == Ip::STATIC && ip.project == owner.project && ip.tags.contains(&tag);
    let filter = IpFilter { kind: Some(Ip::STATIC), tag: Some(&tag), ..IpFilter::default() };
    let found = metal.ips(&owner.project, filter).await.attempt(ATTEMPT)?;
    let mut tagged: BTreeMap<_, _> =
        found.into_iter().filter(is_tagged).map(|ip| (ip.address, ip.network)).collect();
    let mut recorded = Inventory::of(pass.object()).resources.egress_ips;
    for &address in &recorded {
        if !tagged.contains_key(&address)
            && let Some(ip) = metal.ip(address).await.attempt(ATTEMPT)?.filter(is_tagged)
        {
            tagged.insert(address, ip.network);
        }
    }
    // Only add to the record here. Otherwise a failing update would cause two writes on every retry.
    recorded.extend(tagged.keys());
    record(pass, &recorded).await.map(|()| tagged)
}

async fn record(pass: &mut Pass, addresses: &BTreeSet<IpAddr>) -> Result<()> {
    pass.save("record the egress IPs", |object| {
        Inventory::edit(object, |inventory| inventory.resources.egress_ips.clone_from(addresses));
    })
    .await
}

/// Reports each wanted address that could not be tagged.
pub async fn preflight(shoot: &Shoot<'_>, report: &mut PreflightReport) -> Result<(), Failure> {
    const WHAT: &str = "its egress IPs";
    let Shoot { metal, owner, firewall, .. } = shoot;
    let Wanted { addresses, malformed } = wanted(&firewall.egress_rules);
    for failure in malformed {
        report.problem(failure);
    }
    if addresses.is_empty() {
        return Ok(());
    }
    let tag = owner.egress_tag();
    let filter = IpFilter { kind: Some(Ip::STATIC), tag: Some(&tag), ..IpFilter::default() };
    let Some(tagged) = unless_denied(metal.ips(&owner.project, filter).await, WHAT, report)? else {
        return Ok(());
    };
    for (&address, network) in &addresses {
        if tagged.iter().any(|ip| ip.address == address && ip.network == *network) {
            continue;
        }
        let filter = IpFilter { network: Some(network), ..IpFilter::default() };
        let found = metal.ips(&owner.project, IpFilter { address: Some(address), ..filter }).await;
        let Some(found) = unless_denied(found, WHAT, report)? else { continue };
        if found.is_empty() {
            let others = metal.ips(&owner.project, IpFilter { kind: Some(Ip::STATIC), ..filter }).await;
            let others =
                others.unwrap_or_default().into_iter().filter(|ip| ip.tags.iter().all(|its| *its == tag));
            let missing =
                not_found("egress IP", &address.to_string(), others.map(|ip| ip.address.to_string()));
            report.problem(format!("in network {network}: {missing}"));
        } else if let Err(problem) = usable(&found, shoot, network) {
            report.problem(format!("IP {address} cannot be used for egress: {problem}"));
        }
    }
    Ok(())
}

/// The IP that a search for one address in `network` has found, or why it cannot get the egress tag.
fn usable<'i>(found: &'i [Ip], shoot: &Shoot<'_>, network: &str) -> Result<&'i Ip, String> {
    let owner = &shoot.owner;
    match found {
        [] => Err(format!("it is not found in project {} and network {network}", owner.project)),
        [_, _, ..] => Err("it is found more than once".into()),
        [ip] if ip.kind != Ip::STATIC => Err("it is not static".into()),
        [ip] if ip.tags.iter().any(|tag| *tag != owner.egress_tag()) => {
            Err(format!("it has other tags: {}", comma_list(&ip.tags)))
        }
        [ip] => Ok(ip),
    }
}

async fn tag(pass: &mut Pass, shoot: &Shoot<'_>, address: IpAddr, network: &str) -> Result<()> {
    let Shoot { metal, owner, .. } = shoot;
    let (attempt, tags) = (format!("use IP {address} for egress"), [owner.egress_tag()]);
    let filter = IpFilter { address: Some(address), network: Some(network), ..IpFilter::default() };
    let _lock = shoot.stack.ip_locks.lock(address).await;
    let found = metal.ips(&owner.project, filter).await.attempt(&attempt)?;
    let ip = usable(&found, shoot, network)
        .map_err(|problem| with_code(code::RETRYABLE_CONFIGURATION, &attempt, problem))?;
    let mut recorded = Inventory::of(pass.object()).resources.egress_ips;
    recorded.insert(address);
    record(pass, &recorded).await?;
    let change = Change::update("IP", format!("{address}: add the egress tag"), "an egress rule names it")
        .named(address)
        .with_field("tags", &ip.tags, &tags);
    Ok(pass.change(change, async |permit| metal.set_tags(permit, ip, &tags).await).await?.attempt(attempt)?)
}

async fn untag(pass: &mut Pass, shoot: &Shoot<'_>, address: IpAddr) -> Result<()> {
    let (attempt, ours) = (format!("remove the egress tag from IP {address}"), shoot.owner.egress_tag());
    let _lock = shoot.stack.ip_locks.lock(address).await;
    // An update replaces all tags and checks no version, so read the IP immediately before it.
    let Some(ip) = shoot.metal.ip(address).await.attempt(&attempt)?.filter(|ip| ip.tags.contains(&ours))
    else {
        return Ok(());
    };
    let others: Vec<String> = ip.tags.iter().filter(|tag| **tag != ours).cloned().collect();
    let change =
        Change::update("IP", format!("{address}: remove the egress tag"), "the shoot no longer needs it")
            .named(address)
            .with_field("tags", &ip.tags, &others)
            .destructive();
    if_found(pass.change(change, async |permit| shoot.metal.set_tags(permit, &ip, &others).await).await?)
        .attempt(attempt)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(network: &str, ips: &[&str]) -> EgressRule {
        EgressRule { network: network.into(), ips: ips.iter().map(ToString::to_string).collect() }
    }

    #[test]
    fn an_address_counts_once_however_it_is_spelt() {
        let rules = [rule("a", &["2001:DB8:0::1", "192.0.2.1"]), rule("b", &["2001:db8::1", " 192.0.2.1"])];
        let wanted: Vec<_> =
            wanted(&rules).addresses.iter().map(|(ip, network)| format!("{ip} {network}")).collect();
        assert_eq!(wanted, ["192.0.2.1 a", "2001:db8::1 a"]);
    }

    #[test]
    fn the_error_for_a_malformed_rule_names_the_rule() {
        for (bad, expected) in
            [(rule("a", &["192.0.2.0/24"]), "192.0.2.0/24"), (rule("", &["192.0.2.1"]), "networkID")]
        {
            let failure = wanted(&[rule("", &[]), bad]).malformed.remove(0);
            assert!(failure.to_string().contains(expected) && failure.to_string().contains("egressRules[1]"));
            assert_eq!(failure.reason(), Some(code::CONFIGURATION));
        }
    }
}
