//! Whether a schema may join a topic's history, or read from it.

use serde::{Deserialize, Serialize};

use super::{KeyValueSchema, Result, SchemaError, SchemaInfo, SchemaType, avro, protobuf};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", ascii_case_insensitive)]
pub enum Compatibility {
    /// Not set at this level. Acts as `Full` if no other level sets it.
    Undefined,
    AlwaysIncompatible,
    AlwaysCompatible,
    /// The new schema reads what the latest wrote.
    Backward,
    /// The latest schema reads what the new one writes.
    Forward,
    #[default]
    Full,
    BackwardTransitive,
    ForwardTransitive,
    FullTransitive,
}

impl Compatibility {
    /// Checks a new version against `history`, oldest first. Look for the same schema in the history beforehand.
    pub fn check<'a>(self, history: impl IntoIterator<Item = &'a SchemaInfo>, candidate: &SchemaInfo) -> Result<()> {
        let check = |existing| self.check_pair(existing, candidate);
        match self {
            Self::AlwaysCompatible => Ok(()),
            Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive => {
                history.into_iter().try_for_each(check)
            }
            _ => history.into_iter().last().map_or(Ok(()), check),
        }
    }

    /// Checks a consumer's schema against `history`, oldest first. Under most strategies it need only read the latest.
    pub fn check_consumer<'a>(
        self,
        history: impl IntoIterator<Item = &'a SchemaInfo>,
        consumer: &SchemaInfo,
    ) -> Result<()> {
        match self {
            Self::Undefined | Self::Forward | Self::ForwardTransitive | Self::Full => Self::Backward,
            other => other,
        }
        .check(history, consumer)
    }

    fn check_pair(self, existing: &SchemaInfo, candidate: &SchemaInfo) -> Result<()> {
        let refuse = |reason: String| Err(SchemaError::Incompatible(reason));
        if existing.kind != candidate.kind {
            return refuse(format!("the topic's schema type is {}, and this one is {}", existing.kind, candidate.kind));
        }
        if existing.is_same(candidate) {
            return Ok(());
        }
        if self == Self::AlwaysIncompatible {
            return refuse(format!("the strategy {self} allows no change"));
        }
        match candidate.kind {
            SchemaType::Avro | SchemaType::Json => self.check_avro(existing, candidate),
            SchemaType::KeyValue => {
                let (old, new) = (KeyValueSchema::split(existing)?, KeyValueSchema::split(candidate)?);
                self.check_pair(&old.key, &new.key).and_then(|()| self.check_pair(&old.value, &new.value))
            }
            SchemaType::ProtobufNative => {
                let old = protobuf::root_message(&existing.definition)?;
                let new = protobuf::root_message(&candidate.definition)?;
                if old.full_name() == new.full_name() {
                    return Ok(());
                }
                refuse(format!("the root message changes from {} to {}", old.full_name(), new.full_name()))
            }
            // Protobuf readers skip unknown fields and default missing ones, so Pulsar allows any change.
            _ => Ok(()),
        }
    }

    fn check_avro(self, existing: &SchemaInfo, candidate: &SchemaInfo) -> Result<()> {
        let (old, new) = (avro::Schema::parse(&existing.definition)?, avro::Schema::parse(&candidate.definition)?);
        let refusal = |what: &str, cause: String| SchemaError::Incompatible(format!("{what} ({self}): {cause}"));
        if !matches!(self, Self::Forward | Self::ForwardTransitive) {
            new.can_read(&old).map_err(|cause| refusal("it cannot read what the topic's schema wrote", cause))?;
        }
        if !matches!(self, Self::Backward | Self::BackwardTransitive) {
            old.can_read(&new).map_err(|cause| refusal("the topic's schema cannot read what it writes", cause))?;
        }
        Ok(())
    }
}
