//! `parkes functions localrun`.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use parkes::client::HashingScheme;
use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Ends with `kill -9`.
struct LocalRun(Child);

impl LocalRun {
    /// Its exit code, and what it printed.
    fn wait(mut self) -> (Option<i32>, String) {
        let code = eventually("the run has ended", || self.0.try_wait().unwrap()).code();
        (code, std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap())
    }

    fn interrupt(self) -> String {
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
        let (code, printed) = self.wait();
        assert_eq!(code, Some(0), "{printed}");
        printed
    }
}

impl Drop for LocalRun {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// As on another machine, with its own data folder.
fn command(parkes: &Parkes, machine: &str, words: &str) -> Command {
    let mut command = parkes.command(&["functions", "localrun", "--broker-service-url", &parkes.service_url]);
    command.arg("--data-dir").arg(parkes.scratch().join(machine));
    command.args("--name f --inputs f-in --output f-out".split(' ').chain(words.split_whitespace()));
    command
}

fn start(mut command: Command) -> LocalRun {
    let mut run = LocalRun(command.stderr(Stdio::piped()).spawn().unwrap());
    let expected = b"public/default/f is running";
    let mut printed = expected.map(|_| 0);
    run.0.stderr.as_mut().unwrap().read_exact(&mut printed).unwrap();
    assert!(printed == *expected, "{}{}", String::from_utf8_lossy(&printed), run.wait().1);
    run
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_flags_are_the_defaults_and_the_functions_own_settings_win() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let flags =
        "--clusterFunctionBatchingDisabled --clusterFunctionCompressionTypeDefault ZSTD --compression-type ZLIB";
    let mut run = command(&parkes, "a", &format!("--classname echo {flags}"));
    run.args(["--py", &python_file("echo.py")]);
    let _run = start(run);
    send(&client, "f-in", ["a", "b"]).await;
    let output = &receive(&subscribe(&client, "f-out").await, 2).await[1];
    assert_eq!(
        (&*text(output), output.batch_size(), &*settings::compression_of(&parkes, output).await),
        ("b", None, "ZLIB")
    );

    Outcome::of(&mut command(&parkes, "a", "--builtin identity --clusterFunctionChunkingEnabled"), b"")
        .failure(2, "batch");
    let mut without_python = command(&parkes, "b", "--classname echo");
    without_python.env("PATH", "").args(["--py", &python_file("echo.py")]);
    Outcome::of(&mut without_python, b"").failure(1, "cannot run python3");
    let jar = python::write_zip(&parkes.scratch().join("f.jar"), &[("README", b"")]);
    Outcome::of(command(&parkes, "b", "--classname F --jar").arg(jar).env("PATH", ""), b"").failure(1, "need a JDK");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_cluster_flag_shows_in_what_is_stored() {
    const PARTITIONS: u32 = 5;
    let parkes = Parkes::start();
    let client = client(&parkes);
    partition(&parkes, "f-out", PARTITIONS).await;
    let outputs = subscribe(&client, "f-out").await;
    let (keys, partition_of) = (numbers(0..20), |message: &Message| message.topic_name().partition_index().unwrap());
    let hashed_by = |scheme: HashingScheme, messages: &[Message]| {
        messages.iter().all(|message| partition_of(message) == scheme.partition(message.key().unwrap(), PARTITIONS))
    };
    // Each run ends gracefully, so that the next is sent nothing again.
    let pass = async |flags: &str, inputs: Vec<Outgoing<'_>>| {
        let run = start(command(&parkes, "a", &format!("--builtin identity {flags}")));
        let (producer, count) = (client.producer("f-in").batching(None).chunking(true), inputs.len());
        let (producer, mut group) = (producer.create().await.unwrap(), SendGroup::new());
        producer.enqueue_all(&mut group, inputs).await.unwrap();
        let messages = receive(&outputs, count).await;
        await_backlog(&parkes, "f", 0).await;
        (messages, run.interrupt())
    };
    let keyed = || keys.iter().map(|key| Outgoing::new(b"x").key(key)).collect::<Vec<_>>();

    let (usual, _) = pass("--clusterFunctionHashingSchemeDefault JavaStringHash", keyed()).await;
    assert!(hashed_by(HashingScheme::Murmur3, &usual) && usual[0].batch_size().is_some());
    assert_eq!(settings::compression_of(&parkes, &usual[0]).await, "LZ4");

    let flags = "--clusterFunctionHashingSchemeDefault JavaStringHash --clusterFunctionCompressionTypeDefault ZSTD \
        --clusterFunctionMessageRoutingModeDefault RoundRobinPartition \
        --clusterFunctionBatchingMaxPublishDelayDefault 700";
    let sent = std::time::Instant::now();
    let (changed, _) = pass(flags, keyed()).await;
    assert!(hashed_by(HashingScheme::JavaStringHash, &changed) && sent.elapsed().as_millis() >= 700);
    assert_eq!(settings::compression_of(&parkes, &changed[0]).await, "ZSTD");

    let flags = "--clusterFunctionBatchingDisabled --clusterFunctionChunkingEnabled true \
        --clusterFunctionCompressionTypeDefault NONE";
    let (large, _) = pass(flags, vec![Outgoing::new(&vec![7; 6 << 20])]).await;
    let entry = parkes.control().entry(large[0].topic().into(), large[0].id()).await.unwrap();
    assert_eq!((large[0].payload().len(), entry.chunk), (6 << 20, Some((0, 2))));

    let flags =
        r#"--clusterFunctionBlockIfQueueFullDisabled --producer-config {"maxPendingMessages":1} --timeout-ms 20"#;
    let (_, printed) = pass(flags, keyed()).await;
    assert!(printed.contains("queue is full"), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn stateless_runs_share_the_inputs_and_a_second_that_uses_state_ends() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let _first = start(command(&parkes, "a", "--builtin leaderboard"));
    let second = start(command(&parkes, "b", "--builtin leaderboard"));
    eventually_async("both have subscribed", async || {
        let stats = admin(&parkes, Method::GET, "f-in/stats", None).await;
        (stats["subscriptions"]["public/default/f"]["consumers"].as_array()?.len() == 2).then_some(())
    })
    .await;
    for _ in 0..4 {
        send(&client, "f-in", [r#"{"player":"ada","score":1}"#]).await;
    }
    let (code, printed) = second.wait();
    assert!(code == Some(1) && printed.contains("cannot share state"), "{printed}");
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 4).await[3], r#"{"player":"ada","total":4}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_run_keeps_its_state_across_a_kill_and_a_second_is_refused() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let outputs = subscribe(&client, "f-out").await;
    let words = "--builtin leaderboard --processing-guarantees EFFECTIVELY_ONCE";
    for total in [3, 6] {
        let run = start(command(&parkes, "a", words));
        send(&client, "f-in", [r#"{"player":"ada","score":3}"#]).await;
        assert_eq!(receive_texts(&outputs, 1).await, [format!(r#"{{"player":"ada","total":{total}}}"#)]);
        for machine in ["a", "b"] {
            Outcome::of(&mut command(&parkes, machine, words), b"").failure(1, "cannot share state");
        }
        drop(run);
        eventually_async("the broker has noticed", async || {
            let stats = admin(&parkes, Method::GET, "f-in/stats", None).await;
            stats["subscriptions"]["public/default/f"]["consumers"].as_array()?.is_empty().then_some(())
        })
        .await;
    }
}

#[test]
fn a_second_run_keeps_its_secrets_in_the_private_folder_and_removes_them() {
    let parkes = Parkes::start();
    let own = parkes.scratch().join("a/localrun/public+default+f");
    let databases = || {
        let folders = std::fs::read_dir(&own).unwrap().map(|entry| entry.unwrap().path());
        folders.filter_map(|folder| std::fs::read(folder.join("functions.redb")).ok()).collect::<Vec<_>>()
    };
    let _first = start(command(&parkes, "a", "--builtin identity"));
    let second = start(command(&parkes, "a", r#"--builtin identity --secrets {"a":"sesame"}"#));
    assert!(matches!(&databases()[..], [only] if memchr::memmem::find(only, b"sesame").is_some()));
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    second.interrupt();
    assert!(databases().is_empty());
}
