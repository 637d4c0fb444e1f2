//! Requests to Pulsar's admin API.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::LOCATION;
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Target;
use crate::control::{Error, ErrorKind, Result};
use crate::http::client::unreachable;
use crate::http::web_client;
use crate::wire::TopicName;

/// How many requests one poll has in flight.
pub const IN_FLIGHT: usize = 8;
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const QUOTED_CHARACTERS: usize = 400;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Admin {
    pub http: reqwest::Client,
    /// Any of these will do. There is at least one.
    urls: Arc<[Url]>,
    /// Which of them answered last.
    current: Arc<AtomicUsize>,
    token: Option<String>,
    read_only: bool,
}

impl Admin {
    pub fn new(target: &Target) -> Result<Self> {
        // reqwest would follow a redirect to another broker, but without the token.
        let builder = web_client(&target.tls).map_err(Error::invalid)?.no_proxy().redirect(redirect::Policy::none());
        let urls = [&target.admin_url].into_iter().chain(&target.spare_urls).map(|url| url.parse());
        Ok(Self {
            http: builder.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build().map_err(Error::failed)?,
            urls: urls.collect::<Result<_, url::ParseError>>().map_err(Error::invalid)?,
            current: Arc::default(),
            token: target.token.clone(),
            read_only: target.read_only,
        })
    }

    /// The same credentials, at one broker.
    pub fn at(&self, url: Url) -> Self {
        Self { urls: [url].into(), current: Arc::default(), ..self.clone() }
    }

    pub fn url(&self) -> &Url {
        &self.urls[self.current.load(Ordering::Relaxed)]
    }

    pub fn place(&self) -> &str {
        self.url().as_str().trim_end_matches('/')
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = self.bytes(self.fetch(path).await?).await?;
        serde_json::from_slice(&body)
            .map_err(|error| Error::failed(format!("cannot read Pulsar's reply to {path}: {error}")))
    }

    pub async fn fetch(&self, path: &str) -> Result<Response> {
        self.send(Method::GET, path, |request| request).await
    }

    pub async fn bytes(&self, response: Response) -> Result<bytes::Bytes> {
        response.bytes().await.map_err(|error| unreachable(self.place(), &error))
    }

    /// A change that has no body.
    pub async fn order(&self, method: Method, path: &str) -> Result<()> {
        self.send(method, path, |request| request).await.map(drop)
    }

    /// `fill` adds the body, once for each broker that the request is sent on to.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        if self.read_only && method != Method::GET {
            return Err(Error::read_only());
        }
        let request = |url: Url| {
            let request = self.http.request(method.clone(), url);
            fill(self.token.iter().fold(request, RequestBuilder::bearer_auth))
        };
        let mut response = self.send_to_any(path, &request).await?;
        for _ in 0..MAX_REDIRECTS {
            let url = response.url();
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) if url.scheme() == "https" && next.scheme() != "https" => {
                    let (origin, next) = (origin(url), origin(&next));
                    return Err(Error::failed(format!("{origin} redirects to {next}, which would drop TLS")));
                }
                Some(next) => {
                    let sent = request(next.clone()).send().await;
                    response = sent.map_err(|error| unreachable(&origin(&next), &error))?;
                }
                None if response.status().is_success() => return Ok(response),
                None => return Err(refusal(response).await),
            }
        }
        Err(Error::failed(format!("the brokers keep redirecting {path}; a bundle may be moving, so try again")))
    }

    /// Goes on to the next URL only if there was no connection, so that no change is sent twice.
    async fn send_to_any(&self, path: &str, request: impl Fn(Url) -> RequestBuilder) -> Result<Response> {
        let (mut index, mut untried) = (self.current.load(Ordering::Relaxed), self.urls.len() - 1);
        loop {
            let base = self.urls[index].as_str().trim_end_matches('/');
            match request(Url::parse(&format!("{base}{path}")).map_err(Error::invalid)?).send().await {
                Err(error) if error.is_connect() && untried > 0 => {
                    (index, untried) = ((index + 1) % self.urls.len(), untried - 1);
                    self.current.store(index, Ordering::Relaxed);
                }
                sent => return sent.map_err(|error| unreachable(base, &error)),
            }
        }
    }
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

async fn refusal(response: Response) -> Error {
    #[derive(Deserialize)]
    struct Body {
        reason: String,
    }
    let status = response.status();
    let body = response.json().await.map_or(status.to_string(), |body: Body| body.reason);
    // A failure's reason goes on with a stack trace.
    let reason: String = body.split("Stacktrace:").next().unwrap_or(&body).chars().take(QUOTED_CHARACTERS).collect();
    let (kind, advice) = match status {
        StatusCode::BAD_REQUEST => (ErrorKind::Invalid, ""),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            (ErrorKind::Unauthorized, "; give a super user's credentials with --token-file, --client-conf or --context")
        }
        StatusCode::NOT_FOUND => (ErrorKind::NotFound, ""),
        StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => (ErrorKind::Conflict, ""),
        StatusCode::REQUEST_TIMEOUT => (ErrorKind::Timeout, ""),
        _ => (ErrorKind::Failed, ""),
    };
    Error::new(kind, format!("Pulsar says: {}{advice}", reason.split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// `None` for what does not exist.
pub fn optional<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        reply => reply.map(Some),
    }
}

/// A name as one step of a path. `.` and `..` are escaped twice, or they would lead to another resource.
pub fn step(name: &str) -> String {
    match name {
        "." | ".." => name.replace('.', "%252E"),
        _ => utf8_percent_encode(name, ESCAPED).to_string(),
    }
}

/// The same for a subscription's name, which Pulsar decodes a second time, as a form.
pub fn twice(name: &str) -> String {
    step(&name.replace('%', "%25").replace('+', "%2B").replace('/', "%2F"))
}

pub fn topic_path(topic: &TopicName) -> String {
    let domain = if topic.is_persistent() { "persistent" } else { "non-persistent" };
    format!("/admin/v2/{domain}/{}/{}", topic.namespace(), step(topic.local_name()))
}
