//! The HTTP client for the AWS SDK. The SDK's own reads `NO_PROXY` as curl does, and not as Go does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Connector, tls};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use keelson_cloud::proxy_for;
use parking_lot::Mutex;
use url::Url;

/// The SDK's default.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);

/// A client that all accounts can share, because each request is signed by itself.
pub fn client() -> SharedHttpClient {
    let pools = SharedHttpConnector::new(Pools::default());
    http_client_fn(move |_, _| pools.clone())
}

/// One connection pool for each proxy, and one for direct connections.
#[derive(Default)]
struct Pools(Mutex<HashMap<Option<Url>, Arc<Connector>>>);

impl Pools {
    fn for_server(&self, server: &str) -> Result<Arc<Connector>, BoxError> {
        let proxy = proxy_for(&server.parse()?)?;
        let config =
            proxy.as_ref().map_or(Ok(ProxyConfig::disabled()), |url| ProxyConfig::all(url.as_str()))?;
        let connect = || {
            let builder = Connector::builder()
                .connector_settings(HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build())
                .proxy_config(config);
            Arc::new(builder.tls_provider(tls::Provider::Rustls(CryptoMode::AwsLc)).build())
        };
        Ok(Arc::clone(self.0.lock().entry(proxy).or_insert_with(connect)))
    }
}

impl HttpConnector for Pools {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        match self.for_server(request.uri()) {
            Ok(pool) => pool.call(request),
            Err(error) => HttpConnectorFuture::ready(Err(ConnectorError::user(error))),
        }
    }
}

/// The proxies are left out, because their URLs may hold passwords.
impl std::fmt::Debug for Pools {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pools")
    }
}
