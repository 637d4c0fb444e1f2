//! Rollouts and rollbacks under load.

use parkes::client::CompressionType::{Lz4, Zlib, Zstd};
use parkes::control::changes::{Phase, RolloutState};
use reqwest::Method;
use serde_json::json;

use super::rig::{Language, Rig};
use crate::support::{eventually_async, size_from_env};

/// For rollouts that must pass however busy the machine is.
const LENIENT: &str = "--max-latency-factor 1000 --max-backlog-growth 1000 --yes";

#[tokio::test(flavor = "multi_thread")]
async fn a_default_is_previewed_rolled_out_rolled_back_and_remembered() {
    let mut rig = Rig::new("");
    rig.function("plain", Language::Python, "").await;
    rig.function("own", Language::Rust, "--compression-type ZLIB").await;
    let (plain, own, feed) = (rig.tap("plain-out").await, rig.tap("own-out").await, rig.feed(2).await);
    let codecs = async |rig: &Rig| {
        (rig.entry(&plain.fresh().await).await.compression, rig.entry(&own.fresh().await).await.compression)
    };
    assert_eq!(codecs(&rig).await, (Lz4, Zlib));

    let plan = rig.json("plan --set compressionType=ZSTD");
    let [own_plan, plain_plan] = &plan["functions"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert_eq!((&own_plan["name"], &own_plan["changes"]), (&json!("public/default/own"), &json!([])));
    let change = &plain_plan["changes"][0];
    assert_eq!([&change["setting"], &change["from"], &change["to"]], ["compressionType", "LZ4", "ZSTD"]);
    let text = rig.run("plan --set compressionType=ZSTD").success();
    assert!(
        text.contains("= compressionType: ZLIB (keeps its custom value)") && text.contains("predicted: "),
        "{text}"
    );
    assert_eq!(codecs(&rig).await, (Lz4, Zlib));

    rig.run(&format!("rollout --set compressionType=ZSTD --watch 300ms --reason disk {LENIENT}")).success();
    assert_eq!((codecs(&rig).await, rig.setting("plain", "compressionType")), ((Zstd, Zlib), json!("ZSTD")));
    rig.run(&format!("rollout --precedence cluster --watch 0 {LENIENT}")).success();
    assert_eq!(codecs(&rig).await, (Zstd, Zstd));
    rig.run("rollback --yes").success();
    assert_eq!(codecs(&rig).await, (Zstd, Zlib));
    rig.run("rollback --yes").success();
    assert_eq!(codecs(&rig).await, (Lz4, Zlib));
    rig.run("rollback --yes").failure(1, "left to roll back");
    let count = feed.stop().await;
    plain.assert_exact(count).await;
    own.assert_exact(count).await;

    rig.run("defaults set compressionType=SNAPPY --yes").success();
    let remembered = |rig: &Rig| ["history", "defaults show", "functions get --name own"].map(|line| rig.json(line));
    let before = remembered(&rig);
    assert_eq!(before[0].as_array().unwrap().len(), 7);
    rig.parkes.restart();
    assert_eq!(remembered(&rig), before);
    assert_eq!(rig.control.defaults().await.unwrap().behind, ["public/default/plain"]);
}

/// `PARKES_ROLLOUTS=100` is the full run.
#[tokio::test(flavor = "multi_thread")]
async fn rollouts_and_rollbacks_under_load_lose_double_and_reorder_nothing() {
    let rig = Rig::new("");
    let mut taps = Vec::new();
    for (name, language, flags) in [
        ("shared", Language::Rust, ""),
        ("ordered", Language::Python, "--retain-ordering true"),
        ("once", Language::Rust, "--processing-guarantees EFFECTIVELY_ONCE"),
    ] {
        rig.partition(&format!("{name}-out"), 3).await;
        taps.push(rig.tap(&format!("{name}-out")).await);
        rig.function(name, language, flags).await;
    }
    let feed = rig.feed(size_from_env("PARKES_BURST", 2)).await;
    let changes = [
        "compressionType=ZSTD",
        "batchingDisabled=true --set chunkingEnabled=true",
        "batchingMaxPublishDelay=200 --set compressionType=NONE",
        "messageRoutingMode=RoundRobinPartition --set batchingMaxPublishDelay=1",
    ];
    for change in changes.iter().cycle().take(size_from_env("PARKES_ROLLOUTS", 8) as usize) {
        for line in [&format!("rollout --set {change} --watch 0 --yes"), "rollback --yes"] {
            rig.run(line).success();
            taps[1].fresh().await;
        }
    }
    let count = feed.stop().await;
    println!("{count} messages went through each function");
    for tap in taps {
        tap.assert_exact(count).await;
    }
    assert_eq!(rig.status("ordered").await.instances[0].restarts, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_canary_rolls_itself_back_and_spares_the_rest() {
    let rig = Rig::new("");
    for name in ["a", "b"] {
        rig.function(name, Language::Rust, r#"--producer-config {"maxPendingMessages":3}"#).await;
    }
    let feed = rig.feed(8).await;
    let outcome = rig.run("rollout --set blockIfQueueFullDisabled=true --watch 2s --yes").failure(1, "error gate");
    assert!(outcome.stdout.contains("warning: when the producer's queue is full"), "{outcome:?}");
    feed.stop().await;

    let status = rig.control.rollout(None).await.unwrap().unwrap();
    let phase_in_wave = |wave| status.functions.iter().find(|function| function.wave == wave).unwrap().phase;
    assert_eq!(
        (status.state, phase_in_wave(1), phase_in_wave(2)),
        (RolloutState::RolledBack, Phase::Failed, Phase::Waiting)
    );
    let key = "blockIfQueueFullDisabled";
    assert_eq!([rig.setting("a", key), rig.setting("b", key), rig.json("defaults show")[key].clone()], [false; 3]);
    assert!(rig.json("history")[2]["failure"].as_str().unwrap().contains("error gate"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollout_outlives_its_terminal_and_a_crash_puts_it_back() {
    let mut rig = Rig::new("");
    for name in ["a", "b"] {
        rig.function(name, Language::Rust, "").await;
    }
    let codecs = |rig: &Rig| [rig.setting("a", "compressionType"), rig.setting("b", "compressionType")];
    let halfway = async |rig: &Rig| {
        let canary_is_watched =
            async || rig.control.rollout(None).await.unwrap().filter(|it| it.functions[0].phase == Phase::Watching);
        rig.run("rollout --set compressionType=ZSTD --watch 1h --detach --yes").success();
        eventually_async("the canary is watched", canary_is_watched).await;
        assert_eq!(codecs(rig), ["ZSTD", "LZ4"]);
    };
    halfway(&rig).await;
    rig.run("functions delete --name b").failure(1, "in progress");
    rig.parkes.kill();
    rig.parkes.restart();
    assert_eq!(codecs(&rig), ["LZ4", "LZ4"]);
    assert_eq!(rig.json("defaults show")["compressionType"], "LZ4");
    assert_eq!(rig.json("history")[2]["kind"], "failed_rollout");

    halfway(&rig).await;
    assert_eq!(rig.json("rollout --pause")["state"], "paused");
    assert_eq!(rig.json("rollout --resume")["state"], "running");
    assert_eq!(rig.json("rollback --yes")["failure"], "aborted by operator (admin)");
    assert_eq!(codecs(&rig), ["LZ4", "LZ4"]);

    let done = rig.run("rollout --set compressionType=ZSTD --watch 50ms --yes").success();
    assert!(done.contains("applied, not yet seen"), "{done}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_gets_past_a_stuck_producer() {
    let rig = Rig::new("backlogQuotaCheckIntervalInSeconds=1");
    rig.function("f", Language::Rust, "").await;
    let (tap, feed) = (rig.tap("f-out").await, rig.feed(1).await);
    rig.run("rollout --set compressionType=ZSTD --watch 0 --yes").success();
    tap.fresh().await;
    let quota = "persistent/public/default/f-out/backlogQuota";
    rig.admin(Method::PUT, "persistent/public/default/f-out/subscription/absent", json!(null)).await;
    rig.admin(Method::POST, quota, json!({"limitSize": 1, "policy": "producer_request_hold"})).await;
    let is_held = async || rig.parkes.log().contains("quota exceeded") && rig.status("f").await.pending_outputs > 0;
    eventually_async("the producer is held", async || is_held().await.then_some(())).await;

    rig.run("rollback --yes").success();
    assert_eq!(rig.setting("f", "compressionType"), "LZ4");
    rig.admin(Method::DELETE, quota, json!(null)).await;
    let count = feed.stop().await;
    tap.assert_exact(count).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn moving_the_keys_of_an_ordered_function_is_refused() {
    let rig = Rig::new("");
    for (name, flags) in [("loose", ""), ("ordered", "--retain-key-ordering true")] {
        rig.partition(&format!("{name}-out"), 4).await;
        rig.function(name, Language::Rust, flags).await;
    }
    let (tap, feed) = (rig.tap("loose-out").await, rig.feed(4).await);
    let before = tap.take(400).await;
    let change = "--set hashingScheme=JavaStringHash --set messageRoutingMode=RoundRobinPartition";
    rig.run(&format!("rollout {change} --yes")).failure(1, "public/default/ordered: ").failure(1, "breaks the order");
    let plan = &rig.json(&format!("plan loose {change}"))["functions"][0];
    assert!(plan["warnings"][0].as_str().unwrap().contains("% of its keys would move"), "{plan}");

    rig.run(&format!("rollout loose {change} --watch 0 --yes")).success();
    tap.fresh().await;
    tap.take(0).await;
    let after = tap.take(400).await;
    feed.stop().await;
    let places = |messages: &[parkes::client::Message]| -> std::collections::BTreeMap<String, String> {
        messages.iter().map(|message| (message.key().unwrap().into(), message.topic().into())).collect()
    };
    let (before, after) = (places(&before), places(&after));
    let moved = before.iter().filter(|&(key, topic)| after[key] != *topic).count() as f64 / before.len() as f64;
    assert!((plan["prediction"]["movedKeys"].as_f64().unwrap() - moved).abs() < 0.01, "{moved}: {plan}");
}
