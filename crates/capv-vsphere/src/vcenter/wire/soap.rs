//! SOAP envelopes and faults.

use keelson_cloud::redact;
use reqwest::StatusCode;

use super::http::Reply;
use super::xml::{Element, XSD, XSI};
use crate::vcenter::{Error, Fault, MoRef, Result};

const ENVELOPE: &str = "http://schemas.xmlsoap.org/soap/envelope/";
/// Shorter extraConfig values, such as `base64`, are ordinary words and are not redacted.
const MIN_SECRET_VALUE_BYTES: usize = 24;
/// Each run of bytes that is not UTF-8 is read as three bytes, so a reply full of them would triple.
const MAX_INVALID_SEQUENCES: usize = 1_000_000;
/// Redacting a text takes many times its size in memory.
const MAX_FAULT_BYTES: usize = 1024 * 1024;

pub fn envelope(namespace: &str, header: Option<Element>, request: &Element) -> Result<String> {
    request.check()?;
    let mut text = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="{ENVELOPE}" xmlns:xsi="{XSI}" xmlns:xsd="{XSD}">"#
    );
    if let Some(header) = header {
        Element::new("soapenv:Header").with(header).write(None, &mut text);
    }
    text.push_str("<soapenv:Body>");
    request.write(Some(namespace), &mut text);
    text.push_str("</soapenv:Body></soapenv:Envelope>");
    Ok(text)
}

/// The response element of the reply to `request`.
pub fn response(request: &Element, reply: Reply, cookie: &str) -> Result<Element> {
    if reply.status == StatusCode::UNAUTHORIZED {
        return Err(Error::NotAuthenticated);
    }
    let unusable = |error| match reply.status {
        StatusCode::OK => error,
        status => Error::BadReply(format!("it is an HTTP {} without a SOAP fault", status.as_u16())),
    };
    let envelope = parse(&reply.body?).map_err(unusable)?;
    let body = envelope.children.into_iter().find(|child| child.name == "Body");
    match body.and_then(|body| body.children.into_iter().next()) {
        Some(fault) if fault.name == "Fault" => {
            let secrets: Vec<&str> = secrets_of(request).chain([cookie]).collect();
            let text = quote(fault.text_at("faultstring").unwrap_or_default(), &secrets);
            Err(to_error(fault.items("detail").first(), text))
        }
        Some(response) if response.name.strip_suffix("Response") == Some(&request.name) => {
            if lacks_login(&response) { Err(Error::NotAuthenticated) } else { Ok(response) }
        }
        _ => Err(unusable(Error::lacks("response"))),
    }
}

fn parse(body: &[u8]) -> Result<Element> {
    if let Ok(text) = str::from_utf8(body) {
        return Element::parse(text);
    }
    if body.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).nth(MAX_INVALID_SEQUENCES).is_some() {
        return Err(Error::BadReply("it is not UTF-8 text".into()));
    }
    Element::parse(&String::from_utf8_lossy(body))
}

/// Prepares a part of a fault for an error. A huge one is left out whole, because a cut could split a secret.
fn quote(text: &str, secrets: &[&str]) -> String {
    if text.len() > MAX_FAULT_BYTES {
        return format!("[a text of more than {} MiB]", MAX_FAULT_BYTES >> 20);
    }
    redact(text, secrets)
}

fn secrets_of(request: &Element) -> impl Iterator<Item = &str> {
    let is_secret = |element: &&Element| {
        element.name == "password"
            || (element.name == "value" && element.text.len() >= MIN_SECRET_VALUE_BYTES)
    };
    request.descendants().filter(is_secret).map(|element| element.text.as_str())
}

/// Whether the login has expired. A property read then still succeeds, with a fault in place of each
/// property.
fn lacks_login(response: &Element) -> bool {
    let missing = response.descendants().filter(|element| element.name == "missingSet");
    missing.filter_map(|missing| missing.at("fault/fault")).any(|fault| fault.class() == "NotAuthenticated")
}

fn fault(detail: Option<&Element>, text: String) -> Fault {
    let kind = detail.map_or("ServerFault", |detail| {
        detail.class.as_deref().unwrap_or_else(|| detail.name.strip_suffix("Fault").unwrap_or(&detail.name))
    });
    Fault { kind: quote(kind, &[]), text }
}

fn to_error(detail: Option<&Element>, text: String) -> Error {
    let fault = fault(detail, text);
    match (fault.kind.as_str(), detail.and_then(|detail| detail.ref_at("obj"))) {
        ("NotAuthenticated", _) => Error::NotAuthenticated,
        ("ManagedObjectNotFound", object) => {
            let MoRef { kind, id } = object.unwrap_or_default();
            Error::Gone(MoRef::new(quote(&kind, &[]), quote(&id, &[])))
        }
        _ => Error::Fault(fault),
    }
}

/// Reads a LocalizedMethodFault. It includes the `faultMessage` entries, where vCenter often puts the real
/// cause.
pub fn localized_fault(localized: &Element) -> Fault {
    let detail = localized.at("fault");
    let further = detail.into_iter().flat_map(|detail| detail.all("faultMessage"));
    let mut texts: Vec<&str> = localized.text_at("localizedMessage").into_iter().collect();
    texts.extend(further.filter_map(|message| message.text_at("message")));
    texts.dedup();
    fault(detail, quote(&texts.join(" "), &[]))
}

/// Reads a LocalizedMethodFault that was returned in place of a result.
pub fn localized_error(localized: &Element) -> Error {
    to_error(localized.at("fault"), localized_fault(localized).text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use reqwest::header::HeaderMap;

    use super::*;
    use crate::vcenter::testing::seeded;

    const PASSWORD: &str = "correct-horse";
    const BODIES: [&str; 3] = [
        r#"<LoginResponse><returnval type="Task">task-1</returnval></LoginResponse>"#,
        "<Fault><faultstring>correct-horse is wrong</faultstring><detail><InvalidLoginFault/></detail></Fault>",
        r#"<Fault><detail><ManagedObjectNotFoundFault><obj type="Task">task-1</obj></ManagedObjectNotFoundFault></detail></Fault>"#,
    ];

    fn enveloped(body: &str) -> Vec<u8> {
        format!(r#"<s:Envelope xmlns:s="{ENVELOPE}"><s:Body>{body}</s:Body></s:Envelope>"#).into_bytes()
    }

    fn read(status: u16, body: Vec<u8>) -> Result<Element> {
        let reply = Reply { status: status.try_into().unwrap(), headers: HeaderMap::new(), body: Ok(body) };
        response(&Element::new("Login").field("password", PASSWORD), reply, "cookie")
    }

    #[test]
    fn the_samples_are_a_response_a_fault_and_a_missing_object() {
        let read = BODIES.map(|body| read(500, enveloped(body)));
        assert!(matches!(read, [Ok(_), Err(Error::Fault(_)), Err(Error::Gone(_))]), "{read:?}");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_reply_is_the_response_or_an_error_that_quotes_no_password(
            body in select(&BODIES[..]),
            status in select(&[200, 500, 503][..]),
            damage in proptest::collection::vec((any::<Index>(), any::<u8>()), 0..4),
        ) {
            let mut bytes = enveloped(body);
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            match read(status, bytes) {
                Ok(response) => prop_assert_eq!(response.name, "LoginResponse"),
                Err(error) => prop_assert!(!error.to_string().contains(PASSWORD), "{error}"),
            }
        }

        #[test]
        fn a_truncated_reply_is_a_bad_reply(body in select(&BODIES[..]), cut: Index) {
            let mut bytes = enveloped(body);
            bytes.truncate(cut.index(bytes.len()));
            prop_assert!(matches!(read(200, bytes), Err(Error::BadReply(_))));
        }
    }

    #[test]
    fn a_huge_fault_keeps_its_kind_and_loses_its_text() {
        let error = read(500, enveloped(&BODIES[1].replace("wrong", &"a ".repeat(600_000)))).unwrap_err();
        assert_eq!(error.to_string(), "vCenter answered InvalidLogin: [a text of more than 1 MiB]");
    }

    #[test]
    fn a_missing_object_is_named_in_one_short_line() {
        let gone = |id: &str| read(500, enveloped(&BODIES[2].replace("task-1", id))).unwrap_err();
        assert_eq!(gone("task-1"), Error::Gone(crate::vcenter::MoRef::task("task-1")));
        let message = gone(&"line\n".repeat(1000)).to_string();
        assert!(message.len() < 600 && !message.contains('\n'), "{message}");
    }

    #[test]
    fn some_invalid_bytes_are_tolerated_and_a_flood_of_them_is_refused() {
        let with_invalid = |count| {
            let body = enveloped(&BODIES[0].replace("task-1", &"~".repeat(count)));
            read(200, body.into_iter().map(|byte| if byte == b'~' { 0xff } else { byte }).collect())
        };
        assert_eq!(with_invalid(1).unwrap().text_at("returnval"), Some("\u{fffd}"));
        assert_eq!(with_invalid(1_000_001).err(), Some(Error::BadReply("it is not UTF-8 text".into())));
    }
}
