//! Which topics a consumer reads, and which settings apply to each.

use regex::Regex;
use serde::Deserialize;

use crate::client::{Error, Result, Schema};
use crate::wire::{TopicName, check_name_part};

/// The topics that a [`TopicConfiguration`] is for. Either kind covers a topic's partitions too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TopicSelector {
    /// One topic, in any spelling.
    Name(String),
    /// A regular expression for the whole of a topic's full name, of `tenant/namespace/topic`, or of its own name.
    Pattern(String),
}

impl From<&str> for TopicSelector {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl From<String> for TopicSelector {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

/// Only the expression's text counts, so write any flags inside it: `(?i)`.
impl From<Regex> for TopicSelector {
    fn from(pattern: Regex) -> Self {
        Self::Pattern(pattern.as_str().into())
    }
}

/// Settings that replace the consumer's own for some topics. `None` keeps the consumer's.
///
/// In a config file it has either `topic` or `pattern`, beside the settings.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
#[non_exhaustive]
pub struct TopicConfiguration {
    pub topics: TopicSelector,
    pub priority_level: Option<u32>,
    pub schema: Option<Schema>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    topic: Option<String>,
    pattern: Option<String>,
    priority_level: Option<u32>,
}

impl TryFrom<Written> for TopicConfiguration {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let topics = match (written.topic, written.pattern) {
            (Some(name), None) => TopicSelector::Name(name),
            (None, Some(pattern)) => TopicSelector::Pattern(pattern),
            _ => return Err("give either `topic` or `pattern`"),
        };
        Ok(Self { priority_level: written.priority_level, ..Self::new(topics) })
    }
}

impl TopicConfiguration {
    pub fn new(topics: impl Into<TopicSelector>) -> Self {
        Self { topics: topics.into(), priority_level: None, schema: None }
    }

    #[must_use]
    pub fn priority_level(self, level: u32) -> Self {
        Self { priority_level: Some(level), ..self }
    }

    #[must_use]
    pub fn schema(self, schema: Schema) -> Self {
        Self { schema: Some(schema), ..self }
    }
}

enum Matcher {
    Name(TopicName),
    Pattern(Regex),
}

/// A consumer's [`TopicConfiguration`]s, ready to be matched.
pub struct Overrides(Vec<(Matcher, TopicConfiguration)>);

impl Overrides {
    pub fn new(configurations: &[TopicConfiguration]) -> Result<Self> {
        let compile = |configuration: &TopicConfiguration| {
            let matcher = match &configuration.topics {
                TopicSelector::Name(name) => Matcher::Name(TopicName::parse(name)?),
                TopicSelector::Pattern(pattern) => Matcher::Pattern(whole_match(pattern)?),
            };
            Ok((matcher, configuration.clone()))
        };
        configurations.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub fn first_for(&self, topic: &TopicName) -> Option<&TopicConfiguration> {
        let names = [topic.clone(), topic.base()];
        let matches = |matcher: &Matcher| match matcher {
            Matcher::Name(name) => names.contains(name),
            Matcher::Pattern(pattern) => {
                let mut spellings = names.iter().flat_map(|name| [name.as_str(), name.path(), name.local_name()]);
                spellings.any(|spelling| pattern.is_match(spelling))
            }
        };
        self.0.iter().find(|(matcher, _)| matches(matcher)).map(|(_, configuration)| configuration)
    }
}

/// [`super::ConsumerConfig::topics_pattern`], taken apart.
pub struct TopicsPattern {
    pub persistent: bool,
    pub namespace: String,
    local_name: Regex,
}

impl TopicsPattern {
    pub fn parse(pattern: &str) -> Result<Self> {
        let (domain, path) = pattern.split_once("://").unwrap_or(("persistent", pattern));
        let (namespace, local_name) = match path.splitn(3, '/').collect::<Vec<_>>()[..] {
            [tenant, namespace, name] if check_name_part(tenant).and(check_name_part(namespace)).is_ok() => {
                (Some(format!("{tenant}/{namespace}")), name)
            }
            [name] if path == pattern => (Some("public/default".into()), name),
            _ => (None, path),
        };
        match (namespace, domain) {
            (Some(namespace), "persistent" | "non-persistent") => {
                Ok(Self { persistent: domain == "persistent", namespace, local_name: whole_match(local_name)? })
            }
            _ => Err(Error::invalid(format!(
                "invalid topics pattern {pattern:?}: it covers one namespace, as in persistent://tenant/namespace/orders-.*"
            ))),
        }
    }

    /// Pulsar's own topics, whose names start with `__`, never match.
    pub fn matches(&self, topic: &TopicName) -> bool {
        !topic.local_name().starts_with("__") && self.local_name.is_match(topic.base().local_name())
    }
}

fn whole_match(pattern: &str) -> Result<Regex> {
    // Compiled alone first, so that an error shows only what the user wrote.
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map_err(|error| Error::invalid(format!("invalid topic pattern: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(name: &str) -> TopicName {
        TopicName::parse(name).unwrap()
    }

    #[test]
    fn the_first_match_wins_and_covers_partitions() {
        let pattern = |text: &str| TopicConfiguration::new(TopicSelector::Pattern(text.into()));
        let overrides = Overrides::new(&[
            TopicConfiguration::new("east-partition-1").priority_level(4),
            TopicConfiguration::new("persistent://public/default/east").priority_level(1),
            pattern("ea.*").priority_level(2),
            pattern("persistent://shop/.*").priority_level(3),
        ])
        .unwrap();
        let level = |name| overrides.first_for(&topic(name)).and_then(|found| found.priority_level);
        let names = ["east", "east-partition-0", "east-partition-1", "eastern", "shop/live/x", "beast"];
        assert_eq!(names.map(level), [Some(1), Some(1), Some(4), Some(2), Some(3), None]);
    }

    #[test]
    fn a_topics_pattern_names_one_namespace() {
        let pattern = TopicsPattern::parse("non-persistent://shop/live/a|b.").unwrap();
        assert_eq!((pattern.persistent, pattern.namespace.as_str()), (false, "shop/live"));
        assert_eq!(["a", "ab", "b1-partition-3"].map(|name| pattern.matches(&topic(name))), [true, false, true]);
        assert!(!TopicsPattern::parse(".*").unwrap().matches(&topic("__change_events")));
        for refused in ["persistent://.*", "shop/.*/x", "shop/x", "http://a/b/c", "("] {
            assert!(TopicsPattern::parse(refused).is_err(), "{refused}");
        }
    }
}
