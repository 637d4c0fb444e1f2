//! Turns the interceptor's many callbacks into one stream of notes.

use std::sync::Arc;

use super::event::{Event, Kind};
use super::interceptor::{
    Acked, ConnectionInfo, ConsumerInfo, Dispatched, EntryBytes, Interceptor, Produced, ProducerInfo, Refused, Removal,
    Span, SubscriptionInfo,
};
use super::note::{AckType, Actor, Label, Note, Run, clamp};
use crate::wire::{MessageId, TopicName};

/// An [`Interceptor`] that treats all events alike. Notes about traffic reach it without an allocation.
pub trait Observer: Send + Sync {
    fn observe<'a, A: Actor>(&self, actor: &Arc<A>, notes: impl IntoIterator<Item = Note<'a>>);

    fn record(&self, event: Event) {
        let note = Note::of(&event);
        self.observe(&Arc::new(event), [note]);
    }
}

fn span_note<'a>(kind: Kind, time_us: u64, span: &Span) -> Note<'a> {
    let mut run = Run::at(time_us);
    run.first = span.entries.start;
    run.entries = clamp(span.entries.end.abs_diff(span.entries.start));
    run.messages = clamp(span.messages);
    Note::new(Label::new(kind, span.ledger), run)
}

fn with_bytes<'a>(mut note: Note<'a>, span: &Span, bytes: u64, entries: &'a dyn EntryBytes) -> Note<'a> {
    note.run.size = clamp(bytes);
    note.run.largest = clamp(entries.largest(span.entries.clone()) as u64);
    Note { entries: Some(entries), ..note }
}

fn described(kind: Kind, time_us: u64, actor: &impl Actor, detail: impl Into<String>) -> Event {
    Event { detail: Some(detail.into()), ..actor.names().event(kind, time_us) }
}

impl<T: Observer> Interceptor for T {
    fn connection_created(&self, time_us: u64, connection: &Arc<ConnectionInfo>) {
        let detail = format!("{}, protocol {}", connection.client_version, connection.protocol_version);
        self.record(described(Kind::ConnectionCreated, time_us, &**connection, detail));
    }

    fn connection_closed(&self, time_us: u64, connection: &Arc<ConnectionInfo>, reason: &str) {
        self.record(described(Kind::ConnectionClosed, time_us, &**connection, reason));
    }

    fn producer_created(&self, time_us: u64, producer: &Arc<ProducerInfo>) {
        let event = described(Kind::ProducerCreated, time_us, &**producer, format!("{:?}", producer.access_mode));
        self.record(Event { metadata: producer.metadata.clone(), ..event });
    }

    fn producer_closed(&self, time_us: u64, producer: &Arc<ProducerInfo>, reason: &str) {
        self.record(described(Kind::ProducerClosed, time_us, &**producer, reason));
    }

    fn consumer_created(&self, time_us: u64, consumer: &Arc<ConsumerInfo>) {
        let detail = match consumer.subscription.durable {
            true => format!("{:?}, priority {}", consumer.sub_type, consumer.priority_level),
            false => "reader".to_owned(),
        };
        let event = described(Kind::ConsumerCreated, time_us, &**consumer, detail);
        self.record(Event { metadata: consumer.metadata.clone(), ..event });
    }

    fn consumer_closed(&self, time_us: u64, consumer: &Arc<ConsumerInfo>, reason: &str) {
        self.record(described(Kind::ConsumerClosed, time_us, &**consumer, reason));
    }

    fn message_produced(&self, time_us: u64, produced: &Produced<'_>) {
        let Produced { producer, ref span, bytes, entries, started_us, producer_rate } = *produced;
        let note = with_bytes(span_note(Kind::MessageProduced, time_us, span), span, bytes, entries);
        self.observe(producer, [Note { run: note.run.since(started_us), producer_rate, ..note }]);
    }

    fn message_dispatched(&self, time_us: u64, dispatched: &Dispatched<'_>) {
        let Dispatched { consumer, ref span, bytes, entries, redelivery_count, stored_ms } = *dispatched;
        let mut note = with_bytes(span_note(Kind::MessageDispatched, time_us, span), span, bytes, entries);
        note.label.redeliveries = redelivery_count;
        self.observe(consumer, [Note { run: note.run.since(stored_ms.saturating_mul(1000)), ..note }]);
    }

    fn message_acked(&self, time_us: u64, acked: &Acked<'_>) {
        let note = |span: &Span| {
            let mut note = span_note(Kind::MessageAcked, time_us, span);
            note.label.ack = Some(if acked.cumulative { AckType::Cumulative } else { AckType::Individual });
            note.run.size = acked.ids;
            note
        };
        let partial = acked.partial.iter().map(|ack| {
            let span =
                Span { ledger: ack.id.ledger, entries: ack.id.entry..ack.id.entry + 1, messages: ack.messages.into() };
            Note { ack_set: &ack.unacked, ..note(&span) }
        });
        let nothing_new = (acked.spans.is_empty() && acked.partial.is_empty())
            .then(|| note(&Span { ledger: -1, entries: 0..0, messages: 0 }));
        self.observe(acked.consumer, acked.spans.iter().map(note).chain(partial).chain(nothing_new));
    }

    fn redelivery_requested(&self, time_us: u64, consumer: &Arc<ConsumerInfo>, spans: &[Span]) {
        self.observe(consumer, spans.iter().map(|span| span_note(Kind::RedeliveryRequested, time_us, span)));
    }

    fn duplicate_dropped(&self, time_us: u64, producer: &Arc<ProducerInfo>, sequence_id: i64, messages: u32) {
        let mut run = Run::at(time_us);
        (run.first, run.messages) = (sequence_id, messages);
        self.observe(producer, [Note::new(Label::new(Kind::DuplicateDropped, -1), run)]);
    }

    fn send_refused(&self, time_us: u64, refused: &Refused<'_>) {
        let detail = format!("{:?}: {}", refused.error, refused.reason);
        let event = described(Kind::SendRefused, time_us, &**refused.producer, detail);
        self.record(Event { count: refused.messages.into(), sequence_id: Some(refused.sequence_id), ..event });
    }

    fn message_removed(&self, time_us: u64, subscription: &Arc<SubscriptionInfo>, why: Removal, spans: &[Span]) {
        let kind = match why {
            Removal::Expired => Kind::MessageExpired,
            Removal::Skipped => Kind::MessageSkipped,
            Removal::Evicted => Kind::MessageEvicted,
        };
        self.observe(subscription, spans.iter().map(|span| span_note(kind, time_us, span)));
    }

    fn cursor_moved(&self, time_us: u64, subscription: &Arc<SubscriptionInfo>, from: MessageId, to: MessageId) {
        let event = described(Kind::CursorMoved, time_us, &**subscription, format!("from {from} to {to}"));
        // The entries that the cursor passed over, in either direction.
        self.record(Event { message_id: Some(from.min(to)), entries: from.entry.abs_diff(to.entry), ..event });
    }

    fn ledger_opened(&self, time_us: u64, topic: &TopicName, ledger: i64) {
        let detail = Some(format!("ledger {ledger}"));
        self.record(Event { topic: Some(topic.clone()), detail, ..Event::new(Kind::LedgerOpened, time_us) });
    }

    fn ledger_trimmed(&self, time_us: u64, topic: &TopicName, span: &Span) {
        self.record(Event {
            topic: Some(topic.clone()),
            message_id: Some(span.first()),
            entries: span.entries.end.abs_diff(span.entries.start),
            count: span.messages,
            ..Event::new(Kind::LedgerTrimmed, time_us)
        });
    }

    fn admin_changed(&self, time_us: u64, action: &str, subject: &str, detail: &str) {
        let topic = subject.contains("://").then(|| TopicName::parse(subject).ok()).flatten();
        let separator = if detail.is_empty() { "" } else { ": " };
        let detail = Some(match topic {
            Some(_) => format!("{action}{separator}{detail}"),
            None => format!("{action} {subject}{separator}{detail}"),
        });
        self.record(Event { topic, detail, ..Event::new(Kind::AdminChanged, time_us) });
    }
}
