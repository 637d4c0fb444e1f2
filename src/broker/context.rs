//! What every topic works with: the clock, the connections, the log and the commit being gathered.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::connection::Connection;
use super::journal::Journal;
use super::log::Log;
use super::saved::Key;
use super::settings::Settings;
use super::stats::BrokerStats;
use crate::events::Interceptor;
use crate::wire::Command;

pub(super) struct Context {
    pub now_us: u64,
    pub settings: Arc<Settings>,
    pub interceptor: Arc<dyn Interceptor>,
    pub connections: FxHashMap<u64, Connection>,
    pub log: Log,
    pub journal: Journal,
    pub alarms: BTreeSet<(u64, Alarm)>,
    pub totals: BrokerStats,
    /// The last id given to a connection, producer or consumer.
    pub last_id: u64,
    /// The last ledger or stream id. Saved, so that ids rise across restarts and re-creation.
    pub last_ledger: u64,
}

/// Something to do at a time, in milliseconds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Unthrottle { connection: u64 },
    Dispatch { ledger: u64, subscription: Arc<str> },
    Compact { ledger: u64 },
}

impl Context {
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now_us / 1000
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn new_ledger(&mut self) -> u64 {
        self.journal.touch(Key::LastLedger);
        self.last_ledger += 1;
        self.last_ledger
    }

    /// Sends at once.
    pub fn send(&mut self, connection: u64, command: &Command) {
        if let Some(connection) = self.connections.get_mut(&connection) {
            connection.outbox.send(command);
        }
    }

    pub fn admin_changed(&self, action: &str, subject: &str, detail: &str) {
        self.interceptor.admin_changed(self.now_us, action, subject, detail);
    }
}
