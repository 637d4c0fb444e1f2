//! `parkes doctor`, on faults that the official Python client really has.

use std::collections::BTreeSet;

use super::{Script, python_file};
use crate::support::{Parkes, eventually};

const FAULTS: [&str; 6] = ["no_consumer", "no_permits", "unacked_limit", "ack_hole", "key_blocked", "redelivery_loop"];

#[test]
fn each_fault_is_named_and_the_healthy_subscription_is_not() {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", "maxUnackedMessagesPerConsumer=100\n");
    parkes.serve(&[]);
    assert_eq!(parkes.run(&["doctor"]).success(), "Nothing needs attention.\n");

    let code = python_file("broken.py");
    for (name, input) in [("function_failing", "boom\n"), ("function_stuck", "hang\n")] {
        let create = ["functions", "create", "--name", name, "--inputs", name, "--retain-ordering"];
        parkes.run(&[&create[..], &["--py", code.to_str().unwrap(), "--classname", "broken"]].concat()).success();
        parkes.run_with_input(&["produce", name, "--url", &parkes.service_url], input.as_bytes()).success();
    }
    let _clients = Script::start("faults.py", &[&[&parkes.service_url, "healthy"], &FAULTS[..]].concat());

    // Each fault is on a topic that is named after its code.
    let expected: BTreeSet<_> =
        FAULTS.into_iter().chain(["function_failing", "function_stuck"]).map(String::from).collect();
    let findings = eventually("doctor has found every fault", || {
        let report: serde_json::Value = serde_json::from_str(&parkes.run(&["doctor", "-o", "json"]).stdout).unwrap();
        let findings = report["findings"].as_array().unwrap().clone();
        let codes: BTreeSet<_> = findings.iter().map(|it| it["code"].as_str().unwrap().to_owned()).collect();
        super::terminal::pause(0.5);
        codes.is_superset(&expected).then_some(findings)
    });
    for finding in findings.iter().filter(|finding| finding["code"] != "slow_syncs") {
        let code = finding["code"].as_str().unwrap();
        assert_eq!(finding["topic"], format!("persistent://public/default/{code}"), "{finding:#}");
        if FAULTS[1..].contains(&code) {
            assert_eq!(
                (&finding["subscription"], &finding["consumer"]),
                (&"s".into(), &"culprit".into()),
                "{finding:#}"
            );
        }
    }
    let text = parkes.run(&["doctor"]).failure(3, "").stdout;
    assert!(text.contains("blocks key \"held\"") && text.contains("ValueError: no such account"), "{text}");
}

#[test]
fn a_function_behind_the_defaults_is_a_finding_until_the_rollout() {
    let parkes = Parkes::start();
    parkes
        .run(&["functions", "create", "--name", "copy", "--builtin", "identity", "--inputs", "in", "--output", "out"])
        .success();
    parkes.run(&["defaults", "set", "compressionType=ZSTD", "--yes"]).success();
    let text = parkes.run(&["doctor"]).failure(3, "").stdout;
    assert!(text.contains("function_behind at function copy") && text.contains("the default is now ZSTD"), "{text}");
    parkes.run(&["rollout", "--watch", "0s", "--yes"]).success();
    parkes.run(&["doctor"]).success();
}
