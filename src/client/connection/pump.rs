//! Opens a connection, and moves its bytes in both directions.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::{task, time};
use tokio_util::sync::CancellationToken;

use super::{Connection, Connector, Credentials, Dial, End, Endpoint, Routes, Stream};
use crate::client::{Error, Result};
use crate::wire::frame::{self, Incoming};
use crate::wire::per_message::{DeliveryHeader, Receipt};
use crate::wire::{self, Command, DEFAULT_MAX_MESSAGE_SIZE, FRAME_PADDING, Frame, PROTOCOL_VERSION, proto};

const CLIENT_VERSION: &str = concat!("Parkes-Rust-v", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker that is silent for this long is pinged, and given as long again.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const READ_SIZE: usize = 512 * 1024;
const SMALLEST_READ: usize = 32 * 1024;

impl Connection {
    /// Connects and shakes hands. The connection lasts until it breaks or `shutdown` is cancelled.
    pub async fn open(connector: &Connector, dial: Dial, shutdown: CancellationToken) -> Result<Arc<Self>> {
        let unreachable =
            |cause: &dyn ToString| Error::Unreachable(format!("{}: {}", dial.address, cause.to_string()).into());
        let greeting = time::timeout(CONNECT_TIMEOUT, greet(connector, &dial)).await;
        let (stream, reply) = greeting.map_err(|_| unreachable(&"no answer"))?.map_err(|error| unreachable(&error))?;
        let connected = match reply {
            Command::Connected(connected) => connected,
            Command::Error(refusal) => return Err(Error::refused(refusal.error(), &refusal.message)),
            other => return Err(Error::unexpected(&other)),
        };
        let max_message_size = connected.max_message_size.and_then(|size| size.try_into().ok());
        let connection = Arc::new(Self {
            address: dial.address,
            protocol_version: connected.protocol_version(),
            max_message_size: max_message_size.filter(|size| *size > 0).unwrap_or(DEFAULT_MAX_MESSAGE_SIZE),
            server_version: connected.server_version,
            outbox: Mutex::default(),
            writable: Notify::new(),
            routes: Mutex::new(Some(Routes::default())),
        });
        tokio::spawn(Arc::clone(&connection).pump(stream, dial.credentials, shutdown));
        Ok(connection)
    }

    async fn pump(
        self: Arc<Self>,
        stream: Box<dyn Stream>,
        credentials: Option<Credentials>,
        shutdown: CancellationToken,
    ) {
        let (input, output) = io::split(stream);
        let heard = AtomicBool::new(true);
        let dispatcher = Dispatcher { connection: &self, credentials, receipts: Vec::new(), deliveries: Vec::new() };
        let outcome = tokio::select! {
            biased;
            outcome = dispatcher.read_all(input, &heard) => outcome,
            outcome = self.write_all(output) => outcome,
            outcome = self.keep_alive(&heard) => outcome,
            () = shutdown.cancelled() => Ok(()),
        };
        // Dropping the routes, outside their lock, fails each request and detaches each endpoint.
        let routes = self.routes.lock().take();
        drop(routes);
        if let Err(error) = outcome {
            tracing::debug!(address = self.address, %error, "connection ended");
        }
    }

    async fn write_all(&self, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
        let (mut segments, mut tail) = (VecDeque::new(), Vec::new());
        loop {
            self.writable.notified().await;
            {
                let mut outbox = self.outbox.lock();
                mem::swap(&mut segments, &mut outbox.segments);
                mem::swap(&mut tail, &mut outbox.tail);
            }
            while let Some(segment) = segments.pop_front() {
                output.write_all(&segment).await?;
            }
            output.write_all(&tail).await?;
            output.flush().await?;
            tail.clear();
        }
    }

    async fn keep_alive(&self, heard: &AtomicBool) -> io::Result<()> {
        let mut pinged = false;
        loop {
            time::sleep(KEEP_ALIVE).await;
            let silent = !heard.swap(false, Ordering::Relaxed);
            if silent && pinged {
                return Err(io::ErrorKind::TimedOut.into());
            }
            if silent {
                self.ping(None);
            }
            pinged = silent;
        }
    }

    fn endpoint(&self, id: u64) -> Option<Arc<dyn Endpoint>> {
        self.with_routes(|routes| routes.endpoints.get(&id).map(|(endpoint, _)| Arc::clone(endpoint))).flatten()
    }
}

async fn greet(connector: &Connector, dial: &Dial) -> io::Result<(Box<dyn Stream>, Command)> {
    let mut stream = connector(dial.address.clone()).await?;
    let proto::AuthData { auth_method_name, auth_data } =
        dial.credentials.as_ref().map(Credentials::auth_data).unwrap_or_default();
    let connect = proto::Connect {
        client_version: CLIENT_VERSION.into(),
        protocol_version: Some(PROTOCOL_VERSION),
        auth_method_name,
        auth_data,
        proxy_to_broker_url: dial.proxy_to.clone(),
        feature_flags: Some(proto::FeatureFlags { supports_auth_refresh: Some(true), ..Default::default() }),
    };
    let mut bytes = Vec::new();
    frame::write(&mut bytes, &Command::Connect(connect));
    stream.write_all(&bytes).await?;
    stream.flush().await?;

    let foreign = || io::Error::other("what listens there does not speak Pulsar's binary protocol");
    let size = stream.read_u32().await.map_err(|error| match error.kind() {
        // TLS 1.3 tells of a refused client certificate only now.
        io::ErrorKind::InvalidData => error,
        _ => io::Error::other("it closed the connection without a reply"),
    })?;
    if size as usize > FRAME_PADDING {
        return Err(foreign());
    }
    bytes = size.to_be_bytes().into();
    (&mut stream).take(size.into()).read_to_end(&mut bytes).await?;
    let reply = Frame::take(&mut &bytes[..], usize::MAX).ok().flatten().and_then(|frame| frame.command().ok());
    Ok((stream, reply.ok_or_else(foreign)?))
}

/// Hands incoming frames on, gathered into runs for one endpoint.
struct Dispatcher<'a> {
    connection: &'a Connection,
    credentials: Option<Credentials>,
    receipts: Vec<Receipt>,
    deliveries: Vec<(DeliveryHeader, Range<usize>)>,
}

impl Dispatcher<'_> {
    async fn read_all(mut self, mut input: impl AsyncRead + Unpin, heard: &AtomicBool) -> io::Result<()> {
        // An entry may have been stored under a higher limit than today's.
        let limit = self.connection.max_message_size.max(DEFAULT_MAX_MESSAGE_SIZE) + FRAME_PADDING;
        let mut buffer = BytesMut::new();
        loop {
            let missing = Frame::announced_size(&buffer).map_or(SMALLEST_READ, |size| size - buffer.len());
            if buffer.capacity() - buffer.len() < missing {
                buffer.reserve(missing.max(READ_SIZE));
            }
            if input.read_buf(&mut buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            heard.store(true, Ordering::Relaxed);
            let more_is_waiting = buffer.len() == buffer.capacity();

            let mut rest = &buffer[..];
            while Frame::take(&mut rest, limit).map_err(io::Error::other)?.is_some() {}
            let frames = buffer.split_to(buffer.len() - rest.len()).freeze();
            self.dispatch(&frames).map_err(io::Error::other)?;
            if more_is_waiting {
                task::yield_now().await;
            }
        }
    }

    fn dispatch(&mut self, frames: &Bytes) -> Result<(), wire::Error> {
        let mut rest = &frames[..];
        while let Some(frame) = Frame::take(&mut rest, usize::MAX)? {
            match frame.incoming() {
                Ok(Incoming::Receipt(receipt)) => self.receipts.push(receipt),
                Ok(Incoming::Delivery(delivery)) => {
                    let end = frames.len() - rest.len();
                    self.deliveries.push((delivery, end - frame.entry.len()..end));
                }
                Ok(Incoming::Other(command)) => {
                    self.hand_on(frames);
                    self.command(*command);
                }
                Ok(Incoming::Send(_) | Incoming::Ack(_)) | Err(wire::Error::UnknownCommand(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.hand_on(frames);
        Ok(())
    }

    fn hand_on(&mut self, frames: &Bytes) {
        for run in self.receipts.chunk_by(|one, next| one.producer_id == next.producer_id) {
            self.tell(run[0].producer_id, |producer| producer.on_receipts(run));
        }
        for run in self.deliveries.chunk_by(|(one, _), (next, _)| one.consumer_id == next.consumer_id) {
            self.tell(run[0].0.consumer_id, |consumer| consumer.on_deliveries(frames, run));
        }
        self.receipts.clear();
        self.deliveries.clear();
    }

    fn tell(&self, id: u64, call: impl FnOnce(&dyn Endpoint)) {
        if let Some(endpoint) = self.connection.endpoint(id) {
            call(&*endpoint);
        }
    }

    fn command(&self, command: Command) {
        let connection = self.connection;
        let request_id = match &command {
            Command::Success(reply) => reply.request_id,
            Command::Error(reply) => reply.request_id,
            Command::ProducerSuccess(reply) => reply.request_id,
            Command::PartitionedMetadataResponse(reply) => reply.request_id,
            Command::LookupResponse(reply) => reply.request_id,
            Command::GetLastMessageIdResponse(reply) => reply.request_id,
            Command::GetTopicsResponse(reply) => reply.request_id,
            Command::GetSchemaResponse(reply) => reply.request_id,
            Command::SendError(error) => return self.tell(error.producer_id, |producer| producer.on_send_error(error)),
            Command::AckResponse(reply) => {
                return self.tell(reply.consumer_id, |consumer| consumer.on_ack_response(reply));
            }
            Command::CloseProducer(close) => return connection.end(close.producer_id, End::Closed),
            Command::CloseConsumer(close) => return connection.end(close.consumer_id, End::Closed),
            Command::Ping(_) => return connection.send(&Command::Pong(proto::Pong {})),
            Command::Pong(_) => {
                let asker = connection.outbox.lock().pings.pop_front().flatten();
                return asker.map_or((), |(id, number)| self.tell(id, |consumer| consumer.on_pong(number)));
            }
            Command::AuthChallenge(_) => {
                return connection.send(&Command::AuthResponse(proto::AuthResponse {
                    client_version: Some(CLIENT_VERSION.into()),
                    response: Some(self.credentials.as_ref().map(Credentials::auth_data).unwrap_or_default()),
                    protocol_version: Some(PROTOCOL_VERSION),
                }));
            }
            _ => return,
        };
        if let Some(waiter) = connection.with_routes(|routes| routes.requests.remove(&request_id)).flatten() {
            _ = waiter.send(command);
        }
    }
}
