//! A function's package, config and state.

use std::fs;
use std::io::{Cursor, Write};

use serde_json::json;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::support::{Outcome, Parkes};

/// A sound Python package, and a file of a megabyte under `name`, perhaps after a link.
fn package(link: Option<(&str, &str)>, name: &str) -> Vec<u8> {
    let (mut zip, options) = (ZipWriter::new(Cursor::new(Vec::new())), SimpleFileOptions::default());
    link.inspect(|(link, target)| zip.add_symlink(link, target, options).unwrap());
    for (name, content) in [("f.py", &b"def process(input):\n    return input\n"[..]), (name, &[b'#'; 1 << 20])] {
        zip.start_file(name, options).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Changes the unpacked size that the archive's directory gives for its last file.
fn declaring(size: u32) -> Vec<u8> {
    let mut bytes = package(None, "filler");
    let last_entry = memchr::memmem::rfind(&bytes, b"PK\x01\x02").unwrap();
    bytes[last_entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
    bytes
}

fn create(parkes: &Parkes, options: &[&str]) -> Outcome {
    parkes.run(&[&["functions", "create", "--inputs", "in"], options].concat())
}

#[test]
fn an_archive_neither_escapes_nor_outgrows_its_folder() {
    let parkes = Parkes::start();
    let (outside, file) = (parkes.scratch().to_str().unwrap(), parkes.scratch().join("f.zip"));
    let upload = |bytes| {
        fs::write(&file, bytes).unwrap();
        create(&parkes, &["--name", "f", "--classname", "f", "--py", file.to_str().unwrap()])
    };
    // From data/functions/packages/ID/unpacked.
    let up = "../../../../..";
    for (case, bytes) in [
        ("a path that climbs", package(None, &format!("{up}/escaped"))),
        ("a link to a full path", package(Some(("link", outside)), "link/escaped")),
        ("a link that climbs", package(Some(("link", up)), "link/escaped")),
        ("over 2 GiB", declaring(3 << 30)),
        ("more than it declares", declaring(10)),
    ] {
        let outcome = upload(bytes);
        assert!(outcome.code == Some(1) && outcome.stderr.contains("cannot unpack f.zip"), "{case}: {outcome:?}");
    }
    assert_eq!(fs::read_dir(parkes.data_dir().join("functions/packages")).unwrap().count(), 0);
    upload(package(None, &format!("{outside}/escaped")));
    assert!(!parkes.scratch().join("escaped").exists());
}

#[test]
fn a_config_or_state_past_its_limit_is_refused_with_that_limit() {
    let parkes = Parkes::start();
    let file = parkes.scratch().join("f.yaml");
    let inputs: Vec<_> = (0..1001).map(|number| format!("in{number}")).collect();
    for (config, limit) in [
        (json!({ "name": "f".repeat(201) }), "200"),
        (json!({ "name": ".." }), "cannot name a function"),
        (json!({ "name": "f", "parallelism": 65 }), "64"),
        (json!({ "name": "f", "inputs": inputs }), "1000"),
        (json!({ "name": "f", "userConfig": { "k": "v".repeat(1 << 20) } }), "1 MiB"),
    ] {
        let mut config = config;
        config["topicsPattern"] = "persistent://public/default/in.*".into();
        fs::write(&file, config.to_string()).unwrap();
        let options =
            ["functions", "create", "--builtin", "identity", "--function-config-file", file.to_str().unwrap()];
        let outcome = parkes.run(&options);
        assert!(outcome.code != Some(0) && outcome.stderr.contains(limit), "{limit}: {outcome:?}");
    }
    create(&parkes, &["--name", "f", "--builtin", "identity"]).success();
    let put = |size| {
        let state = json!({ "key": "k".repeat(size), "numberValue": 1 }).to_string();
        parkes.run(&["functions", "putstate", "f", "--state", &state])
    };
    put(4096).success();
    put(4097).failure(1, "key");
    parkes.run(&["defaults", "set", "compressionType=ZSTD", "--yes", "--reason", &"r".repeat(1001)]).failure(1, "1000");
}
