//! From a definition's JSON to a table of types.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{Field, MAX_NAME_BYTES, Name, Primitive, Schema, Type, TypeId, declared_name, qualify, split_name};
use crate::schema::{Result, SchemaError};

type Object = Map<String, Value>;

impl Schema {
    pub(in crate::schema) fn parse(definition: &[u8]) -> Result<Self> {
        // serde_json's own limit on nesting bounds the recursion below.
        let json = serde_json::from_slice(definition).map_err(SchemaError::invalid)?;
        let mut parser = Parser::default();
        let root = parser.parse(&json, "").map_err(SchemaError::Invalid)?;
        match parser.types.iter().find(|kind| matches!(kind, Type::Undefined(_))) {
            Some(missing) => Err(SchemaError::invalid(format!("the type {:?} is not defined", missing.label()))),
            None => Ok(Self { types: parser.types, root }),
        }
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
}

impl Parser {
    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        match json {
            Value::String(name) => Ok(self.reference(name, namespace)),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => self.complex(object, namespace),
            other => Err(format!("{other} is not a type")),
        }
    }

    fn add(&mut self, kind: Type) -> TypeId {
        self.types.push(kind);
        self.types.len() - 1
    }

    fn reference(&mut self, name: &str, namespace: &str) -> TypeId {
        if let Ok(primitive) = name.parse() {
            return self.add(Type::Primitive(primitive));
        }
        let full = qualify(name, namespace);
        let known = self.named.get(&full).or_else(|| self.named.get(name)).copied();
        known.unwrap_or_else(|| self.slot(&full))
    }

    fn slot(&mut self, full: &str) -> TypeId {
        *self.named.entry(full.to_owned()).or_insert_with(|| {
            self.types.push(Type::Undefined(full.to_owned()));
            self.types.len() - 1
        })
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        if branches.iter().any(Value::is_array) {
            return Err("a union cannot hold another union".to_owned());
        }
        let ids: Vec<TypeId> = branches.iter().map(|branch| self.parse(branch, namespace)).try_collect()?;
        refuse_repeats("union branch", ids.iter().map(|&id| self.types[id].label()))?;
        Ok(self.add(Type::Union(ids)))
    }

    fn complex(&mut self, object: &Object, namespace: &str) -> Result<TypeId, String> {
        let id = match required(object, "type", Value::as_str)? {
            "array" => {
                let items = self.parse(required(object, "items", Some)?, namespace)?;
                self.add(Type::Array(items))
            }
            "map" => {
                let values = self.parse(required(object, "values", Some)?, namespace)?;
                self.add(Type::Map(values))
            }
            kind @ ("record" | "error" | "enum" | "fixed") => self.define(kind, object, namespace)?,
            name => self.reference(name, namespace),
        };
        let is_binary = matches!(self.types[id], Type::Primitive(Primitive::Bytes) | Type::Fixed(..));
        if is_binary && object.get("logicalType").is_some_and(|logical| logical == "decimal") {
            let scale = object.get("scale").and_then(Value::as_u64).unwrap_or(0) as usize;
            return Ok(self.add(Type::Decimal { underlying: id, scale }));
        }
        Ok(id)
    }

    fn define(&mut self, kind: &str, object: &Object, enclosing: &str) -> Result<TypeId, String> {
        let full = declared_name(object, enclosing).ok_or_else(|| format!("a {kind} needs a name"))?;
        check_length(&full)?;
        full.trim_start_matches('.').split('.').try_for_each(check_name)?;
        let namespace = split_name(&full).0;
        let name = Name { full: full.clone(), aliases: aliases(object).map(|a| qualify(a, namespace)).collect() };
        let id = self.slot(&full);
        let defined = match kind {
            "enum" => Type::Enum(name, symbols(object)?),
            "fixed" => Type::Fixed(name, required(object, "size", Value::as_u64)? as usize),
            _ => {
                let listed = required(object, "fields", Value::as_array)?;
                let fields: Vec<Field> = listed.iter().map(|field| self.field(field, namespace)).try_collect()?;
                refuse_repeats("field", fields.iter().map(|field| field.name.clone()))?;
                Type::Record(name, fields)
            }
        };
        match std::mem::replace(&mut self.types[id], defined) {
            Type::Undefined(_) => Ok(id),
            _ => Err(format!("the type {full:?} is defined twice")),
        }
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<Field, String> {
        let object = json.as_object().ok_or_else(|| format!("{json} is not a field"))?;
        let name = required(object, "name", Value::as_str)?;
        check_name(name)?;
        let type_id = required(object, "type", Some)
            .and_then(|schema| self.parse(schema, namespace))
            .map_err(|cause| format!("field {name:?}: {cause}"))?;
        let aliases = aliases(object).map(str::to_owned).collect();
        Ok(Field { name: name.to_owned(), aliases, type_id, has_default: object.contains_key("default") })
    }
}

fn symbols(object: &Object) -> Result<Vec<String>, String> {
    let symbols: Vec<String> = required(object, "symbols", |list| serde_json::from_value(list.clone()).ok())?;
    symbols.iter().try_for_each(|symbol| check_name(symbol))?;
    refuse_repeats("symbol", symbols.iter().cloned())?;
    match object.get("default").and_then(Value::as_str) {
        Some(default) if !symbols.iter().any(|s| s == default) => Err(format!("the default {default:?} is no symbol")),
        _ => Ok(symbols),
    }
}

fn required<'a, T>(object: &'a Object, key: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T, String> {
    object.get(key).and_then(read).ok_or_else(|| format!("{key:?} is missing or of the wrong kind"))
}

fn aliases(object: &Object) -> impl Iterator<Item = &str> {
    object.get("aliases").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn check_length(name: &str) -> Result<(), String> {
    (name.len() <= MAX_NAME_BYTES).then_some(()).ok_or_else(|| format!("a name has at most {MAX_NAME_BYTES} bytes"))
}

fn check_name(name: &str) -> Result<(), String> {
    check_length(name)?;
    let starts_well = name.starts_with(|first: char| !first.is_numeric());
    let is_legal = starts_well && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '$'));
    is_legal.then_some(()).ok_or_else(|| format!("{name:?} is not a name: use letters, digits and _, letter first"))
}

fn refuse_repeats(what: &str, names: impl Iterator<Item = String>) -> Result<(), String> {
    names.duplicates().next().map_or(Ok(()), |name| Err(format!("the {what} {name:?} appears twice")))
}
