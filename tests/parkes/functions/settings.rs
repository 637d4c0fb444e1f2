//! The seven producer settings, and changing them under load.

use std::collections::HashMap;

use parkes::client::HashingScheme;

use super::*;

/// The codec of the entry that holds `message`.
pub async fn compression_of(parkes: &Parkes, message: &Message) -> String {
    let entry = parkes.control().entry(message.topic().into(), message.id().whole_entry()).await.unwrap();
    serde_json::to_value(entry).unwrap()["compression"].as_str().unwrap().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_under_load_lose_double_and_reorder_nothing_and_keep_the_process() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    partition(&parkes, "f-out", 3).await;
    create_python(&parkes, "f", "echo", "");
    await_running(&parkes, "f").await;
    let (outputs, host) = (subscribe(&client, "f-out").await, children(parkes.pid()));

    let (stop, producer) =
        (tokio_util::sync::CancellationToken::new(), client.producer("f-in").create().await.unwrap());
    let stopped = stop.clone();
    let load = tokio::spawn(async move {
        let mut sent = 0;
        while !stopped.is_cancelled() {
            let mut group = SendGroup::new();
            for number in sent..sent + 20 {
                let (payload, key) = (number.to_string(), (number % 7).to_string());
                producer.enqueue(&mut group, Outgoing::new(payload.as_bytes()).key(&key)).await.unwrap();
            }
            group.confirmed().await.unwrap();
            sent += 20;
        }
        sent
    });
    let changes = [
        "--compression-type ZSTD",
        "--batching-disabled",
        "--chunking-enabled",
        "--chunking-enabled false --batching-disabled false",
        "--batching-max-publish-delay 200",
        "--compression-type LZ4 --batching-max-publish-delay 10",
    ];
    for change in changes.iter().cycle().take(12) {
        functions(&parkes, &format!("update f {change}"), &[]).success();
    }
    stop.cancel();
    let sent = load.await.unwrap();

    let mut next: HashMap<String, usize> = HashMap::new();
    for message in receive(&outputs, sent).await {
        let key = message.key().unwrap();
        let expected = next.entry(key.into()).or_insert_with(|| key.parse().unwrap());
        assert_eq!(text(&message), expected.to_string());
        *expected += 7;
    }
    let status = await_status(&parkes, "f", |status| status.counters.completed == sent as u64).await;
    assert_eq!((status.counters.sent, children(parkes.pid())), (sent as u64, host));
}

#[tokio::test(flavor = "multi_thread")]
async fn compression_batching_and_chunking_show_in_what_is_stored() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create(&parkes, "f", "--builtin identity", &[]);
    let outputs = subscribe(&client, "f-out").await;
    let pass = async || {
        send(&client, "f-in", ["a", "b"]).await;
        receive(&outputs, 2).await.remove(0)
    };
    let first = pass().await;
    assert_eq!((first.batch_size(), &*compression_of(&parkes, &first).await), (Some(2), "LZ4"));
    functions(&parkes, "update f --compression-type SNAPPY --batching-disabled --chunking-enabled", &[]).success();
    let second = pass().await;
    assert_eq!((second.batch_size(), &*compression_of(&parkes, &second).await), (None, "SNAPPY"));

    let mut large = vec![0; 6 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let producer = client.producer("f-in").batching(None).chunking(true).create().await.unwrap();
    producer.send(Outgoing::new(&large)).await.unwrap();
    assert!(receive(&outputs, 1).await[0].payload() == large);
}

#[tokio::test(flavor = "multi_thread")]
async fn hashing_and_routing_choose_the_partition() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    partition(&parkes, "f-out", 5).await;
    create(&parkes, "f", "--builtin identity --hashing-scheme JavaStringHash --batching-disabled", &[]);
    let outputs = subscribe(&client, "f-out").await;
    let keys = numbers(0..20);
    // Pulsar's own router for functions always hashes with Murmur3.
    for (mode, hashing, keyless) in [
        ("CustomPartition", HashingScheme::Murmur3, None),
        ("RoundRobinPartition", HashingScheme::JavaStringHash, Some(5)),
        ("SinglePartition", HashingScheme::JavaStringHash, Some(1)),
    ] {
        functions(
            &parkes,
            &format!("update f --message-routing-mode {mode} --user-config {{\"mode\":\"{mode}\"}}"),
            &[],
        )
        .success();
        send_messages(&client, "f-in", keys.iter().flat_map(|key| [Outgoing::new(b"").key(key), Outgoing::new(b"")]))
            .await;
        let mut used = std::collections::HashSet::new();
        for message in receive(&outputs, 40).await {
            let partition = message.topic_name().partition_index().unwrap();
            match message.key() {
                Some(key) => assert_eq!(partition, hashing.partition(key, 5), "{mode}"),
                None => drop(used.insert(partition)),
            }
        }
        assert!(keyless.is_none_or(|partitions| partitions == used.len()), "{mode}: {used:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_delay_holds_outputs_until_a_swap_drains_them() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create(&parkes, "f", "--builtin identity --batching-max-publish-delay 3600000", &[]);
    send(&client, "f-in", 0..3).await;
    assert_eq!(await_status(&parkes, "f", |status| status.pending_outputs == 3).await.counters.sent, 0);
    functions(&parkes, "update f --batching-max-publish-delay 5", &[]).success();
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 3).await, numbers(0..3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_fails_sends_only_if_blocking_is_disabled_and_they_are_retried() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    for (name, disabled) in [("blocks", false), ("fails", true)] {
        let queue = r#"--producer-config {"maxPendingMessages":5} --timeout-ms 20"#;
        create(&parkes, name, &format!("--builtin identity {queue} --block-if-queue-full-disabled {disabled}"), &[]);
        send(&client, &format!("{name}-in"), 10..50).await;
        let mut texts = receive_texts(&subscribe(&client, &format!("{name}-out")).await, 40).await;
        texts.sort();
        assert_eq!(texts, numbers(10..50));
        await_backlog(&parkes, name, 0).await;
        assert_eq!(await_status(&parkes, name, |_| true).await.counters.send_errors > 0, disabled);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_producer_hands_its_sends_to_the_next() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let outputs = subscribe(&client, "f-out").await;
    create(&parkes, "f", "--builtin identity --processing-guarantees EFFECTIVELY_ONCE", &[]);
    send(&client, "f-in", 0..5).await;
    await_status(&parkes, "f", |status| status.counters.sent == 5).await;
    let quota = serde_json::json!({"limitSize": 1, "limitTime": -1, "policy": "producer_request_hold"});
    admin(&parkes, Method::POST, "f-out/backlogQuota", Some(quota)).await;
    admin(&parkes, Method::PUT, "f-out/unload", None).await;
    eventually_async("the producer is held", async || {
        admin(&parkes, Method::GET, "f-out/stats", None).await["publishers"].as_array()?.is_empty().then_some(())
    })
    .await;
    send(&client, "f-in", 5..10).await;
    await_status(&parkes, "f", |status| status.pending_outputs == 5).await;

    functions(&parkes, "update f --compression-type ZLIB", &[]).success();
    admin(&parkes, Method::DELETE, "f-out/backlogQuota", None).await;
    send(&client, "f-in", ["end"]).await;
    let messages = receive(&outputs, 11).await;
    assert_eq!(messages.iter().map(text).collect::<Vec<_>>(), [numbers(0..10), vec!["end".into()]].concat());
    assert_eq!(compression_of(&parkes, &messages[5]).await, "ZLIB");
}

#[tokio::test(flavor = "multi_thread")]
async fn chunking_is_refused_for_a_non_persistent_output_and_left_out_for_such_a_log_topic() {
    const LOG: &str = "non-persistent://public/default/log";
    let parkes = Parkes::start();
    let client = client(&parkes);
    let log = subscribe(&client, LOG).await;
    let chunking = r#"--producer-config {"batchingDisabled":true,"chunkingEnabled":true}"#;
    create_python(
        &parkes,
        "f",
        "sdk.Describe",
        &format!(r#"{chunking} --log-topic {LOG} --secrets {{"password":"x"}}"#),
    );
    send(&client, "f-in", ["hello"]).await;
    assert_eq!(receive_texts(&log, 1).await, ["saw hello with x"]);
    functions(&parkes, "update f --output non-persistent://public/default/out", &[]).failure(1, "persistent output");
}
