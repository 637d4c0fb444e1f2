use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{client, client_command, each, events};
use crate::access::administer;
use crate::support::{Parkes, eventually};

/// Each step as `kind topic`, in short.
fn steps(trace: &Value) -> Vec<String> {
    let steps = trace["steps"].as_array().unwrap();
    assert!(each(steps, "time").is_sorted());
    let step = |(kind, topic): (&str, &str)| {
        format!("{} {}", kind.trim_start_matches("message_"), topic.rsplit('/').next().unwrap())
    };
    each(steps, "kind").into_iter().zip(each(steps, "topic")).map(step).collect()
}

fn outcome(trace: &Value) -> &Value {
    &trace["messages"][0]["subscriptions"][0]["outcome"]
}

#[test]
fn a_dead_letter_is_followed_to_a_topic_of_any_name() {
    let mut parkes = Parkes::start();
    for (topic, dead) in [("orders", "orders-work-DLQ"), ("refunds", "graveyard")] {
        let mut command = client_command(&parkes, &["dead_letter", topic, dead]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(output.any(|line| line.unwrap() == "dead"));
        let trace = eventually("the original is acked", || {
            Some(parkes.json(&["trace", topic, "--key", "key-bad"])).filter(|trace| outcome(trace) == "dead_lettered")
        });
        assert!(child.wait().unwrap().success());

        let steps = steps(&trace);
        let first =
            ["produced", "dispatched", "redelivery_requested", "dispatched"].map(|kind| format!("{kind} {topic}"));
        assert_eq!(steps[..4], first);
        assert!(steps.contains(&format!("produced {dead}")), "{steps:?}");
        assert_eq!(outcome(&parkes.json(&["trace", topic, "--key", "key-good"])), "acked");
    }

    parkes.restart();
    assert_eq!(outcome(&parkes.json(&["trace", "orders", "--key", "key-bad"])), "dead_lettered");
    let trace = parkes.json(&["trace", "orders", "--key", "key-good"]);
    assert_eq!((steps(&trace), outcome(&trace)), (vec!["produced orders".to_owned()], &json!("not_recorded")));
    assert!(parkes.run(&["trace", "orders", "--key", "key-good"]).success().contains("may have happened"));
}

#[test]
fn each_message_of_a_batch_has_its_own_fate_and_is_decoded() {
    let parkes = Parkes::start();
    client(&parkes, &["scores", "scores"]);
    let trace = |player| parkes.json(&["trace", "scores", "--key", player]);
    assert_eq!(["ann", "bob", "cy"].map(|player| outcome(&trace(player)).clone()), ["waiting", "acked", "waiting"]);
    assert_eq!(steps(&trace("bob")), ["produced scores", "dispatched scores", "acked scores"]);

    let entry = parkes.json(&["show", "scores", trace("cy")["messages"][0]["message_id"].as_str().unwrap()]);
    assert_eq!((&entry["compression"], &entry["batch_size"]), (&json!("ZSTD"), &json!(3)));
    assert_eq!(entry["messages"][0]["content"]["json"], json!({"player": "cy", "points": 2}));
}

#[tokio::test]
async fn a_partitioned_topic_is_traced_by_key_and_by_an_id_as_any_client_prints_it() {
    let parkes = Parkes::start();
    administer(&parkes, reqwest::Method::PUT, "persistent/public/default/orders/partitions", json!(3)).await;
    let words = ["a", "b", "c", "d", "e", "f"];
    let ids = client(&parkes, &[&["send", "orders"][..], &words].concat());
    client(&parkes, &["receive", "orders", "billing", "6"]);
    let mut partitions = std::collections::BTreeSet::new();
    for (word, id) in words.iter().zip(&ids) {
        let trace = parkes.json(&["trace", "orders", "--key", &format!("key-{word}")]);
        let (messages, steps) = (&trace["messages"], steps(&trace));
        assert_eq!((&messages[0]["message_id"], outcome(&trace), steps.len()), (&json!(id), &json!("acked"), 3));
        let partition = steps[0].strip_prefix("produced orders-partition-").unwrap();
        if partitions.insert(partition.to_owned()) {
            for id in [id.clone(), format!("{id}:{partition}"), format!("({},{partition},-1)", id.replace(':', ","))] {
                assert_eq!(parkes.json(&["trace", "orders", "--id", &id])["messages"], *messages);
                assert_eq!(parkes.json(&["show", "orders", &id])["messages"][0]["content"]["text"], *word);
            }
        }
    }
    assert!(partitions.len() > 1);
    parkes.run(&["trace", "orders", "--id", "999:0"]).failure(1, "has no message 999:0");
}

#[test]
fn only_the_message_that_a_function_gave_up_on_is_a_dead_letter() {
    let parkes = Parkes::start();
    let code = parkes.scratch().join("invert.py");
    std::fs::write(&code, "def process(input):\n    return str(1 / int(input))\n").unwrap();
    client(&parkes, &["batch", "numbers", "1", "0", "2"]);
    let source = ["--py", code.to_str().unwrap(), "--classname", "invert", "--subs-position", "Earliest"];
    let function = ["functions", "create", "--name", "invert", "--inputs", "numbers", "--output", "inverses"];
    parkes
        .run(&[&function[..], &source, &["--max-message-retries", "1", "--dead-letter-topic", "failed"]].concat())
        .success();
    eventually("all are acked", || (parkes.json(&["books", "numbers"])[0]["acked"] == 3).then_some(()));

    for (key, expected, onward) in
        [("1", "acked", "/inverses"), ("0", "dead_lettered", "/failed"), ("2", "acked", "/inverses")]
    {
        let trace = parkes.json(&["trace", "numbers", "--key", key]);
        let topics = each(trace["messages"].as_array().unwrap(), "topic");
        assert!(outcome(&trace) == expected && topics.len() == 2 && topics[1].ends_with(onward), "{trace}");
    }
}

#[test]
fn a_message_is_followed_through_two_functions() {
    let parkes = Parkes::start();
    let code = parkes.scratch().join("shout.py");
    std::fs::write(&code, "def process(input):\n    return input + '!'\n").unwrap();
    for (name, input, output) in [("first", "words", "loud"), ("second", "loud", "louder")] {
        let source = ["--py", code.to_str().unwrap(), "--classname", "shout", "--subs-position", "Earliest"];
        let function = ["functions", "create", "--name", name, "--inputs", input, "--output", output];
        parkes.run(&[&function[..], &source].concat()).success();
    }
    let ids = client(&parkes, &["send", "words", "a", "b", "c"]);
    client(&parkes, &["receive", "louder", "ear", "3"]);

    let trace = eventually("every step is acked", || {
        let trace = parkes.json(&["trace", "words", "--id", &ids[1]]);
        (steps(&trace).iter().filter(|step| step.starts_with("acked")).count() == 3).then_some(trace)
    });
    let path: Vec<String> = steps(&trace).into_iter().filter(|step| !step.starts_with("acked")).collect();
    let hop = |topic| ["produced", "dispatched", "function_processed"].map(|kind| format!("{kind} {topic}"));
    assert_eq!(path, ["words", "loud", "louder"].map(hop).concat()[..8]);
    let last = parkes.json(&["show", "louder", trace["messages"][2]["message_id"].as_str().unwrap()]);
    assert_eq!(last["messages"][0]["content"]["text"], "b!!");
    assert!(each(&events(&parkes, "function == second and kind == produced"), "topic")[0].ends_with("/louder"));
}
