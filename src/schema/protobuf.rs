//! The two kinds of Protobuf schema: native, with descriptors, and the older one, with a table of field numbers.

use std::collections::HashMap;
use std::io;

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde::Deserialize;
use serde_json::{Map, Serializer, Value};

use super::{Allowance, Result, SchemaError, SchemaInfo, binary_value, info::base64_bytes, take, take_array};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NativeDefinition {
    #[serde(with = "base64_bytes")]
    file_descriptor_set: Vec<u8>,
    root_message_type_name: String,
}

pub(super) fn root_message(definition: &[u8]) -> Result<MessageDescriptor> {
    let native: NativeDefinition = serde_json::from_slice(definition).map_err(SchemaError::invalid)?;
    let pool = DescriptorPool::decode(native.file_descriptor_set.as_slice()).map_err(SchemaError::invalid)?;
    let root = native.root_message_type_name;
    pool.get_message_by_name(root.trim_start_matches('.'))
        .ok_or_else(|| SchemaError::invalid(format!("the descriptors have no message {root:?}")))
}

pub(super) fn decode_native(message: &MessageDescriptor, payload: &[u8], allowance: &mut Allowance) -> Result<Value> {
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);
    allowance.spend_parsed(payload)?;
    let message = DynamicMessage::decode(message.clone(), payload).map_err(SchemaError::undecodable)?;
    let measured = message.serialize_with_options(&mut Serializer::with_formatter(io::sink(), allowance), &options);
    measured.map_err(|error| if error.is_io() { SchemaError::TooLarge } else { SchemaError::undecodable(error) })?;
    message.serialize_with_options(serde_json::value::Serializer, &options).map_err(SchemaError::undecodable)
}

/// The top-level fields, which the Java client lists in a property. Fields that it lacks are shown by number.
#[derive(Debug)]
pub(super) struct FieldTable(HashMap<u32, Field>);

#[derive(Debug, Deserialize)]
struct Field {
    number: u32,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    label: String,
}

impl FieldTable {
    pub(super) fn of(schema: &SchemaInfo) -> Self {
        let listed = schema.properties.get("__PARSING_INFO__").and_then(|text| serde_json::from_str(text).ok());
        let fields: Vec<Field> = listed.unwrap_or_default();
        Self(fields.into_iter().map(|field| (field.number, field)).collect())
    }

    pub(super) fn decode(&self, mut payload: &[u8], allowance: &mut Allowance) -> Result<Value> {
        allowance.spend(payload.len())?;
        let mut object = Map::new();
        while !payload.is_empty() {
            let (number, wire_type) = decode_key(&mut payload).map_err(SchemaError::undecodable)?;
            let field = self.0.get(&number);
            let value = read_value(wire_type, field.map_or("", |field| &field.kind), &mut payload)?;
            allowance.spend_value()?;
            allowance.spend(field.map_or(0, |field| field.name.len()))?;
            let name = field.map_or_else(|| number.to_string(), |field| field.name.clone());
            let repeated = field.is_some_and(|field| field.label == "LABEL_REPEATED");
            let slot = object.entry(name).or_insert_with(|| if repeated { Value::Array(vec![]) } else { Value::Null });
            match slot {
                Value::Null => *slot = value,
                Value::Array(values) => values.push(value),
                earlier => *earlier = vec![earlier.take(), value].into(),
            }
        }
        Ok(object.into())
    }
}

fn read_value(wire_type: WireType, kind: &str, input: &mut &[u8]) -> Result<Value> {
    let varint = |input: &mut &[u8]| decode_varint(input).map_err(SchemaError::undecodable);
    Ok(match (wire_type, kind) {
        (WireType::Varint, "BOOL") => (varint(input)? != 0).into(),
        (WireType::Varint, "UINT64") => varint(input)?.into(),
        (WireType::Varint, "SINT32" | "SINT64") => super::avro::read_zigzag(input)?.into(),
        (WireType::Varint, _) => varint(input)?.cast_signed().into(),
        (WireType::ThirtyTwoBit, "FLOAT") => f32::from_le_bytes(take_array(input)?).into(),
        (WireType::ThirtyTwoBit, "SFIXED32") => i32::from_le_bytes(take_array(input)?).into(),
        (WireType::ThirtyTwoBit, _) => u32::from_le_bytes(take_array(input)?).into(),
        (WireType::SixtyFourBit, "DOUBLE") => f64::from_le_bytes(take_array(input)?).into(),
        (WireType::SixtyFourBit, "SFIXED64") => i64::from_le_bytes(take_array(input)?).into(),
        (WireType::SixtyFourBit, _) => u64::from_le_bytes(take_array(input)?).into(),
        (WireType::LengthDelimited, _) => {
            let length = varint(input)?.try_into().map_err(SchemaError::undecodable)?;
            let bytes = take(input, length)?;
            let text = str::from_utf8(bytes).ok().filter(|_| matches!(kind, "STRING" | ""));
            text.map_or_else(|| binary_value(bytes), Value::from)
        }
        (WireType::StartGroup | WireType::EndGroup, _) => return Err(SchemaError::undecodable("it holds a group")),
    })
}
