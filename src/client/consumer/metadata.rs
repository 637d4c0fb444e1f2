//! Looks into encoded metadata without copying it, which decoding it with prost would do for every key and property.

use std::{iter, str};

use prost::encoding::{WireType, decode_key, decode_varint};

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn number(self) -> Option<u64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// Takes the next field off `rest`; `None` at the end, or if it is malformed.
#[inline]
pub fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    if rest.is_empty() {
        return None;
    }
    let (field, kind) = decode_key(rest).ok()?;
    let length = match kind {
        WireType::Varint => return Some((field, Value::Number(decode_varint(rest).ok()?))),
        WireType::LengthDelimited => decode_varint(rest).ok()? as usize,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((field, Value::Bytes(rest.split_off(..length)?)))
}

/// Each value of one field.
pub fn all(mut metadata: &[u8], wanted: u32) -> impl Iterator<Item = Value<'_>> {
    iter::from_fn(move || take_field(&mut metadata))
        .filter_map(move |(field, value)| (field == wanted).then_some(value))
}

pub fn find(metadata: &[u8], wanted: u32) -> Option<Value<'_>> {
    all(metadata, wanted).next()
}
