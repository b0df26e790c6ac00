//! Determines whether a plane is the original object, was restored from a backup, or is a copy of another
//! plane. The `keelson/identity` annotation tells them apart.

use std::collections::BTreeSet;

use keelson_capi_types::Cluster;
use keelson_conditions::finalizers;
use keelson_core::{Failure, Record, Recorded, Result};
use kube::ResourceExt;
use kube::core::FinalizerExt;
use serde::{Deserialize, Serialize};

use super::{FINALIZER, Pass, annotations};
use crate::api::CritControlPlane;

const IDENTITY: Record<Identity> = Record::new("keelson/identity");

/// Facts that a restore would lose. They are kept in an annotation, because annotations are restored.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Identity {
    /// The plane's UID. It is empty if the plane was restored from a backup without this annotation.
    pub uid: String,
    /// The names of the Secrets that the plane owns. The cluster's other Secrets belong to the user.
    pub secrets: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Origin {
    /// No controller has reconciled the plane yet.
    New,
    /// The plane has been reconciled under its current UID.
    Established,
    /// The plane was restored or moved, and has not yet adopted all of its Machines and Secrets.
    Restored,
    /// The plane is a copy of the plane with this namespace and name.
    CopyOf(String),
}

pub fn of(plane: &CritControlPlane) -> Result<Origin, Failure> {
    Ok(match IDENTITY.read(&plane.metadata)? {
        Recorded::Own(identity) if identity.uid == plane.uid().unwrap_or_default() => Origin::Established,
        // A restore may go into another namespace, but never changes a name.
        Recorded::Copied { from, .. } if from.rsplit('/').next() != plane.metadata.name.as_deref() => {
            Origin::CopyOf(from)
        }
        Recorded::Own(_) | Recorded::Copied { .. } => Origin::Restored,
        Recorded::Nothing if plane.status.as_ref().is_some_and(|status| status.selector.is_some()) => {
            Origin::Established
        }
        Recorded::Nothing if plane.has_finalizer(FINALIZER) || annotations::has_ledger(plane) => {
            Origin::Restored
        }
        Recorded::Nothing => Origin::New,
    })
}

pub fn identity(plane: &CritControlPlane) -> Result<Identity, Failure> {
    Ok(match IDENTITY.read(&plane.metadata)? {
        Recorded::Own(identity) | Recorded::Copied { facts: identity, .. } => identity,
        Recorded::Nothing => Identity::default(),
    })
}

pub fn is_recorded(plane: &CritControlPlane) -> bool {
    plane.annotations().contains_key(IDENTITY.annotation())
}

/// Records the plane as established, and as the owner of these Secrets.
pub fn establish(plane: &mut CritControlPlane, secrets: BTreeSet<String>) {
    let identity = Identity { uid: plane.uid().unwrap_or_default(), secrets };
    IDENTITY.write(&mut plane.metadata, &identity);
}

/// Records the origin. This must happen before the controller adds a finalizer or a status, because [`of`]
/// reads those as evidence.
pub async fn record(pass: &mut Pass) -> Result<()> {
    let origin = of(pass.object())?;
    pass.save("record the plane's identity", |plane| match origin {
        Origin::New | Origin::CopyOf(_) => {
            if origin != Origin::New {
                annotations::forget_history(plane);
            }
            establish(plane, BTreeSet::new());
            finalizers::add(&mut plane.metadata, FINALIZER);
        }
        Origin::Restored if !is_recorded(plane) => {
            IDENTITY.write(&mut plane.metadata, &Identity::default());
        }
        Origin::Restored | Origin::Established => {}
    })
    .await
}

/// Whether the Cluster's `controlPlaneRef` names the plane. Labels and owner references prove nothing,
/// because a copy of the plane has them too.
pub fn is_named_by(cluster: &Cluster, plane: &CritControlPlane) -> bool {
    cluster.spec.control_plane_ref.name_of::<CritControlPlane>() == plane.metadata.name.as_deref()
}

/// If the Cluster does not refer to this plane, returns a message that explains why the plane is ignored.
pub fn not_referenced(
    plane: &CritControlPlane,
    cluster: Option<&Cluster>,
) -> Result<Option<String>, Failure> {
    let Some(cluster) = cluster else {
        let Origin::CopyOf(original) = of(plane)? else { return Ok(None) };
        return Ok(Some(format!("it is a copy of CritControlPlane {original}, and no Cluster names it")));
    };
    let (name, referenced) = (cluster.name_any(), &cluster.spec.control_plane_ref);
    Ok(if is_named_by(cluster, plane) {
        None
    } else if referenced.name.is_empty() {
        Some(format!("Cluster {name} has no spec.controlPlaneRef, so this plane does nothing"))
    } else {
        Some(format!(
            "{} {} is the control plane of Cluster {name}, so this one does nothing",
            referenced.kind, referenced.name
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plane(metadata: &Value, status: &Value) -> CritControlPlane {
        let spec = json!({"replicas": 1, "version": "", "critConfigSpec": {"config": ""}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn another_uid_or_namespace_is_a_restore_and_another_name_a_copy() {
        let mut original = plane(&json!({"namespace": "a", "name": "p", "uid": "1"}), &Value::Null);
        establish(&mut original, BTreeSet::new());
        let origin = |namespace, name, uid| {
            let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "annotations": original.annotations()});
            of(&plane(&metadata, &Value::Null)).unwrap()
        };
        assert_eq!(origin("a", "p", "1"), Origin::Established);
        assert_eq!([origin("a", "p", "2"), origin("b", "p", "2")], [Origin::Restored, Origin::Restored]);
        assert_eq!(origin("a", "q", "2"), Origin::CopyOf("a/p".into()));
    }

    #[test]
    fn without_a_record_a_finalizer_with_no_status_is_a_restore() {
        let held = json!({"name": "p", "finalizers": [FINALIZER]});
        assert_eq!(of(&plane(&json!({"name": "p"}), &Value::Null)), Ok(Origin::New));
        assert_eq!(of(&plane(&held, &Value::Null)), Ok(Origin::Restored));
        assert_eq!(of(&plane(&held, &json!({"selector": "a=b"}))), Ok(Origin::Established));
    }
}
