//! `parkes serve`: starting, stopping and who gets in.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use reqwest::Method;

use crate::support::{Outcome, Parkes};

const SERVE: [&str; 5] = ["serve", "--port", "0", "--http-port", "0"];
const DEFAULTS: &str = "/parkes/v1/changes/defaults";

async fn status(request: reqwest::RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

#[test]
fn the_first_start_prepares_a_private_folder_that_one_process_holds() {
    let mut parkes = Parkes::stopped();
    parkes.run(&["history"]).failure(1, "no Parkes is running");
    parkes.serve(&[]);
    assert!(parkes.service_url.starts_with("pulsar://127.0.0.1:") && parkes.http_url.starts_with("http://127.0.0.1:"));
    let mode = |name| fs::metadata(parkes.data_dir().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("."), mode("admin.token")), (0o700, 0o600));
    for name in ["conf/broker.conf", "conf/functions_worker.yml"] {
        let template = fs::read(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(fs::read(parkes.data_dir().join(name)).unwrap(), template);
    }
    parkes.run(&SERVE).failure(1, &format!("another Parkes (process {}", parkes.pid()));

    let token = parkes.token();
    parkes.kill();
    parkes.run(&["history"]).failure(1, "no Parkes is running");
    parkes.restart();
    assert_eq!(parkes.token(), token);
    parkes.stop();
    assert!(!parkes.log().contains("WARN"), "{}", parkes.log());
}

#[test]
fn what_cannot_start_says_why() {
    let parkes = Parkes::stopped();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    parkes.run(&["serve", "--port", "0", "--http-port", &port]).failure(1, "already in use").failure(1, "--http-port");
    parkes.run(&[&SERVE[..], &["--bind", "0.0.0.0"]].concat()).failure(1, "--allow-anonymous");
    parkes
        .run(&[&SERVE[..], &["--worker-conf", "missing.yml"]].concat())
        .failure(1, "missing.yml: No such file")
        .failure(1, "give --worker-conf");
    parkes.run(&["--port", "0", "serve"]).failure(2, "must come after `serve`");
    parkes.write("conf/functions_worker.yml", "workerId: a\nfunctionDefaults:\n  compressionType: GZIP\n");
    parkes.run(&SERVE).failure(1, "compressionType cannot be `GZIP`; allowed: NONE, LZ4, ZLIB, ZSTD, SNAPPY at line 3");
}

#[test]
fn the_bind_address_of_pulsars_stock_file_stays_on_loopback() {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", "bindAddress=0.0.0.0\n");
    parkes.serve(&[]);
    assert!(parkes.log().contains("listening on 127.0.0.1 instead"));
}

#[tokio::test]
async fn changes_need_the_token_and_web_pages_get_nothing() {
    let parkes = Parkes::start();
    let (token, call) = (parkes.token(), || parkes.request(Method::POST, DEFAULTS));
    assert_eq!(status(call()).await, 401);
    assert_eq!(status(call().bearer_auth(&token[1..])).await, 401);
    assert_eq!(status(call().bearer_auth(&token)).await, 200);
    assert_eq!(status(call().bearer_auth(&token).body(r#"{"surplus": 1}"#)).await, 400);
    assert_eq!(status(call().bearer_auth(&token).header("Origin", "http://page.example")).await, 403);
    assert_eq!(status(call().bearer_auth(&token).header("Host", "tunnel.example")).await, 200);

    for (header, value, expected) in [
        ("Host", "localhost:8080", 200),
        ("Host", "[::1]:8080", 200),
        ("Host", "page.example", 403),
        ("Host", "127.0.0.1.page.example", 403),
        ("Origin", &parkes.http_url, 200),
        ("Origin", "http://localhost:3000", 403),
        ("Origin", "null", 403),
    ] {
        assert_eq!(status(parkes.request(Method::GET, "/parkes/v1").header(header, value)).await, expected, "{value}");
    }
}

#[test]
fn the_folders_token_never_goes_to_an_admin_url() {
    let parkes = Parkes::start();
    parkes.run(&["history", "--admin-url", &parkes.http_url]).failure(1, "needs the admin token");
    let saved = parkes.write("copied.token", format!("\u{feff}{}\r\n", parkes.token()));
    parkes.run(&["--admin-url", &parkes.http_url, "history", "--token-file", saved.to_str().unwrap()]).success();
    parkes.run(&["history", "--admin-url", &parkes.service_url]).failure(2, "the HTTP port");
}

#[tokio::test]
async fn read_only_holds_in_the_client_and_in_the_service() {
    let set = ["defaults", "set", "compressionType=ZSTD", "--yes"];
    let mut parkes = Parkes::start();
    parkes.run(&[&set[..], &["--read-only"]].concat()).failure(1, "read-only");
    parkes.stop();
    parkes.serve(&["--read-only"]);
    parkes.run(&set).failure(1, "read-only");
    let delete = parkes.request(Method::DELETE, "/admin/v2/persistent/public/default/t");
    assert_eq!(status(delete.bearer_auth(parkes.token())).await, 403);
    assert_eq!(parkes.json(&["defaults", "show"])["compressionType"], "LZ4");
}

#[test]
fn bash_completes_commands_flags_and_the_values_of_settings() {
    let script = Parkes::stopped().run(&["completions", "bash"]).success();
    for (line, expected) in
        [("parkes roll", "rollout rollback"), ("parkes functions create --compression-type Z", "ZLIB ZSTD")]
    {
        let ask = format!(
            r#"COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _parkes parkes "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let completed = Outcome::of(&mut Command::new("bash"), format!("{script}\n{ask}").as_bytes()).success();
        assert_eq!(completed.trim(), expected);
    }
}
