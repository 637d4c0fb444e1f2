//! How fast the console answers, and what watching costs. `benches/console` runs this.

use std::process::Stdio;
use std::time::Duration;

use itertools::Itertools;

use super::terminal::{LARGE, Terminal, command, pause};
use crate::support::{Parkes, size_from_env};

const KEYS_PER_RUN: usize = 400;
const IDLE_SECONDS: f64 = 8.0;

fn attach(parkes: &Parkes) -> Terminal {
    let mut console = Terminal::run(command(parkes, &[]), LARGE);
    console.expect("1 Overview");
    console
}

fn report_keys(what: &str, console: &mut Terminal, cycle: &[(&str, &str)]) {
    let times = cycle.iter().cycle().take(KEYS_PER_RUN).map(|(keys, shows)| {
        pause(0.01);
        console.response_time(keys, shows)
    });
    let times: Vec<Duration> = times.sorted().collect();
    println!("key to frame, {what}: p50 {:.1?}, p99 {:.1?}", times[times.len() / 2], times[times.len() * 99 / 100]);
}

fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let counters = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    counters.map(|text| text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn report_idle(what: &str, console: &Terminal, parkes: &Parkes) {
    let read = || [console.pid(), parkes.pid()].map(cpu_seconds);
    let before = read();
    pause(IDLE_SECONDS);
    let [console, service] = [0, 1].map(|at| (read()[at] - before[at]) / IDLE_SECONDS * 100.0);
    println!("idle, {what}: console {console:.2}% of a core, service {service:.2}%");
}

fn rate(parkes: &Parkes) -> f64 {
    let report = parkes.json(&["perf", "--url", &parkes.service_url, "--duration", "3s", "--warm-up", "1s"]);
    report["produced"]["messages_per_second"].as_f64().unwrap()
}

#[test]
#[ignore = "a benchmark"]
fn measure() {
    let parkes = Parkes::start();
    let (mut unwatched, mut watched) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        unwatched.push(rate(&parkes));
        let mut console = attach(&parkes);
        console.press("2").expect("following");
        watched.push(rate(&parkes));
    }
    let [unwatched, watched] =
        [unwatched, watched].map(|rates| rates.into_iter().sorted_by(f64::total_cmp).nth(1).unwrap());
    println!("messages a second: {unwatched:.0} unwatched, {watched:.0} watched, {:.1}%", watched / unwatched * 100.0);

    let mut console = attach(&parkes);
    let mut load = parkes
        .command(&["perf", "--url", &parkes.service_url, "--duration", "60s"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    console.press("2").expect("produced");
    let cycle = [("space", "frozen"), ("space", "● following"), ("3", "STORED"), ("1", "Findings"), ("2", "Events")];
    report_keys("at full load", &mut console, &cycle);
    load.kill().unwrap();
    load.wait().unwrap();
    drop((console, parkes));

    let parkes = Parkes::start();
    let topics = size_from_env("PARKES_TOPICS", 10_000).to_string();
    let fill = |topics: &str| {
        let perf = ["perf", "t", "--url", &parkes.service_url, "--topics", topics, "-n", topics, "-s", "s"];
        parkes.run(&[&perf[..], &["--receiver-queue-size", "10"]].concat()).success();
    };
    fill("10");
    let mut console = attach(&parkes);
    report_idle("on the overview", &console, &parkes);
    report_idle("on the traffic", console.press("2"), &parkes);
    fill(&topics);
    report_idle(&format!("on the overview of {topics} topics"), console.press("1"), &parkes);
    console.press("3").expect(&format!(" {topics} ")).press("s");
    let cycle = [
        ("G", "default/t-9"),
        ("g", "default/t-0"),
        ("S", "TOPIC↓"),
        ("S", "TOPIC↑"),
        ("/ 7", &format!(" of {topics} ")),
        ("esc g", "default/t-0"),
    ];
    report_keys(&format!("with {topics} topics"), &mut console, &cycle);
}
