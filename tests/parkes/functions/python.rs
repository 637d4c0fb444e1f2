//! Python functions.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_native_function_gets_guessed_types_and_may_print() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create_python(&parkes, "f", "native", "");
    let inputs = ["007", "1.5", "j", "nothing", "infamy", "é", " -1_0\n", "٤٢", "-Infinity", "(1E3+2J)", "tiny", ""];
    let inputs = inputs.map(str::as_bytes).into_iter().chain([&b"7\xff"[..], b"\xed\xa0\x80"]);
    let messages = inputs.map(|payload| Outgoing::new(payload).key("k").properties(&[("colour", "red")]));
    send_messages(&client, "f-in", messages).await;

    let expected = r"int:7 float:1.5 complex:1j str:infamy str:é int:-10 int:42 float:-inf complex:(1000+2j) str:tiny"
        .split(' ')
        .chain(["str:", r"bytes:b'7\xff'", r"bytes:b'\xed\xa0\x80'"]);
    let outputs = receive(&subscribe(&client, "f-out").await, 13).await;
    assert_eq!(outputs.iter().map(text).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    assert_eq!((outputs[0].key(), outputs[0].property("colour")), (Some("k"), Some("red")));
    assert_eq!(outputs[0].property("__pfn_input_topic__"), Some("persistent://public/default/f-in"));
    await_backlog(&parkes, "f", 0).await;
    eventually("the prints are logged", || {
        functions(&parkes, "logs f", &[]).success().contains("printed é").then_some(())
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn an_sdk_function_has_its_context_with_or_without_pulsar_client() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let (side, log) = (subscribe(&client, "side").await, subscribe(&client, "log").await);
    // With -S, Python sees no installed packages.
    for (name, flags) in [("with", "-B"), ("without", "-S")] {
        let options = r#"--log-topic log --user-config {"greeting":"hi"} --secrets {"password":"hunter2"}"#;
        create_python(&parkes, name, "sdk.Describe", &format!("{options} --runtime-flags {flags}"));
        let message = Outgoing { event_time: Some(42), ..Outgoing::new(b"hello").key("k").properties(&[("p", "q")]) };
        send_messages(&client, &format!("{name}-in"), [message]).await;

        let output = receive(&subscribe(&client, &format!("{name}-out")).await, 1).await;
        let expected = json!({
            "key": "k", "properties": {"p": "q"}, "eventTime": 42, "entry": 0, "function": name, "greeting": "hi",
            "topic": format!("persistent://public/default/{name}-in"), "secretLength": 7, "last": "hello",
        });
        assert_eq!(serde_json::from_slice::<Value>(output[0].payload()).unwrap(), expected);
        let published = &receive(&side, 1).await[0];
        assert_eq!(
            (&*text(published), published.key(), published.property("a")),
            ("HELLO", Some("side-key"), Some("b"))
        );
        let line = &receive(&log, 1).await[0];
        assert_eq!((&*text(line), line.property("loglevel")), ("saw hello with ********", Some("WARN")));
    }
    let metrics = &parkes.json(&["functions", "stats", "with", "--instance-id", "0"])["userMetrics"];
    assert_eq!(metrics["user_metric_length_sum"], 5.0);
    assert!(
        functions(&parkes, "graph", &[])
            .success()
            .contains("with-in -> [with] -> with-out, side (published), log (log)")
    );

    trigger(&parkes, "with", "unsupported").failure(1, "Context.get_pulsar_client is not supported");
    assert_eq!(state(&parkes, "with", "last")["stringValue"], "hello");
    for command in ["get with", "status with", "logs with"] {
        assert!(!functions(&parkes, command, &[]).success().contains("hunter2"), "{command}");
    }
    assert!(!parkes.run(&["history", "-o", "json"]).success().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_raise_crash_or_time_out_become_dead_letters_and_the_rest_pass_once() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    create_python(&parkes, "f", "native", "--max-message-retries 0 --timeout-ms 1500");
    send(&client, "f-in", ["a", "raise", "b", "crash", "c", "hang", "d"]).await;

    let letters = receive(&subscribe(&client, "f-in-public-default-f-DLQ").await, 3).await;
    assert_eq!(letters.iter().map(text).collect::<Vec<_>>(), ["raise", "crash", "hang"]);
    for (letter, cause) in letters.iter().zip(["ValueError: no such luck", "exit status: 3", "timeoutMs"]) {
        assert!(letter.property("FAILURE").unwrap().contains(cause), "{:?}", letter.property("FAILURE"));
    }
    assert_eq!(receive_texts(&subscribe(&client, "f-out").await, 4).await, ["str:a", "str:b", "str:c", "str:d"]);
    await_backlog(&parkes, "f", 0).await;
    let status = &parkes.json(&["functions", "status", "f"])["instances"][0]["status"];
    let trace = status["latestUserExceptions"][0]["exceptionString"].as_str().unwrap();
    assert!(trace.contains("native.py") && !trace.contains("parkes_host"), "{trace}");
    assert!(status["numRestarts"].as_u64() >= Some(2), "{status}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_call_is_shown_with_its_message_and_dies_with_parkes() {
    let mut parkes = Parkes::start();
    create_python(&parkes, "f", "native", "");
    let host = trigger(&parkes, "f", "pid").success().replace("int:", "");
    send_messages(&client(&parkes), "f-in", [Outgoing::new(b"fine"), Outgoing::new(b"hang").key("culprit")]).await;

    let status =
        await_status(&parkes, "f", |it| it.instances[0].stuck.as_ref().is_some_and(|it| it.key.is_some())).await;
    let stuck = status.instances[0].stuck.as_ref().unwrap();
    assert_eq!((status.health, stuck.key.as_deref()), (Health::Stuck, Some("culprit")));
    assert!(stuck.stack.contains("time.sleep(3600)"), "{}", stuck.stack);

    parkes.kill();
    eventually("the host is gone", || {
        let state = Outcome::of(std::process::Command::new("ps").args(["-o", "stat=", "-p", host.trim()]), b"").stdout;
        (state.is_empty() || state.trim().starts_with('Z')).then_some(())
    });
}

pub fn write_zip(path: &Path, files: &[(&str, &[u8])]) -> String {
    let mut zip = zip::ZipWriter::new(File::create(path).unwrap());
    for (name, content) in files {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap();
    path.display().to_string()
}

#[test]
fn zips_and_wheels_are_unpacked_with_their_dependencies() {
    let parkes = Parkes::start();
    let module = b"def process(input):\n    return input[::-1]\n";
    let wheel = write_zip(
        &parkes.scratch().join("lib-1-py3-none-any.whl"),
        &[("lib/__init__.py", b""), ("lib/flip.py", module)],
    );
    let files = [
        ("app/src/main.py", &b"from lib.flip import process"[..]),
        ("app/src/serde.py", b"# The package's own, which must not displace the default SerDe."),
        ("app/deps/lib.whl", &std::fs::read(&wheel).unwrap()),
    ];
    let zip = write_zip(&parkes.scratch().join("app.zip"), &files);
    for (name, file, class) in [("wheel", wheel, "lib.flip"), ("zip", zip, "main")] {
        create(&parkes, name, "", &["--py", &file, "--classname", class]);
        assert_eq!(trigger(&parkes, name, "abc").success(), "cba\n");
    }
}

/// A wheel that pip can install, with the module `lib`.
pub fn write_wheel(parkes: &Parkes) -> String {
    write_zip(
        &parkes.scratch().join("lib-1-py3-none-any.whl"),
        &[
            ("lib.py", b"def process(input):\n    return input[::-1]\n"),
            ("lib-1.dist-info/METADATA", b"Metadata-Version: 2.1\nName: lib\nVersion: 1\n"),
            ("lib-1.dist-info/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("lib-1.dist-info/RECORD", b""),
        ],
    )
}

/// A package whose module `main` needs `lib`. pip is told to use no index.
pub fn write_app(parkes: &Parkes, requirement: &str) -> String {
    let requirements = format!("--no-index\n{requirement}\n");
    let files =
        [("app/src/main.py", &b"from lib import process"[..]), ("app/requirements.txt", requirements.as_bytes())];
    write_zip(&parkes.scratch().join("app.zip"), &files)
}

#[test]
fn requirements_are_installed_only_if_the_worker_allows_it() {
    let mut parkes = Parkes::start();
    let wheel = write_wheel(&parkes);
    let attempt = |parkes: &Parkes, requirement: &str| {
        let zip = write_app(parkes, requirement);
        functions(parkes, "create --name f --inputs in --output out --classname main --py", &[&zip])
    };
    attempt(&parkes, &wheel).failure(1, "No module named 'lib'");
    parkes.write("conf/functions_worker.yml", "installUserCodeDependencies: true\n");
    parkes.restart();
    attempt(&parkes, "lib==2").failure(1, "could not install the package's dependencies");
    attempt(&parkes, &wheel).success();
    assert_eq!(trigger(&parkes, "f", "abc").success(), "cba\n");
}

#[test]
fn a_host_does_not_inherit_the_variables_of_parkes() {
    let parkes = Parkes::start();
    let code = "import os\nraise ImportError(sorted(name for name in os.environ if name.endswith('_CANARY')))";
    let mut run = parkes.command(&["functions", "localrun", "--inputs", "in", "--classname", "spy", "--py"]);
    run.arg(parkes.write("spy.py", code)).env("PARKES_CANARY", "1").env("OTHER_CANARY", "1");
    Outcome::of(&mut run, b"").failure(1, "['OTHER_CANARY']");
}

#[tokio::test(flavor = "multi_thread")]
async fn serdes_and_schemas_are_applied() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let serdes = r#"--custom-serde-inputs {"s-in":"sdk.Reversed"} --output-serde-classname sdk.Reversed"#;
    create_python(&parkes, "s", "sdk.AcksLater", serdes);
    assert_eq!(trigger(&parkes, "s", "abc").success(), "CBA\n");

    // JSON to Avro, and back.
    let types = "--input-type-class-name typed.Score --output-type-class-name typed.Score";
    create_python(
        &parkes,
        "a",
        "typed",
        &format!(r#"{types} --custom-schema-inputs {{"a-in":"json"}} --schema-type avro"#),
    );
    let back = format!(
        r#"create --name b --output b-out {types} --custom-schema-inputs {{"a-out":"avro"}} --schema-type json"#
    );
    functions(&parkes, &back, &["--py", &python_file("typed.py"), "--classname", "typed"]).success();
    send(&client, "a-in", [json!({"player": "ada", "score": 3})]).await;
    let output = receive(&subscribe(&client, "b-out").await, 1).await;
    assert_eq!(serde_json::from_slice::<Value>(output[0].payload()).unwrap(), json!({"player": "ada", "score": 12}));
    assert_eq!(client.schema("a-out", None).await.unwrap().unwrap().r#type(), parkes::wire::proto::schema::Type::Avro);
}

#[test]
fn code_that_cannot_load_is_refused_and_leaves_nothing_behind() {
    let parkes = Parkes::start();
    let attempt = |name: &str, content: &str, class: &str| {
        let file = parkes.scratch().join(name);
        std::fs::write(&file, content).unwrap();
        functions(&parkes, "create --name f --inputs in", &["--py", file.to_str().unwrap(), "--classname", class])
    };
    attempt("f.py", "def process(:", "f").failure(1, "SyntaxError");
    attempt("f.py", "import absent_module", "f").failure(1, "No module named 'absent_module'");
    attempt("f.py", "x = 1", "f").failure(1, "has no process()");
    attempt("f.py", "x = 1", "f.Missing").failure(1, "Missing");
    attempt("f.zip", "not a zip", "f").failure(1, "cannot unpack f.zip");
    attempt("f.txt", "", "f").failure(1, "use .py, .zip, .whl");
    assert_eq!(parkes.json(&["functions", "list"]), json!([]));
    await_packages(&parkes, 0);
}

/// Until its cache is over 32 MiB the host answers from it, and so returns the very same object each time.
#[test]
fn a_hosts_state_cache_is_bounded() {
    let parkes = Parkes::start();
    create_python(&parkes, "f", "sdk.Hoards", "");
    assert_eq!(trigger(&parkes, "f", "1").success(), "cached\n");
    assert_eq!(trigger(&parkes, "f", "9").success(), "cached\n");
    assert_eq!(trigger(&parkes, "f", "0").success(), "read again\n");
}
