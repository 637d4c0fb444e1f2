//! The schema registry: one history for each topic, shared by its partitions.

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind, Result};
use super::saved::Key;
use super::state::State;
use crate::schema::{Compatibility, SchemaInfo};
use crate::wire::proto::{self, schema::Type};
use crate::wire::{Command, ServerError, TopicName};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SchemaVersion {
    pub version: u64,
    pub timestamp_ms: u64,
    pub info: SchemaInfo,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SchemaHistory {
    versions: Vec<SchemaVersion>,
    /// Keeps rising after a deletion, as stored messages still carry the old numbers.
    next_version: u64,
}

fn incompatible(message: String) -> Error {
    Error::wire(ServerError::IncompatibleSchema, message)
}

/// `None` for a consumer that takes any schema. The type `None`, which Go declares for bytes, is one like any other.
fn declared(schema: Option<&proto::Schema>) -> Result<Option<SchemaInfo>> {
    let schema = schema.filter(|schema| schema.r#type() != Type::AutoConsume);
    Ok(schema.map(SchemaInfo::try_from).transpose()?)
}

impl State {
    /// Oldest first.
    pub fn schemas(&self, topic: &TopicName) -> &[SchemaVersion] {
        self.schemas.get(&topic.base()).map_or(&[], |history| &history.versions)
    }

    /// The latest, unless a version is given.
    pub fn schema(&self, topic: &TopicName, version: Option<u64>) -> Result<&SchemaVersion> {
        let found = self.schemas(topic).iter().rfind(|schema| version.is_none_or(|version| schema.version == version));
        found.ok_or_else(|| ErrorKind::NotFound.because(format!("Schema not found for topic {topic}")))
    }

    pub fn schema_strategy(&self, topic: &TopicName) -> Compatibility {
        self.effective_policies(topic).schema_compatibility.unwrap_or_default()
    }

    /// The version of an earlier schema that is the same, or else of `info`, newly added if it is compatible.
    pub fn put_schema(&mut self, topic: &TopicName, info: SchemaInfo) -> Result<u64> {
        self.namespace_policies(topic.namespace())?;
        info.validate()?;
        if let Some(version) = self.version_of(topic, &info) {
            return Ok(version);
        }
        self.schema_strategy(topic).check(self.schemas(topic).iter().map(|schema| &schema.info), &info)?;
        let timestamp_ms = self.context.now_ms();
        let (version, history) = self.next_schema_version(topic, "add schema");
        history.push(SchemaVersion { version, timestamp_ms, info });
        Ok(version)
    }

    /// Deletes every version, and returns the number that marks the deletion.
    pub fn delete_schemas(&mut self, topic: &TopicName) -> Result<u64> {
        self.schema(topic, None)?;
        let (version, history) = self.next_schema_version(topic, "delete schemas");
        history.clear();
        Ok(version)
    }

    fn next_schema_version(&mut self, topic: &TopicName, action: &str) -> (u64, &mut Vec<SchemaVersion>) {
        let history = self.schemas.entry(topic.base()).or_default();
        let version = history.next_version;
        history.next_version += 1;
        self.context.journal.touch(Key::Schemas(topic.base()));
        self.context.admin_changed(action, topic.as_str(), &format!("version {version}"));
        (version, &mut history.versions)
    }

    fn version_of(&self, topic: &TopicName, info: &SchemaInfo) -> Option<u64> {
        self.schemas(topic).iter().find(|schema| schema.info.is_same(info)).map(|schema| schema.version)
    }

    /// The version, as the wire has it, that a producer stamps on its messages.
    pub(super) fn producer_schema(&mut self, topic: &TopicName, schema: Option<&proto::Schema>) -> Result<Vec<u8>> {
        let policies = self.effective_policies(topic);
        let Some(info) = declared(schema)? else {
            if policies.schema_validation_enforced == Some(true) && !self.schemas(topic).is_empty() {
                return Err(incompatible(format!("{topic} has a schema and enforces it: give the producer one")));
            }
            return Ok(Vec::new());
        };
        if policies.schema_auto_update == Some(false) && self.version_of(topic, &info).is_none() {
            return Err(incompatible(format!("Schema not found and schema auto updating is disabled for {topic}")));
        }
        Ok(self.put_schema(topic, info)?.to_be_bytes().into())
    }

    /// Registers a consumer's schema on an unused topic that has none, and otherwise checks it.
    pub(super) fn consumer_schema(
        &mut self,
        topic: &TopicName,
        schema: Option<&proto::Schema>,
        in_use: bool,
    ) -> Result<()> {
        let Some(info) = declared(schema)? else { return Ok(()) };
        if self.schemas(topic).is_empty() && !in_use {
            return self.producer_schema(topic, schema).map(drop);
        }
        info.validate()?;
        Ok(self.schema_strategy(topic).check_consumer(self.schemas(topic).iter().map(|schema| &schema.info), &info)?)
    }

    pub(super) fn get_schema(&self, request: proto::GetSchema) -> Command {
        let mut response = proto::GetSchemaResponse { request_id: request.request_id, ..Default::default() };
        let found = TopicName::parse(&request.topic).map_err(Error::from).and_then(|topic| {
            // An empty version is that of a message with no schema, which no stored version matches.
            let version =
                request.schema_version.as_deref().map(|bytes| bytes.try_into().map_or(u64::MAX, u64::from_be_bytes));
            let schema = self.schema(&topic, version)?;
            Ok((schema.info.to_wire(topic.base().path()), schema.version.to_be_bytes().into()))
        });
        match found {
            Ok((schema, version)) => (response.schema, response.schema_version) = (Some(schema), Some(version)),
            Err(error) => {
                (response.error_code, response.error_message) = (Some(error.code().into()), Some(error.message))
            }
        }
        Command::GetSchemaResponse(response)
    }

    pub(super) fn get_or_create_schema(&mut self, request: proto::GetOrCreateSchema) -> Command {
        let mut response = proto::GetOrCreateSchemaResponse { request_id: request.request_id, ..Default::default() };
        let version = TopicName::parse(&request.topic).map_err(Error::from).and_then(|topic| {
            self.parts(&topic)?;
            self.producer_schema(&topic, Some(&request.schema))
        });
        match version {
            Ok(version) => response.schema_version = Some(version),
            Err(error) => {
                (response.error_code, response.error_message) = (Some(error.code().into()), Some(error.message))
            }
        }
        Command::GetOrCreateSchemaResponse(response)
    }
}
