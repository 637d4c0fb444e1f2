//! Changing the cluster by keystrokes.

use parkes::wire::TopicName;
use reqwest::Method;
use serde_json::json;

use super::Script;
use super::terminal::Terminal;
use crate::support::Parkes;

#[test]
fn a_backlog_is_peeked_at_skipped_reset_cleared_and_deleted() {
    let parkes = Parkes::start();
    let _clients = Script::start("faults.py", &[&parkes.service_url, "no_consumer"]);
    let mut console = Terminal::open(&parkes, &[]);
    let backlog = |console: &mut Terminal, messages| {
        console.expect(&format!("Backlog       {messages} messages"));
    };
    backlog(console.press("7"), 20);

    console.press("K 3 enter").expect("oldest 3 unacked entries will be acked").press("K").expect("Cancelled");
    backlog(console.press("K 3 enter y"), 17);
    console.press("p").expect("message 3").press("right").expect("message 4").press("esc");
    console.press("r soon enter").expect("give earliest, latest");
    backlog(console.press("ctrl-u earliest enter y"), 20);
    backlog(console.press("C").expect("20 messages in 20 entries will never be").press("y"), 0);

    console.press("3").expect("default/no_consumer").press("P hello enter k1 enter").expect("Published as");
    console.expect("21 messages").press("p").expect("hello").expect_row(&["key", "k1"]).press("esc");
    console.press("U y").expect("Unloaded no_consumer");
    console.press("7 D").expect("Delete no_consumer › s?").press("y").expect("No subscriptions");
    console.press("3 D y").expect("No topics yet");
}

#[test]
fn a_function_is_triggered_scaled_stopped_started_and_deleted() {
    let parkes = Parkes::start();
    parkes
        .run(&["functions", "create", "--name", "copy", "--builtin", "identity", "--inputs", "in", "--output", "out"])
        .success();
    let mut console = Terminal::open(&parkes, &[]);
    console.press("4").expect_row(&["copy", "running"]).press("P ping enter").expect("It returned ping");
    console.press("n 3 enter").expect_row(&["copy", "running ×3"]);
    console.press("x").expect("Stop copy?").press("y").expect_row(&["copy", "stopped"]);
    console.press("P").expect("It is stopped. Start it first.");
    console.press("a").expect_row(&["copy", "running"]).press("r y").expect("Restarted copy");
    console.press("D y").expect("No functions yet");
}

#[test]
fn the_function_that_falls_behind_is_marked_as_the_bottleneck() {
    let parkes = Parkes::start();
    for (name, input, output) in [("first", "in", "between"), ("second", "between", "out")] {
        let create = ["functions", "create", "--name", name, "--builtin", "identity"];
        parkes.run(&[&create[..], &["--inputs", input, "--output", output]].concat()).success();
    }
    parkes.run(&["functions", "stop", "--name", "second"]).success();
    parkes.run_with_input(&["produce", "in"], "x\n".repeat(50).as_bytes()).success();
    let mut console = Terminal::open(&parkes, &[]);
    console.press("4").expect("bottleneck: second").expect_row(&["second", "stopped", "50"]);
    parkes.run(&["functions", "start", "--name", "second"]).success();
    console.expect("every function keeps up");
}

#[tokio::test]
async fn tenants_and_namespaces_sum_their_topics_and_lead_to_them() {
    let parkes = Parkes::start();
    for path in ["tenants/shop", "namespaces/shop/eu", "namespaces/shop/us", "namespaces/shop/idle", "tenants/shop-b"] {
        let body = if path.starts_with("tenants") { json!({"allowedClusters": ["standalone"]}) } else { json!({}) };
        let request = parkes.request(Method::PUT, &format!("/admin/v2/{path}")).bearer_auth(parkes.token());
        request.json(&body).send().await.unwrap().error_for_status().unwrap();
    }
    for (topic, backlog) in [("shop/eu/orders", 30), ("shop/eu/refunds", 7), ("shop/us/carts", 40), ("other", 1)] {
        let path = format!("/admin/v2/persistent/{}/subscription/s", topic.parse::<TopicName>().unwrap().path());
        parkes.request(Method::PUT, &path).send().await.unwrap().error_for_status().unwrap();
        parkes.run_with_input(&["produce", topic], "x\n".repeat(backlog).as_bytes()).success();
    }
    let mut console = Terminal::open(&parkes, &[]);
    console.press(": tenants space shop enter").expect_row(&["shop  ", " 3 ", " 77 "]).expect("40 on shop/us/carts");
    console.expect_row(&["shop/eu", " 2 ", " 37 "]).expect("shop/idle").expect("shop-b");
    console.press("down enter").expect("Namespaces › shop/eu").expect("shop/eu/refunds");
    assert!(!console.text().contains("carts") && !console.text().contains("other"), "{}", console.text());

    let listed = parkes.run(&["topics", "shop/eu"]).success();
    let names: Vec<_> = listed.lines().filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(names, ["TOPIC", "shop/eu/orders", "shop/eu/refunds"]);
    assert_eq!(parkes.json(&["subscriptions", "shop/us/carts"])[0]["backlog_messages"], 40);
}

#[test]
fn a_question_keeps_its_target_when_that_row_goes() {
    let parkes = Parkes::start();
    for topic in ["a", "b"] {
        parkes.run_with_input(&["produce", topic, "--url", &parkes.service_url], b"x\n").success();
    }
    let (mut first, mut second) = (Terminal::open(&parkes, &[]), Terminal::open(&parkes, &[]));
    first.press("3").expect("public/default/a").press("D").expect("Delete a?");
    second.press("3").expect("public/default/a").press("D y").expect("Deleted a");
    first.wait_until("no selection", |screen| !screen.contains("public/default/a")).press("y").expect("not found");
    first.press("D").expect("Nothing is selected").press("up").expect("public/default/b");
}

#[tokio::test]
async fn a_read_only_console_says_why_and_the_layer_below_refuses_too() {
    let parkes = Parkes::start();
    parkes.run_with_input(&["produce", "kept", "--url", &parkes.service_url], b"x\n").success();
    let mut console = Terminal::open(&parkes, &["--read-only"]);
    console.press("3").expect("public/default/kept").press("D").expect("This console is read-only");

    use parkes::control::{Cluster, ErrorKind, ReadOnly};
    let below = ReadOnly(parkes.control());
    assert_eq!(below.delete_topic("kept".parse().unwrap()).await.unwrap_err().kind, ErrorKind::Forbidden);
    assert_eq!(below.topics().await.unwrap().len(), 1);
}
