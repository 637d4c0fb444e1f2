//! Defaults, plans, rollouts and rollbacks on a real Pulsar.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};

use parkes::client::{Outgoing, SubscriptionType};
use reqwest::Method;
use reqwest::multipart::{Form, Part};
use serde_json::json;

use super::looking::subscribe;
use super::standalone::{Standalone, TOPICS, succeed};
use crate::support::eventually_async;

const WIDEN: &str = "/admin/v3/functions/public/default/widen";

/// A command that is killed when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Starts a rollout that only errors can fail, and returns when the codec is on the wire.
async fn roll_out(pulsar: &Standalone, codec: &str, watch: &str) -> Running {
    let set = format!("compressionType={codec}");
    let mut command = pulsar.command(&["rollout", "widen", "--set", &set, "--watch", watch, "--yes"]);
    command.args(["--max-latency-factor", "1000", "--max-backlog-growth", "1000"]);
    let rollout = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    pulsar.expect_codec("widened", codec).await;
    rollout
}

fn last_revision(pulsar: &Standalone) -> serde_json::Value {
    pulsar.json(&["history"]).as_array_mut().unwrap().pop().unwrap()
}

pub fn the_plan_refuses_what_will_not_apply(pulsar: &Standalone) {
    let plan = |more: &[&str]| pulsar.run(&[&["plan"], more].concat());
    let said = plan(&["widen", "--set", "compressionType=ZSTD"]).success();
    assert!(said.contains("restarts every instance") && said.contains("4 KiB"), "{said}");
    pulsar.run(&["rollout", "--set", "compressionType=ZSTD", "--detach", "--yes"]).failure(1, "cannot --detach");
    let hashing = ["rollout", "widen", "--set", "hashingScheme=JavaStringHash", "--yes"];
    let refused = pulsar.run(&hashing);
    assert!(refused.code == Some(1) && (refused.stdout + &refused.stderr).contains("keeps hashingScheme at"));
    pulsar
        .run(&["functions", "update", "--name", "widen", "--block-if-queue-full-disabled", "true"])
        .failure(1, "localrun");

    pulsar.create_function("private", "secrets", "redacted", &["--forward-source-message-property", "false"]);
    let errors = |more: &[&str]| {
        let plan = plan(&[&["private", "--set", "compressionType=ZSTD", "-o", "json"], more].concat());
        serde_json::from_str::<serde_json::Value>(&plan.stdout).unwrap()["functions"][0]["errors"].to_string()
    };
    assert!(errors(&[]).contains("forwardSourceMessageProperty"));
    assert_eq!(errors(&["--accept-property-forwarding"]), "[]");
    pulsar
        .run(&["functions", "update", "--name", "private", "--parallelism", "2"])
        .failure(1, "forwardSourceMessageProperty");
    pulsar.run(&["functions", "delete", "--name", "private"]).success();

    // Pinning is Parkes's own record, so it keeps this function out of the rollouts that follow without restarting it.
    let pin = ["functions", "update", "--name", "once", "--producer-config", r#"{"pinSettings": ["compressionType"]}"#];
    pulsar.run(&pin).success();
}

/// This Pulsar cannot run them, but it stores them.
pub fn the_plan_knows_what_python_and_go_ignore(pulsar: &Standalone) {
    let code = pulsar.parkes.write("other.py", "def process(text):\n    return text\n").display().to_string();
    for (runtime, applies) in [("py", [true, false]), ("go", [false, false])] {
        let what = ["--name", runtime, "--classname", "other", "--inputs", "unread", &format!("--{runtime}"), &code];
        pulsar.run(&[&["functions", "create"], &what[..]].concat()).success();
        for (set, applies) in ["compressionType=ZSTD", "batchingDisabled=true"].into_iter().zip(applies) {
            let plan = pulsar.run(&["plan", runtime, "--custom", set]);
            let is_ignored = format!("{}{}", plan.stdout, plan.stderr).contains("whatever it is told");
            assert_eq!((plan.code == Some(0), is_ignored), (applies, !applies), "{runtime} {set}: {plan:?}");
        }
        pulsar.run(&["functions", "delete", "--name", runtime]).success();
    }
}

pub async fn compression_is_rolled_out_and_back_from_the_console(pulsar: &Standalone) {
    pulsar.expect_codec("widened", "LZ4").await;
    let worker = |status: serde_json::Value| status["instances"][0]["status"]["workerId"].as_str().unwrap().to_owned();
    let shown = pulsar.json(&["functions", "status", "--name", "widen"]);
    assert_eq!(worker(shown), worker(pulsar.get(&format!("{WIDEN}/status")).await));
    let mut console = pulsar.console();
    console.press(": traffic enter / widened enter");
    for kind in ["produced", "dispatched", "acked"] {
        console.expect_row(&[kind, "widened"]);
    }
    console.press(": defaults enter").expect("CLUSTER DEFAULT").press("down down down enter zs");
    console.expect_row(&["widen", "LZ4", "ZSTD", "inherited"]).expect_row(&["once", "LZ4", "LZ4", "custom"]);
    // Unwatched, because a gate on latency would judge the machine that runs the test.
    console.press("enter a").expect("1 function to change").press("w 0s enter a").expect("Roll out to 1 function?");
    console.press("y").expect("Done, as revision");
    pulsar.expect_codec("widened", "ZSTD").await;
    assert_eq!(pulsar.json(&["defaults", "show"])["compressionType"], "ZSTD", "a command works beside the console");

    console.press(": history enter").expect("~ cluster defaults").press("u").expect("ZSTD → LZ4");
    console.press("u").expect("Roll back revision").press("y").expect("Rolled back, as revision");
    pulsar.expect_codec("widened", "LZ4").await;
    assert_eq!(pulsar.json(&["defaults", "show"])["compressionType"], "LZ4");
}

pub async fn an_interrupted_rollout_is_offered_again(pulsar: &Standalone) {
    drop(roll_out(pulsar, "ZLIB", "3s").await);
    // On a very slow machine the rollout may have ended before the test saw its first entry.
    if pulsar.json(&["defaults", "show"])["compressionType"] == "LZ4" {
        pulsar.console().expect("interrupted");
        pulsar.run(&["defaults", "set", "compressionType=NONE", "--yes"]).failure(1, "--resume");
        let resumed = pulsar.json(&["rollout", "--resume", "--yes"]);
        assert_eq!(
            (&resumed["state"], &resumed["functions"][0]["phase"]),
            (&json!("done"), &json!("verified")),
            "{resumed}"
        );
    }
    assert_eq!(pulsar.json(&["defaults", "show"])["compressionType"], "ZLIB");
}

pub async fn an_interrupted_rollout_is_put_back(pulsar: &Standalone) {
    for back in [&["rollout", "--abort", "--yes"][..], &["rollback", "--yes"]] {
        drop(roll_out(pulsar, "ZSTD", "1h").await);
        assert!(pulsar.run(&["rollout", "--status"]).success().contains("was interrupted"));
        pulsar.run(back).success();
        pulsar.expect_codec("widened", "ZLIB").await;
        assert_eq!(last_revision(pulsar)["kind"], "failed_rollout");
        assert_eq!(pulsar.json(&["defaults", "show"])["compressionType"], "ZLIB");
    }
}

pub async fn drift_is_shown_and_kept(pulsar: &Standalone) {
    let mut config = pulsar.get(WIDEN).await;
    config["producerConfig"]["compressionType"] = "SNAPPY".into();
    config["producerConfig"]["maxPendingMessages"] = 77.into();
    let form = Form::new().part("functionConfig", Part::text(config.to_string()).mime_str("application/json").unwrap());
    succeed(pulsar.request(Method::PUT, WIDEN).multipart(form)).await;

    let overwrite = pulsar.run(&["rollout", "widen", "--precedence", "cluster", "--yes"]);
    assert!(
        overwrite.code == Some(1)
            && (overwrite.stdout + &overwrite.stderr).contains("from ZLIB to SNAPPY outside Parkes")
    );
    let set = ["--set", "compressionType=NONE", "--set", "batchingMaxPublishDelay=20"];
    pulsar.run(&[&["rollout", "widen", "--watch", "0s", "--yes"][..], &set].concat()).success();
    let stored = &pulsar.get(WIDEN).await["producerConfig"];
    let kept = (
        &stored["compressionType"],
        &stored["maxPendingMessages"],
        &stored["batchingConfig"]["batchingMaxPublishDelayMs"],
    );
    assert_eq!(kept, (&json!("SNAPPY"), &json!(77), &json!(20)));
    assert!(pulsar.run(&["doctor"]).stdout.contains("function_drift"));
    pulsar.run(&["functions", "update", "--name", "widen"]).success();
}

pub async fn local_runs_share_a_subscription(pulsar: &Standalone) {
    let outputs = subscribe(pulsar, "signed", "reads", SubscriptionType::Shared, 100).await;
    let code = pulsar.parkes.write("sign.py", "import os\n\ndef process(_):\n    return os.environ['SIGNATURE']\n");
    let _runs = ["a", "b"].map(|signature| {
        let mut command = pulsar.command(&["functions", "localrun", "--name", "sign", "--classname", "sign"]);
        command.args(["--inputs", "unsigned", "--output", "signed", "--compression-type", "SNAPPY", "--py"]).arg(&code);
        Running(command.env("SIGNATURE", signature).stderr(Stdio::null()).spawn().unwrap())
    });
    let producer = pulsar.client.producer("unsigned").batching(None).create().await.unwrap();
    eventually_async("both runs have subscribed", async || {
        let stats = pulsar.get(&format!("{TOPICS}/unsigned/stats")).await;
        stats["subscriptions"]["public/default/sign"]["consumers"].get(1).map(drop)
    })
    .await;
    let mut signatures = BTreeSet::new();
    eventually_async("each run has had an input", async || {
        producer.send(Outgoing::new(b"text")).await.unwrap();
        signatures.insert(outputs.receive().await.unwrap().payload().to_vec());
        (signatures.len() == 2).then_some(())
    })
    .await;
    // Pulsar's own worker would leave so small an entry uncompressed.
    pulsar.expect_codec("signed", "SNAPPY").await;
}

pub async fn a_failed_gate_puts_the_function_back(pulsar: &Standalone) {
    pulsar.run(&["functions", "update", "--name", "widen", "--release", "compressionType"]).success();
    let before = pulsar.get(WIDEN).await["producerConfig"].clone();
    let mut rollout = roll_out(pulsar, "ZSTD", "1h").await;
    let producer = pulsar.client.producer("numbers").create().await.unwrap();
    let ended = eventually_async("the gate has failed", async || {
        producer.send(Outgoing::new(b"bad")).await.unwrap();
        rollout.0.try_wait().unwrap()
    });
    assert_eq!(ended.await.code(), Some(1));
    let revision = last_revision(pulsar);
    assert!(revision["failure"].as_str().unwrap().contains("error gate"), "{revision}");
    assert_eq!(pulsar.get(WIDEN).await["producerConfig"], before);
}
