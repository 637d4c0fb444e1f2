//! What a consumer's handles, sources and background tasks share.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::intake::Start;
use super::source::{Inbox, Source};
use super::topics::Overrides;
use super::{AckId, ConsumerConfig, Message};
use crate::client::session::{Alarm, Tasks, run_timer, until};
use crate::client::{Error, Result, Schema};
use crate::wire::TopicName;

pub struct Shared {
    pub config: ConsumerConfig,
    pub overrides: Overrides,
    /// Set for a reader.
    pub reader_start: Option<Start>,
    pub state: Mutex<State>,
    /// Wakes its waiters when entries have come in, or the consumer has ended.
    pub arrived: Notify,
    /// Wakes its waiters when acks were proved, or a source was attached or detached.
    pub changed: Notify,
    pub rearm: Notify,
    pub tasks: Tasks,
}

#[derive(Default)]
pub struct State {
    pub sources: FxHashMap<u64, Source>,
    pub inbox: Inbox,
    alarm: Alarm,
    /// Why no more messages will come.
    pub ended: Option<Error>,
}

impl State {
    pub fn take_dead(&mut self) -> Vec<Message> {
        for message in &self.inbox.dead {
            self.sources.entry(message.ack_id.source).and_modify(Source::taken);
        }
        self.inbox.dead.drain(..).collect()
    }
}

impl Shared {
    /// Acts on a source, if it still exists, and has the timer wake for whatever that sets in motion.
    pub fn with_source<T>(&self, id: u64, act: impl FnOnce(&mut Source, &mut Inbox) -> T) -> Option<T> {
        let state = &mut *self.state.lock();
        let source = state.sources.get_mut(&id)?;
        let outcome = act(source, &mut state.inbox);
        state.alarm.ring_by(source.deadline(), &self.rearm);
        Some(outcome)
    }

    /// Like [`Self::with_source`] for each of `ids`, under one lock and one reading of the clock.
    pub fn with_each(&self, ids: impl IntoIterator<Item = AckId>, act: impl Fn(&mut Source, AckId, Instant)) {
        let (mut ids, now) = (ids.into_iter().peekable(), Instant::now());
        let state = &mut *self.state.lock();
        while let Some(first) = ids.next() {
            let Some(source) = state.sources.get_mut(&first.source) else { continue };
            act(source, first, now);
            while let Some(id) = ids.next_if(|id| id.source == first.source) {
                act(source, id, now);
            }
            state.alarm.ring_by(source.deadline(), &self.rearm);
        }
    }

    /// Passes up to `max` waiting messages to `give`, and returns how many; `None` if none is waiting.
    pub fn take(&self, max: usize, mut give: impl FnMut(Message)) -> Option<Result<usize>> {
        let state = &mut *self.state.lock();
        if let Some(error) = &state.ended {
            return Some(Err(error.clone()));
        }
        let ack_timeout = Some(self.config.ack_timeout).filter(|timeout| !timeout.is_zero());
        let ack_timeout = ack_timeout.map(|timeout| (timeout, Instant::now()));
        let mut count = 0;
        // An unreadable entry waits for a call of its own.
        while count < max
            && let Some(message) = state.inbox.messages.pop_front_if(|next| count == 0 || next.check_readable().is_ok())
        {
            let Some(source) = state.sources.get_mut(&message.ack_id.source) else { continue };
            source.taken();
            // A redelivery may have come while the application still worked on the first copy.
            if source.acks.is_duplicate(message.ack_id.target) {
                continue;
            }
            if let Some((timeout, now)) = ack_timeout {
                source.redeliver_after(message.ack_id, timeout, now);
                state.alarm.ring_by(source.deadline(), &self.rearm);
            }
            if let Err(error) = message.check_readable() {
                return Some(Err(error));
            }
            give(message);
            count += 1;
        }
        (count > 0 || max == 0).then_some(Ok(count))
    }

    pub fn schema_of(&self, topic: &TopicName) -> Option<Schema> {
        self.overrides.first_for(topic).and_then(|own| own.schema.as_ref()).or(self.config.schema.as_ref()).cloned()
    }

    pub fn remove_source(&self, id: u64) {
        let state = &mut *self.state.lock();
        if let Some(mut source) = state.sources.remove(&id) {
            source.expect_all_again(&mut state.inbox);
        }
        self.changed.notify_waiters();
    }

    pub fn end(&self, error: Error) {
        self.state.lock().ended.get_or_insert(error);
        self.arrived.notify_waiters();
        self.changed.notify_waiters();
    }

    /// Keeps the timers until the last handle is dropped, and then closes the consumer.
    pub async fn run(self: Arc<Self>, dropped: CancellationToken) {
        let timer = run_timer(&self.rearm, |now| {
            let state = &mut *self.state.lock();
            // All topics flush together, so that a thousand of them wake the timer no more often than one.
            let acks_are_due = state.sources.values().filter_map(|source| source.acks.deadline()).any(|due| due <= now);
            state.sources.values_mut().for_each(|source| source.tick(now, acks_are_due, &mut state.inbox));
            state.alarm = Alarm(state.sources.values().filter_map(Source::deadline).min());
            state.alarm.0
        });
        dropped.run_until_cancelled(timer).await;
        if let Err(error) = self.close().await {
            tracing::warn!(subscription = self.config.subscription, %error, "a dropped consumer lost its last acks");
        }
    }

    pub async fn flush_acks(&self) -> Result<()> {
        let flush = |source: &mut Source| {
            source.flush_and_prove();
            (source.id, source.acks.serial())
        };
        let mut awaited: Vec<_> = self.state.lock().sources.values_mut().map(flush).collect();
        let proved = until(&self.changed, || {
            let state = self.state.lock();
            let is_proved =
                |(id, serial): &mut _| state.sources.get(id).is_none_or(|source| source.acks.is_proved(*serial));
            while awaited.pop_if(is_proved).is_some() {}
            match (awaited.last(), &state.ended) {
                (None, _) if !state.sources.is_empty() => Some(Ok(())),
                (None, ended) => Some(ended.clone().map_or(Ok(()), Err)),
                (Some(_), Some(error)) if error.code().is_some() => Some(Err(error.clone())),
                _ => None,
            }
        });
        self.tasks.cluster.in_time(proved).await
    }

    pub async fn close(&self) -> Result<()> {
        let was_open = !self.state.lock().sources.is_empty();
        self.end(Error::Closed);
        let flushed = if was_open { self.flush_acks().await } else { Ok(()) };
        self.tasks.stop().await;
        let mut state = self.state.lock();
        (state.sources, state.inbox) = Default::default();
        flushed
    }
}
