//! A schema as clients declare it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{KeyValueSchema, Result, SchemaError, avro, protobuf};
use crate::wire::proto;

/// Each level of a key-value schema reads all the levels within it again.
const MAX_NESTED_PAIRS: usize = 8;

/// Named as the admin API spells them, and numbered as the wire does.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::FromRepr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", ascii_case_insensitive)]
#[repr(i32)]
pub enum SchemaType {
    #[default]
    #[serde(alias = "BYTES")]
    #[strum(to_string = "NONE", serialize = "BYTES")]
    None = 0,
    String = 1,
    Json = 2,
    Protobuf = 3,
    Avro = 4,
    Boolean = 5,
    Int8 = 6,
    Int16 = 7,
    Int32 = 8,
    Int64 = 9,
    Float = 10,
    Double = 11,
    Date = 12,
    Time = 13,
    Timestamp = 14,
    KeyValue = 15,
    Instant = 16,
    LocalDate = 17,
    LocalTime = 18,
    LocalDateTime = 19,
    ProtobufNative = 20,
    /// A consumer that takes whatever the topic has. Never registered.
    AutoConsume = 21,
    /// Kept in a registry outside the broker.
    External = 22,
}

impl SchemaType {
    /// Whether the definition is written in Avro's schema language, whatever the payload's encoding.
    fn is_defined_in_avro(self) -> bool {
        matches!(self, Self::Avro | Self::Json | Self::Protobuf)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaInfo {
    #[serde(rename = "type")]
    pub kind: SchemaType,
    #[serde(with = "base64_bytes")]
    pub definition: Vec<u8>,
    pub properties: BTreeMap<String, String>,
}

impl SchemaInfo {
    pub fn new(kind: SchemaType, definition: impl Into<Vec<u8>>) -> Self {
        Self { kind, definition: definition.into(), properties: BTreeMap::new() }
    }

    /// Checks that the schema may be registered.
    pub fn validate(&self) -> Result<()> {
        self.validate_within(0)
    }

    fn validate_within(&self, pairs: usize) -> Result<()> {
        match self.kind {
            SchemaType::None | SchemaType::External => Ok(()),
            SchemaType::AutoConsume => Err(SchemaError::invalid("AUTO_CONSUME exists only in clients")),
            SchemaType::Avro if avro::Schema::parse(&self.definition)?.is_union() => {
                Err(SchemaError::invalid("an AVRO schema cannot be a union; wrap it in a record"))
            }
            SchemaType::Avro => Ok(()),
            SchemaType::Json | SchemaType::Protobuf => avro::Schema::parse(&self.definition).map(drop),
            SchemaType::ProtobufNative => protobuf::root_message(&self.definition).map(drop),
            SchemaType::KeyValue if pairs == MAX_NESTED_PAIRS => {
                Err(SchemaError::invalid(format!("KEY_VALUE schemas nest at most {MAX_NESTED_PAIRS} levels")))
            }
            SchemaType::KeyValue => {
                let pair = KeyValueSchema::split(self)?;
                pair.key.validate_within(pairs + 1).and_then(|()| pair.value.validate_within(pairs + 1))
            }
            // The Python client defines its string schema as `null`.
            SchemaType::String if self.definition == b"null" => Ok(()),
            _ if self.definition.is_empty() => Ok(()),
            kind => Err(SchemaError::invalid(format!("{kind} is a primitive type, so its definition must be empty"))),
        }
    }

    /// Whether the two share a version. Properties, layout, docs and aliases make no difference.
    pub fn is_same(&self, other: &Self) -> bool {
        if self.kind != other.kind {
            return false;
        }
        if self.kind == SchemaType::KeyValue {
            let pairs = KeyValueSchema::split(self).ok().zip(KeyValueSchema::split(other).ok());
            return pairs.is_some_and(|(ours, theirs)| ours.is_same(&theirs));
        }
        self.definition == other.definition
            || self.kind.is_defined_in_avro() && avro::mean_the_same(&self.definition, &other.definition)
    }

    /// The wire's form. `name` is the topic's, by convention; clients ignore it.
    pub fn to_wire(&self, name: &str) -> proto::Schema {
        let property = |(key, value): (&String, &String)| proto::KeyValue { key: key.clone(), value: value.clone() };
        proto::Schema {
            name: name.to_owned(),
            schema_data: self.definition.clone(),
            r#type: self.kind as i32,
            properties: self.properties.iter().map(property).collect(),
        }
    }
}

impl TryFrom<&proto::Schema> for SchemaInfo {
    type Error = SchemaError;

    fn try_from(schema: &proto::Schema) -> Result<Self> {
        let kind = SchemaType::from_repr(schema.r#type)
            .ok_or_else(|| SchemaError::invalid(format!("schema type {} is unknown", schema.r#type)))?;
        let properties = schema.properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect();
        Ok(Self { kind, definition: schema.schema_data.to_vec(), properties })
    }
}

pub(super) mod base64_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
