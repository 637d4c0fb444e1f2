//! One connection to a broker, shared by every producer and consumer that the broker serves.

mod pump;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, oneshot};

use super::{Error, Result};
use crate::wire::per_message::{DeliveryHeader, Receipt};
use crate::wire::{Command, frame, proto};

/// Frames up to this size are copied together, to share a system call.
const COPY_LIMIT: usize = 32 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub type Connector = Box<dyn Fn(String) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync>;

/// What it takes to open a connection.
pub struct Dial {
    pub address: String,
    pub proxy_to: Option<String>,
    pub credentials: Option<Credentials>,
}

#[derive(Clone)]
pub enum Credentials {
    Token(String),
    /// The one that was shown in the TLS handshake.
    Certificate,
}

impl Credentials {
    fn auth_data(&self) -> proto::AuthData {
        let (method, data) = match self {
            Self::Token(token) => ("token", token.as_bytes()),
            Self::Certificate => ("tls", [].as_slice()),
        };
        proto::AuthData { auth_method_name: Some(method.into()), auth_data: Some(data.into()) }
    }
}

/// An id for a producer or consumer that no other in this process has.
pub fn endpoint_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn request_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A producer or consumer of one topic, as its connection sees it. Each call brings a whole run of frames.
pub trait Endpoint: Send + Sync {
    fn close_command(&self, request_id: u64) -> Command;
    fn on_receipts(&self, _receipts: &[Receipt]) {}
    fn on_send_error(&self, _error: &proto::SendError) {}
    /// Each delivery comes with the place of its entry in `frames`.
    fn on_deliveries(&self, _frames: &Bytes, _deliveries: &[(DeliveryHeader, Range<usize>)]) {}
    fn on_ack_response(&self, _response: &proto::AckResponse) {}
    fn on_pong(&self, _number: u64) {}
}

/// Why an endpoint is no longer attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The connection broke.
    Lost,
    /// The broker closed the endpoint, for a seek or to move its topic.
    Closed,
    /// The endpoint asked to start afresh.
    Restart,
}

#[derive(Default)]
struct Outbox {
    segments: VecDeque<Bytes>,
    /// Small frames that follow `segments`.
    tail: Vec<u8>,
    /// For each unanswered ping, the endpoint that sent it and its number for it.
    pings: VecDeque<Option<(u64, u64)>>,
}

#[derive(Default)]
struct Routes {
    requests: FxHashMap<u64, oneshot::Sender<Command>>,
    endpoints: FxHashMap<u64, (Arc<dyn Endpoint>, oneshot::Sender<End>)>,
}

pub struct Connection {
    pub address: String,
    pub server_version: String,
    pub protocol_version: i32,
    pub max_message_size: usize,
    outbox: Mutex<Outbox>,
    writable: Notify,
    /// `None` once the connection has ended.
    routes: Mutex<Option<Routes>>,
}

impl Connection {
    pub fn is_open(&self) -> bool {
        self.routes.lock().is_some()
    }

    fn queue(&self, fill: impl FnOnce(&mut Outbox)) {
        let mut outbox = self.outbox.lock();
        let was_empty = outbox.tail.is_empty() && outbox.segments.is_empty();
        fill(&mut outbox);
        drop(outbox);
        if was_empty {
            self.writable.notify_one();
        }
    }

    /// Queues the frames that `write` appends.
    pub fn write(&self, write: impl FnOnce(&mut Vec<u8>)) {
        self.queue(|outbox| write(&mut outbox.tail));
    }

    pub fn send(&self, command: &Command) {
        self.write(|out| frame::write(out, command));
    }

    pub fn send_frames(&self, frames: &Bytes) {
        self.queue(|outbox| {
            if frames.len() <= COPY_LIMIT {
                return outbox.tail.extend_from_slice(frames);
            }
            if !outbox.tail.is_empty() {
                outbox.segments.push_back(mem::take(&mut outbox.tail).into());
            }
            outbox.segments.push_back(frames.clone());
        });
    }

    /// Sends a ping. Its pong shows that the broker has read all before it, and is passed on to `asker`:
    /// an endpoint's id, and a number of its choice.
    pub fn ping(&self, asker: Option<(u64, u64)>) {
        self.queue(|outbox| {
            outbox.pings.push_back(asker);
            frame::write(&mut outbox.tail, &Command::Ping(proto::Ping {}));
        });
    }

    /// Sends the command made for a new request id, and waits for the reply, however long that takes.
    pub async fn request(&self, command: impl FnOnce(u64) -> Command) -> Result<Command> {
        let (id, (sender, reply)) = (request_id(), oneshot::channel());
        self.with_routes(|routes| routes.requests.insert(id, sender)).ok_or_else(|| self.lost())?;
        self.send(&command(id));
        match reply.await.map_err(|_| self.lost())? {
            Command::Error(refusal) => Err(Error::refused(refusal.error(), &refusal.message)),
            reply => Ok(reply),
        }
    }

    /// Routes the frames for `id` to `endpoint`.
    pub fn register(self: &Arc<Self>, id: u64, endpoint: Arc<dyn Endpoint>) -> Registration {
        let (sender, end) = oneshot::channel();
        self.with_routes(|routes| routes.endpoints.insert(id, (Arc::clone(&endpoint), sender)));
        Registration { connection: Arc::clone(self), id, endpoint, end, open_at_broker: true }
    }

    /// Stops routing to `id`, and tells its [`Registration`] why.
    pub fn end(&self, id: u64, end: End) {
        if let Some((_, sender)) = self.with_routes(|routes| routes.endpoints.remove(&id)).flatten() {
            _ = sender.send(end);
        }
    }

    fn with_routes<T>(&self, act: impl FnOnce(&mut Routes) -> T) -> Option<T> {
        self.routes.lock().as_mut().map(act)
    }

    fn lost(&self) -> Error {
        Error::Disconnected(self.address.as_str().into())
    }
}

/// An endpoint's place on a connection. Dropping it closes the endpoint at the broker too, so that an attempt
/// that was given up leaves no producer or consumer behind.
pub struct Registration {
    connection: Arc<Connection>,
    id: u64,
    endpoint: Arc<dyn Endpoint>,
    end: oneshot::Receiver<End>,
    open_at_broker: bool,
}

impl Registration {
    pub async fn ended(&mut self) -> End {
        let end = (&mut self.end).await.unwrap_or(End::Lost);
        self.open_at_broker = end == End::Restart;
        end
    }

    /// Frames are still routed until the broker answers, which it does after its last receipts.
    pub async fn close(mut self) -> Result<()> {
        self.open_at_broker = false;
        self.connection.request(|request_id| self.endpoint.close_command(request_id)).await.map(drop)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connection.end(self.id, End::Restart);
        if self.open_at_broker {
            self.connection.send(&self.endpoint.close_command(request_id()));
        }
    }
}
