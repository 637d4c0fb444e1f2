//! Text into whatever type a settings struct asks for.

use std::str::FromStr;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::{BrokerConf, Line, fold};

/// Hands a struct the lines that name its fields, and removes them from the file.
pub(super) struct Struct<'a>(pub &'a mut BrokerConf);

impl<'de> Deserializer<'de> for Struct<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.taken_keys.extend(fields);
        let taken = fields.iter().filter_map(|&field| Some((field, self.0.lines.remove(&fold(field))?)));
        let lines: Vec<_> = taken.filter(|(_, line)| !line.value.is_empty()).collect();
        let values = lines.iter().map(|(field, line)| (*field, Value { line, text: &line.value }));
        visitor.visit_map(MapDeserializer::new(values))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("settings must be a struct with no flattened field"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A line's value, or one item of its list.
#[derive(Clone, Copy)]
struct Value<'a> {
    line: &'a Line,
    text: &'a str,
}

impl Value<'_> {
    fn refuse(self, problem: impl std::fmt::Display) -> Error {
        Error::custom(format!("line {}: {} is {:?}: {problem}", self.line.number, self.line.key, self.text))
    }

    fn parse<T: FromStr>(self, expected: &str) -> Result<T, Error> {
        self.text.to_lowercase().parse().map_err(|_| self.refuse(format!("write {expected}")))
    }
}

impl<'de> IntoDeserializer<'de> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $kind:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let number = self.parse(&format!("a whole number from {} to {}", <$kind>::MIN, <$kind>::MAX))?;
            visitor.$visit(number).map_err(|cause: Error| self.refuse(cause))
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text).map_err(|cause: Error| self.refuse(cause))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.parse("true or false")?)
    }

    whole_numbers!(deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64);
    whole_numbers!(deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.parse::<f64>("a number, such as 1.5")? {
            number if number.is_finite() => visitor.visit_f64(number),
            _ => Err(self.refuse("write a finite number")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.text.split(',').map(str::trim).filter(|text| !text.is_empty());
        visitor.visit_seq(SeqDeserializer::new(items.map(|text| Self { text, ..self })))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let named = variants.iter().find(|variant| fold(variant) == fold(self.text));
        let variant = named.ok_or_else(|| self.refuse(format!("write one of {}", variants.join(", "))))?;
        visitor.visit_enum(variant.into_deserializer())
    }

    forward_to_deserialize_any! {
        i8 i16 u8 f32 char str string bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct map struct
        identifier ignored_any
    }
}
