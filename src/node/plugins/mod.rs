//! Builds the interceptors and payload processors that `broker.conf` lists.

mod audit_log;
mod interceptor;
mod library;
mod processor;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config;
use crate::events::{Filter, Interceptors, Recorder};
use crate::processors::{Chain, Encryption, Keyring, Lz4, Processor};
use audit_log::AuditLog;
use interceptor::LoadedInterceptor;
use library::Library;
use processor::LoadedProcessor;

/// Keys of `broker.conf`. Lists are separated by commas, and paths start from the data folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub broker_interceptors: String,
    pub broker_interceptors_directory: PathBuf,
    pub broker_entry_payload_processors: String,
    pub broker_entry_payload_processors_directory: PathBuf,
    pub payload_encryption_key_file: Option<PathBuf>,
    pub audit_log_file: PathBuf,
    pub audit_log_filter: String,
    pub event_recorder_capacity: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            broker_interceptors: String::new(),
            broker_interceptors_directory: "interceptors".into(),
            broker_entry_payload_processors: String::new(),
            broker_entry_payload_processors_directory: "processors".into(),
            payload_encryption_key_file: None,
            audit_log_file: "audit.jsonl".into(),
            audit_log_filter: String::new(),
            event_recorder_capacity: Recorder::DEFAULT_CAPACITY,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{key} in broker.conf: {reason}")]
pub struct Error {
    key: &'static str,
    reason: String,
}

fn blaming<E: ToString>(key: &'static str) -> impl Fn(E) -> Error {
    move |reason| Error { key, reason: reason.to_string() }
}

pub struct Plugins {
    pub recorder: Recorder,
    /// Starts with the recorder.
    pub interceptors: Interceptors,
    pub processors: Chain,
    audit_log: Option<AuditLog>,
}

impl Plugins {
    /// Writes out what the audit log still holds. Call it once the broker has stopped.
    pub async fn stop(&self) {
        if let Some(audit_log) = &self.audit_log {
            audit_log.stop().await;
        }
    }
}

pub fn load(settings: &Settings, data_dir: &Path) -> Result<Plugins, Error> {
    const INTERCEPTORS: &str = "brokerInterceptors";
    let processors = chain(settings, data_dir)?;
    let recorder = Recorder::new(settings.event_recorder_capacity);
    let (mut interceptors, mut audit_log) = (Interceptors::recording(&recorder), None);
    let listed = names(&settings.broker_interceptors);
    for (place, name) in listed.iter().enumerate() {
        if listed[..place].contains(name) {
            return Err(blaming(INTERCEPTORS)(format!("`{name}` is listed twice")));
        } else if name == AuditLog::NAME {
            let (path, filter) = (data_dir.join(&settings.audit_log_file), audit_filter(&settings.audit_log_filter)?);
            audit_log = Some(AuditLog::start(path, filter, &mut interceptors).map_err(blaming("auditLogFile"))?);
        } else {
            let directory = data_dir.join(&settings.broker_interceptors_directory);
            let loaded = Library::open(&directory, name, AuditLog::NAME, data_dir).and_then(LoadedInterceptor::new);
            interceptors.push(name, loaded.map_err(|reason| blaming(INTERCEPTORS)(format!("`{name}`: {reason}")))?);
        }
    }
    Ok(Plugins { recorder, interceptors, processors, audit_log })
}

fn names(list: &str) -> Vec<String> {
    list.split(',').map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty()).collect()
}

fn audit_filter(text: &str) -> Result<Filter, Error> {
    const KEY: &str = "auditLogFilter";
    let filter = Filter::parse(text).map_err(blaming(KEY))?;
    if filter.asks_for_keys() || filter.asks_for_sizes() {
        return Err(blaming(KEY)("the audit log does not open messages, so it cannot filter by `key` or `size`"));
    }
    Ok(filter)
}

fn read_keys(path: &Path) -> Result<Keyring, String> {
    let keyring = config::read_text(path).map_err(|error| error.to_string()).and_then(|text| Keyring::parse(&text));
    keyring.map_err(|reason| format!("key file {}: {reason}. `openssl rand -base64 32` prints a key", path.display()))
}

/// Any processor that can be found may read, whether or not it is listed to write.
fn chain(settings: &Settings, data_dir: &Path) -> Result<Chain, Error> {
    let key_file = settings.payload_encryption_key_file.as_ref().filter(|path| !path.as_os_str().is_empty());
    let keyring = key_file.map(|path| read_keys(&data_dir.join(path))).transpose();
    let encryption = keyring.map_err(blaming("payloadEncryptionKeyFile"))?.map(|keys| Arc::new(Encryption::new(keys)));
    let (directory, data_dir) =
        (data_dir.join(&settings.broker_entry_payload_processors_directory), data_dir.to_owned());
    let find = move |name: &str| -> Result<Arc<dyn Processor>, String> {
        Ok(match name {
            Lz4::NAME => Arc::new(Lz4),
            Encryption::NAME => {
                encryption.clone().ok_or("set payloadEncryptionKeyFile in broker.conf to its key file")?
            }
            _ => {
                let built_in = [Lz4::NAME, Encryption::NAME].join(", ");
                Arc::new(LoadedProcessor::new(Library::open(&directory, name, &built_in, &data_dir)?)?)
            }
        })
    };
    Chain::new(&names(&settings.broker_entry_payload_processors), find).map_err(blaming("brokerEntryPayloadProcessors"))
}
