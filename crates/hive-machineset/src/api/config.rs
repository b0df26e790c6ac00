//! HiveConfig, from which Hive's operator deploys Hive's controllers.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::nullable;

/// Hive's operator ignores a HiveConfig of any other name.
pub const CONFIG_NAME: &str = "hive";
pub const DEFAULT_NAMESPACE: &str = "hive";
/// Hive's name for the controller that `hive-machineset` replaces.
pub const CONTROLLER: &str = "machinepool";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "HiveConfig")]
#[kube(schema = "disabled", derive = "PartialEq")]
#[serde(default, rename_all = "camelCase")]
pub struct HiveConfigSpec {
    pub maintenance_mode: bool,
    target_namespace: String,
    #[serde(deserialize_with = "nullable")]
    disabled_controllers: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    controllers_config: ControllersConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct ControllersConfig {
    #[serde(deserialize_with = "nullable")]
    controllers: Vec<NamedController>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct NamedController {
    name: String,
    config: ControllerConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
struct ControllerConfig {
    replicas: Option<i32>,
}

impl HiveConfigSpec {
    /// The namespace in which Hive's controllers run.
    pub fn namespace(&self) -> &str {
        if self.target_namespace.is_empty() { DEFAULT_NAMESPACE } else { &self.target_namespace }
    }

    /// Whether the controller is switched off in the way that works since July 2024, when it got its own
    /// StatefulSet. Hive reads only the first entry with the controller's name.
    pub fn scales_controller_to_zero(&self) -> bool {
        let entry = self.controllers_config.controllers.iter().find(|entry| entry.name == CONTROLLER);
        entry.is_some_and(|entry| entry.config.replicas == Some(0))
    }

    /// Whether the controller is switched off in the way that works for an older Hive, which runs all its
    /// controllers in one Deployment.
    pub fn disables_controller(&self) -> bool {
        self.disabled_controllers.iter().any(|name| names_controller(name))
    }
}

/// Hive still accepts the name that the controller had until 2021.
pub fn names_controller(name: &str) -> bool {
    [CONTROLLER, "remotemachineset"].contains(&name)
}
