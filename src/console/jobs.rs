//! Slow work, kept off the draw loop.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::app::Request;
use super::screen::{Continuation, Work};
use crate::control::Control;
use crate::control::cluster::Summary;

/// A broker that has hung must not keep the operator from quitting.
const COUNTING_PATIENCE: Duration = Duration::from_secs(2);

pub type Job = Box<dyn FnOnce(Arc<dyn Control>) -> BoxFuture<'static, Reply> + Send>;

pub enum Reply {
    Summary(Result<Summary, String>),
    Loaded { page: u64, name: &'static str, result: Result<Continuation, String> },
    Acted(Result<Continuation, String>),
    Clients { count: Option<u64>, then: Request },
}

#[derive(Default)]
pub struct Jobs {
    ready: Vec<Job>,
    /// The reads under way, each with the one that waits for its turn.
    loading: HashMap<(u64, &'static str), Option<Work>>,
    loading_summary: bool,
    counting_clients: bool,
}

impl Jobs {
    pub fn load(&mut self, page: u64, name: &'static str, work: Work) {
        match self.loading.entry((page, name)) {
            Entry::Occupied(mut waiting) => *waiting.get_mut() = Some(work),
            Entry::Vacant(idle) => {
                idle.insert(None);
                self.start(work, move |result| Reply::Loaded { page, name, result });
            }
        }
    }

    pub fn act(&mut self, work: Work) {
        self.start(work, Reply::Acted);
    }

    pub fn load_summary(&mut self) {
        if !std::mem::replace(&mut self.loading_summary, true) {
            self.ready.push(Box::new(|control| {
                async move { Reply::Summary(control.summary().await.map_err(|error| error.to_string())) }.boxed()
            }));
        }
    }

    /// Counts the connections from outside Parkes, as they are at this moment.
    pub fn count_clients(&mut self, then: Request) {
        self.counting_clients = true;
        self.ready.push(Box::new(|control| {
            Box::pin(async move {
                let connections = tokio::time::timeout(COUNTING_PATIENCE, control.connections()).await;
                let connections = connections.ok().and_then(Result::ok);
                Reply::Clients {
                    count: connections.map(|all| all.iter().filter(|it| !it.internal).count() as u64),
                    then,
                }
            })
        }));
    }

    pub fn is_counting_clients(&self) -> bool {
        self.counting_clients
    }

    pub fn is_loading(&self, page: u64) -> bool {
        self.loading.keys().any(|(id, _)| *id == page)
    }

    pub fn finished(&mut self, reply: &Reply) {
        match *reply {
            Reply::Summary(_) => self.loading_summary = false,
            Reply::Loaded { page, name, .. } => {
                if let Some(waiting) = self.loading.remove(&(page, name)).flatten() {
                    self.load(page, name, waiting);
                }
            }
            Reply::Clients { .. } => self.counting_clients = false,
            Reply::Acted(_) => {}
        }
    }

    pub fn take_ready(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.ready)
    }

    fn start(&mut self, work: Work, reply: impl FnOnce(Result<Continuation, String>) -> Reply + Send + 'static) {
        // Without a reply, this read would never be made again.
        let survive = |_| Err("Parkes hit an internal error; the log in the data folder has the details".to_owned());
        self.ready.push(Box::new(move |control| {
            AssertUnwindSafe(work(control)).catch_unwind().map(move |it| reply(it.unwrap_or_else(survive))).boxed()
        }));
    }
}
