//! Reads and writes protobuf fields in place, for the commands that come once per message.
//! Through prost these would cost more than all the rest that the broker does with a message.

use super::Error;

const MALFORMED: Error = Error::Malformed("protobuf field");

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Calls `visit` with each field's number and value. Fixed-width fields, which Pulsar does not use here, are skipped.
#[inline(always)]
pub(super) fn for_each<'a>(
    mut bytes: &'a [u8],
    mut visit: impl FnMut(u64, Value<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    while !bytes.is_empty() {
        let tag = varint(&mut bytes)?;
        let value = match tag & 7 {
            0 => Value::Number(varint(&mut bytes)?),
            2 => {
                let length = varint(&mut bytes)? as usize;
                Value::Bytes(take(&mut bytes, length)?)
            }
            kind @ (1 | 5) => {
                take(&mut bytes, if kind == 1 { 8 } else { 4 })?;
                continue;
            }
            _ => return Err(MALFORMED),
        };
        visit(tag >> 3, value)?;
    }
    Ok(())
}

/// Appends one occurrence of a repeated number, which a sender may have packed.
pub(super) fn push_repeated(numbers: &mut Vec<i64>, value: Value<'_>) -> Result<(), Error> {
    match value {
        Value::Number(number) => numbers.push(number as i64),
        Value::Bytes(mut packed) => {
            while !packed.is_empty() {
                numbers.push(varint(&mut packed)? as i64);
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Error> {
    let Some(taken) = bytes.split_off(..length) else { return Err(MALFORMED) };
    Ok(taken)
}

#[inline(always)]
pub(super) fn varint(bytes: &mut &[u8]) -> Result<u64, Error> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(MALFORMED)
}

/// Builds a message of under 128 bytes, whose field numbers are below 16, on the stack.
pub(super) struct Small {
    bytes: [u8; 128],
    length: usize,
}

impl Small {
    /// Starts after `reserved` bytes that the caller fills in at the end.
    #[inline(always)]
    pub fn after(reserved: usize) -> Self {
        Self { bytes: [0; 128], length: reserved }
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.bytes[self.length % 128] = byte;
        self.length += 1;
    }

    #[inline(always)]
    pub fn number(&mut self, field: u8, mut value: u64) {
        self.push(field << 3);
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline(always)]
    pub fn nested(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.push(field << 3 | 2);
        self.push(0);
        let start = self.length;
        write(self);
        self.bytes[(start - 1) % 128] = (self.length - start) as u8;
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }
}
