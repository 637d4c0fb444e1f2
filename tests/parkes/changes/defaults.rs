//! The defaults and their file, from the command line.

use std::fs;

use serde_json::json;

use crate::support::Parkes;

const CONF: &str = "conf/functions_worker.yml";

fn conf(parkes: &Parkes) -> String {
    fs::read_to_string(parkes.data_dir().join(CONF)).unwrap()
}

fn history(parkes: &Parkes, field: &str) -> Vec<String> {
    let history = parkes.json(&["history"]);
    history.as_array().unwrap().iter().map(|revision| revision[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn setting_asks_first_and_refuses_what_is_wrong() {
    let parkes = Parkes::start();
    let built_in = json!({
        "batchingDisabled": false, "chunkingEnabled": false, "blockIfQueueFullDisabled": false, "compressionType": "LZ4",
        "hashingScheme": "Murmur3_32Hash", "messageRoutingMode": "CustomPartition", "batchingMaxPublishDelay": 10,
    });
    let set = |assignment| parkes.run(&["defaults", "set", assignment, "--yes"]);
    set("compressionType=GZIP").failure(2, "allowed: NONE, LZ4, ZLIB, ZSTD, SNAPPY");
    set("compresion=ZSTD").failure(2, "did you mean `compressionType`");
    set("compressionType").failure(2, "KEY=VALUE");
    set("chunkingEnabled=true").failure(1, "set batchingDisabled=true");
    for answer in ["", "n\n", "\n"] {
        let asked = parkes.run_with_input(&["defaults", "set", "compressionType=zstd"], answer.as_bytes());
        assert!(asked.failure(1, "nothing was changed").stdout.contains("compressionType: LZ4 -> ZSTD"));
    }
    assert_eq!((parkes.json(&["defaults", "show"]), parkes.json(&["history"])), (built_in, json!([])));

    let reason = "disk \x1b[2J\nfull";
    parkes.run_with_input(&["defaults", "set", "compressionType=zstd", "--reason", reason], b"y\n").success();
    assert_eq!(parkes.json(&["defaults", "show"])["compressionType"], "ZSTD");
    assert_eq!(
        (history(&parkes, "author"), history(&parkes, "reason")),
        (vec!["operator (admin)".into()], vec![reason.into()])
    );
    assert!(parkes.run(&["history"]).success().contains(r"disk \u{1b}[2J\nfull"));
}

#[test]
fn a_hand_edit_becomes_a_revision_and_is_never_overwritten() {
    let mut parkes = Parkes::start();
    let template = conf(&parkes);
    parkes.write(CONF, template.replace("Delay: 10", "Delay: 25 # ours"));
    parkes.run(&["defaults", "set", "compressionType=ZSTD", "--yes"]).success();
    let both =
        template.replace("Delay: 10", "Delay: 25 # ours").replace("compressionType: LZ4", "compressionType: ZSTD");
    assert_eq!(conf(&parkes), both);

    let unfinished = both.replace("batchingDisabled: false", "batchingDisabled: tru");
    parkes.write(CONF, &unfinished);
    parkes.run(&["rollback", "--yes"]).success();
    assert!(parkes.run(&["defaults", "show"]).success().contains("batchingDisabled cannot be `tru`"));
    assert_eq!(conf(&parkes), unfinished);

    parkes.stop();
    let finished = unfinished.replace(": tru\n", ": true\n");
    parkes.write(CONF, &finished);
    parkes.restart();
    assert_eq!(conf(&parkes), finished.replace("compressionType: ZSTD", "compressionType: LZ4"));
    assert_eq!(history(&parkes, "kind"), ["file_edit", "defaults", "rollback", "file_edit"]);
}

#[test]
fn operators_at_once_lose_no_change() {
    let parkes = Parkes::start();
    let changes = [
        ("batchingDisabled", "true"),
        ("blockIfQueueFullDisabled", "true"),
        ("compressionType", "SNAPPY"),
        ("hashingScheme", "JavaStringHash"),
        ("batchingMaxPublishDelay", "3"),
    ];
    std::thread::scope(|scope| {
        for (key, value) in changes {
            let parkes = &parkes;
            scope.spawn(move || parkes.run(&["defaults", "set", &format!("{key}={value}"), "--yes"]).success());
        }
    });
    let conf = conf(&parkes);
    assert!(changes.iter().all(|(key, value)| conf.contains(&format!("\n  {key}: {value}\n"))), "{conf}");
    assert_eq!(history(&parkes, "kind").len(), changes.len());
    parkes.run(&["rollout", "--set", "compressionType=ZSTD", "--based-on", "4", "--yes"]).failure(1, "stale");
}
