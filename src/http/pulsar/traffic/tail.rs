//! What is published to a few topics, seen through readers. A reader leaves no subscription behind.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::client::{self, Client, Reader};
use crate::control::{Error, Result};
use crate::events::filter::Verdict;
use crate::events::{Event, Filter, Kind, Observer, Recorder};
use crate::wire::TopicName;

const MAX_TOPICS: usize = 64;
/// A reader closes once nobody has asked for its events for this long.
const LINGER: Duration = Duration::from_secs(5);

/// The way to tell a reader that it is still wanted, and its task.
type Tail = (Arc<Notify>, AbortOnDropHandle<()>);

pub struct Tails {
    client: Client,
    recorder: Recorder,
    readers: tokio::sync::Mutex<HashMap<TopicName, Tail>>,
}

impl Tails {
    pub fn new(client: Client, recorder: Recorder) -> Self {
        Self { client, recorder, readers: Default::default() }
    }

    /// Keeps a reader on each of the `loaded` topics that the filter picks by name.
    pub async fn follow(&self, filter: &Filter, mut loaded: Vec<TopicName>) -> Result<()> {
        // A term about anything else could go either way, so only the topic's name rules an event out here.
        let picks = |topic: Option<&TopicName>| filter.judge_topic(topic) != Verdict::No;
        loaded.retain(|topic| picks(Some(topic)));
        if picks(None) || loaded.len() > MAX_TOPICS {
            return Err(Error::unsupported(format!(
                "filter by topic, as in topic == orders, to tail up to {MAX_TOPICS}"
            )));
        } else if loaded.is_empty() {
            return Err(Error::not_found("no loaded topic matches the filter"));
        }
        let mut readers = self.readers.lock().await;
        readers.retain(|_, (_, task)| !task.is_finished());
        for topic in loaded {
            if let Some((wanted, _)) = readers.get(&topic) {
                wanted.notify_one();
                continue;
            }
            let reader = self.client.reader(topic.as_str()).name("parkes").existing_only(true).create().await;
            let reader = reader.map_err(|error| Error::failed(format!("cannot tail {topic}: {error}")))?;
            let wanted = Arc::new(Notify::new());
            let task = tokio::spawn(tail(reader, self.recorder.clone(), wanted.clone()));
            readers.insert(topic, (wanted, AbortOnDropHandle::new(task)));
        }
        Ok(())
    }
}

async fn tail(reader: Reader, recorder: Recorder, wanted: Arc<Notify>) {
    let mut until = Instant::now() + LINGER;
    loop {
        tokio::select! {
            biased;
            () = wanted.notified() => until = Instant::now() + LINGER,
            () = tokio::time::sleep_until(until) => break,
            message = reader.read() => match message {
                Ok(message) if message.id().batch_index.unwrap_or(0) == 0 => recorder.record(Event {
                    topic: Some(message.topic_name().clone()),
                    message_id: Some(message.id().whole_entry()),
                    count: message.batch_size().unwrap_or(1).into(),
                    entries: 1,
                    producer: Some(message.producer_name().to_owned()),
                    detail: Some("seen by a reader".into()),
                    ..Event::new(Kind::MessageProduced, message.publish_time().saturating_mul(1000))
                }),
                Ok(_) | Err(client::Error::Unreadable(_)) => {}
                Err(_) => break,
            },
        }
    }
    let _ = reader.close().await;
}
