use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};

use super::*;

fn avro(definition: &Value) -> SchemaInfo {
    SchemaInfo::new(SchemaType::Avro, definition.to_string())
}

fn record(fields: Value) -> SchemaInfo {
    avro(&json!({"type": "record", "name": "R", "fields": fields}))
}

fn pair(key: &SchemaInfo, value: &SchemaInfo, encoding: &str) -> SchemaInfo {
    let mut schema = SchemaInfo::new(SchemaType::KeyValue, KeyValueSchema::pack(&key.definition, &value.definition));
    schema.properties.insert("key.schema.type".into(), key.kind.to_string());
    schema.properties.insert("value.schema.type".into(), value.kind.to_string());
    schema.properties.insert("kv.encoding.type".into(), encoding.into());
    schema
}

fn native(message: &str) -> SchemaInfo {
    native_with(message, "score")
}

fn native_with(message: &str, field: &str) -> SchemaInfo {
    let field = FieldDescriptorProto { name: Some(field.into()), number: Some(1), r#type: Some(3), ..<_>::default() };
    let message_type = vec![DescriptorProto { name: Some(message.into()), field: vec![field], ..<_>::default() }];
    let (name, syntax) = (Some("game.proto".into()), Some("proto3".into()));
    let file = vec![FileDescriptorProto { name, syntax, message_type, ..<_>::default() }];
    let descriptors = BASE64_STANDARD.encode(FileDescriptorSet { file }.encode_to_vec());
    let definition = json!({"fileDescriptorSet": descriptors, "rootMessageTypeName": message});
    SchemaInfo::new(SchemaType::ProtobufNative, definition.to_string())
}

fn decode(schema: &SchemaInfo, payload: &[u8]) -> Result<Value> {
    Decoder::new(schema)?.decode(Some(b"outer"), payload, &mut Allowance::default())
}

/// The client suite holds Apache Pulsar to the same file.
#[test]
fn avro_changes_get_pulsars_verdicts() {
    for line in include_str!("../../tests/clients/avro-changes.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (old, new) = (avro(&case["old"]), avro(&case["new"]));
        let verdict = match new.validate().and_then(|()| Compatibility::Backward.check([&old], &new)) {
            Ok(()) if old.is_same(&new) => "same",
            Ok(()) => "compatible",
            Err(SchemaError::Incompatible(_)) => "incompatible",
            Err(_) => "invalid",
        };
        assert_eq!(verdict, case["backward"], "{}", case["change"]);
    }
}

#[test]
fn strategies_look_in_their_own_direction_and_depth() {
    use Compatibility::*;
    let with = |kind: &str| record(json!([{"name": "a", "type": kind, "default": 0}]));
    let allowed = |history: &[SchemaInfo], candidate: SchemaInfo| {
        [Backward, Forward, Full, BackwardTransitive, ForwardTransitive, FullTransitive, AlwaysIncompatible]
            .into_iter()
            .filter(|strategy| strategy.check(history, &candidate).is_ok())
            .collect::<Vec<_>>()
    };
    assert_eq!(allowed(&[with("int")], with("long")), [Backward, BackwardTransitive]);
    assert_eq!(allowed(&[with("long")], with("int")), [Forward, ForwardTransitive]);
    assert_eq!(allowed(&[with("int"), record(json!([]))], with("long")), [Backward, Forward, Full, BackwardTransitive]);
    assert_eq!(allowed(&[with("int")], SchemaInfo::new(SchemaType::String, "")), []);
    assert!(AlwaysCompatible.check([&with("int")], &SchemaInfo::new(SchemaType::String, "")).is_ok());
    assert!(Full.check_consumer([&with("int")], &with("long")).is_ok());
    assert!(Forward.check_consumer([&with("long")], &with("int")).is_err());
}

#[test]
fn a_refusal_names_the_field() {
    let (old, new) = (record(json!([])), record(json!([{"name": "score", "type": "int"}])));
    let message = Compatibility::Full.check([&old], &new).unwrap_err().to_string();
    assert!(message.contains("field score is not written and has no default"), "{message}");
}

#[test]
fn key_value_and_native_schemas_are_checked_by_their_parts() {
    let (text, number) = (SchemaInfo::new(SchemaType::String, ""), SchemaInfo::new(SchemaType::Int32, ""));
    let check = |old: &SchemaInfo, new: &SchemaInfo| Compatibility::Full.check([old], new).is_ok();
    let valued = |fields| pair(&text, &record(fields), "INLINE");
    assert!(check(&valued(json!([])), &valued(json!([{"name": "a", "type": "int", "default": 1}]))));
    assert!(!check(&valued(json!([])), &valued(json!([{"name": "a", "type": "int"}]))));
    assert!(!check(&pair(&text, &text, "INLINE"), &pair(&number, &text, "INLINE")));
    assert!(!pair(&text, &text, "INLINE").is_same(&pair(&text, &text, "SEPARATED")));
    assert!(check(&native("Score"), &native("Score")) && !check(&native("Score"), &native("Other")));
    assert!(SchemaInfo::new(SchemaType::KeyValue, "{}").validate().is_err());
    assert!(SchemaInfo::new(SchemaType::Int32, "x").validate().is_err());
}

#[test]
fn schemas_survive_the_wire_and_the_disk() {
    let schema = pair(&SchemaInfo::new(SchemaType::Int8, ""), &record(json!([])), "INLINE");
    assert_eq!(SchemaInfo::try_from(&schema.to_wire("t")).unwrap(), schema);
    assert_eq!(serde_json::from_value::<SchemaInfo>(json!(schema)).unwrap(), schema);
    assert_eq!(json!(SchemaType::Int8), SchemaType::Int8.to_string());
}

fn order() -> SchemaInfo {
    record(json!([
        {"name": "id", "type": "long"},
        {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "string"}}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        {"name": "next", "type": ["null", "R"]},
    ]))
}

#[test]
fn payloads_decode_to_json() {
    let payload = b"\x05\x02\x02k\x01\x04\x02v\x00\x00\x02\xfb\x02\x00";
    let expected = json!({"id": -3, "tags": {"k": ["v"]}, "price": "-0.05", "state": "PAID", "next": null});
    assert_eq!(decode(&order(), payload), Ok(expected));
    assert_eq!(decode(&native("Score"), b"\x08\x07"), Ok(json!({"score": 7})));

    let mut listed = SchemaInfo::new(SchemaType::Protobuf, "");
    let fields = json!([{"number": 1, "name": "delta", "type": "SINT32", "label": "LABEL_OPTIONAL"}]);
    listed.properties.insert("__PARSING_INFO__".into(), fields.to_string());
    assert_eq!(decode(&listed, b"\x08\x03\x12\x01a\x12\x01b"), Ok(json!({"delta": -2, "2": ["a", "b"]})));

    let (text, number) = (SchemaInfo::new(SchemaType::String, ""), SchemaInfo::new(SchemaType::Int16, ""));
    let inline = KeyValueSchema::pack(b"inner", &[1, 0]);
    assert_eq!(decode(&pair(&text, &number, "INLINE"), &inline), Ok(json!({"key": "inner", "value": 256})));
    assert_eq!(decode(&pair(&text, &number, "SEPARATED"), &[0, 1]), Ok(json!({"key": "outer", "value": 1})));

    let moment = [1_i64.to_be_bytes(), 1_000_000_000_i64.to_be_bytes()].concat();
    assert_eq!(decode(&SchemaInfo::new(SchemaType::LocalDateTime, ""), &moment), Ok(json!("1970-01-02T00:00:01")));
}

#[test]
fn endless_and_random_payloads_are_refused_without_a_crash() {
    let nulls = avro(&json!({"type": "array", "items": "null"}));
    assert!(decode(&nulls, b"\xfe\xff\xff\xff\xff\xff\xff\x7f").is_err());
    assert!(decode(&record(json!([{"name": "itself", "type": "R"}])), b"").is_err());

    let plain = (0..=22).filter_map(SchemaType::from_repr).map(|kind| SchemaInfo::new(kind, ""));
    let schemas = plain.chain([order(), native("Score"), pair(&order(), &order(), "INLINE")]);
    let mut random = fastrand::Rng::with_seed(1);
    for decoder in schemas.filter_map(|schema| Decoder::new(&schema).ok()) {
        for _ in 0..500 {
            let payload: Vec<u8> = (0..random.usize(..20)).map(|_| random.u8(..) >> random.u8(..8)).collect();
            assert!(matches!(
                decoder.decode(None, &payload, &mut Allowance::default()),
                Ok(_) | Err(SchemaError::Undecodable(_) | SchemaError::TooLarge)
            ));
        }
    }
}

#[test]
fn what_a_schema_adds_to_a_payload_counts_against_the_allowance() {
    let name = "n".repeat(1000);
    let items = |items| avro(&json!({"type": "array", "items": items}));
    // An array of 2,048 items.
    let many = |item: &[u8]| [b"\x80\x20", &item.repeat(2048)[..], b"\0"].concat();
    let mut listed = SchemaInfo::new(SchemaType::Protobuf, "");
    let fields = json!([{"number": 1, "name": name, "type": "BOOL", "label": "LABEL_OPTIONAL"}]);
    listed.properties.insert("__PARSING_INFO__".into(), fields.to_string());
    for (schema, payload) in [
        (items(json!({"type": "record", "name": "R", "fields": [{"name": name, "type": "null"}]})), many(b"")),
        (items(json!({"type": "enum", "name": "E", "symbols": [name]})), many(b"\0")),
        (listed, b"\x08\x01".repeat(2048)),
        (native_with("Score", &"n".repeat(2 << 20)), Vec::new()),
    ] {
        let (decoder, mut allowance) = (Decoder::new(&schema).unwrap(), Allowance::default());
        let results: Vec<_> = (0..40).map(|_| decoder.decode(None, &payload, &mut allowance).map(drop)).collect();
        assert_eq!((&results[20], &results[39]), (&Ok(()), &Err(SchemaError::TooLarge)), "{}", schema.kind);
    }
}

#[test]
fn schemas_that_would_take_too_long_are_refused() {
    let mut nested = SchemaInfo::new(SchemaType::String, "");
    for level in 1..=9 {
        let properties = serde_json::to_string(&nested.properties).unwrap();
        nested = pair(&nested, &SchemaInfo::default(), "INLINE");
        nested.properties.insert("key.schema.properties".into(), properties);
        assert_eq!(nested.validate().is_ok(), level <= 8, "{level}");
    }
    let long = json!({"type": "record", "name": "R", "namespace": "n".repeat(1024), "fields": []});
    assert!(avro(&long).validate().unwrap_err().to_string().contains("1024 bytes"));

    let union = |size: usize, field: &str| {
        let branches = (0..size).map(|index| json!({"type": "record", "name": format!("R{index}"), "fields": []}));
        record(
            json!([{"name": "event", "type": branches.collect::<Value>()}, {"name": field, "type": "int", "default": 0}]),
        )
    };
    let check = |size| Compatibility::Backward.check([&union(size, "old")], &union(size, "new"));
    assert_eq!(check(500), Ok(()));
    assert!(check(3000).unwrap_err().to_string().contains("too many types"));
}
