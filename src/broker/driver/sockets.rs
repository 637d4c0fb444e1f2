//! Moves bytes between connections and the state: one lock for each read, and one for each write.

use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

use super::Broker;
use crate::broker::Settings;
use crate::broker::access::{Door, Link, shake_hands};
use crate::broker::connection::Outbox;
use crate::wire::Frame;

/// A read buffer starts small, and grows while reads fill it.
const FIRST_READ_BYTES: usize = 8 * 1024;
const FULL_READ_BYTES: usize = 512 * 1024;
/// What all buffers for frames over [`FULL_READ_BYTES`] may take together. Other such frames wait their turn.
const LARGE_READS_BYTES: usize = 256 * 1024 * 1024;
/// How long a client has to read the last that was sent to it.
const FAREWELL: Duration = Duration::from_secs(1);
const FORGOTTEN_CHECK: Duration = Duration::from_secs(20);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How many connections may be receiving a large frame at once.
pub(super) fn large_reads(settings: &Settings) -> usize {
    (LARGE_READS_BYTES / (settings.max_message_size as usize).max(FULL_READ_BYTES)).max(2)
}

impl Broker {
    pub(super) async fn accept(self, listener: TcpListener, door: Door) {
        while let Some(accepted) = self.0.stopping.run_until_cancelled(listener.accept()).await {
            match accepted.and_then(|(socket, address)| socket.set_nodelay(true).map(|()| (socket, address))) {
                Ok((socket, address)) => match door.clone() {
                    Door::Plain(link) => self.serve(address.to_string(), async { Ok((link, socket.into_split())) }),
                    Door::Tls(acceptor) => self.serve(address.to_string(), async move {
                        shake_hands(&acceptor, socket).await.map(|(link, stream)| (link, tokio::io::split(stream)))
                    }),
                },
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// The connection counts against the limit while it is `opening`.
    pub(super) fn serve<R: AsyncRead + Unpin + Send + 'static, W: AsyncWrite + Unpin + Send + 'static>(
        &self,
        address: String,
        opening: impl Future<Output = io::Result<(Link, (R, W))>> + Send + 'static,
    ) {
        let Some(id) = self.lock().connect(address) else { return };
        let broker = self.clone();
        let serve = async move {
            let Ok((link, (reader, writer))) = opening.await else {
                return broker.lock().disconnect(id, "the handshake failed");
            };
            broker.lock().context.connections.entry(id).and_modify(|connection| connection.pass.link = link);
            let mut writing = pin!(broker.write(id, writer));
            let ended = tokio::select! {
                biased;
                ended = &mut writing => ended,
                ended = broker.read(id, reader) => match ended {
                    Ok(HungUp) => tokio::time::timeout(FAREWELL, writing).await.unwrap_or(Ok(())),
                    Err(error) => Err(error),
                },
                () = broker.forgotten(id) => Ok(()),
            };
            broker
                .lock()
                .disconnect(id, &ended.map_or_else(|error| error.to_string(), |()| "closed by the broker".into()));
        };
        self.0.connections.spawn_on(serve, &self.0.runtime);
    }

    /// A client that neither reads nor writes wakes nothing, so this notices that the keep-alive gave it up.
    async fn forgotten(&self, id: u64) {
        while self.lock().context.connections.contains_key(&id) {
            tokio::time::sleep(FORGOTTEN_CHECK).await;
        }
    }

    async fn read(&self, id: u64, mut reader: impl AsyncRead + Unpin) -> io::Result<HungUp> {
        let mut buffer = Vec::with_capacity(FIRST_READ_BYTES);
        let (turns, mut turn) = (&self.0.large_reads, None);
        loop {
            if reader.read_buf(&mut buffer).await? == 0 {
                return Err(io::Error::other("closed by the client"));
            }
            if self.0.stopping.is_cancelled() {
                // Nothing more is taken on. The writer ends the connection, after the last receipts.
                pending::<()>().await;
            }
            let mut unread = &buffer[..];
            if !poll_fn(|task| self.lock().receive(id, &mut unread, task.waker())).await {
                return Ok(HungUp);
            }
            let (handled, was_full) = (buffer.len() - unread.len(), buffer.len() == buffer.capacity());
            buffer.drain(..handled);
            // A turn is kept for the next large frame, unless turns are getting scarce.
            if turn.is_some()
                && handled > 0
                && buffer.len() < FULL_READ_BYTES
                && turns.available_permits() <= large_reads(self.settings()) / 2
            {
                buffer.shrink_to(FULL_READ_BYTES);
                turn = None;
                continue;
            }
            if was_full {
                // At most doubling, so that memory follows what a client has sent and not what it announces.
                let wanted = Frame::announced_size(&buffer).unwrap_or(0).max(FULL_READ_BYTES);
                let capacity = (2 * buffer.capacity()).min(wanted);
                if capacity > FULL_READ_BYTES && turn.is_none() {
                    turn = turns.acquire().await.ok();
                }
                buffer.reserve_exact(capacity - buffer.len());
                tokio::task::yield_now().await;
            }
        }
    }

    async fn write(&self, id: u64, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut outbox = Outbox::default();
        while poll_fn(|task| self.lock().take_output(id, &mut outbox, task.waker())).await {
            let (mut slices, mut left) = (outbox.slices(), outbox.size());
            let mut slices = &mut slices[..];
            while left > 0 {
                let written = writer.write_vectored(slices).await?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                IoSlice::advance_slices(&mut slices, written);
                left -= written;
            }
            writer.flush().await?;
            outbox.clear();
        }
        Ok(())
    }

    pub(super) async fn hang_up_on_all(&self) {
        self.lock().context.connections.values_mut().for_each(|connection| connection.hang_up("the broker stopped"));
        self.0.connections.close();
        _ = tokio::time::timeout(FAREWELL, self.0.connections.wait()).await;
    }
}

/// The broker has ended the connection.
struct HungUp;
