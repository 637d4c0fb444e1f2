//! Topic names, normalised to `persistent://tenant/namespace/topic`.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Error;

const PARTITION_MARK: &str = "-partition-";
const MAX_NAME_BYTES: usize = 1024;

/// A valid, full topic name. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicName(Arc<str>);

impl TopicName {
    /// Accepts `topic`, `tenant/namespace/topic` and the full form.
    pub fn parse(name: &str) -> Result<Self, Error> {
        let full = Self::of_any_length(name)?;
        // Not counting the partition, so that every partition of a valid topic has a valid name.
        if full.split_partition().map_or(full.as_str(), |(base, _)| base).len() > MAX_NAME_BYTES {
            return Err(invalid_name(name, "a topic's full name has at most 1024 bytes"));
        }
        Ok(full)
    }

    fn of_any_length(name: &str) -> Result<Self, Error> {
        let invalid = |reason| Err(invalid_name(name, reason));
        let (domain, path) = name.split_once("://").unwrap_or(("persistent", name));
        if !matches!(domain, "persistent" | "non-persistent") {
            return invalid("it must start with persistent:// or non-persistent://");
        }
        let (tenant, namespace, topic) = match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            [topic] if path == name => ("public", "default", topic),
            [tenant, namespace, topic] => (tenant, namespace, topic),
            _ => return invalid("write topic, tenant/namespace/topic or persistent://tenant/namespace/topic"),
        };
        if topic.trim().is_empty() {
            return invalid("the topic's own name is empty");
        }
        check_name_part(tenant)?;
        check_name_part(namespace)?;
        Ok(Self(format!("{domain}://{tenant}/{namespace}/{topic}").into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The full name, without a copy.
    pub fn shared(&self) -> &Arc<str> {
        &self.0
    }

    pub fn is_persistent(&self) -> bool {
        self.0.starts_with('p')
    }

    /// `tenant/namespace/topic`.
    pub fn path(&self) -> &str {
        self.0.split_once("://").unwrap_or_default().1
    }

    pub fn tenant(&self) -> &str {
        self.path().split_once('/').unwrap_or_default().0
    }

    /// `tenant/namespace`.
    pub fn namespace(&self) -> &str {
        self.path().rsplit_once('/').unwrap_or_default().0
    }

    /// The last part of the name.
    pub fn local_name(&self) -> &str {
        self.0.rsplit_once('/').unwrap_or_default().1
    }

    /// The shortest spelling that parses back to this name.
    pub fn short(&self) -> &str {
        let without = |prefix| self.0.strip_prefix(prefix);
        without("persistent://public/default/").or_else(|| without("persistent://")).unwrap_or(&self.0)
    }

    pub fn partition(&self, index: u32) -> Self {
        Self(format!("{}{PARTITION_MARK}{index}", self.0).into())
    }

    /// `Some(3)` for `orders-partition-3`.
    pub fn partition_index(&self) -> Option<u32> {
        self.split_partition().map(|(_, index)| index)
    }

    /// The partitioned topic's name if this is a partition, else this name.
    pub fn base(&self) -> Self {
        self.split_partition().map_or_else(|| self.clone(), |(base, _)| Self(base.into()))
    }

    fn split_partition(&self) -> Option<(&str, u32)> {
        let (base, digits) = self.0.rsplit_once(PARTITION_MARK)?;
        let index: u32 = digits.parse().ok()?;
        // As in Pulsar, `t-partition-01` is a topic of its own.
        (index.to_string() == digits && !base.ends_with('/')).then_some((base, index))
    }
}

/// Checks the name of a tenant, or of a namespace within its tenant.
pub fn check_name_part(name: &str) -> Result<(), Error> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "-_=:.".contains(character);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(invalid_name(name, "tenants and namespaces are named with letters, digits and - _ = : ."))
}

fn invalid_name(name: &str, reason: &'static str) -> Error {
    Error::InvalidName { name: name.chars().take(200).collect(), reason }
}

impl fmt::Display for TopicName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

impl FromStr for TopicName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::parse(name)
    }
}

/// For names that were stored, which must open whatever their length.
impl TryFrom<String> for TopicName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        Self::of_any_length(&name)
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_completed_and_come_back() {
        for (short, full) in [
            ("t", "persistent://public/default/t"),
            ("a/b/t", "persistent://a/b/t"),
            ("non-persistent://a/b/t", "non-persistent://a/b/t"),
        ] {
            let name = TopicName::parse(short).unwrap();
            assert_eq!((name.as_str(), name.short()), (full, short));
        }
    }

    #[test]
    fn malformed_names_are_refused() {
        for name in ["", "a/t", "persistent://t", "persistent://a/cluster/b/t", "http://a/b/t", "a b/c/t", "a/b/"] {
            assert!(TopicName::parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn the_limit_is_on_the_full_name_less_its_partition() {
        let longest = TopicName::parse(&"t".repeat(1024 - "persistent://public/default/".len())).unwrap();
        assert!(TopicName::parse(longest.partition(99_999).as_str()).is_ok());
        assert!(TopicName::parse(&format!("{}t", longest.short())).is_err());
        assert!(TopicName::try_from(format!("{longest}t")).is_ok());
    }

    #[test]
    fn partitions_know_their_topic() {
        let base = TopicName::parse("a/b/t").unwrap();
        let partition = base.partition(12);
        assert_eq!((partition.partition_index(), partition.base(), partition.namespace()), (Some(12), base, "a/b"));
        assert_eq!(TopicName::parse("t-partition-01").unwrap().partition_index(), None);
    }
}
