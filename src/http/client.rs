//! The `control` client for a running Parkes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, ClientBuilder, StatusCode, redirect};

use super::api::{About, ROOT};
use super::guard::USER_HEADER;
use crate::client::Tls;
use crate::control::{self, Arguments, Control, Error, ErrorKind, Remote, Result, Transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than the tools that install and build for a function may take.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Where a Parkes listens, and the token to show it.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub token: Option<String>,
}

/// What answers at a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Server {
    Parkes { service_url: String, read_only: bool },
    Pulsar,
    Other,
}

/// A client that asks `locate` before each call, so that it follows a Parkes that restarts on another port.
pub fn connect(locate: impl Fn() -> Result<Endpoint> + Send + Sync + 'static) -> Result<Arc<dyn Control>> {
    connect_with(&Tls::default(), locate)
}

pub fn connect_with(
    tls: &Tls,
    locate: impl Fn() -> Result<Endpoint> + Send + Sync + 'static,
) -> Result<Arc<dyn Control>> {
    let user = utf8_percent_encode(&control::user_name(), NON_ALPHANUMERIC).to_string();
    Ok(Arc::new(Remote(Box::new(Http { client: client(tls)?, locate: Box::new(locate), user }))))
}

/// Finds out what listens at `url`. Sends no token.
pub async fn identify(url: &str) -> Result<Server> {
    identify_with(&Tls::default(), url).await
}

pub async fn identify_with(tls: &Tls, url: &str) -> Result<Server> {
    let client = client(tls)?;
    let get = async |path: &str| {
        let request = client.get(format!("{url}{path}")).timeout(CONNECT_TIMEOUT);
        request.send().await.map_err(|error| unreachable(url, &error))
    };
    if let Ok(About { service_url, service_url_tls, read_only, .. }) = get(ROOT).await?.json().await {
        let service_url = service_url_tls.filter(|_| url.starts_with("https:")).unwrap_or(service_url);
        return Ok(Server::Parkes { service_url, read_only });
    }
    let response = get("/admin/v2/brokers/version").await?;
    // With authentication on, Pulsar tells not even its version.
    let (is_success, is_guarded) = (response.status().is_success(), response.status() == StatusCode::UNAUTHORIZED);
    let version = response.text().await.unwrap_or_default().trim().trim_matches('"').to_owned();
    let is_version = is_success && version.starts_with(|first: char| first.is_ascii_digit()) && version.len() < 64;
    Ok(if is_version || is_guarded { Server::Pulsar } else { Server::Other })
}

/// How every HTTP client must begin: reqwest has no cryptography of its own here, and panics without this.
pub fn web_client(tls: &Tls) -> Result<ClientBuilder> {
    Ok(Client::builder().tls_backend_preconfigured(tls.config().map_err(Error::invalid)?))
}

fn client(tls: &Tls) -> Result<Client> {
    // A proxy or a redirect would carry the token to someone else.
    let builder = web_client(tls)?.no_proxy().redirect(redirect::Policy::none());
    builder.connect_timeout(CONNECT_TIMEOUT).timeout(REPLY_TIMEOUT).build().map_err(Error::failed)
}

pub(super) fn unreachable(url: &str, error: &reqwest::Error) -> Error {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let advice =
        if error.is_timeout() { "" } else { "; check that it runs, and that this is its HTTP port and scheme" };
    Error::new(ErrorKind::Unreachable, format!("no answer from {url}: {cause}{advice}"))
}

struct Http {
    client: Client,
    locate: Box<dyn Fn() -> Result<Endpoint> + Send + Sync>,
    user: String,
}

#[async_trait]
impl Transport for Http {
    async fn call(&self, area: &str, method: &str, arguments: Arguments) -> Result<Bytes> {
        let Endpoint { url, token } = (self.locate)()?;
        let mut request = self.client.post(format!("{url}{ROOT}/{area}/{method}")).header(USER_HEADER, &self.user);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if matches!(method, "create_function" | "update_function") {
            request = request.timeout(PREPARATION_TIMEOUT);
        }
        let response = request.json(&arguments).send().await.map_err(|error| unreachable(&url, &error))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| unreachable(&url, &error))?;
        if status.is_success() {
            return Ok(body);
        }
        Err(serde_json::from_slice(&body).unwrap_or_else(|_| Error::failed(format!("{url} answered {status}"))))
    }
}
