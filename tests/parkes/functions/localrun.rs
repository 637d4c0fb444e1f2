//! `parkes functions localrun`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::*;

/// Ends with `kill -9`.
struct LocalRun(Child);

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
    let mut line = String::new();
    BufReader::new(run.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("is running"), "{line}");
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
