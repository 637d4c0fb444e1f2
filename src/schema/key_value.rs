//! Key-value schemas: two schemas packed into one definition, with their types in its properties.

use super::{Result, SchemaError, SchemaInfo, SchemaType, take, take_array};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyValueSchema {
    pub key: SchemaInfo,
    pub value: SchemaInfo,
    /// The key travels as the message's key, and the payload is the value alone.
    pub separated: bool,
}

impl KeyValueSchema {
    pub fn split(schema: &SchemaInfo) -> Result<Self> {
        let (key, value) = unpack(&schema.definition)
            .map_err(|_| SchemaError::invalid("a KEY_VALUE definition is two definitions, each after its length"))?;
        Ok(Self {
            key: half(schema, "key", key)?,
            value: half(schema, "value", value)?,
            separated: schema.properties.get("kv.encoding.type").is_some_and(|encoding| encoding == "SEPARATED"),
        })
    }

    /// The definition of a key-value schema with these two halves.
    pub fn pack(key: &[u8], value: &[u8]) -> Vec<u8> {
        [&(key.len() as u32).to_be_bytes(), key, &(value.len() as u32).to_be_bytes(), value].concat()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.separated == other.separated && self.key.is_same(&other.key) && self.value.is_same(&other.value)
    }
}

fn half(schema: &SchemaInfo, side: &str, definition: Option<&[u8]>) -> Result<SchemaInfo> {
    let property = |name: &str| schema.properties.get(&format!("{side}.schema.{name}"));
    let kind = property("type").map_or(Ok(SchemaType::None), |name| {
        name.parse().map_err(|_| SchemaError::invalid(format!("the {side}'s schema type {name:?} is unknown")))
    })?;
    let properties = property("properties").filter(|text| !text.is_empty()).map(|text| serde_json::from_str(text));
    let properties = properties.transpose().map_err(SchemaError::invalid)?.flatten().unwrap_or_default();
    Ok(SchemaInfo { kind, definition: definition.unwrap_or_default().to_vec(), properties })
}

type Halves<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// Splits a definition or an inline payload. A negative length stands for null.
pub(super) fn unpack(mut packed: &[u8]) -> Result<Halves<'_>> {
    let mut next = || {
        let length = i32::from_be_bytes(take_array(&mut packed)?);
        usize::try_from(length).ok().map(|length| take(&mut packed, length)).transpose()
    };
    Ok((next()?, next()?))
}
