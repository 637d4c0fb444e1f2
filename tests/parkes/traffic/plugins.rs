use std::fs;
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::{admin_post, client, each, events, json_lines, messages_in, start_with_conf};
use crate::access::administer;
use crate::support::{Outcome, Parkes, eventually};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins");
const OLD_KEY: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=\n";
const NEW_KEY: &str = "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI=\n";

/// Builds an example as `name` in a folder of the data folder, after a change to its source.
fn build(parkes: &Parkes, example: &str, (folder, name): (&str, &str), (from, to): (&str, &str)) {
    let source = fs::read_to_string(format!("{EXAMPLES}/{example}.c")).unwrap();
    assert!(source.contains(from));
    let source = parkes.write(&format!("{folder}/{name}.c"), source.replace(from, to));
    let library = source.with_file_name(libloading::library_filename(name));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I", EXAMPLES]).arg(source).arg("-o").arg(library);
    Outcome::of(&mut cc, b"").success();
}

const AS_IT_IS: (&str, &str) = ("", "");

fn restart_with_conf(parkes: &mut Parkes, conf: &str) {
    parkes.write("conf/broker.conf", conf);
    parkes.restart();
}

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => path.is_file() && memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes()).is_some(),
    }
}

#[test]
fn the_audit_log_has_every_event_and_can_be_rotated() {
    let mut parkes = start_with_conf("brokerInterceptors=audit-log\nauditLogFilter=kind != dispatched");
    let (log, rotated) = (parkes.data_dir().join("audit.jsonl"), parkes.scratch().join("audit.1"));
    client(&parkes, &["send", "orders", "a", "b"]);
    eventually("the log is written", || holds(&log, "connection_closed").then_some(()));
    fs::rename(&log, &rotated).unwrap();
    client(&parkes, &["receive", "orders", "billing", "2"]);
    parkes.stop();

    let read = |path| json_lines(&fs::read_to_string(path).unwrap());
    let (before, after) = (read(&rotated), read(&log));
    assert_eq!((messages_in(&before), messages_in(&after)), (2, 2));
    assert!(before.iter().any(|event| event["metadata"]["team"] == "checkout"));
    assert!(each(&after, "kind").contains(&"message_acked") && !holds(&rotated, "key-a"));
    assert!(parkes.run(&["events", "--from", log.to_str().unwrap()]).success().contains("billing"));
}

#[test]
fn an_audit_log_that_cannot_be_written_is_shown_and_then_catches_up() {
    let mut parkes = start_with_conf("brokerInterceptors=audit-log\nauditLogFilter=kind == produced");
    let log = parkes.data_dir().join("audit.jsonl");
    fs::remove_file(&log).and_then(|()| fs::create_dir(&log)).unwrap();
    client(&parkes, &["send", "orders", "a", "b"]);
    let failure = eventually("the failure is counted", || {
        parkes.json(&["interceptors"])["interceptors"][1]["last_failure"].as_str().map(String::from)
    });
    assert!(failure.contains("cannot write") && !events(&parkes, "kind == interceptor_failed").is_empty());
    fs::remove_dir(&log).unwrap();
    parkes.stop();

    // As a crash in the middle of a write leaves it.
    let text = fs::read_to_string(&log).unwrap();
    fs::write(&log, text.clone() + &text[..30]).unwrap();
    parkes.restart();
    client(&parkes, &["send", "orders", "c"]);
    parkes.stop();
    let read = json_lines(&parkes.run(&["events", "-o", "json", "--from", log.to_str().unwrap()]).success());
    assert_eq!(each(&read, "kind"), ["message_produced", "message_produced", "gap", "message_produced"]);
}

#[test]
fn interceptors_load_and_one_that_fails_stops_nothing() {
    let mut parkes = Parkes::stopped();
    build(&parkes, "journal", ("interceptors", "journal"), AS_IT_IS);
    build(&parkes, "journal", ("interceptors", "broken"), ("FILE *file = state;", "FILE *file = state; return 7;"));
    restart_with_conf(&mut parkes, "brokerInterceptors=broken, journal");
    let ids = client(&parkes, &["send", "orders", "hello"]);
    assert_eq!(client(&parkes, &["receive", "orders", "billing", "1"]), ["hello"]);

    let topic = "persistent://public/default/orders";
    let expected =
        format!("producer_created team=checkout {topic}\n{} 5 bytes {topic}\nconsumer_created {topic}\n", ids[0]);
    assert_eq!(fs::read_to_string(parkes.data_dir().join("journal.txt")).unwrap(), expected);
    let listed = parkes.json(&["interceptors"])["interceptors"].as_array().unwrap().clone();
    assert_eq!(each(&listed, "name"), ["recorder", "broken", "journal"]);
    assert_eq!(listed.iter().map(|it| it["failures"] != 0).collect::<Vec<_>>(), [false, true, false]);
    assert!(each(&events(&parkes, "kind == interceptor_failed"), "detail")[0].contains("returned 7"));
}

#[test]
fn what_cannot_be_loaded_stops_the_start() {
    let parkes = Parkes::stopped();
    build(&parkes, "journal", ("interceptors", "future"), ("return PARKES_ABI_VERSION", "return 2"));
    build(&parkes, "adler", ("interceptors", "adler"), AS_IT_IS);
    parkes.write("keys", "too short");
    for (conf, reason) in [
        ("brokerInterceptors=audit", "not built in (audit-log)"),
        ("brokerInterceptors=future", "built for plug-in ABI 2"),
        ("brokerInterceptors=adler", "does not export parkes_on_event"),
        ("brokerInterceptors=audit-log\nauditLogFilter=key == a", "cannot filter by `key`"),
        ("brokerEntryPayloadProcessors=zip", "not built in (lz4, aes-256-gcm)"),
        ("brokerEntryPayloadProcessors=aes-256-gcm", "set payloadEncryptionKeyFile"),
        ("payloadEncryptionKeyFile=keys", "line 1 is not 32 bytes"),
    ] {
        parkes.write("conf/broker.conf", conf);
        parkes.run(&["serve", "--port", "0", "--http-port", "0"]).failure(1, reason);
    }
}

#[test]
fn old_data_outlives_changes_of_processors_and_keys() {
    let mut parkes = Parkes::stopped();
    build(&parkes, "adler", ("processors", "adler"), AS_IT_IS);
    let keys = parkes.scratch().join("keys");
    let conf = |list| format!("brokerEntryPayloadProcessors={list}\npayloadEncryptionKeyFile={}", keys.display());
    let mut ids = Vec::new();
    for (list, key_file, word) in [
        ("", OLD_KEY.to_owned(), "in-clear"),
        ("adler", OLD_KEY.to_owned(), "summed"),
        ("aes-256-gcm", OLD_KEY.to_owned(), "old-secret"),
        ("lz4,aes-256-gcm", [OLD_KEY, NEW_KEY].concat(), "new-secret"),
    ] {
        fs::write(&keys, key_file).unwrap();
        restart_with_conf(&mut parkes, &conf(list));
        ids.extend(client(&parkes, &["send", "orders", word]));
    }
    restart_with_conf(&mut parkes, &conf(""));
    assert_eq!(client(&parkes, &["receive", "orders", "all", "4"]), ["in-clear", "summed", "old-secret", "new-secret"]);
    assert!(holds(&parkes.data_dir(), "property-in-clear") && !holds(&parkes.data_dir(), "-secret"));

    fs::write(&keys, NEW_KEY).unwrap();
    fs::remove_dir_all(parkes.data_dir().join("processors")).unwrap();
    parkes.restart();
    parkes.run(&["show", "orders", &ids[1]]).failure(1, "payload processor `adler` is not available");
    parkes.run(&["show", "orders", &ids[2]]).failure(1, "is not in the key file");
    assert!(parkes.run(&["show", "orders", &ids[3]]).success().contains("new-secret"));
}

#[test]
fn a_failed_write_fails_its_send_and_the_retry_keeps_order_without_duplicates() {
    let mut parkes = Parkes::stopped();
    let sum = "checksum(input.data, input.size, sum);";
    let flaky = format!("static int calls; if (++calls == 3 || calls == 5) return 9; {sum}");
    build(&parkes, "adler", ("processors", "flaky"), (sum, &flaky));
    restart_with_conf(&mut parkes, "brokerEntryPayloadProcessors=flaky\nbrokerDeduplicationEnabled=true");
    let words = ["a", "b", "c", "d", "e", "f"];
    client(&parkes, &[&["pipeline", "orders"][..], &words].concat());
    assert_eq!(client(&parkes, &["receive", "orders", "all", "6"]), words);
    assert_eq!(messages_in(&events(&parkes, "kind == produced")), 6);
    assert_eq!(events(&parkes, "kind == send_refused and detail ~ 'returned 9'").len(), 2);
}

/// Leaves a message, function state and an output that is still pending in the folder, and says which are in clear.
async fn secrets_in_clear(processors: &str) -> [bool; 6] {
    let mut parkes = Parkes::stopped();
    let (keys, code) = (parkes.scratch().join("keys"), parkes.scratch().join("keep.py"));
    fs::write(&keys, NEW_KEY).unwrap();
    let conf = format!("brokerEntryPayloadProcessors={processors}\npayloadEncryptionKeyFile={}", keys.display());
    restart_with_conf(&mut parkes, &(conf + "\nbrokerInterceptors=audit-log\nbacklogQuotaCheckIntervalInSeconds=1"));
    let source = "from pulsar import Function\nclass Keep(Function):\n    def process(self, input, context):\n        \
                  word = input.split()[0]\n        context.put_state('name-' + word, 'state-' + word)\n        \
                  return 'output-' + word\n";
    fs::write(&code, source).unwrap();
    let function =
        ["functions", "create", "--name", "keep", "--py", code.to_str().unwrap(), "--classname", "keep.Keep"];
    let topics = ["--inputs", "in", "--output", "out", "--subs-position", "Earliest", "--compression-type", "NONE"];
    parkes.run(&[&function[..], &topics, &["--processing-guarantees", "EFFECTIVELY_ONCE"]].concat()).success();
    client(&parkes, &["send", "in", "first"]);
    assert_eq!(client(&parkes, &["receive", "out", "all", "1"]), ["output-first"]);

    // A backlog over its quota keeps the next output pending.
    client(&parkes, &["send", "out", "filler"]);
    let quota = |size| json!({ "limitSize": size, "policy": "producer_request_hold" });
    admin_post(&parkes, "persistent/public/default/out/backlogQuota", quota(1)).await;
    eventually("the function is held back", || events(&parkes, "kind == producer_closed and detail ~ quota").pop());
    client(&parkes, &["send", "in", "secret payload"]);
    administer(&parkes, Method::PUT, "persistent/public/default/in/compaction", Value::Null).await;
    let state = ["functions", "querystate", "--name", "keep", "--key", "name-secret"];
    eventually("the state is committed", || parkes.run(&state).stdout.contains("state-secret").then_some(()));
    parkes.restart();
    parkes.kill();
    let secrets = ["secret payload", "key-secret", "property-secret", "name-secret", "state-secret", "output-secret"];
    let found = secrets.map(|secret| holds(&parkes.data_dir(), secret));

    parkes.restart();
    admin_post(&parkes, "persistent/public/default/out/backlogQuota", quota(-1)).await;
    assert_eq!(client(&parkes, &["receive", "out", "all", "2"]), ["filler", "output-secret"]);
    found
}

#[tokio::test]
async fn encryption_covers_messages_function_state_and_pending_outputs() {
    assert_eq!(secrets_in_clear("").await, [true; 6]);
    assert_eq!(secrets_in_clear("aes-256-gcm").await, [false; 6]);
}
