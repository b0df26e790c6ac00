//! The defaults and CEL rules that the API server applies in place of admission webhooks.
//!
//! They are set on the CRDs, because several kinds share the same types. Every rule treats an absent list or
//! map like an empty one, because Go clients turn one into the other.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, JSON, JSONSchemaProps, ValidationRule,
};
use keelson_core::crd::with_spec_rules;

/// A validation rule for a spec.
struct Check {
    /// A CEL expression that is true for a valid spec.
    valid: &'static str,
    message: &'static str,
    /// The fields that the expression reads. An error points at the first.
    fields: &'static [&'static str],
}

const ADDRESSES: Check = Check {
    valid: "self.network.devices.all(d, !has(d.ipAddrs) || d.ipAddrs.all(a, isCIDR(a)))",
    message: "each entry of ipAddrs needs a prefix length, as in 192.0.2.10/24",
    fields: &["network.devices"],
};
const POWER_OFF: Check = Check {
    valid: "!has(self.guestSoftPowerOffTimeoutSeconds) || self.?powerOffMode.orValue('') == 'trySoft'",
    message: "a timeout needs powerOffMode to be trySoft",
    fields: &["guestSoftPowerOffTimeoutSeconds", "powerOffMode"],
};
const PCI_DEVICES: Check = Check {
    valid: "!has(self.pciDevices) || self.pciDevices.all(d, \
        has(d.deviceId) == has(d.vendorId) && has(d.deviceId) != (has(d.vGPUProfile) && d.vGPUProfile != ''))",
    message: "each entry needs either vGPUProfile, or both deviceId and vendorId",
    fields: &["pciDevices"],
};

const TEMPLATE: [Check; 4] = [
    Check {
        valid: "self.?providerID.orValue('') == ''",
        message: "a template cannot have a providerID",
        fields: &["providerID"],
    },
    Check {
        valid: "self.network.devices.all(d, !has(d.ipAddrs) || size(d.ipAddrs) == 0)",
        message: "a template cannot have ipAddrs, which its machines would share; use addressesFromPools",
        fields: &["network.devices"],
    },
    Check {
        valid: "!has(self.hardwareVersion) || self.hardwareVersion.matches('^(vmx-[1-9][0-9]?)?$')",
        message: "must be one of vmx-1 to vmx-99",
        fields: &["hardwareVersion"],
    },
    // CEL cannot render a Go template, so the machine controller validates the rendered name.
    Check {
        valid: concat!(
            "!has(self.naming) || !has(self.naming.template) || self.naming.template.matches(",
            r"r'^([-.a-z0-9]|(\s*\{\{-|\{\{)([^}]|\}[^}])*(-\}\}\s*|\}\}))*$')",
        ),
        message: "must yield a valid name: close each action, and outside them use only a-z, 0-9, '-' and '.'",
        fields: &["naming.template"],
    },
];

const FAILURE_DOMAIN: [Check; 4] = [
    Check {
        valid: "self.region.type != 'HostGroup'",
        message: "a region cannot be a HostGroup",
        fields: &["region.type"],
    },
    Check {
        valid: "self.zone.type != 'HostGroup' || has(self.topology.hosts)",
        message: "a zone of type HostGroup needs topology.hosts",
        fields: &["topology.hosts", "zone.type"],
    },
    Check {
        valid: "has(self.topology.computeCluster) \
            || !has(self.topology.hosts) && !('ComputeCluster' in [self.region.type, self.zone.type])",
        message: "topology.hosts and the type ComputeCluster need topology.computeCluster",
        fields: &["topology.computeCluster", "topology.hosts", "region.type", "zone.type"],
    },
    Check {
        valid: "size(self.topology.?networks.orValue([])) == 0 \
            || size(self.topology.?networkConfigurations.orValue([])) == 0",
        message: "set networks or networkConfigurations, not both",
        fields: &["topology.networks", "topology.networkConfigurations"],
    },
];

const MUTABLE_ON_MACHINE_AND_VM: [&str; 3] =
    ["network.devices", "powerOffMode", "guestSoftPowerOffTimeoutSeconds"];

pub fn machine(mut crd: Crd) -> Crd {
    set_default(&mut crd, "spec.datacenter", "*");
    let mut rules = immutable_except(&mut crd, &[&MUTABLE_ON_MACHINE_AND_VM[..], &["providerID"]].concat());
    rules.extend([ADDRESSES, POWER_OFF, PCI_DEVICES].map(Check::when_changed));
    with_spec_rules(crd, &rules)
}

pub fn vm(mut crd: Crd) -> Crd {
    set_default(&mut crd, "spec.os", "Linux");
    let short_name = rule(
        "oldSelf.hasValue() || self.spec.os != 'Windows' || size(self.metadata.name) <= 15",
        "the name of a Windows VM has at most 15 characters",
        "spec.os",
    );
    set_rules(&mut crd, "", &[ValidationRule { optional_old_self: Some(true), ..short_name }]);

    let mutable = [&MUTABLE_ON_MACHINE_AND_VM[..], &["bootstrapRef", "thumbprint", "biosUUID"]].concat();
    let mut rules = immutable_except(&mut crd, &mutable);
    let set_once = "!has(oldSelf.biosUUID) || has(self.biosUUID) && self.biosUUID == oldSelf.biosUUID";
    rules.push(rule(set_once, "biosUUID is immutable once it is set", "biosUUID"));
    rules.extend([ADDRESSES, POWER_OFF].map(Check::when_changed));
    with_spec_rules(crd, &rules)
}

/// These rules must not compare with the old object, because that would refuse the topology controller's dry
/// run. They do not need to: the API server accepts an invalid stored spec as long as none of it changes.
pub fn machine_template(mut crd: Crd) -> Crd {
    let checks = TEMPLATE.into_iter().chain([POWER_OFF, PCI_DEVICES]);
    set_rules(&mut crd, "spec.template.spec", &checks.map(Check::always).collect::<Vec<_>>());
    with_optional_spec(crd)
}

/// A ClusterClass may patch in the server. In v1beta1, its template then has a spec without one.
pub fn cluster_template(mut crd: Crd) -> Crd {
    schemas(&mut crd, "spec.template.spec").for_each(|spec| spec.required = None);
    with_optional_spec(crd)
}

/// Makes the spec optional. A template needs none, but kube makes it required for every kind.
fn with_optional_spec(mut crd: Crd) -> Crd {
    schemas(&mut crd, "").for_each(|root| root.required = None);
    crd
}

pub fn failure_domain(mut crd: Crd) -> Crd {
    let mut rules = immutable_except(&mut crd, &[]);
    rules.extend(FAILURE_DOMAIN.map(Check::when_changed));
    with_spec_rules(crd, &rules)
}

impl Check {
    fn always(self) -> ValidationRule {
        rule(self.valid, self.message, self.fields[0])
    }

    /// Validates only new or changed values. An object that was stored with invalid values must still accept
    /// other updates. Otherwise it could never get its IDs or be deleted.
    fn when_changed(self) -> ValidationRule {
        let same = |field: &&str| identical(field, "oldSelf.value()");
        let unchanged = self.fields.iter().map(same).collect::<Vec<_>>().join(" && ");
        let rule = format!("{} || oldSelf.hasValue() && {unchanged}", self.valid);
        ValidationRule { rule, optional_old_self: Some(true), ..self.always() }
    }
}

/// Makes every field of the spec immutable except `mutable`. Each field gets its own rule, so that an error
/// names the field. A field that is added later is immutable by default.
fn immutable_except(crd: &mut Crd, mutable: &[&str]) -> Vec<ValidationRule> {
    let mut fields = schemas(crd, "spec").next().map(|spec| leaves(spec, "")).unwrap_or_default();
    fields.retain(|(path, _)| !mutable.contains(&path.as_str()));
    let immutable = |(path, schema): (String, &JSONSchemaProps)| {
        rule(&equivalent(&path, schema), &format!("{path} is immutable"), &path)
    };
    fields.into_iter().map(immutable).collect()
}

/// Lists the fields of an object with their paths. A required object is replaced by its own fields.
fn leaves<'a>(object: &'a JSONSchemaProps, prefix: &str) -> Vec<(String, &'a JSONSchemaProps)> {
    let mut found = Vec::new();
    for (name, field) in object.properties.iter().flatten() {
        if field.properties.is_some() && object.required.iter().flatten().any(|required| required == name) {
            found.extend(leaves(field, &format!("{prefix}{name}.")));
        } else {
            found.push((format!("{prefix}{name}"), field));
        }
    }
    found
}

/// A CEL expression that is true if the field is unchanged. An empty list or map equals an absent one.
fn equivalent(path: &str, schema: &JSONSchemaProps) -> String {
    let (order, empty) = match schema.x_kubernetes_list_type.as_deref() {
        // CEL compares keyed lists as sets, but their order decides the order of disks and NICs.
        Some("map") => (".map(item, item)", "[]"),
        Some(_) => ("", "[]"),
        None if schema.additional_properties.is_some() => ("", "{}"),
        None => return identical(path, "oldSelf"),
    };
    let value = |object| format!("(has({object}.{path}) ? {object}.{path}{order} : {empty})");
    format!("{} == {}", value("self"), value("oldSelf"))
}

/// A CEL expression that is true if the field is exactly as in `old`. Comparing optionals would be shorter,
/// but the API server estimates the cost of that as unbounded.
fn identical(path: &str, old: &str) -> String {
    format!("(has(self.{path}) ? has({old}.{path}) && self.{path} == {old}.{path} : !has({old}.{path}))")
}

fn rule(rule: &str, message: &str, path: &str) -> ValidationRule {
    ValidationRule {
        rule: rule.into(),
        message: Some(message.into()),
        field_path: Some(format!(".{path}")),
        ..ValidationRule::default()
    }
}

fn set_default(crd: &mut Crd, path: &str, value: &str) {
    schemas(crd, path).for_each(|field| field.default = Some(JSON(value.into())));
}

fn set_rules(crd: &mut Crd, path: &str, rules: &[ValidationRule]) {
    schemas(crd, path).for_each(|field| field.x_kubernetes_validations = Some(rules.into()));
}

/// The schema of the field at a dotted path, in each version.
fn schemas<'a>(crd: &'a mut Crd, path: &'a str) -> impl Iterator<Item = &'a mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(move |version| {
        let root = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
        path.split_terminator('.').try_fold(root, |object, name| object.properties.as_mut()?.get_mut(name))
    })
}
