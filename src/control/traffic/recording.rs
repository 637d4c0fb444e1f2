//! Events in a file: a JSON object a line, each with the format's version as `v`.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Books, Source, Store};
use crate::control::{Arguments, Control, Error, Remote, Result, Transport};
use crate::events::{Event, Kind, NoLog, Observer, Recorder};
use crate::schema::SchemaInfo;
use crate::wire::{MessageId, TopicName};

const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 16 << 20;
/// About 800 MB, or over a million events. A longer recording loses its start, behind a gap.
const CAPACITY: usize = 20_000_000;

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    #[serde(flatten)]
    event: &'a Event,
}

#[derive(Deserialize)]
struct Version {
    v: Option<u32>,
}

/// Appends one line of a recording.
pub fn write_event(mut out: impl Write, event: &Event) -> io::Result<()> {
    serde_json::to_writer(&mut out, &Line { v: VERSION, event })?;
    out.write_all(b"\n")
}

/// Events that were read back, served like live ones.
pub struct Recording(Source);

impl Recording {
    /// Takes what `--record`, the audit log and `events -o json` write.
    /// A line that was cut short is a gap, or at the very end is left out.
    pub fn read(mut input: impl BufRead) -> Result<Self> {
        let (recorder, mut line, mut last_time) = (Recorder::new(CAPACITY), Vec::new(), None);
        for number in 1.. {
            line.clear();
            let length = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(Error::failed)?;
            let invalid = |reason: String| Error::invalid(format!("line {number} {reason}"));
            if length == 0 {
                break;
            } else if length as u64 == MAX_LINE_BYTES {
                return Err(invalid(format!("is over the limit of {MAX_LINE_BYTES} bytes")));
            }
            let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if let Ok(Version { v: Some(version) }) = serde_json::from_slice(json)
                && version > VERSION
            {
                return Err(invalid(format!("has format {version}, and this Parkes reads {VERSION}; use a newer one")));
            }
            match (serde_json::from_slice(json), last_time) {
                (Ok(Event { entries, .. }), _) if entries > u32::MAX.into() => {
                    return Err(invalid(format!("covers {entries} entries, and the limit is {}", u32::MAX)));
                }
                (Ok(event), _) => {
                    last_time = Some(event.time);
                    recorder.record(event);
                }
                (Err(_), _) if json.is_empty() => {}
                (Err(error), Some(time)) if error.is_eof() => {
                    if line.ends_with(b"\n") {
                        let detail = Some(format!("line {number} of the file was cut short"));
                        recorder.record(Event { kind: Kind::Gap, time, detail, ..Event::default() });
                    }
                }
                (Err(error), _) => {
                    return Err(invalid(format!("is not an event as `parkes events --record` writes it: {error}")));
                }
            }
        }
        Ok(Self(Source { recorder, store: Arc::new(NoLog) }))
    }

    /// Serves the events, and tells whoever asks for more that a recording does not have it.
    pub fn into_control(self) -> Arc<dyn Control> {
        Arc::new(Remote(Box::new(self)))
    }
}

#[async_trait]
impl Transport for Recording {
    async fn call(&self, area: &str, method: &str, arguments: Arguments) -> Result<bytes::Bytes> {
        if area != super::AREA {
            return Err(events_only());
        }
        Ok(super::dispatch(&self.0, method, arguments).await?.into())
    }
}

fn events_only() -> Error {
    Error::unsupported("a recording holds only events: no payloads, topics or functions")
}

impl Store for NoLog {
    fn entry(&self, _: &TopicName, _: MessageId) -> Result<(TopicName, Vec<u8>)> {
        Err(events_only())
    }

    fn schema(&self, _: &TopicName, _: u64) -> Option<SchemaInfo> {
        None
    }

    fn books(&self, _: Option<&TopicName>) -> Result<Vec<Books>> {
        Err(events_only())
    }
}
