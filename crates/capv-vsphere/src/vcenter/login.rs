//! Keeps one SOAP login alive, and makes calls under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelson_cloud::Request;
use keelson_core::cloud::{Http, Verb};
use reqwest::header::{CONTENT_TYPE, COOKIE, HeaderValue, SET_COOKIE};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::watch;
use tracing::{debug, info};
use url::Url;

use super::refusals::LoginAttempt;
use super::wire::http::{self, CircuitBreaker, Reply};
use super::wire::soap;
use super::wire::xml::Element;
use super::{Credentials, Endpoint, Error, MoRef, Refusals, Result, Settings};

const COOKIE_NAME: &str = "vmware_soap_session";
/// The API version of the first call. Every supported server accepts it, and replies with its own version.
const FIRST_API_VERSION: &str = "6.5";
/// This is short because shutdown waits for the logout.
pub(super) const LOGOUT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct About {
    /// Such as `8.0.3`.
    pub version: String,
    /// False for a bare ESXi host, which cannot clone.
    pub is_vcenter: bool,
}

/// The service content, which has the references of vCenter's singleton objects.
pub(super) struct Content(Element);

impl Content {
    pub fn object(&self, name: &str) -> Result<MoRef> {
        self.0.require_ref(name)
    }

    pub fn about(&self) -> About {
        About {
            version: self.0.get("about/version").unwrap_or_default(),
            is_vcenter: self.0.text_at("about/apiType") == Some("VirtualCenter"),
        }
    }

    fn api_version(&self) -> &str {
        self.0.text_at("about/apiVersion").unwrap_or(FIRST_API_VERSION)
    }
}

pub(super) struct Login {
    pub content: Content,
    cookie: SecretString,
    has_ended: watch::Sender<bool>,
}

#[derive(Clone, Copy)]
pub(super) enum Service {
    Vim,
    Pbm,
}

/// Holds the current login of the SOAP or the REST API.
pub(super) struct LoginSlot<T> {
    pub current: Option<Arc<T>>,
}

impl<T> Default for LoginSlot<T> {
    fn default() -> Self {
        Self { current: None }
    }
}

impl<T> LoginSlot<T> {
    /// Removes the login if it is the `stale` one. A newer login by another worker is kept.
    pub fn take_if_is(&mut self, stale: Option<&Arc<T>>) -> Option<Arc<T>> {
        self.current.take_if(|current| stale.is_some_and(|stale| Arc::ptr_eq(current, stale)))
    }

    /// Returns the current login, and runs `log_in` first if there is none.
    pub async fn fill(
        &mut self,
        connection: &Connection,
        log_in: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if connection.is_closed.load(Ordering::Relaxed) {
            return Err(Error::NotSent("the session was closed".into()));
        }
        if let Some(current) = &self.current {
            return Ok(Arc::clone(current));
        }
        match connection
            .refusals
            .guard(&LoginAttempt::new(connection.url.authority(), &connection.credentials), log_in)
            .await
        {
            Ok(login) => Ok(Arc::clone(self.current.insert(Arc::new(login)))),
            // The call that needed the login was never made.
            Err(Error::NoReply(cause) | Error::BadReply(cause)) => Err(Error::NotSent(cause)),
            Err(error) => Err(error),
        }
    }
}

/// The connection to one server as one account.
pub(super) struct Connection {
    pub url: Url,
    pub credentials: Credentials,
    pub settings: Settings,
    pub http: Http,
    refusals: Arc<Refusals>,
    vim: CircuitBreaker,
    pbm: CircuitBreaker,
    login: tokio::sync::Mutex<LoginSlot<Login>>,
    is_closed: AtomicBool,
}

impl Connection {
    pub fn new(
        endpoint: &Endpoint,
        credentials: &Credentials,
        settings: Settings,
        refusals: Arc<Refusals>,
    ) -> Result<Self> {
        Ok(Self {
            url: endpoint.url.clone(),
            credentials: credentials.clone(),
            settings,
            http: http::client(&endpoint.trust, settings.timeout, None)?,
            refusals,
            vim: CircuitBreaker::new(&settings),
            pbm: CircuitBreaker::new(&settings),
            login: tokio::sync::Mutex::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Returns the current login. Logs in first if there is none, or if the current one is `stale`.
    pub async fn login(self: &Arc<Self>, stale: Option<Arc<Login>>) -> Result<Arc<Login>> {
        if let (None, Some(current)) = (&stale, &self.login.lock().await.current) {
            return Ok(Arc::clone(current));
        }
        let connection = Arc::clone(self);
        detached(async move {
            let mut slot = connection.login.lock().await;
            if let Some(replaced) = slot.take_if_is(stale.as_ref()) {
                connection.log_out(&replaced).await;
            }
            slot.fill(&connection, Box::pin(connection.log_in())).await
        })
        .await
    }

    pub fn is_logged_in(&self) -> bool {
        self.login.try_lock().is_ok_and(|slot| slot.current.is_some())
    }

    async fn log_in(&self) -> Result<Login> {
        let request =
            Element::method("RetrieveServiceContent", &MoRef::new("ServiceInstance", "ServiceInstance"));
        let mut login = Login {
            content: Content(Element::default()),
            cookie: "".into(),
            has_ended: watch::Sender::default(),
        };
        let response = self.call_as(&login, Service::Vim, Verb::Query, &request).await?;
        login.content = Content(response.at("returnval").ok_or_else(|| Error::lacks("content"))?.clone());

        let request = Element::method("Login", &login.content.object("sessionManager")?)
            .field("userName", &self.credentials.username)
            .field("password", self.credentials.password.expose_secret())
            // Fault texts are shown on objects, and should not depend on the server's language.
            .field("locale", "en_US");
        let reply = self.vim.send(self.post(&login, Service::Vim, Verb::Query, &request)?).await?;
        login.cookie = session_cookie(&reply).unwrap_or_default().into();
        let has_cookie = !login.cookie.expose_secret().is_empty();
        match soap::response(&request, reply, login.bare_cookie()) {
            Ok(_) if has_cookie => {
                info!(server = %self.url, user = self.credentials.username, "logged in to vCenter");
                Ok(login)
            }
            Ok(_) => Err(Error::lacks("session cookie")),
            Err(ref error @ Error::Fault(ref fault))
                if fault.kind == "InvalidLogin" || error.is_no_permission() =>
            {
                Err(self.refused(fault.to_string()))
            }
            Err(Error::NotAuthenticated) => Err(self.refused("NotAuthenticated".into())),
            Err(error) => {
                if has_cookie {
                    self.log_out(&login).await;
                }
                Err(error)
            }
        }
    }

    pub fn refused(&self, text: String) -> Error {
        Error::Login { user: self.credentials.username.clone(), text }
    }

    async fn log_out(&self, login: &Login) {
        login.has_ended.send_replace(true);
        let Ok(manager) = login.content.object("sessionManager") else { return };
        if let Err(error) =
            self.call_in_background(login, &Element::method("Logout", &manager), LOGOUT_TIMEOUT).await
        {
            debug!(server = %self.url, %error, "could not log out of vCenter");
        }
    }

    /// Logs out, and prevents later calls from logging in again.
    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let login = self.login.lock().await.current.take();
        if let Some(login) = login {
            self.log_out(&login).await;
        }
    }

    /// Makes a call. If the login has expired, logs in again and retries the call once.
    pub async fn call(
        self: &Arc<Self>,
        service: Service,
        verb: Verb<'_>,
        request: &Element,
    ) -> Result<Element> {
        let login = self.login(None).await?;
        match self.call_as(&login, service, verb, request).await {
            Err(Error::NotAuthenticated) => {
                self.call_as(&*self.login(Some(login)).await?, service, verb, request).await
            }
            result => result,
        }
    }

    async fn call_as(
        &self,
        login: &Login,
        service: Service,
        verb: Verb<'_>,
        request: &Element,
    ) -> Result<Element> {
        let breaker = match service {
            Service::Vim => &self.vim,
            Service::Pbm => &self.pbm,
        };
        // Boxed, or every caller's future would grow by a whole HTTP exchange.
        let reply = Box::pin(breaker.send(self.post(login, service, verb, request)?)).await?;
        debug!(method = request.name, status = reply.status.as_u16(), "called vCenter");
        soap::response(request, reply, login.bare_cookie())
    }

    /// Makes a call that no pass waits for. It bypasses the circuit breaker, so its failure does not affect
    /// other calls.
    pub async fn call_in_background(
        &self,
        login: &Login,
        request: &Element,
        timeout: Duration,
    ) -> Result<Element> {
        let reply =
            http::send(self.post(login, Service::Vim, Verb::Query, request)?.with(|it| it.timeout(timeout)))
                .await?;
        soap::response(request, reply, login.bare_cookie())
    }

    fn post<'a>(
        &self,
        login: &Login,
        service: Service,
        verb: Verb<'a>,
        request: &Element,
    ) -> Result<Request<'a>> {
        let mut url = self.url.clone();
        let (namespace, version, header) = match service {
            Service::Vim => ("urn:vim25", login.content.api_version(), None),
            Service::Pbm => {
                url.set_path("/pbm");
                // This is the first version that has PbmCheckRequirements. The two services have separate
                // version numbers.
                ("urn:pbm", "6.5", Some(Element::new("vcSessionCookie").with_text(login.bare_cookie())))
            }
        };
        let body = soap::envelope(namespace, header, request)?;
        let post = self.http.request(verb, url).with(|post| {
            post.header(CONTENT_TYPE, "text/xml; charset=utf-8")
                .header("soapaction", format!("{namespace}/{version}"))
                .body(body)
        });
        Ok(match login.cookie.expose_secret() {
            "" => post,
            cookie => {
                let cookie = sensitive(&format!("{COOKIE_NAME}={cookie}"))?;
                post.with(|post| post.header(COOKIE, cookie))
            }
        })
    }
}

impl Login {
    /// Returns once this login has been replaced or closed.
    pub async fn ended(&self) {
        self.has_ended.subscribe().wait_for(|&has_ended| has_ended).await.ok();
    }

    fn bare_cookie(&self) -> &str {
        self.cookie.expose_secret().trim_matches('"')
    }
}

fn session_cookie(reply: &Reply) -> Option<&str> {
    let mut cookies = reply.headers.get_all(SET_COOKIE).iter().filter_map(|value| value.to_str().ok());
    cookies.find_map(|cookie| cookie.split(';').next()?.strip_prefix(COOKIE_NAME)?.strip_prefix('='))
}

pub(super) fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text).map_err(|_| Error::lacks("session token"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Runs a login to completion even if the caller is cancelled. Otherwise vCenter could open a session that is
/// never logged out.
pub(super) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Error::NotSent("the login was interrupted".into())))
}
