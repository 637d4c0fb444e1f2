//! What is flowing, and where did my message go?

mod feed;
mod journey;
mod list;
mod message;
mod payload;

pub use self::journey::ask_what_to_trace;
pub use self::list::TrafficScreen;
pub use self::message::MessageScreen;
use crate::console::text::{Line, line};
use crate::console::theme::Tone;
use crate::control::traffic::{Event, Kind};

/// A kind of event in ten columns, coloured by what it means for a message.
fn kind(kind: Kind) -> Line {
    let (tone, name) = match kind {
        Kind::MessageProduced => (Tone::Accent, "produced"),
        Kind::MessageDispatched => (Tone::Second, "dispatched"),
        Kind::MessageAcked => (Tone::Good, "acked"),
        Kind::FunctionProcessed => (Tone::Key, "processed"),
        Kind::RedeliveryRequested => (Tone::Warning, "redeliver"),
        Kind::DuplicateDropped => (Tone::Warning, "duplicate"),
        Kind::MessageExpired => (Tone::Warning, "expired"),
        Kind::MessageSkipped => (Tone::Warning, "skipped"),
        Kind::MessageEvicted => (Tone::Warning, "evicted"),
        Kind::Gap => (Tone::Warning, "gap"),
        Kind::SendRefused => (Tone::Bad, "refused"),
        Kind::InterceptorFailed => (Tone::Bad, "plug-in ✗"),
        Kind::ConnectionCreated => (Tone::Strong, "connect"),
        Kind::ConnectionClosed => (Tone::Strong, "disconnect"),
        Kind::ProducerCreated => (Tone::Strong, "producer +"),
        Kind::ProducerClosed => (Tone::Strong, "producer -"),
        Kind::ConsumerCreated => (Tone::Strong, "consumer +"),
        Kind::ConsumerClosed => (Tone::Strong, "consumer -"),
        Kind::CursorMoved => (Tone::Strong, "seek"),
        Kind::LedgerOpened => (Tone::Strong, "ledger +"),
        Kind::LedgerTrimmed => (Tone::Strong, "trimmed"),
        Kind::AdminChanged => (Tone::Strong, "admin"),
    };
    line(tone, name)
}

/// The party that an event is best known by.
fn party(event: &Event) -> &str {
    let parties = [&event.function, &event.subscription, &event.producer, &event.connection, &event.detail];
    parties.into_iter().flatten().next().map_or("", |name| crate::control::cluster::figures::short(name))
}
