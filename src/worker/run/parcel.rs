//! A finished batch on its way through the outbox.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::client::{AckId, Consumer, Message};
use crate::worker::outputs::Outputs;
use crate::worker::runtime::Launch;
use crate::worker::state::Changes;

/// What an input in flight costs in memory, besides its payload.
const INPUT_BYTES: usize = 512;

/// One consumer for each of a function's input specs.
pub type Consumers = Arc<[Consumer]>;

#[derive(Clone)]
pub struct Input {
    pub message: Message,
    /// The index of its consumer.
    pub consumer: u32,
    pub failures: u32,
    /// Why it is a dead letter, once its retries are used up.
    pub dead: Option<Arc<str>>,
}

/// Stretches of inputs that came one after the other from one partition, each with its topic.
pub fn runs(inputs: &[Input]) -> impl Iterator<Item = (&Arc<str>, &[Input])> {
    fn topic(input: &Input) -> &Arc<str> {
        input.message.topic_name().shared()
    }
    inputs.chunk_by(|a, b| Arc::ptr_eq(topic(a), topic(b))).map(|run| (topic(&run[0]), run))
}

/// How inputs are acked once their outputs are confirmed.
pub enum Acks {
    Each,
    /// Everything up to the last of each topic.
    Cumulative,
    /// Only these, each with its consumer.
    Listed(Vec<(u32, AckId)>),
}

/// The instance that a parcel came from.
pub struct Sender {
    pub launch: Launch,
    pub consumers: Consumers,
    /// Takes back the inputs whose outputs could not be sent, each with the reason.
    pub returns: mpsc::UnboundedSender<(Input, String)>,
}

pub struct Parcel {
    /// `None` for the outputs that an earlier run left.
    pub sender: Option<Arc<Sender>>,
    /// All from one consumer.
    pub inputs: Vec<Input>,
    pub acks: Acks,
    pub outputs: Outputs,
    pub changes: Changes,
    pub started: Instant,
    /// The partition of each output, once it has been chosen.
    pub partitions: Vec<u32>,
    /// With effectively-once, the sequence id of the first output. The rest count up from it.
    pub first_sequence: Option<u64>,
}

impl Parcel {
    pub fn new(
        sender: Option<Arc<Sender>>,
        inputs: Vec<Input>,
        acks: Acks,
        outputs: Outputs,
        started: Instant,
    ) -> Self {
        Self {
            sender,
            inputs,
            acks,
            outputs,
            changes: Changes::default(),
            started,
            partitions: Vec::new(),
            first_sequence: None,
        }
    }

    /// Roughly the memory that it holds.
    pub fn weight(&self) -> usize {
        let payloads: usize = self.inputs.iter().map(|input| input.message.payload().len()).sum();
        INPUT_BYTES * (1 + self.inputs.len()) + payloads + self.outputs.bytes()
    }
}
