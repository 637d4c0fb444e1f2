//! `parkes doctor`, on faults that the official Python client really has.

use std::collections::BTreeSet;

use super::terminal::Terminal;
use super::{Script, python_file};
use crate::support::{Parkes, eventually};

const FAULTS: [&str; 7] =
    ["no_consumer", "no_permits", "unacked_limit", "ack_hole", "key_blocked", "redelivery_loop", "not_acking"];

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
fn an_entry_whose_key_is_gone_is_named_and_the_console_leads_to_it() {
    let mut parkes = Parkes::stopped();
    parkes.write("keys", "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=\n");
    parkes.write("conf/broker.conf", "brokerEntryPayloadProcessors=aes-256-gcm\npayloadEncryptionKeyFile=keys\n");
    parkes.serve(&[]);
    drop(Script::start("faults.py", &[&parkes.service_url, "no_consumer"]));
    parkes.write("conf/broker.conf", "");
    parkes.restart();
    let _reader = Script::start("faults.py", &[&parkes.service_url, "waiting"]);
    let mut console = Terminal::open(&parkes, &[]);
    console.expect("▌▲ unreadable_entry").press("enter").expect("1 unreadable").expect("payloadEncryptionKeyFile");
}

#[test]
fn a_failing_function_hides_no_finding_of_a_namesake_of_its_subscription() {
    let parkes = Parkes::start();
    let code = python_file("broken.py");
    let create = ["functions", "create", "--name", "f", "--inputs", "in", "--retain-ordering", "--subs-name", "s"];
    parkes.run(&[&create[..], &["--py", code.to_str().unwrap(), "--classname", "broken"]].concat()).success();
    parkes.run_with_input(&["produce", "in"], b"boom\n").success();
    let _clients = Script::start("faults.py", &[&parkes.service_url, "no_consumer"]);
    eventually("doctor has found both", || {
        let text = parkes.run(&["doctor"]).stdout;
        super::terminal::pause(0.5);
        (text.contains("function_failing at function f") && text.contains("at no_consumer › s")).then_some(())
    });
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
