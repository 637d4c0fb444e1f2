//! Finds the broker of a topic, and keeps one connection to each broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Connector, Credentials, Dial};
use super::session::Backoff;
use super::{Error, Result, Schema};
use crate::wire::proto::{self, get_topics, lookup_response, partitioned_metadata_response};
use crate::wire::{Command, ServerError, TopicName};

const DEFAULT_PORT: u16 = 6650;
const DEFAULT_TLS_PORT: u16 = 6651;
const MAX_REDIRECTS: usize = 20;

/// The address to dial, and the broker behind it if that address is a proxy.
type Way = (String, Option<String>);
/// Locked while it connects, so that all who need the broker share one attempt.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

pub struct Cluster {
    addresses: Vec<String>,
    is_tls: bool,
    /// The one of `addresses` that answered last.
    current: AtomicUsize,
    connector: Connector,
    credentials: Option<Credentials>,
    pub timeout: Duration,
    connections: Mutex<HashMap<Way, Slot>>,
    dropped: CancellationToken,
}

impl Cluster {
    pub fn new(url: &str, connector: Connector, credentials: Option<Credentials>, timeout: Duration) -> Result<Self> {
        Ok(Self {
            addresses: addresses(url)?,
            is_tls: is_tls(url),
            current: AtomicUsize::new(0),
            connector,
            credentials,
            timeout,
            connections: Mutex::default(),
            dropped: CancellationToken::new(),
        })
    }

    /// Bounds `operation` by the operation timeout.
    pub async fn in_time<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        time::timeout(self.timeout, operation).await.unwrap_or(Err(Error::Timeout(self.timeout)))
    }

    /// Repeats `attempt` through passing failures until the operation timeout, and then gives the last of them.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, mut attempt: impl FnMut() -> F) -> Result<T> {
        let mut last = Error::Timeout(self.timeout);
        let mut backoff = Backoff::default();
        let attempts = async {
            loop {
                match attempt().await {
                    Err(error) if error.is_passing() => last = error,
                    outcome => return outcome,
                }
                backoff.wait().await;
            }
        };
        time::timeout(self.timeout, attempts).await.unwrap_or(Err(last))
    }

    async fn connect(&self, way: Way) -> Result<Arc<Connection>> {
        let slot = Arc::clone(self.connections.lock().entry(way.clone()).or_default());
        let mut slot = slot.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_open()) {
            return Ok(Arc::clone(connection));
        }
        let dial = Dial { address: way.0, proxy_to: way.1, credentials: self.credentials.clone() };
        let connection = Connection::open(&self.connector, dial, self.dropped.clone()).await?;
        Ok(Arc::clone(slot.insert(connection)))
    }

    /// A connection to one of the service URL's hosts.
    pub async fn any_broker(&self) -> Result<Arc<Connection>> {
        let first = self.current.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for index in (first..self.addresses.len()).chain(0..first) {
            match self.connect((self.addresses[index].clone(), None)).await {
                Err(Error::Unreachable(cause)) => causes.push(cause),
                outcome => {
                    self.current.store(index, Ordering::Relaxed);
                    return outcome;
                }
            }
        }
        Err(Error::Unreachable(causes.join(", nor ").into()))
    }

    /// A connection to the broker that serves `topic`.
    pub async fn broker_of(&self, topic: &TopicName) -> Result<Arc<Connection>> {
        let mut connection = self.any_broker().await?;
        let service = connection.address.clone();
        let mut authoritative = None;
        for _ in 0..MAX_REDIRECTS {
            let lookup = |request_id| {
                Command::Lookup(proto::Lookup {
                    topic: topic.to_string(),
                    request_id,
                    authoritative,
                    ..Default::default()
                })
            };
            let reply = match connection.request(lookup).await? {
                Command::LookupResponse(reply) => reply,
                other => return Err(Error::unexpected(&other)),
            };
            if reply.response() == lookup_response::Outcome::Failed {
                return Err(Error::refused(reply.error(), reply.message()));
            }
            let url = if self.is_tls { reply.broker_service_url_tls() } else { reply.broker_service_url() };
            // Behind a proxy, a broker may have no port of the kind that the client used.
            let url = if url.is_empty() && reply.proxy_through_service_url() {
                reply.broker_service_url.as_deref().unwrap_or(reply.broker_service_url_tls())
            } else {
                url
            };
            let broker = addresses(url)?.swap_remove(0);
            let way = if reply.proxy_through_service_url() && broker != service {
                (service.clone(), Some(broker))
            } else {
                (broker, None)
            };
            // The owner may have just died, in which case a later lookup names another.
            connection = self.connect(way).await.map_err(|error| match error {
                Error::Unreachable(cause) => Error::Disconnected(cause),
                other => other,
            })?;
            if reply.response() == lookup_response::Outcome::Connect {
                return Ok(connection);
            }
            authoritative = reply.authoritative;
        }
        Err(Error::refused(ServerError::ServiceNotReady, "the lookup was redirected too many times"))
    }

    pub async fn partitions(&self, topic: &TopicName) -> Result<u32> {
        if topic.partition_index().is_some() {
            return Ok(0);
        }
        let ask = |request_id| {
            let topic = topic.to_string();
            Command::PartitionedMetadata(proto::PartitionedMetadata { topic, request_id, ..Default::default() })
        };
        self.persist(|| async {
            match self.any_broker().await?.request(ask).await? {
                Command::PartitionedMetadataResponse(reply) => match reply.response() {
                    partitioned_metadata_response::Outcome::Success => Ok(reply.partitions()),
                    partitioned_metadata_response::Outcome::Failed => {
                        Err(Error::refused(reply.error(), reply.message()))
                    }
                },
                other => Err(Error::unexpected(&other)),
            }
        })
        .await
    }

    /// The partitions of `topic`, or the topic itself if it has none.
    pub async fn expand(&self, topic: &TopicName) -> Result<Vec<TopicName>> {
        Ok(match self.partitions(topic).await? {
            0 => vec![topic.clone()],
            count => (0..count).map(|index| topic.partition(index)).collect(),
        })
    }

    /// The topics of a namespace, with each partition listed singly.
    pub async fn topics(&self, namespace: &str, persistent: bool) -> Result<Vec<TopicName>> {
        let mode = if persistent { get_topics::Mode::Persistent } else { get_topics::Mode::NonPersistent };
        let ask = |request_id| {
            let (namespace, mode) = (namespace.into(), Some(mode.into()));
            Command::GetTopics(proto::GetTopics { request_id, namespace, mode, ..Default::default() })
        };
        match self.persist(|| async { self.any_broker().await?.request(ask).await }).await? {
            Command::GetTopicsResponse(reply) => reply.topics.iter().map(|name| Ok(TopicName::parse(name)?)).collect(),
            other => Err(Error::unexpected(&other)),
        }
    }

    pub async fn schema(&self, topic: &TopicName, version: Option<&[u8]>) -> Result<Option<Schema>> {
        let ask = |request_id| {
            let (topic, schema_version) = (topic.to_string(), version.map(Vec::from));
            Command::GetSchema(proto::GetSchema { request_id, topic, schema_version })
        };
        match self.persist(|| async { self.any_broker().await?.request(ask).await }).await? {
            Command::GetSchemaResponse(reply) => match reply.error_code.map(|_| reply.error_code()) {
                None | Some(ServerError::TopicNotFound) => Ok(reply.schema),
                Some(code) => Err(Error::refused(code, reply.error_message())),
            },
            other => Err(Error::unexpected(&other)),
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

pub fn is_tls(url: &str) -> bool {
    url.trim().split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("pulsar+ssl"))
}

/// The `host:port` of each host in a service URL. There is at least one.
fn addresses(url: &str) -> Result<Vec<String>> {
    let invalid = |reason: &str| Error::invalid(format!("invalid service URL {url:?}: {reason}"));
    let (hosts, default_port) = match url.trim().split_once("://") {
        Some((scheme, hosts)) if scheme.eq_ignore_ascii_case("pulsar") => (hosts, DEFAULT_PORT),
        Some((_, hosts)) if is_tls(url) => (hosts, DEFAULT_TLS_PORT),
        _ => return Err(invalid("write pulsar://HOST:PORT, or pulsar+ssl://HOST:PORT for TLS")),
    };
    let address = |host: &str| {
        let url = url::Url::parse(&format!("pulsar://{}", host.trim())).map_err(|error| invalid(&error.to_string()))?;
        let host = url.host_str().ok_or_else(|| invalid("it names no host"))?;
        Ok(format!("{host}:{}", url.port().unwrap_or(default_port)))
    };
    hosts.split(',').map(address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_url_lists_hosts_with_a_default_port() {
        assert_eq!(addresses("pulsar://a, b:1,[::1]:2/").unwrap(), ["a:6650", "b:1", "[::1]:2"]);
        assert_eq!(addresses("Pulsar+SSL://a,b:1").unwrap(), ["a:6651", "b:1"]);
        for url in ["a:6650", "http://a", "pulsar+ssl://", "pulsar://", "pulsar://a:port"] {
            assert!(matches!(addresses(url), Err(Error::Invalid(_))), "{url}");
        }
    }
}
