//! `parkes functions`.

use serde_json::json;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn functions_state_and_stops_survive_a_kill() {
    let mut parkes = Parkes::start();
    create_python(&parkes, "py", "sdk.ReadModifyWrite", "--compression-type ZLIB");
    create(&parkes, "idle", "--builtin identity", &[]);
    functions(&parkes, "stop idle", &[]).success();
    functions(&parkes, "stop idle", &[]).failure(1, "Operation not permitted");
    functions(&parkes, "update idle --parallelism 2", &[]).success();
    assert_eq!(trigger(&parkes, "py", "x").success(), "1\n");
    await_backlog(&parkes, "py", 0).await;
    // A durable write of the broker's carries the ack with it.
    send(&client(&parkes), "idle-in", ["waiting"]).await;
    let before = parkes.json(&["functions", "get", "py"]);

    parkes.kill();
    parkes.restart();
    assert_eq!(parkes.json(&["functions", "get", "py"]), before);
    assert_eq!(before["producerConfig"]["compressionType"], "ZLIB");
    assert_eq!(trigger(&parkes, "py", "x").success(), "2\n");
    assert_eq!(parkes.json(&["functions", "status", "idle"])["health"], "stopped");
    functions(&parkes, "start idle --instance-id 1", &[]).success();
    assert_eq!(receive_texts(&subscribe(&client(&parkes), "idle-out").await, 1).await, ["waiting"]);
    assert_eq!(parkes.json(&["functions", "status", "idle"])["numRunning"], 1);

    functions(&parkes, "delete py", &[]).success();
    functions(&parkes, "get py", &[]).failure(1, "does not exist");
    assert_eq!(admin(&parkes, Method::GET, "py-in/subscriptions", None).await, json!([]));
    assert_eq!(parkes.json(&["functions", "list"]), json!(["idle"]));
}

#[test]
fn an_update_with_bad_code_is_refused_and_good_code_takes_over() {
    let parkes = Parkes::start();
    create_python(&parkes, "f", "echo", "");
    functions(&parkes, "update f --parallelism 1", &[]).failure(1, "Update contains no change");
    functions(&parkes, "update f --py", &[&python_file("native.py")]).failure(1, "No module named 'echo'");
    assert_eq!(trigger(&parkes, "f", "x").success(), "x\n");
    functions(&parkes, "update f --classname native --py", &[&python_file("native.py")]).success();
    assert_eq!(trigger(&parkes, "f", "x").success(), "str:x\n");
}

#[test]
fn a_yaml_file_is_read_as_people_save_it_and_flags_win() {
    let parkes = Parkes::start();
    let yaml = "\u{feff}# Mine\r\nname: f\r\nbuiltin: identity\r\n\r\ninputs:\r\n  - in\r\nparallelism: '3'\r\n\
        subName: '7'\r\nretainOrdering: 'True'\r\n\
        processingGuarantees: atmost_once\r\n";
    let file = parkes.write("f.yaml", yaml).display().to_string();
    functions(&parkes, "create --parallelism 2 --function-config-file", &[&file]).success();
    let config = parkes.json(&["functions", "get", "--name", "f"]);
    assert_eq!((&config["parallelism"], &config["processingGuarantees"]), (&json!(2), &json!("ATMOST_ONCE")));
    assert_eq!((&config["subName"], &config["retainOrdering"]), (&json!("7"), &json!(true)));

    for (yaml, cause) in [
        ("name: a\nname: b\n", "duplicate"),
        ("imputs: [a]\n", "imputs"),
        ("- a\n", "must be a map"),
        ("inputs:\n\t- a\n", "line 2 is indented with a tab"),
        ("name:\u{a0}a\noutput: b\n", "line 1 has a no-break space"),
        ("```yaml\nname: a\n```\n", "line 1 is a Markdown fence"),
    ] {
        parkes.write("f.yaml", yaml);
        functions(&parkes, "create --function-config-file", &[&file]).failure(1, cause).failure(1, "f.yaml");
    }
    functions(&parkes, "create --name g --inputs a --builtin nope", &[]).failure(1, "there are add-bonus");
    functions(&parkes, "create --name f --inputs a --builtin identity", &[]).failure(1, "already exists");
}

#[test]
fn a_function_and_its_inputs_need_namespaces_that_exist() {
    let parkes = Parkes::start();
    let attempt = |words: &str| functions(&parkes, &format!("create --builtin identity {words}"), &[]);
    attempt("g --inputs no/where/a").failure(1, "no/where");
    attempt("public/nowhere/g --inputs a").failure(1, "the namespace public/nowhere does not exist");
    attempt("../../g --inputs a").failure(1, "the namespace ../.. does not exist");
    attempt(".. --inputs a").failure(2, "cannot name a function");
    assert_eq!(parkes.json(&["functions", "list", "--all"]), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn skip_to_latest_drops_the_backlog_at_each_start_and_nothing_after_it() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    partition(&parkes, "f-in", 2).await;
    let outputs = subscribe(&client, "f-out").await;
    send(&client, "f-in", ["old"]).await;
    create_python(&parkes, "f", "echo", "--skip-to-latest --subs-position Earliest --parallelism 3");
    for round in ["first", "second"] {
        send(&client, "f-in", [round]).await;
        assert_eq!(receive_texts(&outputs, 1).await, [round]);
        functions(&parkes, "stop f", &[]).success();
        send(&client, "f-in", ["old"]).await;
        functions(&parkes, "start f", &[]).success();
    }
    await_running(&parkes, "f").await;
    let counters = await_status(&parkes, "f", |_| true).await.counters;
    assert_eq!((counters.processed, counters.system_errors), (2, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_package_is_fetched_from_an_http_url() {
    let parkes = Parkes::start();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = format!("http://{}", listener.local_addr().unwrap());
    let code = async || std::fs::read(python_file("echo.py")).unwrap();
    let files = axum::Router::new().route("/echo.py", axum::routing::get(code));
    let server = tokio::spawn(axum::serve(listener, files).into_future());
    let attempt = |name: &str, path: &str| {
        let words = format!("create {name} --inputs in --output out --classname echo --py {site}/{path}");
        functions(&parkes, &words, &[])
    };
    attempt("f", "absent.py").failure(1, "404");
    attempt("f", "echo.py?version=2").success();
    assert_eq!(trigger(&parkes, "f", "x").success(), "x\n");
    server.abort();
    server.await.unwrap_err();
    attempt("g", "echo.py").failure(1, "Connection refused");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_built_in_chain_makes_a_leaderboard_from_a_pattern() {
    let parkes = Parkes::start();
    let client = client(&parkes);
    let top = subscribe(&client, "top").await;
    for topic in ["game-1", "game-2"] {
        client.producer(topic).create().await.unwrap();
    }
    for words in [
        r#"--builtin check-score --topics-pattern game-.* --output checked --user-config {"maxScore":100}"#,
        r#"--builtin add-bonus --inputs checked --output points --user-config {"multiplier":2}"#,
        "--builtin leaderboard --inputs points --output standings --processing-guarantees EFFECTIVELY_ONCE",
        "--builtin top-players --inputs standings --output top",
    ] {
        functions(&parkes, &format!("create {words}"), &[]).success();
    }
    send(&client, "game-1", [json!({"player": "ada", "score": 5}), json!({"player": "cheat", "score": 999})]).await;
    send(&client, "game-2", [json!({"player": "bob", "score": 7})]).await;
    let table: Value = serde_json::from_str(&receive_texts(&top, 2).await[1]).unwrap();
    assert_eq!(table, json!([{"player": "bob", "total": 14}, {"player": "ada", "total": 10}]));

    let cycle = functions(&parkes, "create --name back --builtin identity --inputs top --output game-3", &[]);
    assert!(
        cycle.stderr.contains("back -> check-score -> add-bonus -> leaderboard -> top-players -> back"),
        "{cycle:?}"
    );
}
