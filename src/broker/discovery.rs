//! How clients find topics: lookup, partition counts, listing by pattern, and watchers.

use regex::{Regex, RegexBuilder};

use super::error::{Error, ErrorKind, Result};
use super::state::State;
use crate::wire::proto::{self, get_topics::Mode, lookup_response, partitioned_metadata_response};
use crate::wire::{Command, TopicName, entry};

const TRANSACTION_COORDINATOR: &str = "persistent://pulsar/system/transaction_coordinator_assign";
/// Of a compiled pattern, and again of its cache. A client whose pattern is refused polls instead.
const MAX_PATTERN_BYTES: usize = 256 << 10;

pub(super) struct Watcher {
    pub namespace: String,
    pattern: Pattern,
}

/// Matches a topic's whole name, less its scheme and partition.
struct Pattern(Regex);

impl Pattern {
    fn new(pattern: &str) -> Result<Self> {
        let path = pattern.split_once("://").map_or(pattern, |(_, path)| path);
        let invalid = |error| ErrorKind::Precondition.because(format!("Invalid topic pattern: {error}"));
        let mut whole = RegexBuilder::new(&format!("^(?:{})$", without_quoting(path)));
        whole.size_limit(MAX_PATTERN_BYTES).dfa_size_limit(MAX_PATTERN_BYTES).build().map(Self).map_err(invalid)
    }

    fn matches(&self, name: &TopicName) -> bool {
        self.0.is_match(name.base().path())
    }
}

/// Java's `Pattern.quote` writes `\Q…\E`, which the regex crate lacks.
fn without_quoting(pattern: &str) -> String {
    let mut parts = pattern.split(r"\Q");
    let unquoted = parts.next().unwrap_or_default().to_owned();
    parts.fold(unquoted, |pattern, part| {
        let (literal, rest) = part.split_once(r"\E").unwrap_or((part, ""));
        pattern + &regex::escape(literal) + rest
    })
}

/// Pulsar's fingerprint of a list of topics.
fn topics_hash(names: &[String]) -> String {
    let mut sorted = names.to_vec();
    sorted.sort_unstable();
    format!("{:08x}", entry::checksum(sorted.join(",").as_bytes()).swap_bytes())
}

impl State {
    fn known_name(&self, name: &str) -> Result<TopicName> {
        if name.starts_with(TRANSACTION_COORDINATOR) {
            return Err(Error::no_transactions());
        }
        let name = TopicName::parse(name)?;
        self.namespace_policies(name.namespace())?;
        Ok(name)
    }

    pub(super) fn lookup(&self, request: proto::Lookup) -> Command {
        let mut response = proto::LookupResponse { request_id: request.request_id, ..Default::default() };
        let listener = request.advertised_listener_name();
        let outcome = match listener {
            "" => self.known_name(&request.topic),
            _ => Err(ErrorKind::NotAllowed.because(format!("Parkes has no listener named {listener:?}"))),
        };
        match outcome {
            Ok(_) => {
                response.set_response(lookup_response::Outcome::Connect);
                response.broker_service_url = Some(self.service_url.clone());
                response.broker_service_url_tls = self.service_url_tls.clone();
                response.authoritative = Some(true);
                // The client keeps the address that it used, which survives port mapping.
                response.proxy_through_service_url = Some(true);
            }
            Err(error) => {
                response.set_response(lookup_response::Outcome::Failed);
                (response.error, response.message) = (Some(error.code().into()), Some(error.message));
            }
        }
        Command::LookupResponse(response)
    }

    pub(super) fn partitioned_metadata(&mut self, request: proto::PartitionedMetadata) -> Command {
        let mut response = proto::PartitionedMetadataResponse { request_id: request.request_id, ..Default::default() };
        let create = request.metadata_auto_creation_enabled();
        match self.known_name(&request.topic).and_then(|name| self.partitions(&name, create)) {
            Ok(partitions) => {
                response.set_response(partitioned_metadata_response::Outcome::Success);
                response.partitions = Some(partitions);
            }
            Err(error) => {
                response.set_response(partitioned_metadata_response::Outcome::Failed);
                (response.error, response.message) = (Some(error.code().into()), Some(error.message));
            }
        }
        Command::PartitionedMetadataResponse(response)
    }

    fn listed(&self, namespace: &str, mode: Mode, pattern: Option<&Pattern>) -> Result<Vec<String>> {
        let wanted = |name: &TopicName| {
            (mode == Mode::All || name.is_persistent() == (mode == Mode::Persistent))
                && pattern.is_none_or(|pattern| pattern.matches(name))
        };
        Ok(self.topics_in(namespace)?.into_iter().filter(wanted).map(|name| name.to_string()).collect())
    }

    /// Leaves a pattern for the client to apply, in its own dialect. As in Pulsar, an unknown namespace is empty.
    pub(super) fn get_topics(&self, request: proto::GetTopics) -> Result<Command> {
        let topics = match self.listed(&request.namespace, request.mode(), None) {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        let hash = topics_hash(&topics);
        let changed = request.topics_hash() != hash;
        Ok(Command::GetTopicsResponse(proto::GetTopicsResponse {
            request_id: request.request_id,
            topics: if changed { topics } else { Vec::new() },
            filtered: Some(false),
            topics_hash: Some(hash),
            changed: Some(changed),
        }))
    }

    pub(super) fn watch_topics(&mut self, connection: u64, request: proto::WatchTopics) -> Result<Command> {
        let pattern = Pattern::new(&request.topics_pattern)?;
        let mut topics = self.listed(&request.namespace, Mode::Persistent, Some(&pattern))?;
        let topics_hash = topics_hash(&topics);
        if request.topics_hash() == topics_hash {
            topics.clear();
        }
        let proto::WatchTopics { request_id, watcher_id, namespace, .. } = request;
        self.watchers.insert((connection, watcher_id), Watcher { namespace, pattern });
        Ok(Command::WatchTopicsSuccess(proto::WatchTopicsSuccess { request_id, watcher_id, topics, topics_hash }))
    }

    /// Tells watchers of topics, all of one namespace, that were just created or deleted.
    pub(super) fn announce(&mut self, names: &[TopicName], created: bool) {
        for (&(connection, watcher_id), Watcher { namespace, pattern }) in &self.watchers {
            let watched =
                |name: &&TopicName| name.is_persistent() && name.namespace() == namespace && pattern.matches(name);
            let names: Vec<_> = names.iter().filter(watched).map(TopicName::to_string).collect();
            if names.is_empty() {
                continue;
            }
            let topics_hash = topics_hash(&self.listed(namespace, Mode::Persistent, Some(pattern)).unwrap_or_default());
            let (new_topics, deleted_topics) = if created { (names, Vec::new()) } else { (Vec::new(), names) };
            let update = proto::WatchTopicsUpdate { watcher_id, new_topics, deleted_topics, topics_hash };
            self.context.journal.reply(connection, Command::WatchTopicsUpdate(update));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_in_javas_dialect() {
        let matches = |pattern, name| Pattern::new(pattern).unwrap().matches(&TopicName::parse(name).unwrap());
        assert!(matches("persistent://public/default/a-.*", "a-1-partition-2"));
        assert!(!matches("persistent://public/default/a", "ab"));
        assert!(matches(r"persistent://public/default/\Qa.b\E-\d\Q+\E", "a.b-1+"));
        assert!(!matches(r"persistent://public/default/\Qa.b\E", "axb"));
        assert!(matches(r"persistent://public/default/\w+-\w+", "a-b") && Pattern::new("(a{999}){99}").is_err());
    }
}
