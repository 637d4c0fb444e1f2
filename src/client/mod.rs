//! A Pulsar client: producers, consumers and readers, for Parkes and for Apache Pulsar.
//!
//! ```no_run
//! use parkes::client::{Client, InitialPosition, Outgoing};
//!
//! # async fn run() -> parkes::client::Result<()> {
//! let client = Client::new("pulsar://127.0.0.1:6650")?;
//!
//! let producer = client.producer("orders").create().await?;
//! producer.send(Outgoing::new(b"one coffee").key("table-4")).await?;
//!
//! let consumer = client
//!     .consumer()
//!     .topic("orders")
//!     .subscription("kitchen")
//!     .initial_position(InitialPosition::Earliest)
//!     .subscribe()
//!     .await?;
//! let message = consumer.receive().await?;
//! assert_eq!(message.key(), Some("table-4"));
//! consumer.ack(&message);
//! consumer.close().await
//! # }
//! ```
//!
//! Everything runs on the caller's Tokio runtime. Producers and consumers reconnect by themselves, and resend
//! the messages and acks that the broker had not confirmed.

/// Declares a builder method for each of the named fields of `self.config`.
macro_rules! setters {
    ($config:ident { $($field:ident: $kind:ty),* $(,)? }) => {$(
        #[doc = concat!("Sets [`", stringify!($config), "::", stringify!($field), "`].")]
        pub fn $field(mut self, $field: $kind) -> Self {
            self.config.$field = $field.into();
            self
        }
    )*};
}

mod cluster;
mod connection;
mod consumer;
mod error;
mod producer;
mod reader;
mod session;
pub(crate) mod tls;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use cluster::Cluster;
use connection::{Connector, Credentials, Stream};
pub use consumer::{
    AckId, Consumer, ConsumerBuilder, ConsumerConfig, DeadLetter, InitialPosition, Message, TopicConfiguration,
    TopicConfigurationBuilder, TopicSelector,
};
pub use error::{Error, Result, Unreadable};
pub use producer::{Batching, Outgoing, Producer, ProducerBuilder, ProducerConfig, Routing, SendGroup, Unconfirmed};
pub use reader::{Reader, ReaderBuilder};
pub use tls::Tls;

pub use crate::wire::proto::Schema;
pub use crate::wire::{CompressionType, HashingScheme, MessageId, SubType as SubscriptionType, TopicName};

/// The way to a broker or a cluster. Clones share their connections, which open on first use.
#[derive(Clone)]
pub struct Client {
    cluster: Arc<Cluster>,
}

impl Client {
    /// A client with default settings for `pulsar://host:port` or `pulsar+ssl://host:port`. Several hosts are
    /// separated by commas.
    pub fn new(url: &str) -> Result<Self> {
        Self::builder(url).build()
    }

    pub fn builder(url: impl Into<String>) -> ClientBuilder {
        let timeout = Duration::from_secs(30);
        ClientBuilder { url: url.into(), token: None, tls: Tls::default(), timeout, connector: None }
    }

    pub fn producer(&self, topic: impl Into<String>) -> ProducerBuilder {
        ProducerBuilder::new(self.clone(), topic.into())
    }

    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone())
    }

    pub fn reader(&self, topic: impl Into<String>) -> ReaderBuilder {
        ReaderBuilder::new(self, topic.into())
    }

    /// How many partitions `topic` has, or 0 if it is not partitioned.
    pub async fn partitions(&self, topic: &str) -> Result<u32> {
        self.cluster.partitions(&TopicName::parse(topic)?).await
    }

    /// The schema of `topic` with the given [version](Message::schema_version), or its latest.
    pub async fn schema(&self, topic: &str, version: Option<&[u8]>) -> Result<Option<Schema>> {
        self.cluster.schema(&TopicName::parse(topic)?, version).await
    }

    /// What the broker calls itself.
    pub async fn server_version(&self) -> Result<String> {
        Ok(self.cluster.persist(|| self.cluster.any_broker()).await?.server_version.clone())
    }
}

#[must_use]
pub struct ClientBuilder {
    url: String,
    token: Option<String>,
    tls: Tls,
    timeout: Duration,
    connector: Option<Connector>,
}

impl ClientBuilder {
    /// Authenticates with a token, such as a JWT.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// For a `pulsar+ssl://` URL. Without a token, the client's certificate is what it authenticates with.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }

    /// How long to keep trying to create, subscribe, seek, flush acks or close. The default is 30 s.
    pub fn operation_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Opens connections with `connect`, which is given `host:port`, instead of over TCP.
    pub fn connector<S, F>(mut self, connect: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
    {
        self.connector = Some(boxed(connect));
        self
    }

    pub fn build(self) -> Result<Client> {
        let mut connector = self.connector.unwrap_or_else(|| boxed(connect_tcp));
        let mut credentials = self.token.map(Credentials::Token);
        if cluster::is_tls(&self.url) {
            connector = self.tls.secure(connector)?;
            credentials = credentials.or(self.tls.cert_file.map(|_| Credentials::Certificate));
        }
        Ok(Client { cluster: Arc::new(Cluster::new(&self.url, connector, credentials, self.timeout)?) })
    }
}

fn boxed<S, F>(connect: impl Fn(String) -> F + Send + Sync + 'static) -> Connector
where
    S: Stream + 'static,
    F: Future<Output = io::Result<S>> + Send + 'static,
{
    Box::new(move |address| {
        let connecting = connect(address);
        Box::pin(async { Ok(Box::new(connecting.await?) as Box<dyn Stream>) })
    })
}

async fn connect_tcp(address: String) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
