//! Turns derived CRDs into the ones that are shipped.

pub mod storage;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool, ValidationRule,
};
use kube::CustomResourceExt;

/// The CRD of a kind, with no field marked `nullable`. A stored `null` crashes Cluster API's readers. Without
/// the mark, the API server drops a `null` instead of storing it.
pub fn of<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = K::crd();
    roots(&mut crd).for_each(tidy);
    crd
}

/// Adds CEL rules to the `spec` of this CRD only. A rule on the spec's type would also apply to the template
/// kinds that embed it. A rule on the root would also run for each write of a finalizer or a status.
pub fn with_spec_rules(
    mut crd: CustomResourceDefinition,
    rules: &[ValidationRule],
) -> CustomResourceDefinition {
    for spec in roots(&mut crd).filter_map(|root| root.properties.as_mut()?.get_mut("spec")) {
        spec.x_kubernetes_validations.get_or_insert_default().extend_from_slice(rules);
    }
    crd
}

/// The CRDs as one YAML stream.
pub(crate) fn to_yaml(crds: &[CustomResourceDefinition]) -> Result<String, impl std::error::Error + use<>> {
    crds.iter()
        .map(|crd| serde_saphyr::to_string(crd).map(|yaml| format!("---\n{yaml}")))
        .collect::<Result<_, _>>()
}

fn roots(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn tidy(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(description) = &mut schema.description {
        // Doc comments are wrapped for the source; `kubectl explain` wraps for the terminal.
        let paragraphs: Vec<_> = description.split("\n\n").map(|text| text.replace('\n', " ")).collect();
        *description = paragraphs.join("\n\n");
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(tidy);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        tidy(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        tidy(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Widget;

    #[test]
    fn no_field_is_nullable_at_any_depth() {
        let mentions = |crd| serde_json::to_string(&crd).unwrap().matches("nullable").count();
        assert!(mentions(Widget::crd()) > 2);
        assert_eq!(mentions(of::<Widget>()), 0);
    }
}
