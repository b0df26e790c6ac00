use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn kubeconfig(cluster_extra: &str, user: &str) -> String {
    let ca = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem();
    format!(
        "current-context: c\n\
         contexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
         clusters:\n- name: k\n  cluster:\n    server: https://127.0.0.1:1\n    \
         certificate-authority-data: {}\n    {cluster_extra}\n\
         users:\n- name: u\n  user:\n    {user}\n",
        BASE64_STANDARD.encode(ca)
    )
}

fn refusal(text: &str) -> Option<KubeconfigRefused> {
    connect(text.as_bytes(), "test", Duration::from_secs(1)).err()
}

#[tokio::test]
async fn inline_credentials_are_accepted_however_the_file_was_saved() {
    let clean = kubeconfig("insecure-skip-tls-verify: false", "token: abc");
    for text in [clean.clone(), clean.replace('\n', "\r\n"), format!("\u{feff}{clean}")] {
        assert_eq!(refusal(&text), None);
    }
}

#[tokio::test]
async fn whatever_would_act_on_this_pod_is_refused_by_name() {
    let users = [
        "exec: {command: absent-program}",
        "auth-provider: {name: gcp, config: {cmd-path: absent-program}}",
        "tokenFile: absent-file",
        "client-certificate: absent-file",
        "client-key: absent-file",
        "as: admin",
        "as-uid: '1'",
        "as-groups: [admins]",
        "as-user-extra: {a: [b]}",
    ];
    let clusters = [
        "certificate-authority: absent-file",
        "insecure-skip-tls-verify: true",
        "proxy-url: http://127.0.0.1:1",
    ];
    let cases = (users.iter().map(|line| (line, kubeconfig("", line))))
        .chain(clusters.iter().map(|line| (line, kubeconfig(line, "token: abc"))));
    for (line, text) in cases {
        let field = line.split(':').next().unwrap();
        assert_eq!(refusal(&text), Some(KubeconfigRefused::Forbidden(field)));
    }
}

#[tokio::test]
async fn a_changed_secret_is_validated_again_and_its_old_client_dropped() {
    let secret = |text: String| {
        let data = [("value".to_owned(), k8s_openapi::ByteString(text.into_bytes()))];
        Arc::new(Secret { data: Some(data.into()), ..Secret::default() })
    };
    let (clients, good) =
        (Clients::new("test", Duration::from_secs(1)), secret(kubeconfig("", "token: abc")));
    assert!(clients.get(&good).is_ok() && clients.get(&good).is_ok());
    assert_eq!(Arc::weak_count(&good), 1);
    assert!(clients.get(&secret(kubeconfig("", "tokenFile: absent-file"))).is_err());
    assert!(clients.get(&secret(kubeconfig("", "token: def"))).is_ok());
    assert_eq!(Arc::weak_count(&good), 0);
}

#[tokio::test]
async fn plain_http_and_oversized_input_are_refused() {
    let plain = kubeconfig("", "token: abc").replace("https://", "http://");
    assert_eq!(refusal(&plain), Some(malformed("its `server` is not an https:// URL")));
    assert_eq!(refusal(&"#".repeat(300_000)), Some(malformed("it is larger than 256 KiB")));
}

#[tokio::test]
async fn a_syntax_error_gives_its_place_and_quotes_nothing() {
    let message = refusal(&kubeconfig("", "token: [s3cr3t")).unwrap().to_string();
    assert!(message.contains("at line") && !message.contains("s3cr3t"), "{message}");
}

#[test]
fn another_server_is_https_with_or_without_the_scheme() {
    let dialled = |server: &str| {
        let route = Route { server: Some(server.into()), ..Route::default() };
        route.configure(kubeconfig("", "token: abc").as_bytes()).map(|it| it.config.cluster_url.to_string())
    };
    for server in ["https://api.example.invalid:6443", "api.example.invalid:6443"] {
        assert_eq!(dialled(server).as_deref(), Ok("https://api.example.invalid:6443/"));
    }
    assert!(dialled("http://api.example.invalid").is_err());
}

#[test]
fn an_extra_ca_is_added_to_an_inline_ca_and_never_replaces_the_system_roots() {
    let pem = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap().cert.pem();
    let route = Route { authorities: Authorities::from_pem(pem.as_bytes()).unwrap(), ..Route::default() };
    let roots =
        |text: String| route.configure(text.as_bytes()).unwrap().config.root_cert.map(|roots| roots.len());
    let inline = kubeconfig("", "token: abc");
    assert_eq!(roots(inline.replace("certificate-authority-data", "# none")), None);
    assert_eq!(roots(inline), Some(2));
    assert!(Authorities::from_pem(b"no certificate").is_none());
}

#[tokio::test]
async fn a_token_is_trimmed_and_one_that_cannot_be_sent_is_refused() {
    assert_eq!(refusal(&kubeconfig("", r#"token: "abc\n""#)), None);
    let broken = refusal(&kubeconfig("", r#"token: "a\nb""#));
    assert_eq!(broken, Some(malformed("its `token` has characters that no token has")));
}
