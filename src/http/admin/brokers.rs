//! The one cluster, its one broker, and lookup, which always finds that broker.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use serde_json::{Value, json};

use super::Router;
use super::call::Call;
use super::reply::{Refusal, Reply, Result, show};
use crate::broker::Settings;

/// All of a namespace's topics are in one bundle.
pub(super) const BUNDLE: [&str; 2] = ["0x00000000", "0xffffffff"];

const LOOKUP: &str = "/lookup/v2/topic/{domain}/{tenant}/{namespace}/{topic}";

pub(super) fn routes() -> Router {
    Router::new()
        .route("/admin/v2/clusters", get(async |call: Call| show([call.cluster()])))
        .route("/admin/v2/clusters/{cluster}", get(cluster))
        .route("/admin/v2/brokers", get(async |call: Call| show([call.broker_id()])))
        .route("/admin/v2/brokers/{cluster}", get(brokers_of_cluster))
        .route("/admin/v2/brokers/leaderBroker", get(leader))
        .route("/admin/v2/brokers/health", get(health))
        .route("/admin/v2/brokers/ready", get(async || "ok"))
        .route("/admin/v2/brokers/version", get(async || env!("CARGO_PKG_VERSION")))
        .route("/admin/v2/brokers/configuration", get(async || show(Settings::dynamic_keys())))
        .route("/admin/v2/brokers/configuration/values", get(async |call: Call| show(call.state().overrides())))
        .route("/admin/v2/brokers/configuration/{key}", delete(remove_override))
        .route("/admin/v2/brokers/configuration/{key}/{value}", post(set_override))
        .route("/admin/v2/brokers/configuration/runtime", get(settings))
        .route(LOOKUP, get(lookup))
        .route(&format!("{LOOKUP}/bundle"), get(async || BUNDLE.join("_")))
}

impl Call {
    pub(super) fn cluster(&self) -> &str {
        &self.node.broker.settings().cluster_name
    }

    pub(super) fn broker_id(&self) -> &str {
        self.node.address.http_url.trim_start_matches("http://")
    }

    /// One of the node's URLs, under the name by which this client reached it.
    /// Over TLS, that is the name which it expects in the certificate.
    fn reachable(&self, url: &str, is_tls: bool) -> String {
        let host = self.parts.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let pieces = url.split_once("://").zip(url.rsplit_once(':'));
        match (host, pieces) {
            (Some(host), Some(((scheme, _), (_, port)))) if !self.node.bind.is_loopback() || is_tls => {
                format!("{scheme}://{}:{port}", host.host())
            }
            _ => url.to_owned(),
        }
    }

    fn urls(&self) -> (String, String) {
        (self.reachable(&self.node.address.service_url, false), self.reachable(&self.node.address.http_url, false))
    }

    /// Adds the URLs of the TLS ports, if there are any, under `keys`.
    fn with_tls_urls(&self, mut reply: Value, keys: [&str; 2]) -> Reply {
        for (key, url) in keys.into_iter().zip([&self.node.address.service_url_tls, &self.node.address.http_url_tls]) {
            if let Some(url) = url {
                reply[key] = self.reachable(url, true).into();
            }
        }
        show(reply)
    }

    fn check_cluster(&self) -> Result<()> {
        let (asked, ours) = (self.segment(1), self.cluster());
        (asked == ours).then_some(()).ok_or_else(|| Refusal::not_found(format!("The cluster is {ours}, not {asked}")))
    }
}

async fn cluster(call: Call) -> Reply {
    call.check_cluster()?;
    let (service_url, http_url) = call.urls();
    let reply = json!({ "serviceUrl": http_url, "brokerServiceUrl": service_url });
    call.with_tls_urls(reply, ["brokerServiceUrlTls", "serviceUrlTls"])
}

async fn brokers_of_cluster(call: Call) -> Reply {
    call.check_cluster()?;
    show([call.broker_id()])
}

async fn leader(call: Call) -> Reply {
    show(json!({ "serviceUrl": call.urls().1, "brokerId": call.broker_id() }))
}

/// Healthy means that the log takes a commit, and has room for sends.
async fn health(call: Call) -> Reply {
    if call.node.broker.change(|state| Ok(state.broker_stats().disk_full)).await? {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The disk is full, so sends are refused"));
    }
    Ok("ok".into_response())
}

async fn set_override(Path((key, value)): Path<(String, String)>, call: Call) -> Reply {
    call.change(|state| state.override_setting(&key, Some(&value))).await
}

async fn remove_override(Path(key): Path<String>, call: Call) -> Reply {
    call.change(|state| state.override_setting(&key, None)).await
}

async fn settings(call: Call) -> Reply {
    let mut settings = json!(call.state().settings());
    for value in settings.as_object_mut().into_iter().flat_map(|settings| settings.values_mut()) {
        *value = match value.take() {
            text @ Value::String(_) => text,
            Value::Null => "".into(),
            other => other.to_string().into(),
        };
    }
    show(settings)
}

async fn lookup(call: Call) -> Reply {
    call.state().namespace_policies(call.topic()?.namespace())?;
    let (service_url, http_url) = call.urls();
    let reply = json!({ "brokerUrl": service_url, "nativeUrl": service_url, "httpUrl": http_url, "brokerUrlSsl": "" });
    call.with_tls_urls(reply, ["brokerUrlTls", "httpUrlTls"])
}
