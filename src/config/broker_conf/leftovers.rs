//! The keys that no part of Parkes took.

use itertools::Itertools;

use super::{Line, fold};

/// Keys that ask Pulsar for protection, with what they ask for. Running without it would be a silent leak.
const SAFEGUARDS: &[(&str, &str)] = &[
    ("authenticationEnabled", "authentication"),
    ("authenticateMetricsEndpoint", "authentication"),
    ("authorizationEnabled", "authorization"),
    ("tlsEnabled", "TLS"),
    ("tlsEnabledWithKeyStore", "TLS from Java key stores in place of PEM files"),
    ("tlsRequireTrustedClientCertOnConnect", "TLS"),
    ("brokerServicePortTls", "TLS"),
    ("webServicePortTls", "TLS"),
    ("encryptionRequireOnProducer", "a check that payloads are encrypted"),
    ("entryFilterNames", "entry filters"),
];

/// No two of Pulsar's own keys that matter here are this close, but for [`LOOKALIKE`].
const MAX_TYPOS: usize = 2;
const LOOKALIKE: &str = "bindAddresses";

pub(super) fn account_for(lines: impl Iterator<Item = Line>, taken_keys: &[&str]) -> Result<Vec<String>, String> {
    let lines = lines.sorted_by_key(|line| line.number).collect_vec();
    let mut notes = Vec::new();
    for Line { number, key, value } in lines.iter().filter(|line| line.key != LOOKALIKE) {
        let typos = |known: &str| strsim::osa_distance(&fold(key), &fold(known));
        let is_on = !value.is_empty() && !value.eq_ignore_ascii_case("false");
        let safeguard = SAFEGUARDS.iter().filter(|(known, _)| typos(known) <= MAX_TYPOS).min_by_key(|s| typos(s.0));
        if let (true, Some((known, what))) = (is_on, safeguard) {
            return Err(match taken_keys.contains(known) {
                true => format!("line {number}: {key:?} is not a key; write {known} to get {what}"),
                false => format!(
                    "line {number}: {known} asks for {what}, which Parkes does not have; remove the line to run \
                     without it"
                ),
            });
        }
        let likely = taken_keys.iter().filter(|known| typos(known) <= MAX_TYPOS).min_by_key(|known| typos(known));
        notes.extend(likely.map(|known| format!("line {number}: {key:?} is not a key; did you mean {known}?")));
    }
    if !lines.is_empty() {
        let keys = lines.iter().map(|line| line.key.escape_debug()).join(", ");
        notes.push(format!("these keys have no effect in Parkes: {keys}"));
    }
    Ok(notes)
}
