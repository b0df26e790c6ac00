//! Upgrades kube-proxy to the plane's version. crit creates the DaemonSet once and never updates it.

use k8s_openapi::api::apps::v1::DaemonSet;
use keelson_conditions::Condition;
use keelson_core::{Attempt, Change, Result, describe};
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;

use super::planner::Ledger;
use super::version::Version;
use super::workload::SYSTEM_NAMESPACE;
use super::{Pass, Workload, annotations};

const NAME: &str = "kube-proxy";
const UP_TO_DATE: &str = "KubeProxyUpToDate";
const SKIP_ANNOTATION: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";

/// Call this when all Machines are up to date. It changes the image only at the end of a rollout that this
/// controller ran. Any other version skew is only reported.
pub async fn follow_version(
    pass: &mut Pass,
    workload: &Workload,
    version: &Version,
    ledger: &mut Ledger,
) -> Result<()> {
    let Ok(client) = &workload.client else { return Ok(()) };
    let daemon_sets = client.namespaced::<DaemonSet>(SYSTEM_NAMESPACE);
    let image = if pass.object().annotations().contains_key(SKIP_ANNOTATION) {
        None
    } else {
        match daemon_sets.get_opt(NAME).await {
            Ok(found) => found.and_then(image),
            // An unreachable workload cluster does not fail the pass. The next poll tries again.
            Err(error) => {
                pass.status_mut().conditions.set(Condition::unknown(
                    UP_TO_DATE,
                    "Unreadable",
                    describe(&error),
                ));
                return Ok(());
            }
        }
    };
    let condition = match image.map(|image| (retagged(&image, version), image)) {
        None => Condition::yes(UP_TO_DATE, "NotManaged"),
        Some((Some(desired), image)) if desired == image => Condition::yes(UP_TO_DATE, "UpToDate"),
        Some((Some(desired), image)) if ledger.is_rolling => {
            let patch = Patch::Strategic(
                json!({"spec": {"template": {"spec": {"containers": [{"name": NAME, "image": desired}]}}}}),
            );
            let change = upgrade(&image, &desired);
            pass.change(change, async |permit| daemon_sets.patch(permit, NAME, &patch).await)
                .await?
                .attempt("update kube-proxy")?;
            Condition::yes(UP_TO_DATE, "UpToDate")
        }
        Some((_, image)) => Condition::no(
            UP_TO_DATE,
            "VersionSkew",
            format!("kube-proxy runs {image}, and the control plane {version}; update its image"),
        ),
    };
    pass.status_mut().conditions.set(condition);
    ledger.is_rolling = false;
    annotations::store(pass, ledger).await
}

/// The change that [`follow_version`] will make at the end of a rollout, as far as can be read now.
pub async fn coming_upgrade(pass: &Pass, workload: &Workload, version: &Version) -> Option<Change> {
    let is_managed = !pass.object().annotations().contains_key(SKIP_ANNOTATION);
    let client = workload.client.as_ref().ok().filter(|_| is_managed)?;
    let current = image(client.namespaced::<DaemonSet>(SYSTEM_NAMESPACE).get_opt(NAME).await.ok()??)?;
    retagged(&current, version).filter(|desired| *desired != current).map(|it| upgrade(&current, &it))
}

fn upgrade(current: &str, desired: &str) -> Change {
    let detail = format!("{NAME}: from {current} to {desired}");
    (Change::update("DaemonSet", detail, "it follows the control plane's version").named(NAME)).with_field(
        "spec.template.spec.containers[kube-proxy].image",
        current,
        desired,
    )
}

fn image(daemon_set: DaemonSet) -> Option<String> {
    daemon_set.spec?.template.spec?.containers.into_iter().find(|container| container.name == NAME)?.image
}

/// The image with the version as its tag. Returns `None` for an image that is pinned to a digest, because
/// changing the tag would have no effect.
fn retagged(image: &str, version: &Version) -> Option<String> {
    // A colon before the last slash belongs to the registry's port.
    let repository = image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(image, |(repository, _)| repository);
    (!image.contains('@')).then(|| format!("{repository}:{}", version.to_string().replace('+', "_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tag_changes() {
        let retag = |image| retagged(image, &Version::parse("v1.19.1+x").unwrap());
        for image in ["registry.example:5000/kube-proxy:v1.18.0", "registry.example:5000/kube-proxy"] {
            assert_eq!(retag(image).unwrap(), "registry.example:5000/kube-proxy:v1.19.1_x");
        }
        assert_eq!(retag("registry.example/kube-proxy@sha256:00"), None);
    }
}
