//! The frames between the worker and a Python or Java host.
//!
//! A frame is a `u32` length and that many bytes, in the [fields](crate::worker::fields) of the worker. The worker's
//! frames are the setup as JSON, then batches, and the replies to `Get`, `FetchSchema` and `Details`. A host's frames
//! start with their [`Kind`]. It may send `Wake`, `Log` and `Fatal` at any time, and the rest only while it starts or
//! has a batch.

use std::collections::{BTreeMap, HashMap};

use bytes::BufMut;
use serde::Deserialize;
use serde_json::{Value, json};

use super::code::Code;
use super::{BATCH_TIME, Calls, Launch};
use crate::client::{Message, Schema};
use crate::function::InputSpec;
use crate::wire::proto::KeyValue;
use crate::worker::fields::{Fields, Malformed, Put};
use crate::worker::outputs::Partitions;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    /// [`Ready`], as JSON.
    Ready = 1,
    /// Text: why the host is about to exit.
    Fatal,
    /// Ends a batch: the failure as optional text, a count, that many sizes (-1 for no result), and the results.
    Done,
    /// Asks for a batch, because a thread of the function wants to use its context.
    Wake,
    /// A call, and the stack that it is in.
    Slow,
    /// An id, and a schema: type, definition, properties.
    DeclareSchema,
    /// A topic and an optional version. The reply is a schema, or the type -1.
    FetchSchema,
    /// Call, is-result, schema id, event time, delivery time, topic, key, ordering key, properties, payload.
    Publish,
    /// Call and key. The reply is the optional value.
    Get,
    /// Call, key, optional value.
    Put,
    /// Call, amount, key.
    Add,
    /// Level and text.
    Log,
    /// Name and `f64`.
    Metric,
    /// A ticket, and whether it is acked or failed.
    Settle,
    /// Asks for the details of this batch's messages. Later batches come with theirs.
    Details,
}

/// What a payload is known to be.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Content {
    Unknown,
    Null,
    /// Not UTF-8.
    Binary,
    /// Text that Python cannot read as a number.
    Words,
}

impl Content {
    fn of(message: &Message, wishes: Wishes) -> Self {
        let is_wordy = |byte: &u8| byte.is_ascii_graphic() && !b"0123456789_.+-()eEjJinfatyINFATY".contains(byte);
        match message.payload() {
            _ if message.is_null() => Self::Null,
            _ if !wishes.guesses => Self::Unknown,
            payload if str::from_utf8(payload).is_err() => Self::Binary,
            payload if payload.iter().any(is_wordy) => Self::Words,
            _ => Self::Unknown,
        }
    }
}

/// What a host wants to be told about each message, besides its payload.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Wishes {
    /// Its id, key, properties and times.
    pub details: bool,
    /// Its [`Content`], which takes Python's default SerDe far longer to find out.
    guesses: bool,
}

/// Schemas are given by their declared ids.
#[derive(Deserialize)]
pub struct Ready {
    pub inputs: HashMap<String, i32>,
    pub output: i32,
    #[serde(flatten)]
    pub wishes: Wishes,
}

pub fn setup(launch: &Launch, code: &Code, check_only: bool) -> Value {
    let (function, config) = (&launch.definition.function, launch.config());
    let format = |topic: Option<&str>, spec: &InputSpec| {
        json!({
            "topic": topic,
            "schemaType": spec.schema_type,
            "serdeClassName": spec.serde_class_name,
            "schemaProperties": spec.schema_properties.clone().unwrap_or_default(),
        })
    };
    let inputs =
        config.specs().map(|(name, spec)| (name, format(Some(name.as_str()).filter(|_| !spec.is_pattern()), spec)));
    let custom = config.custom_schema_outputs.iter().flatten();
    let custom: BTreeMap<_, _> =
        custom.map(|(topic, spec)| (topic, InputSpec::from_custom_schema(spec).unwrap_or_default())).collect();
    let output = InputSpec {
        schema_type: config.output_schema_type.clone(),
        serde_class_name: config.output_serde_class_name.clone(),
        ..config.output.as_ref().and_then(|topic| custom.get(topic)).cloned().unwrap_or_default()
    };
    let secrets = config.secrets.iter().flatten().map(|(name, secret)| (name, crate::worker::secret_text(secret)));
    json!({
        "tenant": function.name.tenant,
        "namespace": function.name.namespace,
        "name": function.name.name,
        "id": function.id.to_string(),
        "version": launch.definition.package.as_ref().map_or("", |package| &package.folder),
        "instance": launch.instance,
        "instances": config.parallelism(),
        "paths": code.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        "className": code.class_name,
        "userConfig": config.user_config.clone().unwrap_or_default(),
        "secrets": secrets.collect::<BTreeMap<_, _>>(),
        "inputs": inputs.collect::<BTreeMap<_, _>>(),
        "output": format(config.output.as_deref(), &output),
        "customOutputs": custom.iter().map(|(topic, spec)| (topic, format(None, spec))).collect::<BTreeMap<_, _>>(),
        "inputTypeClassName": config.input_type_class_name,
        "outputTypeClassName": config.output_type_class_name,
        "logsToTopic": config.log_topic.is_some(),
        "checkOnly": check_only,
        "batchMillis": BATCH_TIME.as_millis() as u64,
    })
}

/// Writes a batch by columns, so that a host does little for each message: keeps-state, the first ticket, the sources
/// (topic, input, schema version, content), a count, each message's source, the end of each payload, the payloads, and
/// the [details](put_details) of all the messages or of none.
pub fn put_batch(out: &mut Vec<u8>, calls: &Calls<'_>, wishes: Wishes) {
    let messages = calls.messages;
    let mut sources = Vec::new();
    let indexes: Vec<u32> = (messages.iter())
        .map(|message| {
            let source = (message.topic(), message.schema_version(), Content::of(message, wishes));
            sources.iter().rposition(|known| *known == source).unwrap_or_else(|| {
                sources.push(source);
                sources.len() - 1
            }) as u32
        })
        .collect();
    out.put_u8(calls.keeps_state.into());
    out.put_u64_le(calls.first_ticket);
    out.put_u32_le(sources.len() as u32);
    for (topic, schema_version, content) in sources {
        out.put_text(topic);
        out.put_text(calls.input);
        out.put_blob(schema_version);
        out.put_u8(content as u8);
    }
    out.put_u32_le(messages.len() as u32);
    indexes.into_iter().for_each(|index| out.put_u32_le(index));
    let mut end = 0;
    for message in messages {
        end += message.payload().len() as u32;
        out.put_u32_le(end);
    }
    out.put_u32_le(end);
    messages.iter().for_each(|message| out.put_slice(message.payload()));
    put_details(out, if wishes.details { messages } else { &[] });
}

/// Writes a count, the start of each message's details, and the details.
pub fn put_details(out: &mut Vec<u8>, detailed: &[&Message]) {
    out.put_u32_le(detailed.len() as u32);
    let starts_at = out.len();
    out.put_bytes(0, 4 * (detailed.len() + 1));
    let details_at = out.len();
    let note_offset = |out: &mut Vec<u8>, slot: usize| {
        let offset = (out.len() - details_at) as u32;
        out[starts_at + 4 * slot..][..4].copy_from_slice(&offset.to_le_bytes());
    };
    let mut partitions = Partitions::default();
    for (slot, message) in detailed.iter().enumerate() {
        note_offset(out, slot);
        put_details_of(out, message, partitions.of(message));
    }
    note_offset(out, detailed.len());
}

fn put_details_of(out: &mut Vec<u8>, message: &Message, partition: Option<u32>) {
    let id = message.id();
    out.put_i64_le(id.ledger);
    out.put_i64_le(id.entry);
    out.put_u32_le(partition.unwrap_or(u32::MAX));
    out.put_u32_le(id.batch_index.unwrap_or(u32::MAX));
    out.put_u64_le(message.event_time().unwrap_or(0));
    out.put_u64_le(message.publish_time());
    out.put_u64_le(message.sequence_id());
    out.put_u32_le(message.redelivery_count());
    out.put_text(message.producer_name());
    out.put_blob(message.key().map(str::as_bytes));
    out.put_blob(message.ordering_key());
    out.put_pairs(message.properties());
}

pub fn put_schema(out: &mut Vec<u8>, schema: Option<&Schema>) {
    out.put_i32_le(schema.map_or(-1, |schema| schema.r#type));
    if let Some(schema) = schema {
        out.put_blob(Some(&schema.schema_data));
        out.put_pairs(schema.properties.iter().map(|pair| (pair.key.as_str(), pair.value.as_str())));
    }
}

pub fn schema(fields: &mut Fields<'_>) -> Result<Schema, Malformed> {
    let (r#type, schema_data) = (fields.i32()?, fields.blob()?.unwrap_or_default().to_vec());
    let mut properties = Vec::new();
    fields.pairs(&mut properties)?;
    properties.sort_unstable();
    Ok(Schema { name: String::new(), schema_data, r#type, properties: KeyValue::list(properties) })
}
