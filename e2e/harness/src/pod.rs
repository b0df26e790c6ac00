//! Fakes the kubelet, to run a provider's binary as its Deployment specifies.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Api, ControlPlane, Controller, Kind, Object, programs};

/// Prepares a controller with the arguments, environment and service account of an applied Deployment.
/// Listeners are moved to loopback, and mounts to a temporary folder. The controller is not started.
pub async fn of(plane: &ControlPlane, deployment: &Object) -> Result<Controller> {
    let (namespace, pod) =
        (deployment.text("/metadata/namespace"), Object(deployment["spec"]["template"]["spec"].clone()));
    let (api, container) = (plane.api()?.within(namespace), Object(pod["containers"][0].clone()));
    let image = container.text("/image").rsplit('/').next().and_then(|image| image.split_once(':'));
    let binary = programs::built(image.context("the image has no tag")?.0)?;
    let controller =
        Controller::bare(binary, plane.identity(namespace, pod.text("/serviceAccountName")).await?)?;

    let environment = environment(&api, namespace, &container).await?;
    for (name, value) in &environment {
        controller.set_env(name, value);
    }
    for argument in container.items("/args").filter_map(Value::as_str) {
        let expand =
            |text: String, (name, value): (&String, &String)| text.replace(&format!("$({name})"), value);
        let argument = environment.iter().fold(argument.to_owned(), expand);
        let (flag, value) = argument.split_once('=').unwrap_or((&argument, "true"));
        let is_mounted =
            |mount: &Value| mount["mountPath"].as_str().is_some_and(|path| value.starts_with(path));
        if container.items("/volumeMounts").any(is_mounted) {
            controller.set_flag(flag, &mounted(&controller, value));
        } else {
            controller.set_flag(flag, value);
        }
    }
    for mount in container.items("/volumeMounts") {
        let volume = pod.items("/volumes").find(|volume| volume["name"] == mount["name"]);
        let source = &volume.context("a mount has no volume")?["secret"];
        let secret =
            api.object(Kind::SECRET, source["secretName"].as_str().unwrap_or_default()).find().await?;
        ensure!(secret.is_some() || source["optional"] == true, "the Secret of {mount} does not exist");
        let folder = mounted(&controller, mount["mountPath"].as_str().unwrap_or_default());
        fs::create_dir_all(&folder)?;
        for (key, value) in secret.iter().map(values).collect::<Result<Vec<_>>>()?.concat() {
            fs::write(format!("{folder}/{key}"), value)?;
        }
    }
    controller.set_flag("--health-addr", "127.0.0.1:0").set_flag("--diagnostics-address", "127.0.0.1:0");
    Ok(controller)
}

/// The local path that corresponds to a path in the container.
pub fn mounted(controller: &Controller, path: &str) -> String {
    format!("{}{path}", controller.directory().display())
}

async fn environment(api: &Api, namespace: &str, container: &Object) -> Result<BTreeMap<String, String>> {
    let mut environment = BTreeMap::new();
    for source in container.items("/envFrom") {
        let name = source["secretRef"]["name"].as_str().context("only Secrets are supported in envFrom")?;
        environment.extend(values(&api.object(Kind::SECRET, name).get().await?)?);
    }
    for variable in container.items("/env").cloned().map(Object) {
        let value = if variable["valueFrom"].is_null() {
            variable.text("/value").to_owned()
        } else if variable.text("/valueFrom/fieldRef/fieldPath") == "metadata.namespace" {
            namespace.to_owned()
        } else if variable["valueFrom"]["configMapKeyRef"].is_object() {
            let map =
                api.object(Kind::new("v1", "ConfigMap"), variable.text("/valueFrom/configMapKeyRef/name"));
            let value = &map.get().await?["data"][variable.text("/valueFrom/configMapKeyRef/key")];
            value.as_str().context("the ConfigMap lacks the key")?.to_owned()
        } else {
            bail!("{variable:?} is not supported");
        };
        environment.insert(variable.text("/name").to_owned(), value);
    }
    Ok(environment)
}

fn values(secret: &Object) -> Result<Vec<(String, String)>> {
    let keys = secret["data"].as_object().into_iter().flat_map(|data| data.keys());
    keys.map(|key| Ok((key.clone(), secret.secret_value(key)?))).collect()
}
