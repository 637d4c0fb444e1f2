//! Functions that are compiled into the program.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{BATCH_TIME, Calls, Effects, Launch, Publish};
use crate::client::{Message, Outgoing};
use crate::function::FunctionName;
use crate::worker::outputs::Destination;
use crate::worker::state::StateError;
use crate::worker::{Error, Result};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A function written in Rust. Each instance has a value of its own, and may block.
pub trait RustFunction: Send + 'static {
    /// Returns the payload for the output topic, if any. An error or a panic fails the call and undoes its writes.
    fn process(&mut self, input: &[u8], context: &mut Context<'_>) -> Result<Option<Vec<u8>>, BoxError>;
}

impl<F> RustFunction for F
where
    F: FnMut(&[u8], &mut Context<'_>) -> Result<Option<Vec<u8>>, BoxError> + Send + 'static,
{
    fn process(&mut self, input: &[u8], context: &mut Context<'_>) -> Result<Option<Vec<u8>>, BoxError> {
        self(input, context)
    }
}

type Factory = Arc<dyn Fn() -> Box<dyn RustFunction> + Send + Sync>;

/// The Rust functions that a config can name as its `builtin`.
#[derive(Clone, Default)]
pub struct Builtins(BTreeMap<String, Factory>);

impl Builtins {
    #[must_use]
    pub fn with<F: RustFunction>(mut self, name: &str, make: impl Fn() -> F + Send + Sync + 'static) -> Self {
        self.0.insert(name.to_owned(), Arc::new(move || Box::new(make())));
        self
    }
}

impl std::fmt::Debug for Builtins {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

/// What a call can see and do. Its writes and publishes take effect together, if it returns.
pub struct Context<'a> {
    launch: &'a Launch,
    message: &'a Message,
    effects: &'a mut Effects,
    first_ticket: u64,
}

impl Context<'_> {
    pub fn message(&self) -> &Message {
        self.message
    }

    pub fn function_name(&self) -> &FunctionName {
        &self.launch.definition.function.name
    }

    pub fn instance(&self) -> u32 {
        self.launch.instance
    }

    /// A value of `userConfig`.
    pub fn config<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, BoxError> {
        let value = self.launch.config().user_config.as_ref().and_then(|config| config.get(key));
        value.map(T::deserialize).transpose().map_err(|error| format!("userConfig {key}: {error}").into())
    }

    pub fn secret(&self, name: &str) -> Option<String> {
        self.launch.config().secrets.as_ref()?.get(name).map(crate::worker::secret_text)
    }

    /// A counter that was never written is 0.
    pub fn counter(&mut self, key: &str) -> Result<i64, StateError> {
        self.effects.draft.counter(key)
    }

    pub fn add_to_counter(&mut self, key: &str, amount: i64) -> Result<(), StateError> {
        self.effects.draft.add(self.call(), key, amount)
    }

    pub fn state(&mut self, key: &str) -> Result<Option<Vec<u8>>, StateError> {
        self.effects.draft.get(key)
    }

    pub fn put_state(&mut self, key: &str, value: &[u8]) -> Result<(), StateError> {
        self.effects.draft.put(self.call(), key, Some(value))
    }

    pub fn delete_state(&mut self, key: &str) -> Result<(), StateError> {
        self.effects.draft.put(self.call(), key, None)
    }

    /// The worker chooses the message's partition and sequence id.
    pub fn publish(&mut self, topic: &str, message: Outgoing<'_>) -> Result<(), BoxError> {
        if message.partition.is_some() || message.sequence_id.is_some() || message.key_is_base64 {
            return Err("a function cannot set a message's partition, sequence id or binary key".into());
        }
        self.effects.publishes.push(Publish {
            call: self.call(),
            is_result: false,
            destination: Destination { topic: topic.parse()?, schema: None },
            payload: (!message.null_value).then(|| message.payload.into()),
            key: message.key.map(String::from),
            ordering_key: message.ordering_key.map(Vec::from),
            properties: message.properties.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            event_time: message.event_time,
            deliver_at: message.deliver_at,
        });
        Ok(())
    }

    /// Writes to the function's log, and to its log topic if it has one.
    pub fn log(&mut self, line: &str) {
        self.launch.log.write(self.launch.instance, &format!("INFO {line}"));
        self.effects.logs.push(("INFO".into(), self.launch.log.masked(line)));
    }

    pub fn record_metric(&self, name: &str, value: f64) {
        self.launch.meter.record_metric(name, value);
    }

    /// Acks the current message, for a function that acks for itself.
    pub fn ack(&mut self) {
        self.effects.settled.push((self.first_ticket + u64::from(self.call()), true));
    }

    fn call(&self) -> u32 {
        self.effects.results.len() as u32
    }
}

pub struct Runner {
    launch: Arc<Launch>,
    /// Away on another thread during a batch.
    function: Option<Box<dyn RustFunction>>,
}

impl Runner {
    pub fn new(launch: &Launch) -> Result<Self> {
        let (Builtins(known), name) =
            (&launch.environment.builtins, launch.config().builtin.as_deref().unwrap_or_default());
        let names = || known.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let make = known
            .get(name)
            .ok_or_else(|| Error::invalid(format!("no built-in function is called {name:?}; there are {}", names())))?;
        Ok(Self { launch: Arc::new(launch.clone()), function: Some(make()) })
    }

    pub async fn call(&mut self, calls: Calls<'_>, mut effects: Effects) -> Result<Effects> {
        let mut function = self.function.take().ok_or_else(|| Error::failed("an earlier call has not returned"))?;
        let messages: Vec<Message> = calls.messages.iter().copied().cloned().collect();
        let (launch, first_ticket, progress) = (self.launch.clone(), calls.first_ticket, Arc::new(AtomicU32::new(0)));
        let current = progress.clone();
        let mut batch = tokio::task::spawn_blocking(move || {
            let deadline = Instant::now() + BATCH_TIME;
            for (call, message) in (0..).zip(&messages) {
                progress.store(call, Ordering::Relaxed);
                let mut context = Context { launch: &launch, message, effects: &mut effects, first_ticket };
                match catch_unwind(AssertUnwindSafe(|| function.process(message.payload(), &mut context))) {
                    Ok(Ok(result)) => effects.results.push(result.map(Bytes::from)),
                    Ok(Err(error)) => effects.fail(call, error),
                    Err(panic) => {
                        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                        effects.fail(call, format!("the function panicked: {}", text.unwrap_or("without a message")));
                    }
                }
                if effects.failure.is_some() || Instant::now() > deadline {
                    break;
                }
            }
            (function, effects)
        });
        loop {
            if let Ok(finished) = tokio::time::timeout(WATCH_INTERVAL, &mut batch).await {
                let (function, effects) = finished?;
                self.function = Some(function);
                return Ok(effects);
            }
            if let Some(message) = calls.messages.get(current.load(Ordering::Relaxed) as usize) {
                self.launch.meter.locate_call(message, "");
            }
        }
    }
}
