//! Helpers for the client's tests, and a fake vCenter that handles logins and leaves other calls to a script.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};

use super::wire::xml::{Element, XSD, XSI};
use super::{Credentials, Endpoint, MoRef, Result, Session, Sessions, Settings};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn xml(text: &str) -> Element {
    Element::parse(&format!(r#"<x xmlns:xsi="{XSI}" xmlns:xsd="{XSD}">{text}</x>"#))
        .unwrap()
        .children
        .remove(0)
}

/// Compares a tree, in order, with `name:type(child=text …)`. White space is ignored.
#[track_caller]
pub fn assert_outline(element: &Element, expected: &str) {
    let words = |text: &str| text.replace('(', "( ").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words(&outline(element)), words(expected));
}

fn outline(element: &Element) -> String {
    let class = element.class.as_ref().map(|class| format!(":{class}")).unwrap_or_default();
    let content = match element.as_ref_to() {
        Some(target) => format!("={target}"),
        None if element.children.is_empty() => format!("={}", element.text),
        None => format!("({})", element.children.iter().map(outline).collect::<Vec<_>>().join(" ")),
    };
    format!("{}{class}{content}", element.name)
}

pub enum Answer {
    /// The content of the response element.
    Return(String),
    Fault(&'static str),
    Http(u16, &'static str),
    Never,
}

/// A reply with one property of the object that `request` asks about.
pub fn property(request: &Element, name: &str, value: &str) -> Answer {
    let object = request.ref_at("specSet/objectSet/obj").unwrap();
    Answer::Return(format!(
        r#"<returnval><objects><obj type="{}">{}</obj>
        <propSet><name>{name}</name><val>{value}</val></propSet></objects></returnval>"#,
        object.kind, object.id
    ))
}

pub const LONG: Duration = Duration::from_secs(3600);

pub fn settings() -> Settings {
    Settings { fail_fast: LONG, login_retry: LONG, poll_interval: LONG, ..Settings::default() }
}

pub fn power_on() -> Element {
    Element::method("PowerOnVM_Task", &MoRef::new("VirtualMachine", "vm-1"))
}

pub fn returns(kind: &str, id: &str) -> Answer {
    Answer::Return(format!(r#"<returnval type="{kind}">{id}</returnval>"#))
}

pub fn always_succeeds(request: &Element) -> Answer {
    match request.name.as_str() {
        "RetrievePropertiesEx" => property(request, "info", "<state>success</state>"),
        name if name.ends_with("_Task") => returns("Task", "task-1"),
        _ => Answer::Http(200, r#"{"value": {"vms": []}}"#),
    }
}

pub async fn start(script: impl Fn(&Element) -> Answer + Send + Sync + 'static) -> (Fake, Arc<Session>) {
    let fake = Fake::start(script).await;
    let session = fake.log_in(&Sessions::new(settings()), "right").await.unwrap();
    (fake, session)
}

#[derive(Default)]
pub struct State {
    /// The live logins of both APIs.
    pub logins: HashSet<String>,
    /// A REST request is an element named by its method and path.
    pub requests: Vec<Element>,
}

pub struct Fake {
    pub endpoint: Endpoint,
    pub state: Arc<Mutex<State>>,
}

impl Fake {
    /// Starts a server that accepts every password except `wrong`. `script` answers the calls that have a
    /// valid login.
    pub async fn start(script: impl Fn(&Element) -> Answer + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut endpoint = Endpoint::parse(&listener.local_addr().unwrap().to_string()).unwrap();
        endpoint.url.set_scheme("http").unwrap();
        let (state, script) = (Arc::<Mutex<State>>::default(), Arc::new(script));
        let shared = Arc::clone(&state);
        let app = axum::Router::new().fallback(
            move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
                let request = match Element::parse(&body) {
                    Ok(envelope) => envelope.items("Body")[0].clone(),
                    Err(_) => Element::new(&format!("{method} {uri}")).with_text(body),
                };
                let response = shared.lock().respond(&request, &headers, &*script);
                async move {
                    match response {
                        Some(response) => response,
                        None => std::future::pending().await,
                    }
                }
            },
        );
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { endpoint, state }
    }

    pub async fn log_in(&self, sessions: &Sessions, password: &str) -> Result<Arc<Session>> {
        sessions.get(&self.endpoint, &Credentials::new("me", password)).await
    }

    pub fn count(&self, method: &str) -> usize {
        self.state.lock().requests.iter().filter(|request| request.name == method).count()
    }

    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        for _ in 0..6000 {
            if holds(self) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the state was never reached");
    }
}

const CONTENT: &str = r#"<returnval><propertyCollector type="PropertyCollector">pc</propertyCollector>
    <sessionManager type="SessionManager">sm</sessionManager><searchIndex type="SearchIndex">si</searchIndex>
    <taskManager type="TaskManager">tm</taskManager><eventManager type="EventManager">em</eventManager>
    <viewManager type="ViewManager">vm</viewManager><rootFolder type="Folder">group-d1</rootFolder></returnval>"#;
const NO_LOGIN: &str = r#"<returnval><objects><obj type="Task">1</obj><missingSet><path>info</path>
    <fault><fault xsi:type="NotAuthenticated"/></fault></missingSet></objects></returnval>"#;

impl State {
    fn respond(
        &mut self,
        request: &Element,
        headers: &HeaderMap,
        script: &impl Fn(&Element) -> Answer,
    ) -> Option<Response> {
        self.requests.push(request.clone());
        let token = headers.get("cookie").or(headers.get("vmware-api-session-id"));
        let token = token.map_or("", |token| token.to_str().unwrap());
        let cookie = format!("vmware_soap_session=\"cookie-{}\"", self.requests.len());
        let name = request.name.as_str();
        let answer = match (name, self.logins.contains(token)) {
            ("RetrieveServiceContent", _) => Answer::Return(CONTENT.into()),
            ("Login", _) if request.text_at("password") == Some("wrong") => Answer::Fault("InvalidLogin"),
            ("Login", _) => {
                self.logins.insert(cookie.clone());
                let body = if request.text_at("password") == Some("cut") { "<" } else { "<LoginResponse/>" };
                return Some(([("set-cookie", format!("{cookie}; Path=/"))], envelope(body)).into_response());
            }
            ("POST /rest/com/vmware/cis/session", _) => {
                self.logins.insert("token".into());
                Answer::Http(200, r#"{"value": "token"}"#)
            }
            ("Logout" | "DELETE /rest/com/vmware/cis/session", true) => {
                self.logins.remove(token);
                Answer::Return(String::new())
            }
            (_, true) => script(request),
            ("RetrievePropertiesEx", false) => Answer::Return(NO_LOGIN.into()),
            (_, false) if name.contains("/rest/") => Answer::Http(401, ""),
            (_, false) => Answer::Fault("NotAuthenticated"),
        };
        Some(match answer {
            Answer::Return(content) => {
                envelope(&format!("<{name}Response>{content}</{name}Response>")).into_response()
            }
            Answer::Fault(kind) => {
                let password = request.text_at("password").unwrap_or_default();
                let fault = format!(
                    "<Fault><faultstring>No: {password} {token}</faultstring><detail><{kind}Fault/></detail></Fault>"
                );
                (StatusCode::INTERNAL_SERVER_ERROR, envelope(&fault)).into_response()
            }
            Answer::Http(status, body) => (StatusCode::from_u16(status).unwrap(), body).into_response(),
            Answer::Never => return None,
        })
    }
}

fn envelope(body: &str) -> String {
    format!(r#"<Envelope xmlns:xsi="{XSI}"><Body>{body}</Body></Envelope>"#)
}
