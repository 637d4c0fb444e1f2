//! An ordered list of interceptors, none of which can stop the traffic by panicking.

use std::any::Any;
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
    members: Vec<Arc<Member>>,
    recorder: Recorder,
}

struct Member {
    interceptor: Box<dyn Interceptor>,
    status: Mutex<InterceptorStatus>,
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

    pub fn push(&mut self, name: &str, interceptor: impl Interceptor + 'static) {
        let status = InterceptorStatus { name: name.to_owned(), failures: 0, last_failure: None };
        self.members.push(Arc::new(Member { interceptor: Box::new(interceptor), status: Mutex::new(status) }));
    }

    pub fn statuses(&self) -> Vec<InterceptorStatus> {
        self.members.iter().map(|member| member.status.lock().clone()).collect()
    }

    fn each(&self, call: impl Fn(&dyn Interceptor)) {
        for member in &self.members {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(&*member.interceptor))) {
                self.failed(&mut member.status.lock(), &*panic);
            }
        }
    }

    #[cold]
    fn failed(&self, status: &mut InterceptorStatus, panic: &(dyn Any + Send)) {
        let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let reason = status.last_failure.insert(reason.unwrap_or("it panicked").to_owned());
        status.failures += 1;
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
