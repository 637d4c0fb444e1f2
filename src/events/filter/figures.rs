//! The facts about an event that differ from one record to the next.

use std::ops::Range;

use crate::events::Event;
use crate::events::note::{Actor, Label, Run};

#[derive(Debug, Clone)]
pub struct Figures<'a> {
    pub time_us: i64,
    /// The ledger and its entries.
    pub ids: Option<(i64, Range<i64>)>,
    pub count: u64,
    /// Bounds on the size of any one entry.
    pub sizes: Option<(u64, u64)>,
    pub latency_us: Option<u64>,
    pub redeliveries: u64,
    pub key: Key<'a>,
}

#[derive(Debug, Clone, Copy)]
pub enum Key<'a> {
    InTheLog,
    Known(Option<&'a str>),
}

impl<'a> Figures<'a> {
    pub fn of(event: &'a Event) -> Self {
        let ids = event.message_id.filter(|_| event.entries > 0).map(|first| (first.ledger, event.entry_ids()));
        let in_the_log = ids.is_some() && event.key.is_none() && !event.kind.is_rare();
        Self {
            time_us: event.time.as_microsecond(),
            ids,
            count: event.count,
            sizes: event.size.map(|size| sizes(size, event.largest.unwrap_or(size), event.entries)),
            latency_us: event.latency_us,
            redeliveries: event.redeliveries,
            key: if in_the_log { Key::InTheLog } else { Key::Known(event.key.as_deref()) },
        }
    }

    #[inline]
    pub fn of_note(actor: &'a dyn Actor, label: &Label, run: &Run) -> Self {
        if let Some(event) = actor.as_event() {
            return Self::of(event);
        }
        Self {
            time_us: run.time_us as i64,
            ids: label.first(run).map(|first| (first.ledger, first.entry..first.entry + i64::from(run.entries))),
            count: run.messages.into(),
            sizes: label.has_bytes().then(|| sizes(run.size.into(), run.largest.into(), run.entries.into())),
            latency_us: label.has_bytes().then(|| run.latency_us()),
            redeliveries: label.redeliveries.into(),
            key: if run.entries > 0 { Key::InTheLog } else { Key::Known(None) },
        }
    }
}

/// No entry is smaller than what the total leaves when all the others are as large as the largest.
fn sizes(total: u64, largest: u64, entries: u64) -> (u64, u64) {
    (total.saturating_sub(largest.saturating_mul(entries.saturating_sub(1))).min(largest), largest)
}
