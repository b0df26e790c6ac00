//! Detects whether provider-metal's own Infrastructure controller runs on this seed.
//!
//! provider-metal's lease does not show this, because its other controllers use the same lease.

use keelson_core::{Failure, Key};
use serde_json::Value;

use crate::api::SeedDeployment;
use crate::gardener::Pass;

const SELECTOR: &str = "app.kubernetes.io/name=gardener-extension-provider-metal";
/// The controller's names in provider-metal's flags. The second was used up to v0.20.
const NAMES: [&str; 2] = ["infrastructure", "infrastructure_controller"];

pub const REMEDY: &str = "set disableControllers: [infrastructure] in its chart's values \
    ([infrastructure_controller] up to v0.20), and let its pods be replaced";

/// The provider-metal Deployments that run the Infrastructure controller, or may still run it.
pub async fn running(pass: &Pass) -> Result<Vec<Key>, Failure> {
    let extensions = pass.fetch_labelled::<SeedDeployment>(SELECTOR).await?;
    let running = extensions.iter().filter(|extension| may_run_controller(extension));
    Ok(running.map(|extension| Key::of(&extension.metadata)).collect())
}

fn may_run_controller(extension: &SeedDeployment) -> bool {
    let status = extension.status.clone().unwrap_or_default();
    let has_pods = status.replicas > 0;
    // Pods from before a rollout may have different flags, so assume that they run the controller.
    let has_old_pods = status.replicas > status.updated_replicas
        || has_pods && status.observed_generation < extension.metadata.generation;
    has_old_pods
        || (has_pods || extension.spec.replicas != Some(0)) && enables_controller(&extension.spec.template)
}

fn enables_controller(template: &Value) -> bool {
    let containers = template["spec"]["containers"].as_array().into_iter().flatten();
    let lists = containers.flat_map(|container| [&container["command"], &container["args"]]);
    let words = lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str);
    let tokens: Vec<&str> = words.flat_map(|word| word.split(['=', ' '])).collect();
    let values = |flag| tokens.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1]);
    let names_controller =
        |flag| values(flag).flat_map(|names| names.split(',')).any(|name| NAMES.contains(&name));
    !names_controller("--disable-controllers")
        && (values("--controllers").next().is_none() || names_controller("--controllers"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn runs(command: &str, replicas: u32, status: &Value) -> bool {
        let template = json!({"spec": {"containers": [{"command": command.split(' ').collect::<Vec<_>>()}]}});
        let spec = json!({"replicas": replicas, "template": template});
        let manifest = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        may_run_controller(&serde_json::from_value(manifest).unwrap())
    }

    #[test]
    fn the_flags_are_read_in_either_spelling_and_with_either_name() {
        for (command, expected) in [
            ("--disable-controllers= --disable-webhooks=infrastructure", true),
            ("--disable-controllers=worker,infrastructure", false),
            ("--disable-controllers infrastructure_controller", false),
            ("--controllers=worker", false),
            ("--controllers=worker --controllers=infrastructure", true),
        ] {
            assert_eq!(runs(command, 1, &json!({})), expected, "{command}");
        }
    }

    #[test]
    fn the_controller_counts_as_off_only_after_the_old_pods_are_gone() {
        let off = "--disable-controllers=infrastructure";
        let status = |generation, pods, updated| json!({"observedGeneration": generation, "replicas": pods, "updatedReplicas": updated});
        assert!(
            runs(off, 1, &status(1, 1, 1)) && runs(off, 1, &status(2, 2, 1)) && runs("", 0, &status(2, 1, 1))
        );
        assert!(!runs(off, 1, &status(2, 1, 1)) && !runs("", 0, &status(2, 0, 0)));
    }
}
