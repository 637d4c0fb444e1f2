//! Who a client is, and what it may do. The wire and HTTP both ask here, once for a connection or a request.

mod door;
mod jwt;
mod keys;
mod passwords;
mod permissions;
mod rules;
mod settings;
mod signatures;

use std::path::Path;
use std::sync::Arc;

use subtle::ConstantTimeEq;

pub use door::{Door, Link, shake_hands};
pub use jwt::Issuer;
pub use keys::read_key;
pub use permissions::{Action, Grants, Permissions, SubscriptionMode};
pub use rules::{Need, Scope};
pub use settings::Settings;

use passwords::Passwords;

/// What a client shows.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    None,
    Token(&'a [u8]),
    /// `user:password`.
    Password(&'a [u8]),
    /// The one of its [`Link`], if there is one.
    Certificate,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    pub role: Arc<str>,
    pub rank: Rank,
    pub expires_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rank {
    /// It has proved nothing, and has the permissions of the anonymous role.
    Anonymous,
    /// It has the permissions of its role.
    Client,
    /// May see everything, and change nothing.
    Observer,
    /// May do everything, which includes running code as Parkes's user.
    Admin,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// HTTP 401.
    #[error("{0}")]
    Unauthenticated(String),
    /// HTTP 403.
    #[error("{0}")]
    Forbidden(String),
}

/// The settings with their keys read. The default lets anyone use topics, and has no admin token.
#[derive(Default)]
pub struct Access {
    settings: Settings,
    admin_token: Option<String>,
    tokens: Option<jwt::Verifier>,
    passwords: Option<Passwords>,
    takes_certificates: bool,
}

impl Access {
    /// Relative paths start at `folder`. The error names the key that is wrong.
    pub fn new(settings: Settings, admin_token: String, folder: &Path) -> Result<Self, String> {
        let providers = settings.providers()?;
        let has = |provider| providers.contains(&provider);
        Ok(Self {
            admin_token: Some(admin_token),
            tokens: has(settings::Provider::Token).then(|| jwt::Verifier::new(&settings, folder)).transpose()?,
            passwords: has(settings::Provider::Basic).then(|| Passwords::new(&settings, folder)).transpose()?,
            takes_certificates: has(settings::Provider::Tls),
            settings,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn authenticate(&self, link: &Link, credentials: Credentials) -> Result<Principal, Denial> {
        self.identify(link, credentials).map_err(Denial::Unauthenticated)
    }

    fn identify(&self, link: &Link, credentials: Credentials) -> Result<Principal, String> {
        let lasting = |role: &str, rank| Principal { role: role.into(), rank, expires_ms: None };
        if *link == Link::InProcess {
            return Ok(lasting("admin", Rank::Admin));
        }
        if let (Credentials::Token(token), Some(admin_token)) = (credentials, &self.admin_token) {
            if token.trim_ascii().ct_eq(admin_token.as_bytes()).into() {
                return Ok(lasting("admin", Rank::Admin));
            }
            if let Some(operator) = jwt::operator(token.trim_ascii(), admin_token) {
                return operator;
            }
        }
        if *link == Link::Private {
            return Err("this port takes only the admin token and operator tokens; use the TLS port".into());
        }
        if !self.settings.authentication_enabled {
            return Ok(lasting("anonymous", Rank::Anonymous));
        }
        let not_taken = |what| format!("this Parkes's authenticationProviders take no {what}");
        let mut principal = match (credentials, link) {
            (Credentials::Token(token), _) => {
                self.tokens.as_ref().ok_or_else(|| not_taken("client tokens"))?.verify(token.trim_ascii())?
            }
            (Credentials::Password(given), _) => {
                lasting(self.passwords.as_ref().ok_or_else(|| not_taken("passwords"))?.verify(given)?, Rank::Client)
            }
            (Credentials::Certificate, Link::Tls(Some(name))) if self.takes_certificates => lasting(name, Rank::Client),
            _ => {
                let role = self.settings.anonymous_user_role.as_deref();
                let role = role.ok_or("authentication is required: give a token, a certificate or a password")?;
                return Ok(lasting(role, Rank::Anonymous));
            }
        };
        if self.settings.super_user_roles.iter().any(|role| **role == *principal.role) {
            principal.rank = Rank::Admin;
        }
        Ok(principal)
    }
}
