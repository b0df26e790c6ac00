//! Manifests from outside the tests: `deploy/`, and the CRDs of kinds that are not ours.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::api::Kind;
use super::control_plane::ControlPlane;

/// The repository's `deploy/` folder.
pub fn deploy_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy")
}

/// What `kubectl kustomize deploy/<provider>` prints.
pub async fn deployed(plane: &ControlPlane, provider: &str) -> Result<Vec<Value>> {
    let base = deploy_directory().join(provider);
    let built = plane.kubectl(&["kustomize", &base.to_string_lossy()]).await?;
    parse(&built.success().context("kubectl kustomize")?.stdout)
}

/// The directory of upstream's CRDs and templates that `KEELSON_UPSTREAM` names, if it is set.
pub fn upstream() -> Result<Option<PathBuf>> {
    let Some(directory) = env::var_os("KEELSON_UPSTREAM").filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let directory = PathBuf::from(directory);
    ensure!(
        directory.is_absolute() && directory.is_dir(),
        "KEELSON_UPSTREAM must be the absolute path of a directory, not {}",
        directory.display()
    );
    Ok(Some(directory))
}

/// The CRD of another project's kind: the real one from [`upstream`], or else one with an open schema.
pub fn foreign_crd(project: &str, kind: Kind) -> Result<Value> {
    let Some(upstream) = upstream()? else { return Ok(open_crd(kind)) };
    let resource = kind.resource();
    let file = upstream.join(project).join(format!("crds/{}_{}.yaml", resource.group, resource.plural));
    read(&file)?.pop().with_context(|| format!("{} is empty", file.display()))
}

/// A CRD for a namespaced kind that has a status and takes any field.
pub fn open_crd(kind: Kind) -> Value {
    let resource = kind.resource();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

/// The documents of a YAML file.
pub fn read(file: &Path) -> Result<Vec<Value>> {
    let documents = fs::read_to_string(file).map_err(Into::into).and_then(|yaml| parse(&yaml));
    documents.with_context(|| format!("read {}", file.display()))
}

/// The documents of a YAML stream.
pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(yaml)?)
}
