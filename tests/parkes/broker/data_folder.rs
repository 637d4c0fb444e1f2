//! `parkes storage`, and data folders of other versions.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Parkes, eventually};

fn first_segment(parkes: &Parkes) -> std::path::PathBuf {
    parkes.data_dir().join("broker/000000000001.log")
}

#[test]
fn a_flipped_bit_is_reported_and_repaired_around() {
    let mut parkes = Parkes::start();
    ["before\n", "precious\n", "after\n"].iter().for_each(|line| parkes.produce_lines("t", line));
    parkes.run(&["storage", "verify"]).failure(1, "stop Parkes first");
    parkes.stop();
    assert_eq!(parkes.run(&["storage", "verify"]).success(), "No damage found.\n");

    let mut bytes = fs::read(first_segment(&parkes)).unwrap();
    let place = memchr::memmem::find(&bytes, b"precious").unwrap();
    bytes[place] ^= 4;
    fs::write(first_segment(&parkes), &bytes).unwrap();
    let report = parkes.run(&["storage", "verify"]).failure(1, "parkes storage repair").stdout;
    assert!(report.contains("persistent://public/default/t: 2:1 to 2:1, 1 messages"), "{report}");

    parkes.run(&["storage", "repair", "--yes"]).success();
    let kept = fs::read_dir(parkes.data_dir()).unwrap().map(|file| file.unwrap().path().join("000000000001.log"));
    assert_eq!(kept.filter(|copy| fs::read(copy).is_ok_and(|copy| copy == bytes)).count(), 2, "in place, and a copy");
    parkes.run(&["storage", "verify"]).success();
    parkes.restart();
    assert_eq!(parkes.consume_lines("t", "s", 2), "before\nafter\n");
}

#[test]
fn a_missing_catalogue_stops_the_start_and_is_rebuilt() {
    let mut parkes = Parkes::start();
    parkes.produce_lines("t", "kept\n");
    parkes.stop();
    fs::remove_file(parkes.data_dir().join("broker/catalogue.redb")).unwrap();
    parkes.run(&["serve", "--port", "0", "--http-port", "0"]).failure(1, "catalogue.redb is damaged: it is missing");
    parkes.run(&["storage", "repair", "--yes"]).success();
    parkes.restart();
    assert_eq!(parkes.consume_lines("t", "s", 1), "kept\n");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut parkes = Parkes::start();
    parkes.stop();
    let mut bytes = fs::read(first_segment(&parkes)).unwrap();
    bytes[8] += 1;
    let checksum = parkes::wire::entry::checksum(&bytes[..44]);
    bytes[44..48].copy_from_slice(&checksum.to_le_bytes());
    fs::write(first_segment(&parkes), &bytes).unwrap();
    parkes.run(&["serve", "--port", "0", "--http-port", "0"]).failure(1, "run a newer Parkes");
    parkes.run(&["storage", "repair", "--yes"]).failure(1, "run a newer Parkes");
    assert!(fs::read(first_segment(&parkes)).unwrap() == bytes);
}

#[test]
fn a_backup_under_load_starts_as_a_data_folder() {
    let parkes = Parkes::start();
    parkes.produce_lines("t", "one\ntwo\n");
    parkes.run(&["defaults", "set", "compressionType=ZSTD", "--yes"]).success();
    let mut load = parkes.command(&["perf", "--size", "10KiB", "--rate", "2000", "--duration", "60s"]);
    let mut load = load.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the log has grown", || parkes.data_dir().join("broker/000000000002.log").exists().then_some(()));

    let mut copy = Parkes::stopped();
    parkes.run(&["storage", "backup", copy.data_dir().to_str().unwrap()]).success();
    load.kill().and_then(|()| load.wait()).unwrap();
    parkes.run(&["storage", "backup", copy.data_dir().to_str().unwrap()]).failure(1, "name a new folder");

    copy.run(&["storage", "verify"]).success();
    copy.serve(&[]);
    assert_eq!(copy.consume_lines("t", "s", 2), "one\ntwo\n");
    assert_eq!(copy.json(&["defaults", "show"])["compressionType"], json!("ZSTD"));
}
