//! What each guarantee promises when calls fail, inputs repeat, or an operator steps in.

use parkes::control::Functions;
use parkes::function::FunctionConfig;
use parkes::node::{DataFolder, Node, Options};
use parkes::worker::{BoxError, Builtins, Context};
use serde_json::json;

use super::*;

const EFFECTIVELY_ONCE: &str = "--processing-guarantees EFFECTIVELY_ONCE";

fn score(points: u32) -> String {
    json!({"player": "ada", "score": points}).to_string()
}

async fn totals(consumer: &Consumer, count: usize) -> Vec<i64> {
    let total =
        |message: &Message| serde_json::from_slice::<Value>(message.payload()).unwrap()["total"].as_i64().unwrap();
    receive(consumer, count).await.iter().map(total).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_call_is_retried_in_place_without_its_writes_and_publishes() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create_python(&parkes, "f", "sdk.Flaky", EFFECTIVELY_ONCE);
    send(&client, "f-in", 0..1500).await;
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 1500).await, numbers(1..1501));
    assert_eq!(receive_texts(&subscribe(&client, "copies").await, 1500).await, numbers(0..1500));
    assert!(await_status(&parkes, "f", |status| status.counters.sent == 3000).await.counters.user_errors > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_share_state_without_losing_updates() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create_python(&parkes, "f", "sdk.ReadModifyWrite", "--parallelism 3");
    await_running(&parkes, "f").await;
    send(&client, "f-in", 0..9000).await;
    let mut counts = receive_texts(&subscribe(&client, "f-out").await, 9000).await;
    counts.sort_by_key(|count| count.parse::<u32>().unwrap());
    assert_eq!(counts, numbers(1..9001));
    assert_eq!(state(&parkes, "f", "counter")["numberValue"], 9000);
    assert!(await_status(&parkes, "f", |_| true).await.instances.iter().all(|it| it.counters.processed > 0));
}

/// An instance that takes over may repeat messages, but none comes before an earlier one of its key.
#[tokio::test(flavor = "multi_thread")]
async fn several_instances_keep_each_key_in_order_while_calls_fail() {
    const KEYS: usize = 12;
    const COUNT: usize = 240;
    let parkes = Parkes::start();
    let client = client(&parkes);
    let (keys, texts) = (numbers(0..KEYS), numbers(0..COUNT));
    for (name, flag) in [("partitions", "--retain-ordering"), ("keys", "--retain-key-ordering")] {
        partition(&parkes, &format!("{name}-in"), 3).await;
        create_python(&parkes, name, "sdk.FailsAtFirst", &format!("{flag} --parallelism 3"));
        await_running(&parkes, name).await;
        // Key_Shared hands out whole entries.
        let producer = client.producer(format!("{name}-in").as_str()).batching(None).create().await.unwrap();
        let messages = texts.iter().zip(keys.iter().cycle()).map(|(text, key)| Outgoing::new(text.as_bytes()).key(key));
        producer.enqueue_all(&mut SendGroup::new(), messages).await.unwrap();

        let outputs = subscribe(&client, &format!("{name}-out")).await;
        let mut next: Vec<usize> = (0..KEYS).collect();
        while next.iter().any(|&next| next < COUNT) {
            let number: usize = receive_texts(&outputs, 1).await[0].parse().unwrap();
            let next = &mut next[number % KEYS];
            assert!(number <= *next, "{flag}: {number} came before {next}");
            *next = (number + KEYS).max(*next);
        }
        let status = await_status(&parkes, name, |_| true).await;
        assert!(status.counters.user_errors > 0);
        assert!(status.instances.iter().filter(|it| it.counters.processed > 0).count() > 1, "{status:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operators_write_reaches_a_host_that_has_the_old_value() {
    let parkes = Parkes::start();
    create_python(&parkes, "f", "sdk.ReadModifyWrite", "");
    assert_eq!(trigger(&parkes, "f", "x").success(), "1\n");
    functions(&parkes, r#"putstate f --state {"key":"count","stringValue":"41"}"#, &[]).success();
    assert_eq!(trigger(&parkes, "f", "x").success(), "42\n");

    functions(&parkes, r#"putstate f --state {"key":"counter","stringValue":"text"}"#, &[]).success();
    trigger(&parkes, "f", "x").failure(1, r#"state "counter" is not a counter"#);
    assert_eq!(state(&parkes, "f", "count")["stringValue"], "42");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_that_was_published_twice_counts_once_even_across_a_restart() {
    let mut parkes = Parkes::start();
    create(
        &parkes,
        "f",
        "--builtin leaderboard --deduplication-property id",
        &EFFECTIVELY_ONCE.split(' ').collect::<Vec<_>>(),
    );
    let one = score(1);
    let ids = [[("id", "a")], [("id", "b")], [("id", "a")], [("other", "a")], [("id", "c")]];
    let messages = ids.each_ref().map(|properties| Outgoing::new(one.as_bytes()).properties(properties));
    send_messages(&client(&parkes), "f-in", messages[..4].to_vec()).await;
    await_backlog(&parkes, "f", 0).await;
    parkes.restart();
    send_messages(&client(&parkes), "f-in", [messages[1], messages[4]]).await;
    await_backlog(&parkes, "f", 0).await;
    assert_eq!(totals(&subscribe(&client(&parkes), "f-out").await, 4).await, [1, 2, 3, 4]);
    assert_eq!(parkes.json(&["functions", "querystate", "f"]), json!([{"key": "ada", "numberValue": 4, "version": 1}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_counts_again_once_the_window_has_passed() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let outputs = subscribe(&client, "f-out").await;
    create(&parkes, "f", "--builtin identity --deduplication-property id --deduplication-window-seconds 1", &[]);
    for text in ["first", "late"] {
        send_messages(&client, "f-in", [Outgoing::new(text.as_bytes()).properties(&[("id", "a")])]).await;
        assert_eq!(receive_texts(&outputs, 1).await, [text]);
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operators_seek_makes_inputs_count_again() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let outputs = subscribe(&client, "f-out").await;
    create(&parkes, "f", &format!("--builtin leaderboard --subs-name s {EFFECTIVELY_ONCE}"), &[]);
    send(&client, "f-in", [score(1), score(10)]).await;
    assert_eq!(totals(&outputs, 2).await, [1, 11]);
    functions(&parkes, "stop f", &[]).success();
    admin(&parkes, Method::POST, "f-in/subscription/s/resetcursor/1", None).await;
    functions(&parkes, "start f", &[]).success();
    assert_eq!(totals(&outputs, 2).await, [12, 22]);
}

#[tokio::test(flavor = "multi_thread")]
async fn effectively_once_can_dead_letter_and_a_new_function_of_the_same_name_starts_afresh() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let (outputs, dead) = (subscribe(&client, "f-out").await, subscribe(&client, "dead").await);
    for _ in 0..2 {
        create(
            &parkes,
            "f",
            &format!("--builtin leaderboard --max-message-retries 0 --dead-letter-topic dead {EFFECTIVELY_ONCE}"),
            &[],
        );
        send(&client, "f-in", [score(1), "junk".into(), score(2)]).await;
        assert_eq!((totals(&outputs, 2).await, receive_texts(&dead, 1).await), (vec![1, 3], vec!["junk".to_owned()]));
        functions(&parkes, "delete f", &[]).success();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn at_least_once_keeps_a_failed_message_and_at_most_once_drops_it() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    for (name, guarantee) in [("least", "ATLEAST_ONCE"), ("most", "ATMOST_ONCE")] {
        create(&parkes, name, &format!("--builtin check-score --processing-guarantees {guarantee}"), &[]);
        send(&client, &format!("{name}-in"), ["junk".into(), score(1)]).await;
        assert_eq!(receive_texts(&subscribe(&client, &format!("{name}-out")).await, 1).await, [score(1)]);
    }
    await_status(&parkes, "least", |status| status.counters.user_errors >= 2).await;
    await_backlog(&parkes, "least", 1).await;
    await_backlog(&parkes, "most", 0).await;
    assert_eq!(await_status(&parkes, "most", |_| true).await.counters.user_errors, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manual_function_acks_from_its_own_thread() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create_python(&parkes, "f", "sdk.AcksLater", "--processing-guarantees MANUAL");
    for text in ["one", "keep", "two"] {
        send(&client, "f-in", [text]).await;
    }
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 3).await, ["one", "keep", "two"]);
    await_backlog(&parkes, "f", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_once_never_repeats_a_call_that_raised_crashed_or_was_killed() {
    let mut parkes = Parkes::start();
    let flag = "--processing-guarantees ATMOST_ONCE";
    create_python(&parkes, "python", "native", flag);
    create(&parkes, "rust", &format!(r#"--builtin delay --user-config {{"millis":600000}} {flag}"#), &[]);
    {
        let client = client(&parkes);
        let outputs = subscribe(&client, "python-out").await;
        send(&client, "python-in", ["a", "raise", "b"]).await;
        assert_eq!(receive_texts(&outputs, 2).await, ["str:a", "str:b"]);
        send(&client, "python-in", ["crash"]).await;
        await_status(&parkes, "python", |status| status.instances[0].restarts > 0).await;
        for name in ["python", "rust"] {
            send(&client, &format!("{name}-in"), ["hang"]).await;
            await_backlog(&parkes, name, 0).await;
        }
        let has_begun = || functions(&parkes, "logs python", &[]).success().contains("printed hang").then_some(());
        eventually("the call has begun", has_begun);
        // A durable write of the broker's carries the acks with it.
        send(&client, "elsewhere", ["x"]).await;
    }
    parkes.kill();
    parkes.restart();
    functions(&parkes, r#"update rust --user-config {"millis":0}"#, &[]).success();
    let client = client(&parkes);
    for (name, expected) in [("python", &["str:a", "str:b", "str:c"][..]), ("rust", &["c"])] {
        send(&client, &format!("{name}-in"), ["c"]).await;
        let reader = client.consumer().topic(format!("{name}-out")).subscription("after");
        let outputs = reader.initial_position(InitialPosition::Earliest).subscribe().await.unwrap();
        assert_eq!(receive_texts(&outputs, expected.len()).await, expected);
        assert_eq!(await_status(&parkes, name, |status| status.counters.processed > 0).await.counters.received, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manual_rust_function_gets_again_only_what_it_has_not_acked() {
    fn acks_some(input: &[u8], context: &mut Context<'_>) -> Result<Option<Vec<u8>>, BoxError> {
        if input != b"keep" {
            context.ack();
        }
        Ok(Some(input.into()))
    }
    let scratch = tempfile::tempdir().unwrap();
    let options = Options { port: Some(0), http_port: Some(0), ..Options::default() };
    let builtins = Builtins::default().with("acks-some", || acks_some);
    let (node, _http) = Node::start_with(DataFolder::new(scratch.path()).unwrap(), &options, builtins).await.unwrap();
    let config = json!({"name": "f", "builtin": "acks-some", "inputs": ["in"], "output": "out", "processingGuarantees": "MANUAL"});
    let name = node.create_function(FunctionConfig::from_value(config).unwrap(), None).await.unwrap().function.name;
    let client = Client::new(&node.address.service_url).unwrap();
    let outputs = subscribe(&client, "out").await;
    for text in ["one", "keep", "two"] {
        send(&client, "in", [text]).await;
    }
    assert_eq!(receive_texts(&outputs, 3).await, ["one", "keep", "two"]);
    node.operate_function(name, parkes::function::Operation::Restart, None).await.unwrap();
    assert_eq!(receive_texts(&outputs, 1).await, ["keep"]);
    send(&client, "in", ["three"]).await;
    assert_eq!(receive_texts(&outputs, 1).await, ["three"]);
    node.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn encryption_covers_state_keys_values_secrets_and_pending_outputs() {
    let mut parkes = Parkes::stopped();
    let keys = parkes.write("keys", format!("{}\n", "ab".repeat(32)));
    parkes.write(
        "conf/broker.conf",
        format!("brokerEntryPayloadProcessors=aes-256-gcm\npayloadEncryptionKeyFile={}\n", keys.display()),
    );
    parkes.serve(&[]);
    create(&parkes, "f", &format!(r#"--builtin leaderboard --secrets {{"a":"sesame"}} {EFFECTIVELY_ONCE}"#), &[]);
    trigger(&parkes, "f", r#"{"player":"lovelace","score":5}"#).success();
    await_backlog(&parkes, "f", 0).await;
    parkes.stop();
    let database = std::fs::read(parkes.data_dir().join("functions/functions.redb")).unwrap();
    assert!(["lovelace", "sesame"].iter().all(|word| memchr::memmem::find(&database, word.as_bytes()).is_none()));

    // Without the processor the state is stored again, in the clear.
    parkes.write("conf/broker.conf", format!("payloadEncryptionKeyFile={}\n", keys.display()));
    parkes.restart();
    assert_eq!(state(&parkes, "f", "lovelace")["numberValue"], 5);
}
