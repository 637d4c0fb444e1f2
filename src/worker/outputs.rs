//! The outputs of a batch of calls, in one buffer that can be sent and stored as it is.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::BufMut;
use prost::Message as _;

use super::fields::{Fields, Malformed, Put};
use super::store::{PendingOutputs, StoredDestination};
use super::{Error, Result};
use crate::client::{Message, Outgoing, Schema};
use crate::wire::{TopicName, proto};

/// Properties that start like this belong to the runtime, and are never forwarded.
const RUNTIME_PROPERTY: &str = "__pfn_";
const INPUT_TOPIC: &str = "__pfn_input_topic__";
const INPUT_ID: &str = "__pfn_input_msg_id__";
/// The `input` of an output that no input waits for.
pub const NO_INPUT: u32 = u32::MAX;

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub topic: TopicName,
    pub schema: Option<std::sync::Arc<Schema>>,
}

#[derive(Default)]
pub struct Outputs {
    pub destinations: Vec<Destination>,
    records: Vec<u8>,
    count: usize,
}

/// One output, read back.
pub struct Output<'a> {
    /// Its input's index in the batch.
    pub input: u32,
    pub destination: usize,
    message: Outgoing<'a>,
    properties: Range<usize>,
}

/// Every output of a batch, read back.
pub struct Parsed<'a> {
    pub outputs: Vec<Output<'a>>,
    properties: Vec<(&'a str, &'a str)>,
}

impl Parsed<'_> {
    #[inline]
    pub fn message(&self, index: usize) -> Outgoing<'_> {
        let output = &self.outputs[index];
        Outgoing { properties: &self.properties[output.properties.clone()], ..output.message }
    }
}

/// Finds the partition of each message without parsing the same topic name again.
#[derive(Default)]
pub struct Partitions(Option<(TopicName, Option<u32>)>);

impl Partitions {
    #[inline]
    pub fn of(&mut self, message: &Message) -> Option<u32> {
        let topic = message.topic_name();
        self.0.take_if(|(last, _)| last != topic);
        self.0.get_or_insert_with(|| (topic.clone(), topic.partition_index())).1
    }
}

/// Writes the two properties by which an output names its input.
#[derive(Default)]
pub struct Origin {
    partitions: Partitions,
    id: Vec<u8>,
    encoded_id: String,
}

impl Origin {
    #[inline]
    pub fn properties<'a, 'b>(
        &'a mut self,
        input: &'a Message,
        others: impl Iterator<Item = (&'b str, &'b str)>,
    ) -> impl Iterator<Item = (&'a str, &'a str)>
    where
        'b: 'a,
    {
        let partition = self.partitions.of(input).map(|index| index as i32);
        self.id.clear();
        self.encoded_id.clear();
        proto::MessageIdData { partition, ..input.id().into() }.encode_raw(&mut self.id);
        BASE64_STANDARD.encode_string(&self.id, &mut self.encoded_id);
        #[allow(clippy::map_identity, reason = "it shortens the lifetimes")]
        let others = others.filter(|(name, _)| !name.starts_with(RUNTIME_PROPERTY)).map(|(name, value)| (name, value));
        others.chain([(INPUT_ID, self.encoded_id.as_str()), (INPUT_TOPIC, input.topic())])
    }
}

impl Outputs {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.records.len()
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.records.reserve(bytes);
    }

    /// The number by which [`Self::push`] knows `destination`.
    pub fn destination(&mut self, destination: &Destination) -> usize {
        self.destinations.iter().rposition(|known| known == destination).unwrap_or_else(|| {
            self.destinations.push(destination.clone());
            self.destinations.len() - 1
        })
    }

    /// Adds `message`, with `properties` in place of its own.
    #[inline]
    pub fn push<'a>(
        &mut self,
        input: u32,
        destination: usize,
        message: Outgoing<'_>,
        properties: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) {
        let records = &mut self.records;
        records.put_u32_le(input);
        records.put_u32_le(destination as u32);
        records.put_u64_le(message.event_time.unwrap_or(0));
        records.put_u64_le(message.deliver_at.unwrap_or(0));
        records.put_u8(message.key_is_base64.into());
        records.put_blob(message.key.map(str::as_bytes));
        records.put_blob(message.ordering_key);
        records.put_blob((!message.null_value).then_some(message.payload));
        records.put_pairs(properties);
        self.count += 1;
    }

    pub fn parse(&self) -> Result<Parsed<'_>, Malformed> {
        let mut parsed =
            Parsed { outputs: Vec::with_capacity(self.count), properties: Vec::with_capacity(2 * self.count) };
        let mut fields = Fields(&self.records);
        for _ in 0..self.count {
            let (input, destination) = (fields.u32()?, fields.u32()? as usize);
            let (event_time, deliver_at, key_is_base64) = (fields.time()?, fields.time()?, fields.flag()?);
            let (key, ordering_key, payload) = (fields.optional_text()?, fields.blob()?, fields.blob()?);
            let (null_value, rest) = (payload.is_none(), Outgoing::new(payload.unwrap_or_default()));
            let message = Outgoing { null_value, key, key_is_base64, ordering_key, event_time, deliver_at, ..rest };
            let first = parsed.properties.len();
            fields.pairs(&mut parsed.properties)?;
            parsed.outputs.push(Output { input, destination, message, properties: first..parsed.properties.len() });
        }
        Ok(parsed)
    }

    /// Moves the records into their stored form. [`Self::take_back`] undoes it.
    pub fn lend(&mut self, partitions: Vec<u32>) -> PendingOutputs {
        let destinations = self.destinations.iter().map(|Destination { topic, schema }| StoredDestination {
            topic: topic.to_string(),
            schema: schema.as_ref().map(|schema| schema.encode_to_vec()),
        });
        PendingOutputs { destinations: destinations.collect(), records: std::mem::take(&mut self.records), partitions }
    }

    /// Returns the partitions.
    pub fn take_back(&mut self, stored: PendingOutputs) -> Vec<u32> {
        (self.records, self.count) = (stored.records, stored.partitions.len());
        stored.partitions
    }

    /// The outputs that an earlier run left, and their partitions.
    pub fn recover(stored: PendingOutputs) -> Result<(Self, Vec<u32>)> {
        let mut outputs = Self::default();
        for StoredDestination { topic, schema } in &stored.destinations {
            let schema = schema.as_deref().map(Schema::decode).transpose()?.map(Into::into);
            outputs.destinations.push(Destination { topic: topic.parse().map_err(Error::failed)?, schema });
        }
        let partitions = outputs.take_back(stored);
        Ok((outputs, partitions))
    }
}
