//! Payloads as JSON, for people to read.

use jiff::civil::{Date, Time};
use jiff::{Span, Timestamp};
use serde_json::{Value, json};

use super::{
    Allowance, KeyValueSchema, Result, SchemaError, SchemaInfo, SchemaType, avro, binary_value, key_value, protobuf,
};

/// A schema, parsed once to decode many payloads.
#[derive(Debug)]
pub struct Decoder(Format);

#[derive(Debug)]
enum Format {
    Avro(avro::Schema),
    Protobuf(protobuf::FieldTable),
    ProtobufNative(prost_reflect::MessageDescriptor),
    KeyValue { key: Box<Decoder>, value: Box<Decoder>, separated: bool },
    SelfDescribing(SchemaType),
}

impl Decoder {
    pub fn new(schema: &SchemaInfo) -> Result<Self> {
        Ok(Self(match schema.kind {
            SchemaType::Avro => Format::Avro(avro::Schema::parse(&schema.definition)?),
            SchemaType::Protobuf => Format::Protobuf(protobuf::FieldTable::of(schema)),
            SchemaType::ProtobufNative => Format::ProtobufNative(protobuf::root_message(&schema.definition)?),
            SchemaType::KeyValue => {
                let KeyValueSchema { key, value, separated } = KeyValueSchema::split(schema)?;
                Format::KeyValue { key: Self::new(&key)?.into(), value: Self::new(&value)?.into(), separated }
            }
            kind => Format::SelfDescribing(kind),
        }))
    }

    /// Decodes one message's uncompressed payload. Only a key-value schema of the separated kind reads `key`,
    /// which is the message's key, out of base64 if it was flagged so.
    pub fn decode(&self, key: Option<&[u8]>, payload: &[u8], allowance: &mut Allowance) -> Result<Value> {
        match &self.0 {
            Format::Avro(schema) => schema.decode(payload, allowance),
            Format::Protobuf(fields) => fields.decode(payload, allowance),
            Format::ProtobufNative(message) => protobuf::decode_native(message, payload, allowance),
            Format::KeyValue { key: keys, value: values, separated } => {
                let (key, value) = if *separated { (key, Some(payload)) } else { key_value::unpack(payload)? };
                let mut decode =
                    |half: &Self, bytes: Option<&[u8]>| bytes.map(|b| half.decode(None, b, allowance)).transpose();
                Ok(json!({ "key": decode(keys, key)?, "value": decode(values, value)? }))
            }
            Format::SelfDescribing(kind) => allowance.spend_parsed(payload).and_then(|()| decode_plain(*kind, payload)),
        }
    }
}

/// Numbers are big-endian, as the Java client writes them.
fn decode_plain(kind: SchemaType, payload: &[u8]) -> Result<Value> {
    let long = |bytes: &[u8]| sized(bytes).map(i64::from_be_bytes);
    let (first, rest) = payload.split_at(payload.len().min(8));
    Ok(match kind {
        SchemaType::Json => serde_json::from_slice(payload).map_err(SchemaError::undecodable)?,
        SchemaType::String => String::from_utf8_lossy(payload).into(),
        SchemaType::Boolean => (sized(payload)? != [0]).into(),
        SchemaType::Int8 => i8::from_be_bytes(sized(payload)?).into(),
        SchemaType::Int16 => i16::from_be_bytes(sized(payload)?).into(),
        SchemaType::Int32 => i32::from_be_bytes(sized(payload)?).into(),
        SchemaType::Int64 => long(payload)?.into(),
        SchemaType::Float => f32::from_be_bytes(sized(payload)?).into(),
        SchemaType::Double => f64::from_be_bytes(sized(payload)?).into(),
        SchemaType::Date | SchemaType::Time | SchemaType::Timestamp => {
            text(Timestamp::from_millisecond(long(payload)?))?
        }
        SchemaType::Instant => text(Timestamp::new(long(first)?, i32::from_be_bytes(sized(rest)?)))?,
        SchemaType::LocalDate => text(date(long(payload)?))?,
        SchemaType::LocalTime => text(time(long(payload)?))?,
        SchemaType::LocalDateTime => {
            let (days, nanoseconds) = (long(first)?, long(rest)?);
            text(date(days).and_then(|date| Ok(date.to_datetime(time(nanoseconds)?))))?
        }
        _ => str::from_utf8(payload).map_or_else(|_| binary_value(payload), Value::from),
    })
}

fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| SchemaError::undecodable(format!("expected {N} bytes, found {}", bytes.len())))
}

fn text(moment: Result<impl ToString, jiff::Error>) -> Result<Value> {
    moment.map(|moment| moment.to_string().into()).map_err(SchemaError::undecodable)
}

fn date(days_since_1970: i64) -> Result<Date, jiff::Error> {
    Date::constant(1970, 1, 1).checked_add(Span::new().try_days(days_since_1970)?)
}

fn time(nanoseconds: i64) -> Result<Time, jiff::Error> {
    Time::midnight().checked_add(Span::new().try_nanoseconds(nanoseconds)?)
}
