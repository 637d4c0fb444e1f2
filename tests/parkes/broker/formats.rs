//! Data folders of each stored format, which every later version must open.
//!
//! For a new format, add one with `cargo test --test parkes formats::record -- --ignored`. Never replace one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::support::{Parkes, eventually};

const COUNTER: &str = "
class Counter:
    def process(self, input, context):
        context.incr_counter('seen', 1)
        return f'{input}!'
";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn run(parkes: &Parkes, line: &str) -> String {
    parkes.run(&line.split(' ').collect::<Vec<_>>()).success()
}

#[test]
fn every_recorded_data_folder_opens_whole() {
    let archives: Vec<_> = fs::read_dir(fixtures()).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let mut parkes = Parkes::stopped();
        ZipArchive::new(File::open(archive).unwrap()).unwrap().extract(parkes.data_dir()).unwrap();
        run(&parkes, "storage verify");
        parkes.serve(&[]);

        assert_eq!(parkes.consume_lines("words", "new", 3), "one\ntwo\nthree\n");
        assert_eq!(parkes.consume_lines("words", "partway", 1), "three\n");
        assert_eq!(parkes.json(&["defaults", "show"])["compressionType"], json!("ZSTD"));
        assert_eq!(parkes.json(&["functions", "get", "count"])["producerConfig"]["compressionType"], json!("ZLIB"));
        assert_eq!(parkes.json(&["history"]).as_array().unwrap().len(), 2);
        parkes.produce_lines("words", "four\n");
        assert_eq!(parkes.consume_lines("shouts", "new", 4), "one!\ntwo!\nthree!\nfour!\n");
        eventually("the counter goes on", || {
            (parkes.json(&["functions", "querystate", "count", "--key", "seen"])["numberValue"] == 4).then_some(())
        });
    }
}

#[test]
#[ignore = "writes a fixture"]
fn record() {
    let mut parkes = Parkes::start();
    let code = parkes.scratch().join("counter.py");
    fs::write(&code, COUNTER).unwrap();
    let function = "--name count --classname counter.Counter --inputs words --output shouts --compression-type ZLIB";
    run(
        &parkes,
        &format!("functions create --py {} {function} --processing-guarantees EFFECTIVELY_ONCE", code.display()),
    );
    run(&parkes, "defaults set compressionType=ZSTD --yes");
    ["one\n", "two\n"].iter().for_each(|line| parkes.produce_lines("words", line));
    parkes.consume_lines("words", "partway", 1);
    // One part is in the checkpoint, and one is only in the log.
    parkes.restart();
    parkes.produce_lines("words", "three\n");
    parkes.consume_lines("words", "partway", 1);
    parkes.consume_lines("shouts", "wait", 3);
    parkes.kill();

    let path = fixtures().join(format!("data-format-{}.zip", parkes::storage::FORMAT_VERSION));
    let mut archive = ZipWriter::new(File::create_new(path).unwrap());
    let mut paths = ["broker", "conf", "functions", "history.redb"].map(PathBuf::from).to_vec();
    while let Some(path) = paths.pop() {
        let (full, name) = (parkes.data_dir().join(&path), path.to_str().unwrap());
        if [".reserved", "/logs", "/hosts", "__pycache__"].iter().any(|unstored| name.ends_with(unstored)) {
            continue;
        }
        if full.is_dir() {
            paths.extend(fs::read_dir(full).unwrap().map(|file| path.join(file.unwrap().file_name())));
        } else {
            archive.start_file(name, SimpleFileOptions::default()).unwrap();
            archive.write_all(&fs::read(full).unwrap()).unwrap();
        }
    }
    archive.finish().unwrap();
}
