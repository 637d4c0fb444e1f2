//! Killing the broker under the official Python client.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::support::{Parkes, size_from_env};

#[test]
fn no_receipted_message_is_lost_doubled_or_reordered_by_kill_9() {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", "brokerDeduplicationEnabled=true\n");
    parkes.serve(&[]);
    let mut witness = Command::new("python3");
    witness.args(["-c", include_str!("witness.py"), &parkes.service_url]);
    let mut witness = witness.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(witness.stdout.take().unwrap()).lines().map(Result::unwrap);

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..size_from_env("PARKES_KILLS", 8) {
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
        let is_new =
            |line: &String| line.strip_prefix("receipts ").is_some_and(|time| time.parse::<u128>().unwrap() > started);
        lines.find(is_new).expect("the client has ended");
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        // An orderly stop in between must lose nothing either.
        if round % 50 != 3 {
            parkes.kill();
        }
        parkes.restart();
    }
    drop(witness.stdin.take());
    let verdict = lines.find(|line| line.starts_with("checked"));
    lines.for_each(drop);
    assert!(witness.wait().unwrap().success());
    println!("{}", verdict.unwrap());
}

#[test]
fn a_subscription_keeps_its_place_through_kill_9() {
    let mut parkes = Parkes::start();
    parkes.produce_lines("t", "one\n");
    parkes.produce_lines("t", "two\n");
    assert_eq!(parkes.consume_lines("t", "s", 1), "one\n");
    parkes.kill();
    parkes.restart();
    assert_eq!(parkes.consume_lines("t", "s", 1), "two\n");
}
