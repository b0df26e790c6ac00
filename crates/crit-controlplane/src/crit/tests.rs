use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::cloud_config::{self, PkiFile};
use super::document::Invalid;
use super::*;
use crate::api::CritConfigSpec;

const PLANE: &str = "apiVersion: crit.sh/v1alpha2\nkind: ControlPlaneConfiguration\n";
const WORKER: &str = "apiVersion: crit.sh/v1alpha2\nkind: WorkerConfiguration\n";
const OLD_PLANE: &str = "apiVersion: crit.criticalstack.com/v1alpha1\nkind: ControlPlaneConfiguration\n";
/// Random text that is rich in characters and tokens with a special meaning in YAML or Jinja.
const AWKWARD: &str = r#"([ \t\n\r:#'"\\|>&*!%@`?,\[\]{}~-]|\n|---|yes|0640|%\}|\{\{|[\x00\x1b\x7f\u{85}\u{a0}\u{2028}\u{feff}\u{ffff}]|\PC){0,12}"#;

fn parse(head: &str, rest: &str) -> Document {
    Document::parse(&format!("{head}{rest}")).unwrap()
}

fn refusal(rest: &str) -> String {
    Document::parse(&format!("{PLANE}{rest}")).unwrap_err().to_string()
}

fn filled(head: &str, rest: &str) -> Value {
    let mut document = parse(head, rest);
    document.fill_endpoint("api.test", 443);
    document.fill_kubernetes_version("v1.18.10");
    document.set_settings(&Setting::ALL.map(|setting| (setting, setting.name().to_uppercase())).into());
    let mut tree = parse(&document.to_yaml().unwrap(), "").tree().clone();
    assert_eq!(&tree, document.tree());
    tree.as_object_mut().unwrap().retain(|name, _| name != "apiVersion" && name != "kind");
    tree
}

fn written(spec: Value, pki: &[PkiFile]) -> (String, Value) {
    let spec: CritConfigSpec = serde_json::from_value(spec).unwrap();
    let data = cloud_config::write(&spec, &parse(&spec.config, ""), pki).unwrap();
    let read = serde_saphyr::from_str(&data).unwrap();
    (data, read)
}

#[test]
fn scalars_are_written_back_as_they_were_spelt() {
    let rest =
        "a: \"0640\"\nb: 0640\nc: 1.10\nd: \"1.10\"\ne: yes\nf: \"yes\"\nno: 1e3\nh: 18446744073709551616\n";
    let document = parse(PLANE, rest);
    assert!(document.to_yaml().unwrap().ends_with(rest));
    let read = ["a", "b", "c", "d", "e", "f"].map(|name| &document.tree()[name]);
    assert_eq!(json!(read), json!(["0640", 0o640, 1.1, "1.10", true, "yes"]));
}

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let text = format!("{PLANE}note: |\n  a\n  b\nempty:\n");
    let expected = parse(&text, "").to_yaml().unwrap();
    for saved in [format!("\u{feff}{text}"), text.replace('\n', "\r\n"), format!("# c\n---\n{text}---\n")] {
        assert_eq!(parse(&saved, "").to_yaml().unwrap(), expected);
    }
}

#[test]
fn aliases_merge_keys_and_string_tags_are_resolved() {
    let document = parse(PLANE, "a: &a {x: 1, z: !!str 2}\nb: {x: 3, <<: [*a, {z: 4, w: 5}]}\n");
    assert_eq!(document.tree()["b"], json!({"x": 3, "z": "2", "w": 5}));
}

#[test]
fn errors_name_the_problem_and_never_quote_the_input() {
    for (rest, complaint) in [
        ("bootstrapToken: [s3cr3t\n", "at line 3"),
        ("a: s3cr3t\na: b\n", "a key is given a second time at line 4, column 1"),
        ("a: *s3cr3t\n", "at line 3, column 4"),
        ("a: &a [*a]\n", "an alias is part of its own anchor"),
        ("a: !s3cr3t b\n", "a tag other than !!str"),
        ("[s3cr3t]: b\n", "used as a key"),
        ("<<: s3cr3t\n", "`<<` is given no mapping"),
        ("---\ns3cr3t: b\n", "a second document starts at line 4"),
        ("node: s3cr3t\n", "`node` must be a mapping"),
        ("node: {kubernetesVersion: 1.10}\n", "`node.kubernetesVersion` must be a string"),
        ("node: {kubeDir: '/{{ s3cr3t }}'}\n", "`node.kubeDir` must be an absolute path"),
        ("kubeAPIServer: {extraSans: s3cr3t}\n", "`kubeAPIServer.extraSans` must be a list of strings"),
        ("controlPlaneEndpoint: {port: s3cr3t}\n", "`controlPlaneEndpoint.port` must be a port number"),
    ] {
        let message = refusal(rest);
        assert!(message.contains(complaint) && !message.contains("s3cr3t"), "{rest:?} gave: {message}");
    }
    let complaint = |text: &str| Document::parse(text).unwrap_err().to_string();
    assert_eq!(Document::parse("").unwrap_err(), Invalid::NoMapping);
    assert!(complaint("kind: WorkerConfiguration").starts_with("`apiVersion` must be crit.sh/v1alpha2 or"));
    assert!(complaint("apiVersion: crit.sh/v1alpha2").starts_with("`kind` must be"));
}

#[test]
fn size_nesting_and_alias_expansion_are_limited() {
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(refusal(&"#".repeat(256 * 1024)), "it is larger than 256 KiB");
    parse(PLANE, &format!("a: {}", nested(31, "1")));
    assert!(refusal(&format!("a: {}", nested(32, "1"))).contains("more than 32 levels"));
    let through_an_alias = format!("a: &a {}\nb: {}", nested(20, "1"), nested(20, "*a"));
    assert!(refusal(&through_an_alias).contains("more than 32 levels"));
    let doubling: Vec<_> = (0..25).map(|n| format!("a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1)).collect();
    assert!(refusal(&format!("a0: &a0 []\n{}", doubling.concat())).contains("expand to more than 1024 KiB"));
}

#[test]
fn each_role_and_version_is_filled_in_at_its_own_paths() {
    let (endpoint, kubelet) =
        (json!({"host": "api.test", "port": 443}), json!({"clusterDomain": "CLUSTERDOMAIN"}));
    let (node, sans) =
        (json!({"kubernetesVersion": "v1.18.10", "kubelet": kubelet}), json!({"extraSans": ["api.test"]}));
    assert_eq!(
        filled(WORKER, ""),
        json!({"clusterName": "CLUSTERNAME", "controlPlaneEndpoint": endpoint, "node": node})
    );
    assert_eq!(
        filled(PLANE, "node:\ncontrolPlaneEndpoint: ''\nunknown: [{}, []]\n"),
        json!({
            "clusterName": "CLUSTERNAME", "podSubnet": "PODSUBNET", "serviceSubnet": "SERVICESUBNET",
            "controlPlaneEndpoint": endpoint, "kubeAPIServer": sans, "node": node, "unknown": [{}, []],
        })
    );
    assert_eq!(
        filled(OLD_PLANE, ""),
        json!({
            "clusterName": "CLUSTERNAME", "controlPlaneEndpoint": "api.test", "apiServerURL": "https://api.test:443",
            "kubeAPIServer": sans,
            "node": {
                "kubernetesVersion": "v1.18.10", "kubelet": kubelet, "dnsDomain": "CLUSTERDOMAIN",
                "podSubnet": "PODSUBNET", "serviceSubnet": "SERVICESUBNET",
            },
        })
    );
}

#[test]
fn the_users_endpoint_version_and_names_stay() {
    let tree = filled(
        PLANE,
        "controlPlaneEndpoint: own:1\nnode: {kubernetesVersion: 1.17.0}\nkubeAPIServer: {extraSans: [own]}",
    );
    assert_eq!([&tree["controlPlaneEndpoint"], &tree["node"]["kubernetesVersion"]], ["own:1", "1.17.0"]);
    assert_eq!(tree["kubeAPIServer"]["extraSans"], json!(["own", "api.test"]));
    let listed = filled(PLANE, "kubeAPIServer: {extraSans: [api.test]}\ncontrolPlaneEndpoint: {port: 1}");
    assert_eq!(listed["kubeAPIServer"]["extraSans"], json!(["api.test"]));
    assert_eq!(listed["controlPlaneEndpoint"], json!({"host": "api.test", "port": 1}));
}

#[test]
fn v1alpha1_dns_domain_counts_as_stated_although_crit_ignores_it() {
    let document = parse(OLD_PLANE, "node: {dnsDomain: own.test}");
    assert_eq!(document.stated_settings(), [(Setting::ClusterDomain, "own.test".into())].into());
    assert_eq!(document.effective_settings()[&Setting::ClusterDomain], "cluster.local");
}

#[test]
fn false_stays_false_and_a_mode_stays_a_string() {
    let users =
        json!([{"name": "no", "inactive": false, "lockPassword": false}, {"name": "b", "inactive": true}]);
    let files = json!([{"path": "/a", "permissions": "0640", "content": ""}]);
    let (data, read) =
        written(json!({"config": WORKER, "ntp": {"enabled": false}, "users": users, "files": files}), &[]);
    assert_eq!(read["ntp"], json!({"enabled": false}));
    assert_eq!(read["users"], json!([{"name": "no", "lock_passwd": false}, {"name": "b", "inactive": "0"}]));
    assert!(data.contains("permissions: \"0640\"") && data.contains("name: \"no\""), "{data}");
}

#[test]
fn generated_files_are_not_expanded_by_jinja() {
    let pem = "{{ friendly name }}\n-----BEGIN CERTIFICATE-----\n";
    let config = format!("{WORKER}note: '{{% raw %}}'\nnode: {{kubeDir: /k/}}");
    let (data, read) =
        written(json!({"config": config}), &[PkiFile { name: "ca.crt", pem: pem.into(), is_private: false }]);
    assert!(!data.contains('{'), "{data}");
    let file = &read["write_files"][1];
    assert_eq!([&file["path"], &file["content"]], ["/k/pki/ca.crt", &BASE64_STANDARD.encode(pem)]);
}

#[test]
fn the_document_is_found_in_data_as_the_go_controller_laid_it_out() {
    let content = BASE64_STANDARD.encode(format!("{WORKER}bootstrapToken: abc"));
    let data = format!(
        "write_files:\n-   path: {{{{ not: yaml\n-   path: /var/lib/crit/config.yaml\n    encoding: \"base64\"\n    \
         content: |\n      {content}\n-   path: /other\n"
    );
    assert_eq!(cloud_config::document_in(data.as_bytes()).unwrap().bootstrap_token(), Some("abc"));
    assert!(cloud_config::document_in(b"#cloud-config\n").is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn files_and_commands_are_held_byte_for_byte(texts in prop::collection::vec(AWKWARD, 1..4)) {
        let files: Vec<_> = texts.iter().map(|text| json!({"path": text, "content": text})).collect();
        let (data, read) = written(json!({"config": WORKER, "files": files, "postCritCommands": texts}), &[]);
        prop_assert_eq!(&read["write_files"].as_array().unwrap()[..files.len()], &files[..]);
        prop_assert_eq!(&read["runcmd"].as_array().unwrap()[1..], &texts[..]);
        // A YAML 1.1 parser would treat these characters as line breaks, or reject them.
        let raw = data.chars().find(|&c| c.is_control() && !"\n\t".contains(c) || "\u{2028}\u{2029}\u{feff}\u{ffff}".contains(c));
        prop_assert_eq!(raw, None);
        prop_assert!(cloud_config::document_in(data.as_bytes()).is_some());
    }

    #[test]
    fn any_string_survives_as_a_key_and_as_a_value(text in AWKWARD, repeats in prop::sample::select(vec![1, 200])) {
        let text = text.repeat(repeats);
        let quoted = serde_saphyr::to_string(&serde_saphyr::DoubleQuoted(&text)).unwrap();
        let document = parse(WORKER, &format!("x:\n  ? {quoted}  : - {quoted}"));
        let again = parse(&document.to_yaml().unwrap(), "");
        prop_assert_eq!(&again.tree()["x"], &json!({&text: [&text]}));
    }

    #[test]
    fn whatever_is_accepted_reads_the_same_once_written(rest in AWKWARD) {
        if let Ok(document) = Document::parse(&format!("{WORKER}x: {rest}")) {
            let again = parse(&document.to_yaml().unwrap(), "");
            prop_assert_eq!(again.tree(), document.tree());
        }
    }
}
