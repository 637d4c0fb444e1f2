//! Avro's binary encoding, as JSON.

use serde_json::{Map, Value};

use super::{Primitive, Schema, Type, TypeId};
use crate::schema::{Allowance, MAX_DEPTH, Result, SchemaError, binary_value, take, take_array};

impl Schema {
    pub(in crate::schema) fn decode(&self, payload: &[u8], allowance: &mut Allowance) -> Result<Value> {
        let mut reader = Reader { schema: self, input: payload, allowance };
        let value = reader.value(self.root, 0)?;
        match reader.input.len() {
            0 => Ok(value),
            extra => Err(SchemaError::undecodable(format!("{extra} bytes are left over"))),
        }
    }
}

pub(in crate::schema) fn read_zigzag(input: &mut &[u8]) -> Result<i64> {
    let folded = prost::encoding::decode_varint(input).map_err(SchemaError::undecodable)?;
    Ok((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
}

struct Reader<'a> {
    schema: &'a Schema,
    input: &'a [u8],
    allowance: &'a mut Allowance,
}

impl<'a> Reader<'a> {
    fn value(&mut self, id: TypeId, depth: usize) -> Result<Value> {
        self.allowance.spend_value()?;
        if depth > MAX_DEPTH {
            return Err(SchemaError::undecodable(format!("it has over {MAX_DEPTH} levels")));
        }
        Ok(match &self.schema.types[id] {
            Type::Primitive(Primitive::Null) | Type::Undefined(_) => Value::Null,
            Type::Primitive(Primitive::Boolean) => (take_array(&mut self.input)? != [0]).into(),
            Type::Primitive(Primitive::Int | Primitive::Long) => read_zigzag(&mut self.input)?.into(),
            Type::Primitive(Primitive::Float) => f32::from_le_bytes(take_array(&mut self.input)?).into(),
            Type::Primitive(Primitive::Double) => f64::from_le_bytes(take_array(&mut self.input)?).into(),
            Type::Primitive(Primitive::String) => self.string()?.into(),
            Type::Primitive(Primitive::Bytes) | Type::Fixed(..) => binary_value(self.binary(id)?),
            Type::Decimal { underlying, scale } => decimal(self.binary(*underlying)?, *scale),
            Type::Enum(_, symbols) => {
                let symbol = self.pick(symbols)?;
                self.text(symbol)?.into()
            }
            Type::Union(branches) => {
                let branch = *self.pick(branches)?;
                self.value(branch, depth + 1)?
            }
            Type::Array(items) => self.blocks(|reader| reader.value(*items, depth + 1))?.into(),
            Type::Map(values) => {
                let entries = self.blocks(|reader| Ok((reader.string()?, reader.value(*values, depth + 1)?)))?;
                entries.into_iter().collect()
            }
            Type::Record(_, fields) => {
                let entries = fields.iter().map(|f| Ok((self.text(&f.name)?, self.value(f.type_id, depth + 1)?)));
                entries.collect::<Result<Map<_, _>>>()?.into()
            }
        })
    }

    fn unsigned(&mut self) -> Result<usize> {
        read_zigzag(&mut self.input)?.try_into().map_err(|_| SchemaError::undecodable("a length or index is negative"))
    }

    fn binary(&mut self, id: TypeId) -> Result<&'a [u8]> {
        let length = match self.schema.types[id] {
            Type::Fixed(_, size) => size,
            _ => self.unsigned()?,
        };
        let bytes = take(&mut self.input, length)?;
        self.allowance.spend(length).map(|()| bytes)
    }

    fn text(&mut self, text: &str) -> Result<String> {
        self.allowance.spend(text.len()).map(|()| text.to_owned())
    }

    fn string(&mut self) -> Result<String> {
        let length = self.unsigned()?;
        let bytes = take(&mut self.input, length)?;
        self.text(&String::from_utf8_lossy(bytes))
    }

    fn pick<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        choices.get(self.unsigned()?).ok_or_else(|| SchemaError::undecodable("a union or enum index is out of range"))
    }

    /// Arrays and maps come in counted blocks. After a negative count comes the block's size in bytes.
    fn blocks<T>(&mut self, mut read_item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = read_zigzag(&mut self.input)?;
            if count == 0 {
                return Ok(items);
            }
            if count < 0 {
                self.unsigned()?;
            }
            for _ in 0..count.unsigned_abs() {
                items.push(read_item(self)?);
            }
        }
    }
}

/// As text, so that no digit is lost. Numbers too large for 128 bits stay binary.
fn decimal(bytes: &[u8], scale: usize) -> Value {
    let unit = u32::try_from(scale).ok().and_then(|scale| 10_u128.checked_pow(scale));
    let (Some(unit), [first, rest @ ..], ..=16) = (unit, bytes, bytes.len()) else { return binary_value(bytes) };
    let number = rest.iter().fold(i128::from(first.cast_signed()), |high, &low| high << 8 | i128::from(low));
    let (sign, size) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
    match scale {
        0 => format!("{sign}{size}").into(),
        _ => format!("{sign}{}.{:0scale$}", size / unit, size % unit).into(),
    }
}
