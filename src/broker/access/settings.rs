//! The keys of `broker.conf` for authentication and authorization, under Pulsar's names.

use serde::Deserialize;

/// Not `Debug`, as it may hold keys.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub authentication_enabled: bool,
    pub authentication_providers: Vec<String>,
    pub anonymous_user_role: Option<String>,
    /// Unless it is `false`, `/metrics` needs credentials like any other path.
    pub authenticate_metrics_endpoint: Option<bool>,

    pub authorization_enabled: bool,
    pub authorization_provider: Option<String>,
    pub authorization_allow_wildcards_matching: bool,
    pub super_user_roles: Vec<String>,
    pub proxy_roles: Vec<String>,

    pub token_secret_key: Option<String>,
    pub token_public_key: Option<String>,
    pub token_public_alg: Option<String>,
    pub token_auth_claim: Option<String>,
    pub token_audience_claim: Option<String>,
    pub token_audience: Option<String>,
    pub token_allowed_clock_skew_seconds: u32,
    pub token_setting_prefix: Option<String>,

    pub basic_auth_conf: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Provider {
    Token,
    Tls,
    Basic,
}

impl Settings {
    /// Whether a client with no credentials may use every topic.
    pub fn is_open(&self) -> bool {
        !self.authentication_enabled || (self.anonymous_user_role.is_some() && !self.authorization_enabled)
    }

    /// Those that are in use. Refuses settings that Parkes cannot honour.
    pub(super) fn providers(&self) -> Result<Vec<Provider>, String> {
        if !self.authentication_enabled {
            return match self.authorization_enabled {
                true => Err("authorizationEnabled needs authenticationEnabled=true".into()),
                false => Ok(Vec::new()),
            };
        }
        let is_custom = |name: &String| class(name) != "pulsarauthorizationprovider";
        let problems = [
            (self.authentication_providers.is_empty(), "authenticationEnabled needs authenticationProviders"),
            (
                self.authorization_enabled && self.authorization_provider.as_ref().is_some_and(is_custom),
                "authorizationProvider: Parkes has only the rules of PulsarAuthorizationProvider",
            ),
            (
                !self.proxy_roles.is_empty(),
                "proxyRoles: Parkes cannot act for a proxy's clients; have them connect directly",
            ),
            (self.token_setting_prefix.is_some(), "tokenSettingPrefix is not supported; use the keys without a prefix"),
            (
                self.anonymous_user_role.as_ref().is_some_and(|role| self.super_user_roles.contains(role)),
                "anonymousUserRole cannot be one of superUserRoles, as super users can run code",
            ),
        ];
        if let Some((_, problem)) = problems.iter().find(|(found, _)| *found) {
            return Err((*problem).into());
        }
        let provider = |name: &String| match class(name).trim_start_matches("authenticationprovider") {
            "token" => Ok(Provider::Token),
            "tls" => Ok(Provider::Tls),
            "basic" => Ok(Provider::Basic),
            _ => Err(format!("authenticationProviders: Parkes has no {name:?}; it has token, tls and basic")),
        };
        self.authentication_providers.iter().map(provider).collect()
    }
}

/// A name in lower case, without its package if that is Pulsar's own.
fn class(name: &str) -> String {
    let packages = ["org.apache.pulsar.broker.authentication.", "org.apache.pulsar.broker.authorization."];
    let name = name.to_lowercase();
    packages.iter().find_map(|package| name.strip_prefix(package)).unwrap_or(&name).into()
}
