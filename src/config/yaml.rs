//! YAML as people type and paste it.

use serde::de::DeserializeOwned;

pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_yaml::from_str(text).map_err(|error| with_hint(text, &error))
}

/// The parser's words for the usual slips of pasting and typing do not name them.
fn with_hint(text: &str, error: &serde_yaml::Error) -> String {
    let slip = |line: &str| match line.trim_start_matches(' ') {
        line if line.starts_with('#') => None,
        line if line.starts_with('\t') => Some("is indented with a tab; use spaces"),
        line if line.starts_with("```") => Some("is a Markdown fence; remove it"),
        line => line.contains('\u{a0}').then_some("has a no-break space; use a plain one"),
    };
    match text.lines().zip(1..).find_map(|(line, number)| Some((number, slip(line)?))) {
        Some((number, slip)) => format!("line {number} {slip} ({error})"),
        None => error.to_string(),
    }
}
