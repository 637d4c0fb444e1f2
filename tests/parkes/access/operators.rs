//! The admin token and operator tokens.

use super::*;
use crate::support::eventually;

#[tokio::test]
async fn a_read_only_token_sees_everything_and_changes_nothing() {
    for conf in [String::new(), format!("{TOKENS}authorizationEnabled=true")] {
        let mut parkes = started(&conf);
        produce(client(&parkes, &parkes.token()), "t").await.unwrap();
        let [reader, admin] = ["--read-only", "--admin"].map(|kind| token(&parkes, "ana", &[kind]));
        let run = |parkes: &Parkes, token: &str, arguments: &[&str]| {
            let file = parkes.write("ana.token", token);
            parkes
                .run(&[&["--admin-url", &parkes.http_url, "--token-file", file.to_str().unwrap()], arguments].concat())
        };
        let set = ["defaults", "set", "compressionType=ZSTD", "--yes"];
        run(&parkes, &reader, &["defaults", "show"]).success();
        run(&parkes, &reader, &set).failure(1, "operator token is read-only");
        run(&parkes, &admin, &set).success();
        assert!(run(&parkes, &reader, &["history"]).success().contains("operator (ana)"));

        for (method, path, expected) in [
            (Method::GET, "/admin/v2/persistent/public/default/t/examinemessage", 200),
            (Method::POST, "/parkes/v1/traffic/books", 200),
            (Method::DELETE, "/admin/v2/persistent/public/default/t", 403),
            (Method::GET, "/admin/v2/persistent/public/default/new/partitions?checkAllowAutoCreation=true", 403),
            (Method::DELETE, "/admin/v3/functions/public/default/f", 403),
        ] {
            assert_eq!(status(parkes.request(method, path).bearer_auth(&reader)).await, expected, "{path}");
        }
        assert_eq!(produce(client(&parkes, &reader), "t").await.unwrap_err().code(), FORBIDDEN);
        assert_eq!(subscribe(client(&parkes, &reader), "t").await.unwrap_err().code(), FORBIDDEN);

        // One token's rank under the other's signature.
        let spliced = format!("{}.{}", admin.split_once('.').unwrap().0, reader.split_once('.').unwrap().1);
        run(&parkes, &spliced, &["history"]).failure(1, "not signed");
        std::fs::remove_file(parkes.data_dir().join("admin.token")).unwrap();
        parkes.restart();
        run(&parkes, &admin, &["history"]).failure(1, "not signed");
    }
}

#[test]
fn functions_and_local_commands_need_no_credentials_of_their_own() {
    let parkes = started(&format!("{TOKENS}authorizationEnabled=true"));
    parkes.run(&["functions", "create", "copy", "--builtin", "identity", "-i", "in", "--output", "out"]).success();
    eventually("the function runs", || {
        let outcome = parkes.run(&["functions", "trigger", "copy", "--trigger-value", "hello"]);
        outcome.stdout.contains("hello").then_some(())
    });
    parkes.run(&["perf", "-n", "10"]).success();
    parkes.run(&["perf", "-n", "10", "--url", &parkes.service_url]).failure(1, "authentication is required");
}

#[tokio::test]
async fn a_wrong_token_is_told_from_none_and_a_link_creates_nothing() {
    let parkes = started("allowAutoTopicCreationType=partitioned");
    let file = parkes.write("other.token", "of-another-parkes");
    let remote = ["--admin-url", &parkes.http_url, "history"];
    assert!(!parkes.run(&remote).failure(1, "this needs the admin token").stderr.contains("token given"));
    parkes
        .run(&[&remote[..], &["--token-file", file.to_str().unwrap()]].concat())
        .failure(1, "not one of this Parkes's");

    let follow = |path| status(parkes.request(Method::GET, path).header("Sec-Fetch-Site", "cross-site"));
    assert_eq!(follow("/admin/v2/persistent/public/default/t/partitions?checkAllowAutoCreation=true").await, 403);
    assert_eq!(follow("/admin/v2/persistent/public/default/t/partitions").await, 404);
}
