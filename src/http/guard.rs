//! Who may ask what: web pages nothing, anonymous clients topics, and the admin token everything.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, USER_AGENT};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header::AsHeaderName};
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use super::api::ROOT;
use crate::control::{self, Error, ErrorKind, Result};
use crate::node::Node;

/// The user name that a client reports for the history, percent-encoded.
pub(super) const USER_HEADER: &str = "x-parkes-user";
const MAX_USER_CHARS: usize = 64;

/// As a handler's argument, refuses a request that lacks the admin token.
pub struct Admin;

impl Admin {
    fn check(node: &Node, headers: &HeaderMap) -> Result<Self> {
        let problem = match header(headers, AUTHORIZATION).and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                if token.trim().as_bytes().ct_eq(node.admin_token.as_bytes()).into() {
                    return Ok(Self);
                }
                "the token is not this Parkes's admin token"
            }
            _ => "this needs the admin token",
        };
        let fix =
            "give the file admin.token from its data folder as --token-file, or send it as `Authorization: Bearer`";
        Err(Error::new(ErrorKind::Unauthorized, format!("{problem}; {fix}")))
    }
}

impl FromRequestParts<Arc<Node>> for Admin {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        Self::check(node, &parts.headers)
    }
}

/// Refuses what a web page sends and what `--read-only` forbids, and names the author of everything else.
pub(super) async fn admit(State(node): State<Arc<Node>>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let is_admin = Admin::check(&node, headers).is_ok();
    let host = header(headers, HOST);
    let is_own_origin = |origin: &str| host.is_some_and(|host| is_local(host) && origin == format!("http://{host}"));
    if headers.contains_key(ORIGIN) && !header(headers, ORIGIN).is_some_and(is_own_origin) {
        return Err(Error::new(
            ErrorKind::Forbidden,
            "requests from web pages are refused; leave out the Origin header",
        ));
    }
    // A page can point its own name at 127.0.0.1, and its requests then carry that name.
    if node.bind.is_loopback() && !is_admin && headers.contains_key(HOST) && !host.is_some_and(is_local) {
        let reason = "the Host header does not name this machine; use localhost or 127.0.0.1, or send the admin token";
        return Err(Error::new(ErrorKind::Forbidden, reason));
    }
    let reported = header(headers, USER_HEADER).or(header(headers, USER_AGENT)).unwrap_or("unknown");
    let user: String = percent_decode_str(reported).decode_utf8_lossy().chars().take(MAX_USER_CHARS).collect();
    let is_safe = request.method().is_safe();
    // Parkes's own API reads by POST too, and `control` tells its reads from its writes.
    if node.read_only && !is_safe && !request.uri().path().starts_with(ROOT) {
        return Err(Error::read_only());
    }
    let answer =
        async move { control::acting_as(&user, if is_admin { "admin" } else { "anonymous" }, next.run(request)).await };
    // A change must not stop halfway because its client has left.
    if is_safe { Ok(answer.await) } else { tokio::spawn(answer).await.map_err(Error::failed) }
}

pub(super) async fn admin_for_writes(State(node): State<Arc<Node>>, request: Request, next: Next) -> Result<Response> {
    if !request.method().is_safe() {
        Admin::check(&node, request.headers())?;
    }
    Ok(next.run(request).await)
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
