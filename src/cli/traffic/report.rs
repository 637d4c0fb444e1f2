//! Events, journeys, entries and books as text.

use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cli::Table;
use crate::control::printable;
use crate::control::traffic::journey::Message;
use crate::control::traffic::{Books, Content, EntryDetail, Event, MessageDetail, Observers, Trace};

/// A binary payload is shown up to here. `-o json` has all of it.
const HEX_BYTES: usize = 512;

fn local(time: Timestamp) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    ZONE.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

/// The topic and the subscription.
fn place(event: &Event) -> String {
    [event.topic.as_ref().map(|topic| topic.short()), event.subscription.as_deref()].into_iter().flatten().join(" > ")
}

pub fn event_line(event: &Event) -> String {
    let count = (event.count > 0).then(|| format!("x{}", event.count));
    let parts = [Some(place(event)), event.ids_text(), count, Some(event.summary())];
    let rest = parts.into_iter().flatten().filter(|part| !part.is_empty()).join("  ");
    format!("{}  {:20}  {rest}", local(event.time), event.kind)
}

pub fn trace(trace: &Trace) -> String {
    let journeys = trace.messages.iter().filter(|message| message.hop == 0).map(|first| journey(trace, first));
    journeys.chain(trace.notes.iter().map(|note| format!("{note}\n"))).join("\n")
}

fn journey(trace: &Trace, first: &Message) -> String {
    let mut steps = Table::new(&["TIME", "AFTER", "STEP", "WHERE", "ID", "DETAIL"]);
    for step in trace.steps.iter().filter(|step| trace.messages[step.message].journey == first.journey) {
        let event = Event { key: None, latency_us: None, ack_ids: None, ..step.event.clone() };
        let after = format!("+{:.1?}", Duration::from_micros(step.elapsed_us));
        let after = if step.elapsed_us == 0 { "" } else { &after };
        let id = event.ids_text().unwrap_or_default();
        steps.row(&[&local(event.time), &after, &event.kind, &place(&event), &id, &event.summary()]);
    }
    let mut fates = Table::new(&["TOPIC", "ID", "SUBSCRIPTION", "NOW"]);
    for message in trace.messages.iter().filter(|message| message.journey == first.journey) {
        let (topic, id) = (message.topic.short(), message.message_id);
        message.subscriptions.iter().for_each(|fate| fates.row(&[&topic, &id, &fate.subscription, fate]));
        if message.subscriptions.is_empty() {
            fates.row(&[&topic, &id, &"-", &"the topic has no subscription"]);
        }
    }
    let key = first.key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
    let title = format!("Message {} of {}{key}", first.message_id, first.topic.short());
    format!("{}\n\n{steps}\n{fates}", printable(&title))
}

pub fn entry(entry: &EntryDetail) -> String {
    let sizes = format!("{} bytes from {}", entry.compressed_size, entry.uncompressed_size);
    let heading = fields([
        ("topic", Some(entry.topic.to_string())),
        ("entry", Some(format!("{}, {} bytes", entry.id, entry.size))),
        ("producer", Some(format!("{}, sequence id {}", entry.producer, entry.sequence_id))),
        ("published", Some(local(entry.publish_time))),
        ("deliver at", entry.deliver_at.map(local)),
        ("compression", Some(format!("{}, {sizes}", format!("{:?}", entry.compression).to_uppercase()))),
        ("batch of", entry.batch_size.map(|size| size.to_string())),
        ("chunk", entry.chunk.map(|(index, chunks)| format!("{} of {chunks}", index + 1))),
        (
            "schema",
            entry.schema_type.zip(entry.schema_version).map(|(kind, version)| format!("{kind}, version {version}")),
        ),
        ("not opened", entry.sealed.clone()),
    ]);
    [heading].into_iter().chain(entry.messages.iter().map(message)).join("\n")
}

fn message(message: &MessageDetail) -> String {
    let heading = [
        ("message", Some(format!("{}, {} bytes", message.id, message.size))),
        ("key", message.key.clone()),
        ("event time", message.event_time.map(local)),
        ("not decoded", message.schema_error.clone()),
    ];
    let properties = message.properties.iter().map(|(key, value)| ("property", Some(format!("{key}={value}"))));
    let payload = match &message.content {
        Content::Null => ("payload", Some("(null)".to_owned())),
        Content::Json(value) => ("payload", Some(value.to_string())),
        Content::Text(text) => ("payload", Some(text.clone())),
        Content::Binary => {
            let shown = &message.payload.0[..message.payload.0.len().min(HEX_BYTES)];
            ("payload, hex", Some(hex::encode(shown) + if shown.len() < message.size { "..." } else { "" }))
        }
    };
    fields(heading.into_iter().chain(properties).chain([payload]))
}

fn fields(fields: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    fields.into_iter().filter_map(|(name, value)| Some(format!("{name:14}{}\n", printable(&value?)))).collect()
}

pub fn books(books: &[Books]) -> String {
    let mut table = Table::new(&["TOPIC", "SUBSCRIPTION", "PRODUCED", "ACKED", "PENDING", "EXPIRED", "SKIPPED"]);
    for Books { topic, subscription, produced, acked, pending, expired, skipped, .. } in books {
        table.row(&[&topic.short(), subscription, produced, acked, pending, expired, skipped]);
    }
    table.to_string()
}

pub fn observers(Observers { recorder, interceptors, processors }: &Observers) -> String {
    let mut table = Table::new(&["INTERCEPTOR", "FAILURES", "LAST FAILURE"]);
    for status in interceptors {
        table.row(&[&status.name, &status.failures, &status.last_failure.as_deref().unwrap_or_default()]);
    }
    let reach = recorder.complete_since.map_or("off".to_owned(), |since| {
        format!("{} of {} records, complete since {}", recorder.records, recorder.capacity, local(since))
    });
    let processors = if processors.is_empty() { "none".to_owned() } else { processors.join(", ") };
    format!("{table}\n{}", fields([("recorder", Some(reach)), ("processors", Some(processors))]))
}
