//! OpenSSL verifies what we issue, and we parse what OpenSSL generates.
#![cfg(test)]

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use keelson_pki::kubeconfig::{Kubeconfig, Summary};
use keelson_pki::{Authority, Error, Pair, Subject};
use serde_json::Value;
use tempfile::TempDir;

const ADMIN: Subject = Subject { user: "admin", group: Some("system:masters") };
const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// A directory to run `openssl` in.
struct WorkDir(TempDir);

impl WorkDir {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn run(&self, arguments: &str) -> String {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output();
        let output = output.expect("these tests need `openssl` on PATH; install the package of that name");
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    /// Stores `name.crt` and `name.key`.
    fn put(&self, name: &str, pair: &Pair) {
        fs::write(self.0.path().join(format!("{name}.crt")), &pair.certificate).unwrap();
        fs::write(self.0.path().join(format!("{name}.key")), pair.key.as_ref().unwrap()).unwrap();
    }

    /// Makes `ca.crt`, with serial number 0, and `ca.key` in PKCS#8.
    fn authority(&self, key: &str, subject: &str) -> (String, String) {
        self.run(&format!(
            "req -x509 -newkey {key} -nodes -subj {subject} -set_serial 0 -days 30 -keyout ca.key -out ca.crt"
        ));
        (self.read("ca.crt"), self.read("ca.key"))
    }

    /// Checks that `name.key` matches `name.crt`, and returns the certificate's text form on one line.
    fn describe(&self, name: &str) -> String {
        let public = self.run(&format!("x509 -in {name}.crt -noout -pubkey"));
        assert_eq!(public, self.run(&format!("pkey -in {name}.key -pubout")));
        let text = self.run(&format!("x509 -in {name}.crt -noout -text -nameopt RFC2253"));
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

fn new_year() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

fn parse(certificate: &str, key: &str) -> Result<Authority, Error> {
    Authority::parse(certificate.as_bytes(), Some(key.as_bytes()))
}

fn assert_says(text: &str, facts: &[&str]) {
    for fact in facts {
        assert!(text.contains(fact), "{fact:?} is not in {text}");
    }
}

#[test]
fn a_new_authority_and_its_client_have_the_promised_shape() {
    let (dir, authority) = (WorkDir::new(), Authority::generate("kubernetes", new_year()).unwrap());
    dir.put("ca", &authority.pair());
    dir.put("client", &authority.issue_client(ADMIN, new_year(), YEAR).unwrap());

    dir.run(&format!(
        "verify -purpose sslclient -attime {} -CAfile ca.crt client.crt",
        new_year().as_second()
    ));
    let of_authority = [
        "Not Before: Dec 31 23:55:00 2029 GMT Not After : Dec 30 00:00:00 2039 GMT Subject: CN=kubernetes ",
        "CA:TRUE, pathlen:0",
        "Digital Signature, Key Encipherment, Certificate Sign X509v3",
    ];
    assert_says(&dir.describe("ca"), &of_authority);
    let of_client = [
        "Not After : Jan 1 00:00:00 2031 GMT Subject: CN=admin,O=system:masters ",
        "Extended Key Usage: TLS Web Client Authentication X509v3",
        "CA:FALSE",
    ];
    assert_says(&dir.describe("client"), &of_client);

    let serials = ["ca", "client"].map(|name| {
        assert_says(&dir.describe(name), &["(2048 bit)"]);
        assert!(dir.read(&format!("{name}.key")).starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
        assert_eq!(dir.read(&format!("{name}.key")), dir.run(&format!("rsa -in {name}.key -traditional")));
        dir.run(&format!("x509 -in {name}.crt -noout -serial"))
    });
    assert!(
        serials[0] != serials[1] && serials.iter().all(|serial| serial.len() > 20 && !serial.contains('-'))
    );
}

#[test]
fn a_users_authority_signs_whatever_the_form_of_its_key() {
    for (algorithm, traditional) in [("rsa:2048", true), (EC, true), ("ed25519", false)] {
        let dir = WorkDir::new();
        let (certificate, pkcs8) =
            dir.authority(algorithm, "/C=DE/O=Example/CN=own/emailAddress=a@example.com");
        let older = traditional.then(|| dir.run("pkey -in ca.key -traditional"));
        for key in older.iter().chain([&pkcs8]) {
            let authority = parse(&certificate, key).unwrap();
            dir.put("client", &authority.issue_client(ADMIN, Timestamp::now(), YEAR).unwrap());
            dir.run("verify -purpose sslclient -CAfile ca.crt client.crt");
        }
    }
}

#[test]
fn text_from_windows_and_a_pkcs8_key_come_out_as_go_writes_them() {
    let dir = WorkDir::new();
    let (certificate, key) = dir.authority("rsa:2048", "/CN=own");
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));

    let pair = parse(&windows(&certificate), &windows(&key)).unwrap().pair();

    assert_eq!((pair.certificate, pair.key), (certificate, Some(dir.run("rsa -in ca.key -traditional"))));
}

#[test]
fn a_key_may_belong_to_any_certificate_of_a_bundle_but_must_belong_to_one() {
    let dir = WorkDir::new();
    let [(old, _), (new, key)] = ["/CN=old", "/CN=new"].map(|subject| dir.authority(EC, subject));

    assert_eq!(parse(&old, &key).unwrap_err(), Error::KeyMismatch);
    let authority = parse(&format!("{old}{new}"), &key).unwrap();
    assert_eq!(authority.pair().certificate, old + &new);
    dir.put("client", &authority.issue_client(ADMIN, Timestamp::now(), YEAR).unwrap());
    dir.run("verify -CAfile ca.crt client.crt");
}

#[test]
fn an_authority_that_cannot_sign_says_why() {
    let (dir, now) = (WorkDir::new(), Timestamp::now());
    let (certificate, key) = dir.authority(EC, "/CN=own");
    let authority = parse(&certificate, &key).unwrap();

    let keyless = Authority::parse(certificate.as_bytes(), None).unwrap();
    assert_eq!(keyless.issue_client(ADMIN, now, YEAR), Err(Error::NoPrivateKey));
    assert!(matches!(authority.issue_client(ADMIN, now + YEAR, YEAR), Err(Error::Expired(_))));
    let leaf = authority.issue_client(ADMIN, now, YEAR).unwrap();
    assert_eq!(parse(&leaf.certificate, &leaf.key.unwrap()).unwrap_err(), Error::NotAnAuthority);
    let (repeating, key) = dir.authority(EC, "/OU=a/OU=b/CN=own");
    assert_eq!(
        parse(&repeating, &key).unwrap().issue_client(ADMIN, now, YEAR),
        Err(Error::UnsupportedSubject)
    );
}

#[test]
fn damaged_text_is_refused_and_no_key_is_ever_printed() {
    let dir = WorkDir::new();
    let (certificate, key) = dir.authority(EC, "/CN=own");
    let without_line = |text: &str, at| {
        let lines = text.split_inclusive('\n').enumerate();
        lines.filter(|(index, _)| *index != at).map(|(_, line)| line).collect::<String>()
    };
    for at in 0..certificate.lines().count() {
        assert_eq!(parse(&without_line(&certificate, at), &key).unwrap_err(), Error::BadCertificate);
    }
    for at in 0..key.lines().count() {
        assert_eq!(parse(&certificate, &without_line(&key, at)).unwrap_err(), Error::BadPrivateKey);
    }
    let encrypted = dir.run("pkey -in ca.key -aes128 -passout pass:sesame");
    assert_eq!(parse(&certificate, &encrypted).unwrap_err(), Error::BadPrivateKey);

    let authority = parse(&certificate, &key).unwrap();
    assert!(!format!("{authority:?} {:?}", authority.pair()).contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_service_account_has_a_pkix_public_key_and_other_forms_are_read() {
    let (dir, pair) = (WorkDir::new(), Pair::generate_service_account().unwrap());
    dir.put("sa", &pair);
    assert_eq!(pair.certificate, dir.run("pkey -in sa.key -pubout"));
    assert_eq!(dir.read("sa.key"), dir.run("rsa -in sa.key -traditional"));

    let read = |public: &str, key: &str| Pair::parse_service_account(public.as_bytes(), Some(key.as_bytes()));
    let (key, (_, other_key)) = (dir.read("sa.key"), dir.authority(EC, "/CN=other"));
    let forms =
        ["pkey -in sa.key -pubout", "rsa -in sa.key -RSAPublicKey_out", "req -x509 -key sa.key -subj /CN=sa"];
    for public in forms.map(|form| dir.run(form)) {
        assert_eq!(read(&public, &key).unwrap().certificate, public);
        assert_eq!(read(&public, &other_key), Err(Error::KeyMismatch));
    }
    assert_eq!(read(&key, &key), Err(Error::BadPublicKey));
}

#[test]
fn a_kubeconfig_holds_everything_inline_and_can_be_read_back() {
    let ca = Authority::generate("kubernetes", new_year()).unwrap();
    let (authority, client) = (ca.pair().certificate, &ca.issue_client(ADMIN, new_year(), YEAR).unwrap());
    let server = "https://[::1]:6443";
    let text =
        Kubeconfig { cluster: "123", server, authority: &authority, user: "no", client }.to_yaml().unwrap();

    let document: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!([&document["current-context"], &document["clusters"][0]["name"]], ["no@123", "123"]);
    assert_eq!(
        document["users"][0]["user"]["client-key-data"],
        STANDARD.encode(client.key.as_ref().unwrap())
    );
    let (client, expiry) = (client.certificate.clone(), Some(new_year() + YEAR));
    let summary = Summary { server: server.into(), authority, client, expiry };
    assert!(summary.trusts(&ca) && !summary.trusts(&Authority::generate("kubernetes", new_year()).unwrap()));
    for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
        assert_eq!(Summary::of(text.as_bytes()).unwrap(), summary);
    }
    for bad in [&b""[..], b"\xff", b"token: [sesame", b"- sesame", b"current-context: sesame"] {
        assert!(!Summary::of(bad).unwrap_err().to_string().contains("sesame"));
    }
}

#[test]
fn an_authority_does_not_claim_a_certificate_from_another_with_the_same_name() {
    for key in ["rsa:2048", EC, "ed25519"] {
        let dir = WorkDir::new();
        let [same_name, signer] = [(); 2].map(|()| dir.authority(key, "/CN=ca"));
        dir.run(&format!("req -newkey {EC} -nodes -subj /CN=client -keyout client.key -out client.csr"));
        let client = dir.run("x509 -req -in client.csr -CA ca.crt -CAkey ca.key -set_serial 1");
        let [same_name, signer] =
            [same_name, signer].map(|(certificate, key)| parse(&certificate, &key).unwrap());

        assert!(signer.has_issued(client.as_bytes()), "{key}");
        assert!(!same_name.has_issued(client.as_bytes()) && !signer.has_issued(b"no PEM"), "{key}");
    }
}
