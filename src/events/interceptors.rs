//! An ordered list of interceptors, none of which can stop the traffic by panicking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::interceptor::{
    Acked, ConnectionInfo, ConsumerInfo, Dispatched, Interceptor, Produced, ProducerInfo, Refused, Removal, Span,
    SubscriptionInfo,
};
use super::{Event, Kind, Observer, Recorder};
use crate::wire::{MessageId, TopicName, now_us};

/// Cheap to clone. The default list is empty.
#[derive(Clone, Default)]
pub struct Interceptors {
    members: Vec<(Arc<dyn Interceptor>, Failures)>,
    recorder: Recorder,
}

/// Where one interceptor's failures are counted and shown.
#[derive(Clone)]
pub struct Failures {
    status: Arc<Mutex<InterceptorStatus>>,
    recorder: Recorder,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterceptorStatus {
    pub name: String,
    /// Callbacks that panicked or, in a plug-in, reported failure.
    pub failures: u64,
    pub last_failure: Option<String>,
}

impl Interceptors {
    /// A list that starts with the recorder, unless that is off, and shows the failures of others in it.
    pub fn recording(recorder: &Recorder) -> Self {
        let mut list = Self { members: Vec::new(), recorder: recorder.clone() };
        if recorder.is_on() {
            list.push("recorder", recorder.clone());
        }
        list
    }

    /// An interceptor that works on a thread of its own reports its failures to what this returns.
    pub fn push(&mut self, name: &str, interceptor: impl Interceptor + 'static) -> Failures {
        let status = InterceptorStatus { name: name.to_owned(), failures: 0, last_failure: None };
        let failures = Failures { status: Arc::new(Mutex::new(status)), recorder: self.recorder.clone() };
        self.members.push((Arc::new(interceptor), failures.clone()));
        failures
    }

    pub fn statuses(&self) -> Vec<InterceptorStatus> {
        self.members.iter().map(|(_, failures)| failures.status.lock().clone()).collect()
    }

    fn each(&self, call: impl Fn(&dyn Interceptor)) {
        for (interceptor, failures) in &self.members {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(&**interceptor))) {
                let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                failures.add(reason.unwrap_or("it panicked"));
            }
        }
    }
}

impl Failures {
    #[cold]
    pub fn add(&self, reason: &str) {
        let mut status = self.status.lock();
        (status.failures, status.last_failure) = (status.failures + 1, Some(reason.to_owned()));
        // Ever more rarely, so that one that always fails floods nothing.
        if status.failures.is_power_of_two() {
            let detail = format!("interceptor {}, failure {}: {reason}", status.name, status.failures);
            tracing::error!("{detail}");
            self.recorder.record(Event { detail: Some(detail), ..Event::new(Kind::InterceptorFailed, now_us()) });
        }
    }
}

macro_rules! forward {
    ($($callback:ident($($argument:ident: $type:ty),*);)*) => {
        $(fn $callback(&self, time_us: u64, $($argument: $type),*) {
            self.each(|interceptor| interceptor.$callback(time_us, $($argument),*));
        })*
    };
}

#[deny(clippy::missing_trait_methods)]
impl Interceptor for Interceptors {
    forward! {
        connection_created(connection: &Arc<ConnectionInfo>);
        connection_closed(connection: &Arc<ConnectionInfo>, reason: &str);
        producer_created(producer: &Arc<ProducerInfo>);
        producer_closed(producer: &Arc<ProducerInfo>, reason: &str);
        consumer_created(consumer: &Arc<ConsumerInfo>);
        consumer_closed(consumer: &Arc<ConsumerInfo>, reason: &str);
        message_produced(produced: &Produced<'_>);
        message_dispatched(dispatched: &Dispatched<'_>);
        message_acked(acked: &Acked<'_>);
        redelivery_requested(consumer: &Arc<ConsumerInfo>, spans: &[Span]);
        duplicate_dropped(producer: &Arc<ProducerInfo>, sequence_id: i64, messages: u32);
        send_refused(refused: &Refused<'_>);
        message_removed(subscription: &Arc<SubscriptionInfo>, why: Removal, spans: &[Span]);
        cursor_moved(subscription: &Arc<SubscriptionInfo>, from: MessageId, to: MessageId);
        ledger_opened(topic: &TopicName, ledger: i64);
        ledger_trimmed(topic: &TopicName, span: &Span);
        admin_changed(action: &str, subject: &str, detail: &str);
    }
}
