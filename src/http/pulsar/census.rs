//! What the cluster is and what it holds, from calls that load no topic.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use url::Url;

use super::admin::{Admin, IN_FLIGHT, optional, step};
use crate::control::{Error, Result};
use crate::wire::TopicName;

const USUAL_TLS_PORT: u16 = 6651;

/// What the broker behind the admin URL says of itself.
pub struct About {
    pub name: String,
    pub version: String,
    settings: HashMap<String, String>,
}

impl About {
    pub async fn ask(admin: &Admin) -> Result<Self> {
        let version = admin.bytes(admin.fetch("/admin/v2/brokers/version").await?).await?;
        let settings: HashMap<String, Option<String>> = admin.get("/admin/v2/brokers/configuration/runtime").await?;
        let settings: HashMap<_, _> = settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let name = settings.get("clusterName").ok_or_else(|| Error::failed("the broker has no clusterName"))?.clone();
        Ok(Self { name, version: String::from_utf8_lossy(&version).trim().trim_matches('"').to_owned(), settings })
    }

    pub fn setting(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    /// Java prints a port as `Optional[6650]`.
    fn port(&self, key: &str) -> Option<u16> {
        self.setting(key).trim_matches(|it: char| !it.is_ascii_digit()).parse().ok()
    }

    /// The brokers' port on the host of `admin_url`, with TLS if that has it.
    pub fn service_url(&self, admin_url: &Url) -> String {
        let host = admin_url.host_str().unwrap_or_default();
        match (self.port("brokerServicePort"), self.port("brokerServicePortTls")) {
            (Some(port), _) if admin_url.scheme() != "https" => format!("pulsar://{host}:{port}"),
            (_, port) => format!("pulsar+ssl://{host}:{}", port.unwrap_or(USUAL_TLS_PORT)),
        }
    }

    /// Major and minor.
    pub fn release(&self) -> (u32, u32) {
        let mut numbers = self.version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

pub struct Census {
    /// The admin URL of each broker.
    pub brokers: Vec<Url>,
    pub tenants: Vec<String>,
    /// As `tenant/namespace`.
    pub namespaces: Vec<String>,
    /// The persistent ones, loaded or not.
    pub topics: Vec<TopicName>,
}

impl Census {
    pub async fn take(admin: &Admin, about: &About) -> Result<Self> {
        let tenants: Vec<String> = admin.get("/admin/v2/tenants").await?;
        let paths = tenants.iter().map(|tenant| format!("/admin/v2/namespaces/{tenant}")).collect();
        let namespaces = lists(admin, paths).await?.into_iter().flatten().sorted().collect_vec();
        // Listing non-persistent topics would ask each bundle's owner. Those that exist are in the metrics.
        let paths = namespaces.iter().map(|namespace| format!("/admin/v2/namespaces/{namespace}/topics")).collect();
        let topics = lists(admin, paths).await?.concat();
        let topics = topics.iter().filter_map(|name| name.parse().ok()).filter(is_shown).collect();
        Ok(Self { brokers: brokers(admin, about).await?, tenants, namespaces, topics })
    }
}

/// The names at each path, in order. What was deleted meanwhile has none.
pub async fn lists(admin: &Admin, paths: Vec<String>) -> Result<Vec<Vec<String>>> {
    let list = |path: String| async move { optional(admin.get(&path).await).map(Option::unwrap_or_default) };
    stream::iter(paths).map(list).buffered(IN_FLIGHT).try_collect().await
}

async fn brokers(admin: &Admin, about: &About) -> Result<Vec<Url>> {
    let path = format!("/admin/v2/brokers/{}", step(&about.name));
    let ids: Vec<String> = admin.get(&path).await?;
    if ids.len() <= 1 {
        // Its own name may mean nothing from here, as in a container.
        return Ok(vec![admin.url().clone()]);
    }
    let scheme = admin.url().scheme();
    let url = |id: String| {
        let mut url = Url::parse(&format!("{scheme}://{id}")).ok()?;
        // A broker that has both ports is named after the plain one.
        if scheme == "https" && about.port("webServicePort").is_some() {
            url.set_port(about.port("webServicePortTls")).ok()?;
        }
        Some((url, id))
    };
    let mut urls = Vec::new();
    for (url, ids) in ids.into_iter().filter_map(url).into_group_map() {
        if ids.len() == 1 {
            urls.push(url);
            continue;
        }
        // Brokers on one host cannot have the same TLS port. A redirect to each tells its own.
        for id in ids {
            let reply = admin.fetch(&format!("{path}/{id}/ownedNamespaces")).await;
            // One that is down stays listed, so that it is missed.
            urls.extend(reply.map_or_else(|_| format!("{scheme}://{id}").parse(), |reply| reply.url().join("/")));
        }
    }
    Ok(urls.into_iter().sorted().dedup().collect())
}

/// False for the topics that Pulsar keeps for itself.
pub fn is_shown(topic: &TopicName) -> bool {
    let name = topic.base();
    let name = name.local_name();
    let is_system =
        name == "__change_events" || name.starts_with("__transaction_") || name.ends_with("__transaction_pending_ack");
    !is_system && topic.tenant() != "pulsar"
}
