//! Derives the v1beta1 version of a CRD from its v1beta2 version, so that each field and rule is written
//! once.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::VERSION;
use super::fields::{NAMING, PROVISIONED, TIMEOUT, machine_spec_path, move_field, put, status_moves, take};

/// These are the Go provider's names, so that an upgrade in place keeps the certificate.
const NAMESPACE: &str = "capv-system";
const SERVICE: &str = "capv-webhook-service";
const CERTIFICATE: &str = "capv-serving-cert";
const DURATION: &str = r"^\+?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+$";
/// The fields that v1beta2 requires and v1beta1 does not, each as its parent's name and its own.
const OPTIONAL: [(&str, &str); 6] = [
    ("", "spec"),
    ("spec", "failureDomain"),
    ("spec", "secretName"),
    ("spec", "server"),
    ("addressesFromPools", "apiGroup"),
    ("bootstrapRef", "name"),
];

pub fn add_to(mut crd: Crd) -> Crd {
    let mut version = json!(crd.spec.versions.first());
    let kind = crd.spec.names.kind.clone();
    let root = &mut version["schema"]["openAPIV3Schema"];
    relax("", root);
    spec_to_v1beta1(&kind, root);
    if kind == "VSphereMachineTemplate" {
        take(root, &nested("status"));
        take(&mut version, "subresources");
    } else if let Some(status) = root.pointer_mut("/properties/status") {
        status_to_v1beta1(&kind, status);
    }
    for column in version["additionalPrinterColumns"].as_array_mut().into_iter().flatten() {
        let path = column["jsonPath"].as_str().unwrap_or_default();
        let path = path.replace(".status.conditions", ".status.v1beta2.conditions");
        let path = path.replace(".status.deprecated.v1beta1", ".status");
        column["jsonPath"] = path.replace(&PROVISIONED.1.replace('|', "."), PROVISIONED.0).into();
    }
    json_patch::merge(&mut version, &json!({"name": VERSION, "storage": false, "deprecated": true}));
    crd.spec.versions.extend(serde_json::from_value(version));

    let service = json!({"namespace": NAMESPACE, "name": SERVICE, "path": "/convert"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    crd.spec.conversion = serde_json::from_value(json!({"strategy": "Webhook", "webhook": webhook})).ok();
    crd.annotations_mut()
        .insert("cert-manager.io/inject-ca-from".into(), format!("{NAMESPACE}/{CERTIFICATE}"));
    crd
}

/// Removes the lower bounds, because v1beta1 uses zero values for "not set". The upper bounds stay, because
/// the cost of a CEL rule depends on them.
fn relax(name: &str, schema: &mut Value) {
    for keyword in ["minItems", "minLength", "minProperties", "minimum"] {
        take(schema, keyword);
    }
    if name == "cloneMode" {
        take(schema, "enum");
        schema["maxLength"] = json!(128);
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|field| !OPTIONAL.contains(&(name, field.as_str().unwrap_or_default())));
    }
    for rule in schema.get_mut("x-kubernetes-validations").and_then(Value::as_array_mut).into_iter().flatten()
    {
        for text in rule.as_object_mut().into_iter().flat_map(|parts| parts.values_mut()) {
            if let Value::String(text) = text {
                *text = text.replace(TIMEOUT.1, TIMEOUT.0).replace(NAMING.1, NAMING.0);
            }
        }
    }
    schema.get_mut("items").into_iter().for_each(|item| relax(name, item));
    for (name, field) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        relax(name, field);
    }
}

fn spec_to_v1beta1(kind: &str, root: &mut Value) {
    let field = |type_: &str, description: &str| json!({"type": type_, "description": description});
    if let Some(spec) =
        machine_spec_path(kind).and_then(|path| root.pointer_mut(&path.replace('/', "/properties/")))
    {
        move_field(spec, &nested(NAMING.1), &nested(NAMING.0));
        take(spec, &nested(TIMEOUT.1));
        let mut timeout =
            field("string", "How long trySoft waits for the guest, such as 90s. The default is 5m.");
        (timeout["pattern"], timeout["maxLength"]) = (json!(DURATION), json!(64));
        put(spec, &nested(TIMEOUT.0), timeout);
        put(spec, "properties|powerOffMode|default", json!("hard"));
        put(spec, &nested("network|preferredAPIServerCidr"), field("string", "It has no effect."));
        if kind == "VSphereVM" {
            for name in ["apiVersion", "fieldPath", "kind", "namespace", "resourceVersion", "uid"] {
                put(spec, &nested(&format!("bootstrapRef|{name}")), field("string", "It has no effect."));
            }
        } else {
            let description =
                "The VSphereDeploymentZone whose VM group the VM joins, if the Machine names none.";
            put(spec, &nested("failureDomain"), field("string", description));
        }
    }
    if kind == "VSphereClusterTemplate" {
        take(root, &nested("spec|template|metadata"));
    }
    for tag in ["region", "zone"].into_iter().filter(|_| kind == "VSphereFailureDomain") {
        let description = "Creates the category and the tag if they are missing, and attaches the tag.";
        put(root, &nested(&format!("spec|{tag}|autoConfigure")), field("boolean", description));
    }
}

fn status_to_v1beta1(kind: &str, status: &mut Value) {
    for (to, from) in status_moves(kind).rev() {
        move_field(status, &nested(from), &nested(to));
    }
    take(status, &nested("deprecated"));
    take(status, &nested("initialization"));
    put(status, "properties|v1beta2|type", json!("object"));
    put(status, "properties|v1beta2|description", json!("Status fields of v1beta2."));
    if let Some(mut list) = take(status, &nested("failureDomains")) {
        let mut domain = list["items"].take();
        take(&mut domain, &nested("name"));
        take(&mut domain, "required");
        let by_name =
            json!({"type": "object", "description": list["description"], "additionalProperties": domain});
        put(status, &nested("failureDomains"), by_name);
    }
}

/// Turns the path of a field in an object into the path of its schema.
fn nested(path: &str) -> String {
    format!("properties|{}", path.replace('|', "|properties|"))
}
