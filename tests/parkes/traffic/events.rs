use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Arc;

use parkes::storage::{self, Folder, Record};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{admin_post, client, each, events, json_lines, messages_in, start_with_conf};
use crate::console::terminal::Terminal;
use crate::support::{Parkes, eventually, size_from_env};

fn messages() -> u64 {
    size_from_env("PARKES_TEST_MESSAGES", 10_000)
}

#[test]
fn counts_are_exact_and_the_books_balance() {
    let (parkes, count) = (Parkes::start(), messages());
    client(&parkes, &["round_trip", "orders", &count.to_string()]);
    let books = |name| {
        json!({"topic": "persistent://public/default/orders", "subscription": name,
               "produced": count, "acked": count, "pending": 0, "pending_entries": 0, "expired": 0, "skipped": 0})
    };
    let settled = json!([books("cumulative"), books("each")]);
    eventually("all is acked", || (parkes.json(&["books", "orders"]) == settled).then_some(()));

    assert_eq!(messages_in(&events(&parkes, "kind == message_produced and topic ~ \"orders\"")), count);
    for kind in ["message_dispatched", "message_acked"] {
        for subscription in ["each", "cumulative"] {
            let seen = events(&parkes, &format!("kind == {kind} and subscription == {subscription}"));
            assert!(each(&seen, "kind").iter().all(|seen| *seen == kind));
            assert_eq!(messages_in(&seen), count, "{kind} on {subscription}");
        }
    }
    let created = events(&parkes, "kind ~ _created");
    let expected = ["connection", "consumer", "consumer", "producer", "producer"].map(|it| format!("{it}_created"));
    assert_eq!(each(&created, "kind"), expected);
}

struct Follower(Child);

impl Follower {
    fn start(parkes: &Parkes, filter: &str) -> (Self, impl Iterator<Item = Value> + use<>) {
        let mut command = parkes.command(&["events", "--follow", "-o", "json", "--filter", filter]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (Self(child), lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_stalled_follower_holds_nothing_up_and_is_told_what_it_missed() {
    let (parkes, count) = (start_with_conf("eventRecorderCapacity=40"), messages());
    let (follower, mut followed) = Follower::start(&parkes, "kind == message_produced");
    client(&parkes, &["send", "orders", "first"]);
    assert_eq!(followed.next().unwrap()["count"], 1);

    kill_process(Pid::from_child(&follower.0), Signal::STOP).unwrap();
    client(&parkes, &["flood", "orders", &count.to_string()]);
    client(&parkes, &["send", "end", "last"]);
    kill_process(Pid::from_child(&follower.0), Signal::CONT).unwrap();

    let seen: Vec<Value> = followed.take_while(|event| event["topic"] != "persistent://public/default/end").collect();
    assert!(each(&seen, "kind").contains(&"gap"));
    assert_eq!(messages_in(&seen), count);
    assert_eq!(events(&parkes, "kind == producer_created").len(), 3, "rare events outlive the traffic");
}

#[test]
fn a_follower_goes_on_after_a_stop_or_a_crash_and_marks_the_place() {
    let mut parkes = Parkes::start();
    let (_follower, mut followed) = Follower::start(&parkes, "kind == message_produced");
    for end in [Parkes::stop, Parkes::kill] {
        let id = client(&parkes, &["send", "orders", "a"]);
        assert_eq!(followed.next().unwrap()["message_id"], id[0]);
        end(&mut parkes);
        parkes.restart();
        let gap = followed.next().unwrap();
        assert!(gap["kind"] == "gap" && gap["detail"].as_str().unwrap().contains("restarted"), "{gap}");
    }
}

#[tokio::test]
async fn evictions_and_trims_are_told_with_their_counts() {
    let mut parkes = start_with_conf("backlogQuotaCheckIntervalInSeconds=1");
    let ids = client(&parkes, &["send", "orders", "a", "b"]);
    client(&parkes, &["batch", "orders", "c", "d", "e"]);
    client(&parkes, &["receive", "orders", "billing", "1"]);
    let quota = json!({ "limitSize": 1, "policy": "consumer_backlog_eviction" });
    admin_post(&parkes, "namespaces/public/default/backlogQuota", quota).await;
    let until = |kind: &str, count| {
        let seen = || Some(events(&parkes, &format!("kind == {kind}"))).filter(|seen| messages_in(seen) == count);
        eventually(kind, seen)
    };
    let evicted = until("evicted", 4);
    assert_eq!([&evicted[0]["message_id"], &evicted[0]["subscription"]], [&ids[1], "billing"]);
    let trace = parkes.json(&["trace", "orders", "--key", "d"]);
    assert_eq!(trace["messages"][0]["subscriptions"][0]["outcome"], "evicted");

    admin_post(&parkes, "persistent/public/default/orders/trim", Value::Null).await;
    let trimmed = until("ledger_trimmed", 5);
    assert_eq!([&trimmed[0]["message_id"], &trimmed[0]["entries"]], [&json!(ids[0]), &json!(3)]);
    parkes.run(&["show", "orders", &ids[1]]).failure(1, "retention has deleted");
    let trace = parkes.run(&["trace", "orders", "--id", &ids[1]]).success();
    assert!(trace.contains("evicted by the backlog quota") && trace.contains("does not hold the bytes"), "{trace}");
    let rare = events(&parkes, "kind in (ledger_opened, admin_changed)");
    assert_eq!(each(&rare, "kind"), ["ledger_opened", "admin_changed"]);

    parkes.restart();
    let books = &parkes.json(&["books", "orders"])[0];
    assert_eq!(["produced", "acked", "skipped", "pending"].map(|it| &books[it]), [5, 1, 4, 0]);
}

/// Rewrites the stored cursor, so that it has counted five acks.
fn miscount_acks(parkes: &Parkes) {
    let disk = Arc::new(Folder::create(&parkes.data_dir().join("broker")).unwrap());
    let mut opened = storage::open(disk, storage::SEGMENT_BYTES).unwrap();
    let (key, saved) = opened.saved.into_iter().find(|(key, _)| key.starts_with(br#"{"Cursor""#)).unwrap();
    // Field 2 of field 3. In protobuf the last value wins.
    let value = [&saved.value.unwrap()[..], b"\x1a\x02\x10\x05"].concat();
    opened.writer.write(&[Record::Put { key: key.into(), value: value.into() }], true).unwrap();
}

#[test]
fn pending_is_counted_from_the_cursor_through_holes_and_parts_of_batches() {
    let mut parkes = Parkes::start();
    client(&parkes, &["holes", "orders", "600"]);
    for _ in 0..2 {
        let books = parkes.json(&["books", "orders"])[0].take();
        assert_eq!(["produced", "acked", "pending", "pending_entries"].map(|it| &books[it]), [600, 400, 200, 100]);
        parkes.restart();
    }

    parkes.stop();
    miscount_acks(&parkes);
    parkes.serve(&[]);
    parkes.run(&["books"]).failure(1, "600 produced, 205 accounted for");
}

#[test]
fn keys_come_from_the_log_and_names_stay_text() {
    let parkes = Parkes::start();
    let ids = client(&parkes, &["send", "orders", "a", "\u{1b}[2J", "a"]);
    assert_eq!(each(&events(&parkes, "key == key-a"), "message_id"), [&ids[0], &ids[2]]);
    for command in
        [&["events", "--filter", "key ~ 2J"][..], &["trace", "orders", "--id", &ids[1]], &["show", "orders", &ids[1]]]
    {
        let text = parkes.run(command).success();
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{text}");
    }
    let newest = parkes.run(&["events", "-o", "json", "--last", "2", "--filter", "kind == produced"]).success();
    assert_eq!(each(&json_lines(&newest), "message_id"), ids[1..]);
    assert_eq!(parkes.json(&["books"]), json!([]), "looking makes no subscription");
}

#[tokio::test]
async fn messages_that_are_dropped_are_accounted_for() {
    let parkes = start_with_conf("brokerDeduplicationEnabled=true");
    client(&parkes, &["send", "orders", "a", "b", "c", "d"]);
    client(&parkes, &["receive", "orders", "billing", "1"]);
    let subscription = "persistent/public/default/orders/subscription/billing";
    admin_post(&parkes, &format!("{subscription}/skip/1"), Value::Null).await;
    admin_post(&parkes, &format!("{subscription}/expireMessages/0"), Value::Null).await;
    client(&parkes, &["duplicate", "orders"]);

    let books = &parkes.json(&["books", "orders"])[0];
    assert_eq!(["produced", "acked", "skipped", "expired", "pending"].map(|it| &books[it]), [5, 1, 1, 2, 1]);
    let counts = ["skipped", "expired", "duplicate_dropped"]
        .map(|kind| messages_in(&events(&parkes, &format!("kind == {kind}"))));
    assert_eq!(counts, [1, 2, 1]);
    let outcome =
        |key| parkes.json(&["trace", "orders", "--key", key])["messages"][0]["subscriptions"][0]["outcome"].clone();
    assert_eq!(["key-a", "key-b", "key-c"].map(outcome), ["acked", "skipped", "expired"]);

    admin_post(&parkes, &format!("{subscription}/resetcursor/0"), Value::Null).await;
    assert_eq!(events(&parkes, "kind == cursor_moved").len(), 1);
    assert_eq!(parkes.json(&["books", "orders"])[0]["pending"], 5);
    assert_eq!(outcome("key-a"), "waiting");
}

#[test]
fn a_recording_reads_back_as_it_was_written() {
    let mut parkes = Parkes::start();
    client(&parkes, &["send", "orders", "a", "b"]);
    let path = parkes.scratch().join("incident.jsonl");
    let file = path.to_str().unwrap();
    let filter = "kind == produced or kind == producer_created";
    parkes.run(&["events", "--record", file, "--filter", filter]).success();
    parkes.run(&["events", "--record", file]).failure(1, "nothing was changed");
    let live = parkes.run(&["events", "--filter", filter]).success();
    parkes.stop();

    let text = std::fs::read_to_string(&path).unwrap();
    let read = |text: String| {
        std::fs::write(&path, text).unwrap();
        parkes.run(&["events", "--from", file])
    };
    assert_eq!(live.lines().count(), 3);
    assert_eq!(read(text.clone()).success(), live);
    assert_eq!(read(format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"))).success(), live);
    assert_eq!(read(text.clone() + &text[..30]).success(), live, "a torn last line");
    read(text.replace("\"v\":1", "\"v\":2")).failure(1, "line 1 has format 2");
    read(text + "hello\n").failure(1, "line 4 is not an event");
}

#[test]
fn a_recording_opens_in_the_console_with_its_journeys() {
    let mut parkes = Parkes::start();
    let ids = client(&parkes, &["send", "orders", "a"]);
    client(&parkes, &["receive", "orders", "billing", "1"]);
    let path = parkes.scratch().join("incident.jsonl");
    parkes.run(&["events", "--filter", "kind ~ message", "--record", path.to_str().unwrap()]).success();
    parkes.stop();

    let mut console = Terminal::open(&parkes, &["replay", path.to_str().unwrap()]);
    console.expect_row(&["acked", "orders", "billing", &ids[0]]);
    console.press("up t").expect("Where it stands").expect("acked (consumer");
}

#[tokio::test]
async fn bad_requests_say_what_is_wrong() {
    let parkes = start_with_conf("eventRecorderCapacity=0");
    parkes.run(&["events", "--filter", "topic == a and sise > 1"]).failure(2, "column 16");
    parkes.run(&["events"]).failure(1, "the recorder is off");
    parkes.run(&["trace", "nowhere", "--id", "1:2"]).failure(1, "there is no stored topic");
    parkes.run(&["trace", "nowhere"]).failure(2, "--id");
    parkes.run(&["books", "nowhere"]).failure(1, "nowhere");
    let anonymous = parkes.request(reqwest::Method::POST, "/parkes/v1/traffic/events").json(&json!({"query": {}}));
    assert_eq!(anonymous.send().await.unwrap().status(), 401);
}
