//! What the three clients share: endpoints, tokens, paging, and the cache of replies.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use keelson_cloud::{Error, Refusal, Service, TtlCache, decode, describe, excerpt, join, secret_token};
use keelson_core::cloud::{Http, Verb};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use super::secret::Fingerprint;

/// All three clouds issue tokens for an hour. A token that expires sooner is replaced after a 401.
const TOKEN_TTL: Duration = Duration::from_secs(45 * 60);
const MAX_PAGES: usize = 100;
/// Azure has the longest list, with about two thousand entries for a region.
const MAX_ITEMS: usize = 50_000;
const MAX_CODE_LENGTH: usize = 80;

/// Settings from the command line. They never come from a ClusterDeployment or a Secret.
#[derive(Clone, Debug)]
pub struct Settings {
    pub user_agent: &'static str,
    /// Replaces both the cloud's token server and its API server.
    pub endpoint: Option<Url>,
    pub timeout: Duration,
    pub cache_ttl: Duration,
}

/// How to get a token.
pub(super) struct Login<'a> {
    pub fingerprint: &'a Fingerprint,
    pub url: Url,
    /// The form's fields, other than the secret one.
    pub form: &'a [(&'a str, &'a str)],
    /// The name of the secret field.
    pub secret_field: &'a str,
    /// Computes the secret field. It is called only when a token is needed.
    pub secret: &'a (dyn Fn() -> Result<String, String> + Sync),
}

/// One page of a list.
pub(super) trait Page: DeserializeOwned {
    type Item;

    /// The items, and the URL of the next page if there is one. `first` is the URL of the first page.
    fn split(self, first: &Url) -> (Vec<Self::Item>, Option<String>);
}

type TokenSlot = Arc<Mutex<Option<String>>>;

/// A client for the cloud `S`, whose list has items of type `T`.
pub(super) struct Client<S, T> {
    settings: Settings,
    /// Built on first use. It loads the system's CAs, which a hub without this cloud does not need.
    http: OnceCell<Http>,
    tokens: TtlCache<(Fingerprint, Url), TokenSlot>,
    lists: TtlCache<(Fingerprint, Url), Arc<[T]>>,
    service: PhantomData<S>,
}

impl<S: Service, T> Client<S, T> {
    pub fn new(settings: Settings) -> Self {
        let (tokens, lists) = (TtlCache::new(TOKEN_TTL), TtlCache::new(settings.cache_ttl));
        Self { settings, http: OnceCell::new(), tokens, lists, service: PhantomData }
    }

    /// A URL on the cloud's `host`, or on the endpoint that the administrator has set instead.
    pub fn url(&self, host: &str, path: &[&str], query: &[(&str, &str)]) -> Result<Url, Error<S>> {
        let base = self.settings.endpoint.clone().map_or_else(|| format!("https://{host}").parse(), Ok);
        let mut url = join(&base.map_err(|error: url::ParseError| Error::NotSent(error.to_string()))?, path)?;
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(url)
    }

    /// Fetches every page of a list, or returns it from the cache. An empty list is an error.
    pub async fn list<P: Page<Item = T>>(&self, login: &Login<'_>, first: Url) -> Result<Arc<[T]>, Error<S>> {
        self.lists.get((login.fingerprint.clone(), first.clone()), self.fetch_pages::<P>(login, &first)).await
    }

    async fn fetch_pages<P: Page<Item = T>>(
        &self,
        login: &Login<'_>,
        first: &Url,
    ) -> Result<Arc<[T]>, Error<S>> {
        let (mut all, mut url) = (Vec::new(), first.clone());
        for _ in 0..MAX_PAGES {
            let (mut items, mut next) = decode::<P>(&self.get(login, url.clone()).await?)?.split(first);
            // A page may be empty, but one that is wrongly so would put a new pool's machines into too few
            // zones. So it is believed only the second time.
            if items.is_empty() {
                (items, next) = decode::<P>(&self.get(login, url).await?)?.split(first);
            }
            all.extend(items);
            if all.len() > MAX_ITEMS {
                return Err(Error::BadReply(format!("it has more than {MAX_ITEMS} entries")));
            }
            let Some(next) = next else {
                return if all.is_empty() {
                    Err(Error::BadReply("it lists nothing for the region; check the region's name".into()))
                } else {
                    Ok(all.into())
                };
            };
            // The token must not be sent to any other server.
            let next = Url::parse(&next).ok().filter(|next| next.origin() == first.origin());
            url = next.ok_or_else(|| Error::BadReply("its next page is on another server".into()))?;
        }
        Err(Error::BadReply(format!("it has more than {MAX_PAGES} pages")))
    }

    /// If the cached token is rejected, the request is repeated once with a new token.
    async fn get(&self, login: &Login<'_>, url: Url) -> Result<Vec<u8>, Error<S>> {
        let key = (login.fingerprint.clone(), login.url.clone());
        let slot = self.tokens.get(key, async { Ok::<_, Error<S>>(TokenSlot::default()) }).await?;
        let cached = slot.lock().clone();
        if let Some(token) = cached {
            match self.get_with_token(&token, url.clone()).await {
                Err(Error::Refused(refusal)) if refusal.status == 401 => *slot.lock() = None,
                reply => return reply,
            }
        }
        let token = self.fetch_token(login).await?;
        *slot.lock() = Some(token.clone());
        self.get_with_token(&token, url).await
    }

    async fn get_with_token(&self, token: &str, url: Url) -> Result<Vec<u8>, Error<S>> {
        let request = self.http().await?.request(Verb::Get, url);
        let request = request.with(|request| request.bearer_auth(token).header("accept", "application/json"));
        Ok(request.call::<S>(&[token]).await?.body)
    }

    async fn fetch_token(&self, login: &Login<'_>) -> Result<String, Error<S>> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
        }
        let secret = (login.secret)().map_err(Error::NotSent)?;
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(login.form)
            .append_pair(login.secret_field, &secret)
            .finish();
        let request = self.http().await?.request(Verb::Query, login.url.clone()).with(|request| {
            let request = request.header("content-type", "application/x-www-form-urlencoded");
            request.header("accept", "application/json").body(form)
        });
        let grant: Grant = decode(&request.call::<S>(&[&secret]).await?.body)?;
        let token = secret_token(grant.access_token.as_bytes());
        token.map(String::from).map_err(|error| Error::BadReply(format!("its token {error}")))
    }

    async fn http(&self) -> Result<&Http, Error<S>> {
        let Settings { user_agent, timeout, .. } = &self.settings;
        let build = || async { Http::new(user_agent, *timeout, |client| client) };
        self.http.get_or_try_init(build).await.map_err(|error| Error::NotSent(describe(&error)))
    }
}

/// Reads the error code at the first of these JSON pointers. The cloud's description is left out, because it
/// contains trace IDs and times that would change the pool's status on every retry.
pub(super) fn read_refusal<S>(status: u16, body: &[u8], pointers: &[&str]) -> Refusal<S> {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    match pointers.iter().find_map(|pointer| body.pointer(pointer)?.as_str()) {
        Some(code) => Refusal::from_api(status, excerpt(code, MAX_CODE_LENGTH)),
        None => Refusal::from_intermediary(status, ""),
    }
}

pub(super) fn advice<S>(refusal: &Refusal<S>) -> Option<&'static str> {
    match refusal.status {
        400 | 401 | 404 if refusal.is_from_api => Some("check the cluster's credentials and region"),
        _ if lacks_permission(refusal) => Some("the cluster's credentials must be allowed this look-up"),
        _ => None,
    }
}

/// Whether the credentials are valid but lack the permission for the call.
pub fn is_denial<S: Service>(error: &Error<S>) -> bool {
    error.refusal().is_some_and(lacks_permission)
}

/// GCP also uses 403 for throttling.
fn lacks_permission<S>(refusal: &Refusal<S>) -> bool {
    refusal.is_from_api && refusal.status == 403 && !refusal.mentions(&["limit", "quota"])
}

/// A region becomes part of a host name or a filter, so it must be one DNS label.
pub(super) fn check_region<S: Service>(region: &str) -> Result<(), Error<S>> {
    if is_dns_label(region) {
        return Ok(());
    }
    Err(Error::NotSent(format!("{:?} is not the name of a region", excerpt(region, MAX_CODE_LENGTH))))
}

pub(super) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && text.trim_matches('-') == text
}
