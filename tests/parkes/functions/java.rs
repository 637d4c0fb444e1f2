//! Java functions, built against Pulsar's own API.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::json;

use super::python::write_zip;
use super::*;

/// The fixtures and the example, in one jar.
pub static JAR: LazyLock<String> = LazyLock::new(|| {
    // The first Java function fetches the API, even one that is then refused.
    let parkes = Parkes::start();
    share_hosts(&parkes);
    let jar = write_zip(&parkes.scratch().join("empty.jar"), &[("README", b"")]);
    functions(&parkes, "create --name f --inputs in --classname a.B --jar", &[&jar]).failure(1, "has no class a.B");
    let hosts = fs::read_dir(shared_folder().join("hosts")).unwrap();
    let libraries = hosts.map(|entry| entry.unwrap().path().join("lib")).find(|folder| folder.exists()).unwrap();

    let (classes, jar) = (parkes.scratch().join("classes"), shared_folder().join("fixtures.jar"));
    let sources = [
        "tests/parkes/functions/java/Fixtures.java",
        "examples/leaderboard/java/src/main/java/example/Leaderboard.java",
    ];
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp"]).arg(libraries.join("*")).arg("-d").arg(&classes);
    Outcome::of(javac.args(sources.map(repository)), b"").success();
    Outcome::of(Command::new("jar").arg("cf").arg(&jar).arg("-C").arg(classes).arg("."), b"").success();
    jar.display().to_string()
});

fn shared_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("java-functions")
}

/// All tests share one copy of the host and its libraries.
pub fn share_hosts(parkes: &Parkes) {
    fs::create_dir_all(shared_folder().join("hosts")).unwrap();
    std::os::unix::fs::symlink(shared_folder().join("hosts"), parkes.data_dir().join("functions/hosts")).unwrap();
}

pub fn start() -> Parkes {
    LazyLock::force(&JAR);
    let parkes = Parkes::start();
    share_hosts(&parkes);
    parkes
}

/// Tests end before the optimising compiler would pay for itself.
pub const QUICK_START: &str = "--runtime-flags -XX:TieredStopAtLevel=1";

#[track_caller]
fn create_java(parkes: &Parkes, name: &str, class: &str, words: &str) {
    create(parkes, name, &format!("{QUICK_START} {words} --classname fixtures.Fixtures${class}"), &["--jar", &JAR]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_function_runs_from_a_nar_and_reports_its_stack_trace() {
    let parkes = start();
    let files = [
        ("META-INF/bundled-dependencies/fixtures.jar", &fs::read(&*JAR).unwrap()[..]),
        ("META-INF/services/pulsar-io.yaml", b"name: exclaim\nfunctionClass: fixtures.Fixtures$Exclaim\n"),
    ];
    create(&parkes, "f", QUICK_START, &["--jar", &write_zip(&parkes.scratch().join("f.nar"), &files)]);
    assert_eq!(trigger(&parkes, "f", "héllo").success(), "héllo!\n");
    trigger(&parkes, "f", "raise").failure(1, "at fixtures.Fixtures$Exclaim.apply");
    let schema = client(&parkes).schema("f-out", None).await.unwrap().unwrap();
    assert_eq!(schema.r#type(), parkes::wire::proto::schema::Type::String);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_sdk_function_has_its_context() {
    let parkes = start();
    let client = client(&parkes);
    create_java(&parkes, "f", "Stateful", r#"--log-topic log --secrets {"password":"abc"}"#);
    send(&client, "f-in", ["one", "two"]).await;
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 2).await, ["abc first", "abc one"]);
    assert_eq!(receive(&subscribe(&client, "side").await, 2).await[1].key(), Some("side-key"));
    assert_eq!(receive_texts(&subscribe(&client, "log").await, 2).await, ["saw one", "saw two"]);
    trigger(&parkes, "f", "unsupported").failure(1, "Context.getPulsarClient is not supported");
    assert_eq!(
        (&state(&parkes, "f", "last")["stringValue"], &state(&parkes, "f", "starts")["numberValue"]),
        (&json!("two"), &json!(1))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn json_and_avro_types_follow_the_config_and_the_topic() {
    let parkes = start();
    let client = client(&parkes);
    create_java(&parkes, "a", "Twice", "--schema-type avro");
    await_running(&parkes, "a").await;
    send(&client, "a-in", [json!({"player": "ada", "score": 3})]).await;
    // Avro: the second branch of a union, a string of three bytes, and 6.
    assert_eq!(receive(&subscribe(&client, "a-out").await, 1).await[0].payload(), b"\x02\x06ada\x0c");

    let words = format!("create --name b --inputs a-out --output b-out --subs-position Earliest {QUICK_START}");
    functions(&parkes, &words, &["--classname", "fixtures.Fixtures$Twice", "--jar", &JAR]).success();
    assert_eq!(receive_texts(&subscribe(&client, "b-out").await, 1).await, [r#"{"player":"ada","score":12}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manual_function_keeps_what_it_does_not_ack() {
    let parkes = start();
    let client = client(&parkes);
    create_java(&parkes, "f", "AcksSome", "--processing-guarantees MANUAL");
    for text in ["one", "keep", "two"] {
        send(&client, "f-in", [text]).await;
    }
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 3).await, ["one", "keep", "two"]);
    await_backlog(&parkes, "f", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn at_most_once_acks_before_a_call_that_hangs_and_the_call_is_shown() {
    let parkes = start();
    create_java(&parkes, "f", "Exclaim", "--processing-guarantees ATMOST_ONCE");
    send_messages(&client(&parkes), "f-in", [Outgoing::new(b"fine"), Outgoing::new(b"hang").key("culprit")]).await;
    let is_found = |it: &FunctionStatus| it.instances[0].stuck.as_ref().is_some_and(|it| it.stack.contains("park"));
    let stuck = await_status(&parkes, "f", is_found).await.instances.remove(0).stuck.unwrap();
    assert!(stuck.key.as_deref() == Some("culprit") && stuck.stack.contains("Exclaim.apply"), "{stuck:?}");
    await_backlog(&parkes, "f", 0).await;
}

/// Seven values fit in the cache and nine do not, so the host holds less after the nine.
#[test]
fn a_hosts_state_cache_is_bounded() {
    let parkes = start();
    create_java(&parkes, "f", "Hoards", "");
    let held = ["9", "7", "0"].map(|values| trigger(&parkes, "f", values).success().trim().parse::<u32>().unwrap());
    assert!(held[1] + 20 < held[2], "{held:?}");
}

#[test]
fn pulsars_admin_client_manages_a_function() {
    let parkes = Parkes::start();
    let jars = Outcome::of(&mut Command::new(repository("tests/pulsar/jars")), b"").success();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{}/*", jars.trim())]).current_dir(parkes.scratch());
    java.arg(repository("tests/parkes/functions/java/Admin.java"));
    let printed = Outcome::of(java.args([&parkes.http_url, &parkes.token(), &python_file("echo.py")]), b"").success();
    let shown: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("> ")).collect();
    let expected = "list [f], trigger hello, instances 2, processed 1, state v, running false, received 0, deleted 404";
    assert_eq!(shown.join(", "), expected);
    assert_eq!(fs::read(parkes.scratch().join("downloaded.py")).unwrap(), fs::read(python_file("echo.py")).unwrap());
}

fn web() -> reqwest::Client {
    parkes::http::web_client(&Default::default()).unwrap().no_proxy().build().unwrap()
}

/// A payload, a key, and the properties.
type Seen = (String, Option<String>, BTreeMap<String, String>);

/// Puts a few messages through `class`, at the worker behind `http_url`.
async fn outputs_of(class: &str, client: &Client, http_url: &str, token: &str) -> Vec<Seen> {
    let name = class.to_lowercase();
    let (input, output) = (format!("{name}-in"), format!("{name}-out"));
    let config = json!({
        "className": format!("fixtures.Fixtures${class}"), "jar": "fixtures.jar", "inputs": [input], "output": output,
        "subscriptionPosition": "Earliest", "userConfig": {"number": 7},
        "tenant": "public", "namespace": "default", "name": name,
    });
    let form = super::rest::form(&config, Some(("fixtures.jar", fs::read(&*JAR).unwrap())));
    let request = web().post(format!("{http_url}/admin/v3/functions/public/default/{name}"));
    let response = request.bearer_auth(token).multipart(form).send().await.unwrap();
    assert!(response.status().is_success(), "{}", response.text().await.unwrap());

    let plain = Outgoing::new("naïve".as_bytes());
    let rich = Outgoing { event_time: Some(42), ..Outgoing::new(b"b").key("k").properties(&[("colour", "red")]) };
    let chained = Outgoing::new(b"").properties(&[("__pfn_input_topic__", "elsewhere"), ("x", "")]);
    // A subscription on an empty topic registers the function's schema, and these would make it too late.
    eventually_async("the function has subscribed", async || {
        let names = web().get(format!("{http_url}/admin/v2/persistent/public/default/{input}/subscriptions"));
        names.send().await.unwrap().json::<Value>().await.unwrap().get(0).map(drop)
    })
    .await;
    send_messages(client, &input, [plain, rich, chained]).await;
    let mut seen: Vec<Seen> = Vec::new();
    for message in receive(&subscribe(client, &output).await, 3).await {
        // Ids differ between brokers.
        let value = |name, value: &str| if name == "__pfn_input_msg_id__" { String::new() } else { value.into() };
        // Pulsar may write a name twice, and its clients then keep the last.
        let properties: BTreeMap<_, _> =
            message.properties().map(|(name, text)| (name.to_owned(), value(name, text))).collect();
        assert_eq!(message.event_time(), None);
        seen.push((text(&message), message.key().map(String::from), properties));
    }
    seen.sort();
    seen
}

#[tokio::test(flavor = "multi_thread")]
async fn a_returned_record_sets_the_key_and_the_properties() {
    let parkes = start();
    let seen = outputs_of("Rekey", &client(&parkes), &parkes.http_url, &parkes.token()).await;
    let properties =
        [("__pfn_input_msg_id__", ""), ("__pfn_input_topic__", "persistent://public/default/rekey-in"), ("by", "7.0")];
    let properties = properties.map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(seen[1], ("bred42".into(), Some("re-k".into()), properties.into()));
}

struct Pulsar(Child);

impl Drop for Pulsar {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "runs Apache Pulsar"]
async fn stateless_functions_give_the_same_outputs_on_apache_pulsar() {
    let parkes = start();
    let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, http_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let mut run = Command::new(repository("tests/pulsar/run"));
    run.arg(parkes.scratch().join("pulsar"))
        .args([format!("brokerServicePort={port}"), format!("webServicePort={http_port}")]);
    let _pulsar = Pulsar(run.env("FUNCTIONS", "1").stdout(Stdio::null()).spawn().unwrap());
    let http_url = format!("http://127.0.0.1:{http_port}");
    let http = web();
    for path in ["namespaces/public/default", "worker/cluster/leader/ready"] {
        let is_ready =
            async || http.get(format!("{http_url}/admin/v2/{path}")).send().await.ok()?.error_for_status().ok();
        eventually_async("Pulsar is ready", is_ready).await;
    }
    let pulsar = Client::new(&format!("pulsar://127.0.0.1:{port}")).unwrap();
    for class in ["Echo", "Exclaim", "Later", "Rekey"] {
        let ours = outputs_of(class, &client(&parkes), &parkes.http_url, &parkes.token()).await;
        assert_eq!(ours, outputs_of(class, &pulsar, &http_url, "none").await, "{class}");
    }
}
