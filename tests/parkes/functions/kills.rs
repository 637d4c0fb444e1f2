//! The effectively-once leaderboard, while Parkes and its hosts are killed.
//!
//! The full run:
//! `PARKES_SCORES=1000000 PARKES_KILLS=30 cargo test --release --test parkes functions::kills -- --include-ignored`.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;
use crate::support::size_from_env;

const PLAYERS: usize = 100;

async fn survives_kills(mut parkes: Parkes, code: &[&str]) {
    let (count, kills) = (size_from_env("PARKES_SCORES", 12_000) as usize, size_from_env("PARKES_KILLS", 3) as usize);
    let seed = size_from_env("PARKES_SEED", fastrand::u64(..));
    println!("PARKES_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    partition(&parkes, "board-in", 3).await;
    partition(&parkes, "board-out", 2).await;
    create(&parkes, "board", "--processing-guarantees EFFECTIVELY_ONCE --parallelism 2", code);
    subscribe(&client(&parkes), "board-out").await.close().await.unwrap();

    let players: Vec<String> = (0..PLAYERS).map(|player| format!("player-{player}")).collect();
    let scores: Vec<(usize, i64)> = (0..count).map(|_| (random.usize(..PLAYERS), random.i64(1..1000))).collect();
    let mut rounds = (0..).zip(&scores).collect::<Vec<(usize, _)>>().into_iter();
    for round in 0..=kills {
        let share: Vec<_> = rounds.by_ref().take(count.div_ceil(kills + 1)).collect();
        let texts: Vec<_> = share
            .iter()
            .map(|(n, (player, score))| {
                (n.to_string(), json!({"player": players[*player], "score": score}).to_string())
            })
            .collect();
        let properties: Vec<_> = texts.iter().map(|(number, _)| [("number", number.as_str())]).collect();
        let messages = (0..share.len())
            .map(|at| Outgoing::new(texts[at].1.as_bytes()).key(&players[share[at].1.0]).properties(&properties[at]));
        let before = await_status(&parkes, "board", |_| true).await.counters.processed;
        send_messages(&client(&parkes), "board-in", messages).await;
        if round == kills {
            break;
        }
        // The function is slower than the producer, so this finds it with work in hand.
        let (moment, control) = (before + random.u64(1..share.len() as u64 / 2), parkes.control());
        let reached = async {
            while control.function("board".parse().unwrap()).await.unwrap().status.counters.processed < moment {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(PATIENCE, reached).await.expect("the function makes progress");
        let hosts = if round % 3 == 1 { children(parkes.pid()) } else { Vec::new() };
        if !hosts.is_empty() {
            kill_process(Pid::from_raw(hosts[random.usize(..hosts.len())] as i32).unwrap(), Signal::KILL).unwrap();
        } else {
            parkes.kill();
            parkes.restart();
        }
    }

    let consumer = subscribe(&client(&parkes), "board-out").await;
    let (mut totals, mut numbers) = ([0; PLAYERS], HashSet::new());
    for message in receive(&consumer, count).await {
        let number: usize = message.property("number").unwrap().parse().unwrap();
        assert!(numbers.insert(number), "score {number} has two outputs");
        let (player, score) = scores[number];
        totals[player] += score;
        // So each player's outputs are also in order, and none was computed from state that was later taken back.
        let standing: Value = serde_json::from_slice(message.payload()).unwrap();
        assert_eq!(standing, json!({"player": players[player], "total": totals[player]}), "score {number}");
    }
    eventually_async("every score is acked", async || {
        let stats = admin(&parkes, Method::GET, "board-in/partitioned-stats", None).await;
        (stats["subscriptions"]["public/default/board"]["msgBacklog"] == 0).then_some(())
    })
    .await;
    consumer.flush_acks().await.unwrap();
    let stats = admin(&parkes, Method::GET, "board-out/partitioned-stats", None).await;
    assert_eq!(stats["subscriptions"]["test"]["msgBacklog"], 0, "there are more outputs than scores");
    let stored = parkes.control().function_states("board".parse().unwrap(), String::new(), PLAYERS).await.unwrap();
    assert_eq!(stored.len(), PLAYERS);
    for entry in stored {
        assert_eq!(entry.number_value, Some(totals[players.iter().position(|name| *name == entry.key).unwrap()]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_python() {
    let file = repository("examples/leaderboard/python/leaderboard.py");
    survives_kills(Parkes::start(), &["--py", file.to_str().unwrap(), "--classname", "leaderboard.Leaderboard"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts many JVMs"]
async fn in_java() {
    let code =
        [java::QUICK_START.split(' ').collect(), vec!["--jar", &java::JAR, "--classname", "example.Leaderboard"]];
    survives_kills(java::start(), &code.concat()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_rust() {
    survives_kills(Parkes::start(), &["--builtin", "leaderboard"]).await;
}
