//! Runs a [`State`] on real sockets and a real disk.
//!
//! One thread serves every connection and commits the log, so a message changes threads nowhere on its
//! way. A second saves checkpoints. Anyone else takes the state's lock for a moment.

mod commits;
mod sockets;

use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::{net, thread};

use parking_lot::{Mutex, MutexGuard};
use tokio::io::DuplexStream;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::{Access, Door, Link};
use super::error::{Error, ErrorKind, Result};
use super::settings::Settings;
use super::state::{IN_PROCESS, Parts, State};
use super::stats::TopicStats;
use crate::events::Interceptor;
use crate::processors::Chain;
use crate::storage::{self, Folder, Opened};
use crate::wire::now_us;

const PIPE_BYTES: usize = 1024 * 1024;
/// Stats are gathered for this many topics at a time, and traffic flows in between.
const TOPICS_PER_LOCK: usize = 128;

pub struct Options {
    pub settings: Settings,
    /// Holds the log. The caller makes sure that no other process uses it.
    pub folder: PathBuf,
    pub listener: net::TcpListener,
    /// What lookups answer, such as `pulsar://127.0.0.1:6650`.
    pub service_url: String,
    pub interceptor: Arc<dyn Interceptor>,
    pub chain: Chain,
    pub security: Security,
}

/// The default lets in anyone who reaches the plain port.
#[derive(Default)]
pub struct Security {
    pub access: Arc<Access>,
    /// How clients of [`Options::listener`] are taken.
    pub link: Link,
    /// A second port, and the URL that lookups answer for it.
    pub tls: Option<(net::TcpListener, TlsAcceptor, String)>,
}

/// A running broker. Cheap to clone.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    settings: Arc<Settings>,
    runtime: tokio::runtime::Handle,
    connections: TaskTracker,
    large_reads: Semaphore,
    /// Wakes the commit loop before the time that it sleeps until.
    work: Notify,
    asleep_until_ms: AtomicU64,
    stopping: CancellationToken,
    stopped: CancellationToken,
    failure: OnceLock<Error>,
}

/// The broker's state, locked. All traffic waits until this is dropped.
pub struct Locked<'a> {
    state: MutexGuard<'a, State>,
    shared: &'a Shared,
}

fn bug() -> Error {
    ErrorKind::Storage.because("the broker hit a bug, shown above; what was confirmed is safe, so start it again")
}

impl Shared {
    fn fail(&self, error: Error) {
        tracing::error!("the broker is stopping: {error}");
        self.failure.get_or_init(|| error);
        self.stopping.cancel();
    }
}

impl Broker {
    /// Recovers what is stored, which blocks, and then serves on threads of its own.
    pub fn start(options: Options) -> Result<Self> {
        let Options { settings, folder, listener, service_url, interceptor, chain, security } = options;
        let disk = Arc::new(Folder::create(&folder)?);
        let Opened { store, writer, mut checkpointer, saved } = storage::open(disk, storage::SEGMENT_BYTES)?;
        let settings = Arc::new(settings);
        let mut state =
            State::new(Parts { settings: settings.clone(), interceptor, chain, service_url }, store, saved, now_us())?;
        state.set_disk_usage(checkpointer.disk_usage()?);
        state.access = security.access;
        state.service_url_tls = security.tls.as_ref().map(|(_, _, url)| url.clone());

        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_io().enable_time().thread_name("log").build()?;
        let adopt = |listener: net::TcpListener| {
            let _inside = runtime.enter();
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener))
        };
        let broker = Self(Arc::new(Shared {
            state: Mutex::new(state),
            large_reads: Semaphore::new(sockets::large_reads(&settings)),
            settings,
            runtime: runtime.handle().clone(),
            connections: TaskTracker::new(),
            work: Notify::new(),
            asleep_until_ms: AtomicU64::new(0),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            failure: OnceLock::new(),
        }));
        runtime.spawn(broker.clone().accept(adopt(listener)?, Door::Plain(security.link)));
        if let Some((listener, acceptor, _)) = security.tls {
            runtime.spawn(broker.clone().accept(adopt(listener)?, Door::Tls(acceptor)));
        }

        let (chores, chores_to_do) = mpsc::channel();
        let (saving, serving) = (broker.clone(), broker.clone());
        let saver = thread::Builder::new().name("checkpoints".into()).spawn(move || {
            saving.run_until_failure(|| saving.do_chores(checkpointer, &chores_to_do));
        })?;
        thread::Builder::new().name("broker".into()).spawn(move || {
            serving.run_until_failure(|| runtime.block_on(serving.commit_until_stopped(writer, chores)));
            runtime.block_on(serving.hang_up_on_all());
            drop((runtime, saver.join()));
            serving.0.stopped.cancel();
        })?;
        Ok(broker)
    }

    /// What is on disk is unknown after a failed write, and the state after a panic. Both stop the broker.
    fn run_until_failure(&self, work: impl FnOnce() -> Result<()>) {
        if let Err(error) = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(bug())) {
            self.0.fail(error);
        }
    }

    /// As in `broker.conf`. [`State::settings`] has what an operator changed since.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// For looking. Never hold it across an `await`, and make changes through [`Self::change`].
    pub fn lock(&self) -> Locked<'_> {
        let mut state = self.0.state.lock();
        state.context.now_us = now_us();
        Locked { state, shared: &self.0 }
    }

    /// Makes a change, and returns once it is on disk.
    pub async fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let (durable, when_durable) = oneshot::channel();
        let outcome = {
            let mut state = self.lock();
            let outcome = change(&mut state)?;
            state.context.journal.when_durable(move || _ = durable.send(()));
            outcome
        };
        match self.0.stopped.run_until_cancelled(when_durable).await {
            Some(Ok(())) => Ok(outcome),
            _ => Err(ErrorKind::Storage.because("The broker has stopped")),
        }
    }

    /// In name order.
    pub fn all_topic_stats(&self) -> Vec<TopicStats> {
        let mut all: Vec<TopicStats> = Vec::new();
        loop {
            let mut locked = self.lock();
            let more = locked.topic_stats_after(all.last().map(|topic| &topic.name), TOPICS_PER_LOCK);
            MutexGuard::bump(&mut locked.state);
            let is_last = more.len() < TOPICS_PER_LOCK;
            all.extend(more);
            if is_last {
                return all;
            }
        }
    }

    /// A connection that speaks the protocol with no socket, and needs no credentials.
    pub fn connect_in_memory(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        self.serve(IN_PROCESS.into(), async { Ok((Link::InProcess, tokio::io::split(ours))) });
        theirs
    }

    /// Waits until the broker has stopped, and gives the cause if that was a failure.
    pub async fn stopped(&self) -> Result<()> {
        self.0.stopped.cancelled().await;
        self.0.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Confirms the sends in hand, saves a checkpoint and closes every connection.
    pub async fn stop(&self) -> Result<()> {
        self.0.stopping.cancel();
        self.stopped().await
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            // Half a change must never reach the disk.
            self.shared.fail(bug());
        } else if self.state.due_ms() < self.shared.asleep_until_ms.load(Ordering::Relaxed) {
            self.shared.asleep_until_ms.store(0, Ordering::Relaxed);
            self.shared.work.notify_one();
        }
    }
}
