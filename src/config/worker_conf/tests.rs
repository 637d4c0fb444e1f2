use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::defaults::CompressionType;

fn parse(text: &str) -> Result<Settings, String> {
    WorkerConf::parse(Path::new("w.yml"), text).map(|conf| conf.defaults)
}

fn changed(settings: Settings) -> Settings {
    let changes = ["compressionType=ZSTD", "batchingDisabled=true", "batchingMaxPublishDelay=25"];
    settings.with(&PartialSettings::from_assignments(&changes).unwrap())
}

fn saved(text: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.yml");
    fs::write(&path, text).unwrap();
    let before = WorkerConf::load(&path).unwrap().defaults;
    WorkerConf::save_defaults(&path, &before, &changed(before)).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    assert_eq!(WorkerConf::load(&path).unwrap().defaults, changed(before));
    fs::read_to_string(path).unwrap()
}

#[test]
fn the_template_and_files_without_the_section_give_the_built_in_defaults() {
    for text in [WorkerConf::TEMPLATE, "", "# nothing\n", "workerId: standalone\nfunctionDefaults:\n"] {
        assert_eq!(parse(text), Ok(Settings::default()), "{text:?}");
    }
}

#[test]
fn values_are_read_as_people_type_them() {
    let settings =
        parse("functionDefaults:\r\n  CompressionType: zstd \r\n\r\n  batchingDisabled: 'True'\r\n").unwrap();
    assert_eq!((settings.compression_type, settings.batching_disabled), (CompressionType::Zstd, true));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (lines, expected) in [
        (
            "functionDefaults:\n  compressionType: GZIP",
            &["compressionType", "line 3", "NONE, LZ4, ZLIB, ZSTD, SNAPPY"][..],
        ),
        ("functionDefaults:\n  compresionType: ZSTD", &["compresionType", "line 3", "did you mean `compressionType`"]),
        ("functionDefaults:\n  batchingMaxPublishDelay: 0", &["batchingMaxPublishDelay", "line 3", "from 1 to"]),
        ("functionDefaults:\n  batchingDisabled: [1]", &["batchingDisabled", "line 3", "false, true"]),
        ("functionDefaults:\n  chunkingEnabled: true", &["chunkingEnabled", "line 3", "batchingDisabled=true"]),
        ("functionDefault:\n  compressionType: ZSTD", &["line 2", "did you mean `functionDefaults`"]),
        ("functionDefaults:\ncompressionType: ZSTD", &["line 3", "indented"]),
        ("functionDefaults:\n\tcompressionType: ZSTD", &["line 3 is indented with a tab"]),
        ("authenticationEnabled: true", &["authenticationEnabled", "line 2"]),
    ] {
        let error = parse(&format!("workerId: a\n{lines}\n")).unwrap_err();
        assert!(expected.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn saving_changes_only_the_values() {
    let expected = WorkerConf::TEMPLATE
        .replace("compressionType: LZ4", "compressionType: ZSTD")
        .replace("batchingDisabled: false", "batchingDisabled: true")
        .replace("Delay: 10", "Delay: 25");
    assert_eq!(saved(WorkerConf::TEMPLATE), expected);
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(saved(&from_windows(WorkerConf::TEMPLATE)), from_windows(&expected));
}

#[test]
fn saving_keeps_comments_in_any_layout() {
    for text in [
        "# note\n",
        "# note\nworkerId: a",
        "---\nfunctionDefaults: # note\nworkerId: a\n",
        "functionDefaults: {} # note\n",
        "functionDefaults: {compressionType: LZ4} # note\n",
        "functionDefaults:\n    compression_type: \"lz4\" # note\n\n# more\nworkerId: a\n",
        "functionDefaults:\n  # note\n  compressionType:\n",
        "functionDefaults:\n  compressionType: LZ4 # note",
    ] {
        assert!(saved(text).contains("# note"), "{text:?}");
    }
}

#[test]
fn saving_leaves_an_edited_or_read_only_file_alone_and_follows_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("w.yml"), folder.path().join("link.yml"));
    fs::write(&path, WorkerConf::TEMPLATE).unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    let (before, after) = (Settings::default(), changed(Settings::default()));

    assert!(WorkerConf::save_defaults(&link, &after, &before).unwrap_err().cause.contains("being edited"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    assert!(WorkerConf::save_defaults(&link, &before, &after).unwrap_err().cause.contains("read-only"));
    assert_eq!(fs::read_to_string(&path).unwrap(), WorkerConf::TEMPLATE);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    WorkerConf::save_defaults(&link, &before, &after).unwrap();
    assert_eq!(WorkerConf::load(&path).unwrap().defaults, after);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
}
