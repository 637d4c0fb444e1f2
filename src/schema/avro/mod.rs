//! Avro schemas, read by Pulsar's rules.
//!
//! Those are looser than the specification, and so than Avro libraries: names may hold `$`, defaults need not match
//! their types, a type may be used before it is defined, and records match whatever they are called.

mod decode;
mod parse;
mod resolve;

use serde_json::{Map, Value};

pub(super) use decode::read_zigzag;

/// Names are copied, a namespace into each name within it.
const MAX_NAME_BYTES: usize = 1024;

/// An index into [`Schema::types`].
type TypeId = usize;

#[derive(Debug)]
pub(super) struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

#[derive(Debug)]
enum Type {
    Primitive(Primitive),
    /// Bytes or a fixed, holding an integer that is to be divided by ten to the power of `scale`.
    Decimal {
        underlying: TypeId,
        scale: usize,
    },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Name, Vec<Field>),
    Enum(Name, Vec<String>),
    Fixed(Name, usize),
    /// Used, and not yet defined. None is left once parsing has succeeded.
    Undefined(String),
}

#[derive(Debug)]
struct Name {
    full: String,
    aliases: Vec<String>,
}

#[derive(Debug)]
struct Field {
    name: String,
    aliases: Vec<String>,
    type_id: TypeId,
    has_default: bool,
}

impl Schema {
    pub(super) fn is_union(&self) -> bool {
        matches!(self.types[self.root], Type::Union(_))
    }
}

impl Type {
    fn name(&self) -> Option<&Name> {
        match self {
            Self::Record(name, _) | Self::Enum(name, _) | Self::Fixed(name, _) => Some(name),
            _ => None,
        }
    }

    /// What messages call the type. No two branches of a union may have the same label.
    fn label(&self) -> String {
        match self {
            Self::Primitive(primitive) => primitive.to_string(),
            Self::Decimal { .. } => "decimal".to_owned(),
            Self::Array(_) => "array".to_owned(),
            Self::Map(_) => "map".to_owned(),
            Self::Union(_) => "union".to_owned(),
            Self::Record(name, _) | Self::Enum(name, _) | Self::Fixed(name, _) => name.full.clone(),
            Self::Undefined(name) => name.clone(),
        }
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// Splits a full name into its namespace and its last part.
fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}

/// The full name that a record, enum or fixed declares, within the `enclosing` namespace.
fn declared_name(object: &Map<String, Value>, enclosing: &str) -> Option<String> {
    let namespace = object.get("namespace").and_then(Value::as_str).unwrap_or(enclosing);
    Some(qualify(object.get("name")?.as_str()?, namespace))
}

/// Whether two definitions differ only in layout, docs, aliases and the spelling of names.
pub(super) fn mean_the_same(left: &[u8], right: &[u8]) -> bool {
    let canonical = |definition| {
        let mut schema = serde_json::from_slice(definition).ok()?;
        normalise(&mut schema, "");
        Some(schema)
    };
    canonical(left).is_some_and(|left| Some(left) == canonical(right))
}

fn normalise(schema: &mut Value, namespace: &str) {
    match schema {
        Value::String(name) if name.parse::<Primitive>().is_err() => *name = qualify(name, namespace),
        Value::Array(branches) => branches.iter_mut().for_each(|branch| normalise(branch, namespace)),
        Value::Object(object) => {
            let declared = declared_name(object, namespace).filter(|full| full.len() <= MAX_NAME_BYTES);
            let namespace = declared.as_deref().map_or(namespace, |full| split_name(full).0);
            object.retain(|key, _| !matches!(key.as_str(), "doc" | "aliases" | "namespace"));
            for (key, child) in object.iter_mut() {
                match (key.as_str(), child) {
                    ("name", name) => *name = declared.clone().into(),
                    ("items" | "values", element) => normalise(element, namespace),
                    ("fields", Value::Array(fields)) => fields.iter_mut().for_each(|f| normalise_field(f, namespace)),
                    _ => {}
                }
            }
            if let (1, Some(bare)) = (object.len(), object.get("type")) {
                *schema = bare.clone();
            }
        }
        _ => {}
    }
}

fn normalise_field(field: &mut Value, namespace: &str) {
    let Value::Object(field) = field else { return };
    field.retain(|key, value| !(matches!(key.as_str(), "doc" | "aliases") || key == "order" && value == "ascending"));
    if let Some(schema) = field.get_mut("type") {
        normalise(schema, namespace);
    }
}
