//! The `control` back end for an Apache Pulsar cluster.
//!
//! Views and actions go through the admin API, and events come from the interceptor in `extensions/`. Pulsar keeps no
//! defaults, origins or history, so those are in a folder on the operator's side.

mod admin;
mod census;
mod desk;
mod entries;
mod functions;
mod polled;
mod topics;
mod traffic;

use std::path::Path;
use std::sync::Arc;

use url::Url;

use self::admin::{Admin, step};
use self::census::About;
use self::desk::Desk;
use self::functions::Registry;
use self::topics::monitor::Monitor;
use self::traffic::Feed;
use crate::client::{Client, ClientBuilder, Tls};
use crate::control::{Error, Result};

/// Where a cluster is, and the credentials for it.
#[derive(Clone, Default)]
pub struct Target {
    pub admin_url: String,
    /// Other brokers, for when that one cannot be reached.
    pub spare_urls: Vec<String>,
    /// By default, the admin URL's host with the brokers' port.
    pub service_url: Option<String>,
    pub token: Option<String>,
    pub tls: Tls,
    /// The brokers' interceptors. By default, each broker's host with the interceptor's usual port.
    pub events_urls: Vec<String>,
    pub events_token: Option<String>,
    pub read_only: bool,
}

pub struct Pulsar {
    pub service_url: String,
    client: Client,
    monitor: Arc<Monitor>,
    registry: Arc<Registry>,
    feed: Feed,
    desk: Arc<Desk>,
}

impl Pulsar {
    /// The cluster's defaults and history go in a folder of their own under `data_dir`.
    pub async fn connect(target: Target, data_dir: &Path) -> Result<Self> {
        let admin = Admin::new(&target)?;
        let first_url = admin.url().clone();
        let about = Arc::new(About::ask(&admin).await?);
        let service_url = target.service_url.clone().unwrap_or_else(|| about.service_url(admin.url()));
        let client = Client::builder(&service_url).tls(target.tls.clone());
        let client = target.token.iter().fold(client, ClientBuilder::token).build().map_err(Error::invalid)?;
        let folder = data_dir.join("clusters").join(folder_name(&about.name, &first_url));

        let monitor = Monitor::new(admin, about);
        let registry = Registry::new(monitor.clone(), &folder);
        let feed = Feed::new(&target, monitor.clone(), client.clone());
        Ok(Self { service_url, client, desk: Desk::new(folder, registry.clone()), monitor, registry, feed })
    }

    /// The cluster's own name.
    pub fn name(&self) -> &str {
        &self.monitor.about.name
    }
}

/// The cluster's name alone would not do: every standalone has the same one.
fn folder_name(cluster: &str, url: &Url) -> String {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
    format!("{}@{}", step(cluster), step(&format!("{host}-{port}{}", url.path().trim_end_matches('/'))))
}
