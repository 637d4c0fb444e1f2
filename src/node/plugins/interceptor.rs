//! An interceptor in a shared library.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::library::{Bytes, Library};
use crate::events::interceptor::EntryBytes;
use crate::events::note::{Actor, Note};
use crate::events::{Kind, Observer};
use crate::wire::Entry;

/// `parkes_event`, followed by what C does not see.
#[repr(C)]
struct CEvent<'a> {
    kind: Bytes,
    topic: Bytes,
    subscription: Bytes,
    producer: Bytes,
    consumer: Bytes,
    function: Bytes,
    connection: Bytes,
    detail: Bytes,
    time_us: u64,
    ledger_id: i64,
    first_entry_id: i64,
    entries: u64,
    messages: u64,
    bytes: u64,
    latency_us: u64,
    redeliveries: u64,
    ack_ids: u64,
    sequence_id: i64,
    producer_rate: f64,
    ack_set: *const i64,
    ack_set_words: usize,
    entry: Lookup,
    metadata: Lookup,
    stored: Option<&'a dyn EntryBytes>,
    pairs: Option<&'a BTreeMap<String, String>>,
}

type Lookup = extern "C" fn(&CEvent<'_>, u64, &mut Bytes, &mut Bytes) -> c_int;

extern "C" fn entry(event: &CEvent<'_>, index: u64, headers: &mut Bytes, payload: &mut Bytes) -> c_int {
    let stored = event.stored.filter(|_| index < event.entries);
    let entry = stored.and_then(|stored| Entry::parse(stored.entry(event.first_entry_id + index as i64)).ok());
    let found =
        entry.map(|entry| (*headers, *payload) = (Bytes::of(entry.encoded_metadata()), Bytes::of(entry.payload)));
    found.is_some().into()
}

extern "C" fn metadata(event: &CEvent<'_>, index: u64, key: &mut Bytes, value: &mut Bytes) -> c_int {
    let pair = event.pairs.and_then(|pairs| pairs.iter().nth(index.try_into().ok()?));
    pair.map(|pair| (*key, *value) = (Bytes::of_text(Some(pair.0)), Bytes::of_text(Some(pair.1)))).is_some().into()
}

impl<'a> CEvent<'a> {
    fn new(actor: &'a dyn Actor, note: &Note<'a>) -> Self {
        let (names, Note { label, run, .. }) = (actor.names(), note);
        let first = label.first(run);
        let sequence_id = (label.kind == Kind::DuplicateDropped).then_some(run.first);
        Self {
            kind: Bytes::of_text(Some(label.kind.into())),
            topic: Bytes::of_text(names.topic.map(|topic| topic.as_str())),
            subscription: Bytes::of_text(names.subscription),
            producer: Bytes::of_text(names.producer),
            consumer: Bytes::of_text(names.consumer),
            function: Bytes::of_text(names.function),
            connection: Bytes::of_text(names.connection),
            detail: Bytes::of_text(label.detail(actor)),
            time_us: run.time_us,
            ledger_id: first.map_or(-1, |id| id.ledger),
            first_entry_id: first.map_or(-1, |id| id.entry),
            entries: run.entries.into(),
            messages: run.messages.into(),
            bytes: if label.has_bytes() { run.size.into() } else { 0 },
            latency_us: run.latency_us(),
            redeliveries: label.redeliveries.into(),
            ack_ids: label.ack.map_or(0, |_| run.size.into()),
            sequence_id: sequence_id.or_else(|| actor.as_event()?.sequence_id).unwrap_or(-1),
            producer_rate: note.producer_rate,
            ack_set: note.ack_set.as_ptr(),
            ack_set_words: note.ack_set.len(),
            entry,
            metadata,
            stored: note.entries,
            pairs: names.metadata,
        }
    }
}

pub struct LoadedInterceptor {
    library: Library,
    on_event: unsafe extern "C" fn(*mut c_void, &CEvent<'_>) -> c_int,
}

impl LoadedInterceptor {
    pub fn new(library: Library) -> Result<Self, String> {
        // SAFETY: the field has the type that the header gives this function.
        Ok(Self { on_event: unsafe { library.function("parkes_on_event") }?, library })
    }
}

impl Observer for LoadedInterceptor {
    fn observe<'a, A: Actor>(&self, actor: &Arc<A>, notes: impl IntoIterator<Item = Note<'a>>) {
        let failures = notes.into_iter().filter_map(|note| {
            // SAFETY: the event and all that it points to outlive the call, and the ABI forbids keeping them.
            self.library.call(|state| unsafe { (self.on_event)(state, &CEvent::new(&**actor, &note)) }).err()
        });
        if let Some(status) = failures.max() {
            // The list counts it as it counts a panic. Unwinding this way prints nothing.
            std::panic::resume_unwind(Box::new(format!("parkes_on_event returned {status}")));
        }
    }
}
