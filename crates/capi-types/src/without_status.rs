//! Lets a preflight check a kind that has no status.

use std::borrow::Cow;
use std::ops::Deref;

use keelson_core::{Failure, Report};
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasStatus;
use serde::{Deserialize, Serialize};

/// An object of the kind `K`, with the draft status that a pass needs. The status is never read or stored, so
/// the kind's CRD needs none.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct WithoutStatus<K> {
    object: K,
    #[serde(skip)]
    status: Option<NoStatus>,
}

/// The status of [`WithoutStatus`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct NoStatus;

impl Report for NoStatus {
    fn show(&mut self, _: Option<&Failure>) {}

    fn shows_failure(&self) -> bool {
        false
    }

    fn stamp(&mut self, _: &Self, _: Option<i64>) {}
}

impl<K> Deref for WithoutStatus<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K> HasStatus for WithoutStatus<K> {
    type Status = NoStatus;

    fn status(&self) -> Option<&NoStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<NoStatus> {
        &mut self.status
    }
}

impl<K: Resource<DynamicType = ()>> Resource for WithoutStatus<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(unit: &()) -> Cow<'_, str> {
        K::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        K::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        K::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        K::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.meta_mut()
    }
}
