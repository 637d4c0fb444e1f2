//! Lets a request in: never one from a web page, and otherwise if its credentials allow it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN, USER_AGENT};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::needs;
use crate::broker::access::{Credentials, Denial, Link, Need, Principal, Rank};
use crate::control::{self, Error, ErrorKind, Result};
use crate::node::Node;

/// The user name that a client reports for the history, percent-encoded.
pub(super) const USER_HEADER: &str = "x-parkes-user";
const MAX_USER_CHARS: usize = 64;
/// Only an admin, who uploads code, may send more or take longer.
const MAX_BODY_BYTES: usize = 2 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Unauthenticated(reason) => Self::new(ErrorKind::Unauthorized, reason),
            Denial::Forbidden(reason) => Self::new(ErrorKind::Forbidden, reason),
        }
    }
}

/// As a handler's argument, refuses a request that is not an operator's.
pub struct Admin;

impl FromRequestParts<Arc<Node>> for Admin {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        let principal = parts.extensions.get().ok_or_else(|| Error::failed("the request was not authenticated"))?;
        node.broker.lock().authorize(principal, &Need::Operator, !parts.method.is_safe())?;
        Ok(Self)
    }
}

/// Also refuses what `--read-only` forbids, and names the author of each change.
pub(super) async fn admit(
    State(node): State<Arc<Node>>,
    Extension(link): Extension<Link>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, mut body) = request.into_parts();
    let principal = authenticate(&node, &link, &parts.headers);
    let has_proof = matches!(link, Link::Tls(_)) || principal.as_ref().is_ok_and(|it| it.rank != Rank::Anonymous);
    let is_change = needs::is_change(&parts);
    refuse_web_pages(&parts.headers, node.bind.is_loopback() && !has_proof, is_change)?;
    if needs::is_public(&parts, node.access.settings()) {
        return Ok(next.run(Request::from_parts(parts, Body::empty())).await);
    }
    let (principal, need) = (principal?, needs::of(&parts));
    node.broker.lock().authorize(&principal, &need, is_change).map_err(|denial| match denial {
        // With authentication off, a token that Parkes does not know counts as none.
        Denial::Unauthenticated(reason) if parts.headers.contains_key(AUTHORIZATION) => {
            Denial::Unauthenticated(format!("the token given is not one of this Parkes's, and {reason}"))
        }
        denial => denial,
    })?;

    let is_safe = parts.method.is_safe();
    if node.read_only && is_change && !is_safe {
        return Err(Error::read_only());
    }
    if principal.rank != Rank::Admin {
        let late = |_| Error::new(ErrorKind::Timeout, "the body did not arrive within 30 s");
        let Ok(bytes) = tokio::time::timeout(BODY_PATIENCE, to_bytes(body, MAX_BODY_BYTES)).await.map_err(late)? else {
            let error = Error::invalid("the body is over the limit of 2 MiB, or was cut short");
            return Ok((StatusCode::PAYLOAD_TOO_LARGE, error).into_response());
        };
        body = bytes.into();
    }
    let reported = header(&parts.headers, USER_HEADER).or(header(&parts.headers, USER_AGENT)).unwrap_or("unknown");
    let user: String = percent_decode_str(reported).decode_utf8_lossy().chars().take(MAX_USER_CHARS).collect();
    let role = principal.role.clone();
    parts.extensions.insert(principal);
    let answer = async move { control::acting_as(&user, &role, next.run(Request::from_parts(parts, body))).await };
    // A change must not stop halfway because its client has left.
    if is_safe { Ok(answer.await) } else { tokio::spawn(answer).await.map_err(Error::failed) }
}

fn authenticate(node: &Node, link: &Link, headers: &HeaderMap) -> Result<Principal, Denial> {
    let password;
    let credentials = match header(headers, AUTHORIZATION).and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Credentials::Token(token.as_bytes()),
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => {
            password = BASE64_STANDARD.decode(encoded.trim()).unwrap_or_default();
            Credentials::Password(&password)
        }
        _ => Credentials::Certificate,
    };
    node.access.authenticate(link, credentials)
}

fn refuse_web_pages(headers: &HeaderMap, must_be_local: bool, is_change: bool) -> Result<()> {
    let host = header(headers, HOST);
    let is_own_origin = |origin: &str| host.is_some_and(|host| is_local(host) && origin == format!("http://{host}"));
    let reason = if headers.contains_key(ORIGIN) && !header(headers, ORIGIN).is_some_and(is_own_origin) {
        "requests from web pages are refused; leave out the Origin header"
    // A link or an image has no Origin, and one kind of GET creates a topic.
    } else if is_change && matches!(header(headers, "sec-fetch-site"), Some("cross-site" | "same-site")) {
        "requests from web pages are refused"
    // A page can point its own name at 127.0.0.1, and its requests then carry that name.
    } else if must_be_local && headers.contains_key(HOST) && !host.is_some_and(is_local) {
        "the Host header does not name this machine; use localhost or 127.0.0.1, or send the admin token"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Forbidden, reason))
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
