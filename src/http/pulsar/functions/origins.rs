//! What Parkes last knew of each function's settings. Pulsar stores the values, but not where they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config;
use crate::control::functions::FunctionName;
use crate::control::{Error, Result};
use crate::defaults::{Resolved, Setting, Settings};
use crate::http::pulsar::desk::lock_file;
use crate::wire::now_us;

const VERSION: u32 = 1;

/// The folder that holds them.
pub struct Origins(pub PathBuf);

pub type Records = BTreeMap<FunctionName, Record>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// When Parkes first saw the function, in microseconds.
    pub id: u64,
    pub settings: Resolved,
    /// Being sent to the cluster. If Parkes ends before it knows the outcome, these are no one else's change.
    pub intended: Option<Resolved>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    functions: Records,
}

impl Record {
    /// Pulsar reports its own default whether it was chosen or not, so only other values are known to be custom.
    pub fn first_sight(values: Settings) -> Self {
        let custom = values.changed_from(&Settings::default()).iter().map(|(setting, _)| setting).collect();
        Self { id: now_us(), settings: Resolved { values, custom }, intended: None }
    }

    /// The `live` values with their origins, and those of them that someone else has changed, which count as custom.
    pub fn explain(&mut self, live: Settings) -> (Resolved, BTreeSet<Setting>) {
        if let Some(intended) = self.intended.take_if(|intended| intended.values == live) {
            self.settings = intended;
        }
        let drifted: BTreeSet<_> =
            live.changed_from(&self.settings.values).iter().map(|(setting, _)| setting).collect();
        (Resolved { values: live, custom: &self.settings.custom | &drifted }, drifted)
    }
}

impl Origins {
    /// Reads the records and saves any change, with other processes kept out.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Records) -> T) -> Result<T> {
        let path = self.0.join("origins.json");
        let run = || {
            let lock = lock_file(&self.0, "origins.lock")?;
            lock.lock()?;
            let before = match std::fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Records::new(),
                text => parse(&text?)?,
            };
            let mut functions = before.clone();
            let outcome = edit(&mut functions);
            if functions != before {
                config::replace(&path, &serde_json::to_string_pretty(&Stored { version: VERSION, functions })?, None)?;
            }
            Ok(outcome)
        };
        run().map_err(|error: io::Error| Error::failed(format!("{}: {error}", path.display())))
    }
}

fn parse(text: &str) -> io::Result<Records> {
    config::parse_versioned(text, VERSION).map(|stored: Stored| stored.functions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::defaults::{CompressionType, Origin};

    fn with(compression_type: CompressionType) -> Settings {
        Settings { compression_type, ..Settings::default() }
    }

    #[test]
    fn only_a_change_that_parkes_did_not_intend_is_drift() {
        let mut record = Record::first_sight(Settings::default());
        record.intended = Some(Resolved { values: with(CompressionType::Zstd), custom: BTreeSet::new() });
        let mut seen = |codec| {
            let (settings, drifted) = record.explain(with(codec));
            (settings.origin(Setting::CompressionType), drifted.len())
        };
        assert_eq!(seen(CompressionType::Lz4), (Origin::Inherited, 0));
        assert_eq!(seen(CompressionType::Zlib), (Origin::Custom, 1));
        assert_eq!(seen(CompressionType::Zstd), (Origin::Inherited, 0));
        assert_eq!(seen(CompressionType::Lz4), (Origin::Custom, 1));
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        assert!(parse(r#"{"version": 2, "functions": []}"#).unwrap_err().to_string().contains("format 2"));
    }
}
