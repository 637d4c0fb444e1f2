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

/// A kind of event in a word or two, coloured by what it means for a message.
fn kind(kind: Kind) -> Line {
    let name = kind.to_string().replace("message_", "").replace('_', " ");
    match kind {
        Kind::MessageProduced => line(Tone::Accent, name),
        Kind::MessageDispatched => line(Tone::Second, name),
        Kind::MessageAcked => line(Tone::Good, name),
        Kind::FunctionProcessed => line(Tone::Key, "processed"),
        Kind::RedeliveryRequested => line(Tone::Warning, "redeliver"),
        Kind::DuplicateDropped => line(Tone::Warning, "duplicate"),
        Kind::MessageExpired | Kind::MessageSkipped | Kind::MessageEvicted | Kind::Gap => line(Tone::Warning, name),
        Kind::SendRefused => line(Tone::Bad, "refused"),
        Kind::InterceptorFailed => line(Tone::Bad, name),
        _ => line(Tone::Strong, name),
    }
}

/// The party that an event is best known by.
fn party(event: &Event) -> &str {
    let parties = [&event.function, &event.subscription, &event.producer, &event.connection, &event.detail];
    parties.into_iter().flatten().next().map_or("", |name| crate::control::cluster::figures::short(name))
}
