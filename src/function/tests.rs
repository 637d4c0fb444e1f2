use serde_json::{Value, json};

use super::*;
use crate::defaults::{Precedence, Settings};

fn register(extra: Value) -> Result<Function, Invalid> {
    let mut config = json!({"name": "f", "py": "/home/me/f.py", "className": "f", "inputs": ["in"], "output": "out"});
    config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let (config, producer) = FunctionConfig::from_value(config)?.register(Some("f.py"), &Settings::default())?;
    Ok(Function { name: config.full_name()?, id: 1, config, producer, stopped: false })
}

fn update(function: &Function, patch: Value) -> Result<FunctionConfig, Invalid> {
    let patch = FunctionConfig::from_value(patch)?;
    Ok(function.config.update(&function.producer, patch, None, &Settings::default(), Precedence::Existing)?.0)
}

#[test]
fn every_spelling_of_an_input_becomes_a_spec() {
    let function = register(json!({
        "inputs": ["a", "persistent://public/default/b"],
        "topicsPattern": "p-.*",
        "customSerdeInputs": {"b": "my.SerDe"},
        "customSchemaInputs": {"c": "avro", "d": r#"{"schemaType": "json"}"#},
    }))
    .unwrap();
    let fields = Value::from(function.config.fields());
    assert_eq!(fields["inputSpecs"]["persistent://public/default/b"]["serdeClassName"], "my.SerDe");
    assert_eq!(fields["inputSpecs"]["c"]["schemaType"], "avro");
    assert_eq!(fields["inputSpecs"]["d"]["schemaType"], "json");
    assert_eq!(function.config.patterns().collect::<Vec<_>>(), ["p-.*"]);
    assert_eq!(function.config.input_topics().len(), 4);
    assert_eq!((&fields["runtime"], &fields["py"], &fields["inputs"]), (&json!("PYTHON"), &json!(null), &json!(null)));
}

#[test]
fn configs_that_cannot_work_are_refused_by_name() {
    for (extra, cause) in [
        (json!({"inputs": []}), "needs an input"),
        (json!({"output": "persistent://public/default/in"}), "also an input"),
        (json!({"topicsPattern": "o.*"}), "also an input"),
        (json!({"topicsPattern": "o(.*"}), "not a topics pattern"),
        (json!({"parallelism": 0}), "parallelism"),
        (
            json!({"output": "non-persistent://public/default/out",
                "producerConfig": {"batchingDisabled": true, "chunkingEnabled": true}}),
            "persistent output topic",
        ),
        (json!({"timeoutMs": 0}), "timeoutMs"),
        (json!({"deadLetterTopic": "dead"}), "maxMessageRetries"),
        (json!({"retainOrdering": true, "retainKeyOrdering": true}), "choose one"),
        (json!({"processingGuarantees": "ATMOST_ONCE", "autoAck": false}), "autoAck"),
        (json!({"processingGuarantees": "EFFECTIVELY_ONCE", "batchBuilder": "KEY_BASED"}), "KEY_BASED"),
        (json!({"processingGuarantees": "TWICE"}), "ATLEAST_ONCE"),
        (json!({"windowConfig": {"windowLengthCount": 5}}), "windowed"),
        (json!({"runtime": "GO"}), "Go functions"),
        (json!({"producerConfig": {"chunkingEnabled": true}}), "batchingDisabled"),
        (json!({"name": "a b"}), "cannot name"),
        (json!({"paralellism": 2}), "paralellism"),
    ] {
        let error = register(extra.clone()).unwrap_err().to_string();
        assert!(error.contains(cause), "{extra}: {error}");
    }
}

#[test]
fn a_shown_config_sent_back_changes_nothing() {
    let function = register(json!({"secrets": {"password": "hunter2"}, "userConfig": {"n": 1}})).unwrap();
    let shown = Value::from(function.config.clone().masked().fields());
    assert!(!shown.to_string().contains("hunter2"));
    assert_eq!(update(&function, shown).unwrap(), function.config);
}

#[test]
fn an_update_changes_only_what_it_names_and_never_what_is_fixed() {
    let function =
        register(json!({"forwardSourceMessageProperty": false, "customSerdeInputs": {"in": "S.S"}})).unwrap();
    let updated = update(&function, json!({"parallelism": 3, "inputs": ["public/default/in"], "output": ""})).unwrap();
    assert_eq!(updated, FunctionConfig { parallelism: Some(3), ..function.config.clone() });
    for patch in [json!({"inputs": ["other"]}), json!({"retainOrdering": true}), json!({"jar": "f.jar"})] {
        assert!(update(&function, patch).unwrap_err().0.contains("an update cannot change"));
    }
}

#[test]
fn the_default_dead_letter_topic_is_a_valid_name_outside_the_inputs() {
    let input = "in-partition-2".parse().unwrap();
    let named = |extra| register(extra).unwrap().config.dead_letter_topic(Some(&input)).unwrap().short().to_owned();
    assert_eq!(named(json!({"maxMessageRetries": 1})), "in-public-default-f-DLQ");
    assert_eq!(named(json!({"maxMessageRetries": 1, "subName": "s"})), "in-s-DLQ");
    assert_eq!(named(json!({"maxMessageRetries": 1, "topicsPattern": "in.+"})), "f-DLQ");
}

#[test]
fn cycles_are_found_through_outputs_patterns_and_publishes() {
    let functions = [
        json!({"name": "source", "inputs": ["raw"], "output": "t1"}),
        json!({"name": "a", "inputs": ["t1"], "output": "t2"}),
        json!({"name": "b", "inputs": [], "topicsPattern": "t2|t9", "output": "t3"}),
        json!({"name": "c", "inputs": ["t3"], "output": "t4"}),
    ]
    .map(|config| register(config).unwrap());
    let graph = |published: Vec<TopicName>| {
        Graph::new(functions.iter().map(|it| (it, if it.name.name == "c" { published.clone() } else { vec![] })))
    };
    assert_eq!(graph(vec![]).cycles.len(), 0);
    let cycle: Vec<_> = functions[1..].iter().map(|function| function.name.clone()).collect();
    assert_eq!(graph(vec!["t1".parse().unwrap()]).cycles, [cycle]);
}
