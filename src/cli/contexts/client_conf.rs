//! Pulsar's `client.conf`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Reach, Saved, parse_http_url};
use crate::config::Error;
use crate::config::broker_conf::BrokerConf;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConf {
    web_service_url: Option<String>,
    /// The older name of the same.
    service_url: Option<String>,
    broker_service_url: Option<String>,
    auth_plugin: Option<String>,
    auth_params: Option<String>,
    tls_trust_certs_file_path: Option<String>,
    tls_certificate_file_path: Option<String>,
    tls_key_file_path: Option<String>,
    tls_allow_insecure_connection: Option<bool>,
    tls_enable_hostname_verification: Option<bool>,
    use_key_store_tls: Option<bool>,
}

pub(super) fn read(path: &Path) -> Result<Saved, Error> {
    let conf: ClientConf = BrokerConf::read(path)?.take()?;
    conf.into_saved().map_err(|cause| Error::new(path, cause))
}

impl ClientConf {
    fn into_saved(self) -> Result<Saved, String> {
        if self.use_key_store_tls == Some(true) {
            return Err("useKeyStoreTls is not supported; export the certificates as PEM files".into());
        }
        let urls = self.web_service_url.or(self.service_url).map(|url| one_for_each_host(&url)).transpose();
        let mut urls = urls.map_err(|cause| format!("webServiceUrl: {cause}"))?.into_iter().flatten();
        let mut saved = Saved {
            admin_url: urls.next(),
            spare_urls: urls.collect(),
            reach: Reach {
                service_url: self.broker_service_url,
                tls_trust_file: self.tls_trust_certs_file_path.map(Into::into),
                tls_cert_file: self.tls_certificate_file_path.map(Into::into),
                tls_key_file: self.tls_key_file_path.map(Into::into),
                tls_skip_name_check: self.tls_enable_hostname_verification == Some(false),
                tls_allow_untrusted: self.tls_allow_insecure_connection == Some(true),
                ..Reach::default()
            },
            ..Saved::default()
        };
        let text = self.auth_params.unwrap_or_default();
        let mut params = parameters(&text);
        match self.auth_plugin.as_deref().and_then(|class| class.rsplit('.').next()) {
            None | Some("AuthenticationDisabled") => {}
            Some("AuthenticationToken") if text.is_empty() => return Err("authParams must give the token".into()),
            Some("AuthenticationToken") => match text.strip_prefix("file:") {
                Some(path) => saved.token_file = Some(local_path(path)),
                None => saved.token = Some(params.remove("token").unwrap_or(text)),
            },
            Some("AuthenticationTls") => {
                let mut file = |key| params.remove(key).map(PathBuf::from).ok_or(format!("authParams must give {key}"));
                (saved.reach.tls_cert_file, saved.reach.tls_key_file) =
                    (Some(file("tlsCertFile")?), Some(file("tlsKeyFile")?));
            }
            Some(other) => {
                return Err(format!(
                    "authPlugin {other} is not supported; use AuthenticationToken or AuthenticationTls"
                ));
            }
        }
        Ok(saved)
    }
}

/// Pulsar's URLs can list hosts, as in `https://a:8443,b:8443/`. People repeat the scheme too.
fn one_for_each_host(url: &str) -> Result<Vec<String>, String> {
    let (scheme, _) = url.split_once("://").unwrap_or_default();
    let hosts = url.split(',').map(|host| host.split_once("://").map_or(host, |(_, host)| host).trim());
    hosts.map(|host| parse_http_url(&format!("{scheme}://{host}"))).collect()
}

/// Pulsar takes them as a JSON object, or as `key:value,key:value`.
fn parameters(text: &str) -> HashMap<String, String> {
    let pairs = || text.split(',').filter_map(|pair| pair.split_once(':'));
    serde_json::from_str(text)
        .unwrap_or_else(|_| pairs().map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
}

/// What follows `file:` in a URL.
fn local_path(rest: &str) -> PathBuf {
    percent_encoding::percent_decode_str(rest.strip_prefix("//").unwrap_or(rest))
        .decode_utf8_lossy()
        .into_owned()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Saved, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    fn with(plugin: &str, params: &str) -> Result<Saved, Error> {
        parse(&format!("authPlugin=org.apache.pulsar.client.impl.auth.{plugin}\nauthParams={params}\n"))
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let saved = parse(
            "\u{feff}# c\r\nwebServiceUrl=https://a:8443,b:8443/\r\nauthPlugin=\r\ntlsEnableHostnameVerification=FALSE \r\n",
        );
        let Saved { admin_url, spare_urls, reach, token, .. } = saved.unwrap();
        assert_eq!(spare_urls, ["https://b:8443"]);
        assert_eq!((admin_url.as_deref(), reach.tls_skip_name_check, token), (Some("https://a:8443"), true, None));
    }

    #[test]
    fn credentials_are_read_in_each_of_pulsars_spellings() {
        for params in ["token:a.b", r#"{"token":"a.b"}"#, "a.b"] {
            assert_eq!(with("AuthenticationToken", params).unwrap().token.as_deref(), Some("a.b"), "{params}");
        }
        assert_eq!(with("AuthenticationToken", "file:///my%20token").unwrap().token_file, Some("/my token".into()));
        for params in ["tlsCertFile:/c,tlsKeyFile:/k", r#"{"tlsCertFile":"/c","tlsKeyFile":"/k"}"#] {
            assert_eq!(with("AuthenticationTls", params).unwrap().reach.tls_key_file, Some("/k".into()), "{params}");
        }
        assert!(
            with("oauth2.AuthenticationOAuth2", "{}")
                .err()
                .unwrap()
                .cause
                .contains("AuthenticationOAuth2 is not supported")
        );
    }
}
