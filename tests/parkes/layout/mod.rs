//! Holds each module's imports to the table in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// What each module may use.
fn table() -> BTreeMap<String, BTreeSet<String>> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let mut table = BTreeMap::<String, BTreeSet<String>>::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let uses = match cells[3] {
            "all above" => table.keys().cloned().collect(),
            listed => captures(r"`(\w+)`", listed).into_iter().collect(),
        };
        table.insert(cells[1].trim_matches('`').to_owned(), uses);
    }
    table
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The top-level modules that a file names, given how many `super`s lead from it to the crate's root.
fn modules_named(source: &str, depth: usize) -> BTreeSet<String> {
    let code = Regex::new(r"(?m)^\s*//.*$").unwrap().replace_all(source, "");
    let from_root = format!(r"(?:\bcrate::|(?m:^use )(?:super::){{{depth}}})");
    let groups = captures(&format!(r"{from_root}\{{([^;]*)\}};"), &code);
    let flat = groups.iter().map(|group| Regex::new(r"::\{[^}]*\}").unwrap().replace_all(group, "").into_owned());
    let grouped = flat.flat_map(|group| captures(r"(?:^|,)\s*(\w+)", &group));
    captures(&format!(r"{from_root}(\w+)"), &code).into_iter().chain(grouped).collect()
}

#[test]
fn the_scan_sees_every_way_to_name_a_module() {
    let source =
        "use crate::a::X;\nuse crate::{b::{Y, Z}, c};\nuse super::super::d::W;\nfn f() { crate::e::g() }\n// crate::f";
    assert_eq!(modules_named(source, 2), ["a", "b", "c", "d", "e"].map(String::from).into());
}

#[test]
fn each_module_uses_only_what_its_row_names() {
    let (table, source) = (table(), root().join("src"));
    let declared = captures(r"pub mod (\w+);", &fs::read_to_string(source.join("lib.rs")).unwrap());
    assert_eq!(declared.into_iter().collect::<BTreeSet<_>>(), table.keys().cloned().collect());

    let mut faults = Vec::new();
    for (module, allowed) in &table {
        for file in rust_files(&source.join(module)) {
            let depth = file.strip_prefix(&source).unwrap().iter().filter(|part| *part != "mod.rs").count();
            let named = modules_named(&fs::read_to_string(&file).unwrap(), depth);
            let forbidden = named.into_iter().filter(|name| name != module && !allowed.contains(name));
            faults.extend(forbidden.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
