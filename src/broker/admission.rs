//! Access on the wire: CONNECT, a check of each command that names a topic, and what ends a client's access.
//!
//! Sends, acks and permits name only a producer or consumer that was checked at its creation, so they cost nothing.

use std::sync::Arc;

use super::SERVER_VERSION;
use super::access::{Access, Action, Credentials, Denial, Link, Need, Principal, Rank, Scope};
use super::commands::{NO_REQUEST, refusal};
use super::connection::Connection;
use super::error::Error;
use super::state::State;
use crate::events::interceptor::ConnectionInfo;
use crate::wire::proto::{self, lookup_response, partitioned_metadata_response};
use crate::wire::{self, Command, ServerError, TopicName};

const EXPIRY_CHECK_MS: u64 = 1000;
/// How long a client whose token has expired has to show a new one.
const REFRESH_MS: u64 = 10_000;
/// Pulsar's clients answer this challenge with their current credentials.
const REFRESH: &[u8] = b"PulsarAuthRefresh";

/// What a connection has proved.
#[derive(Default)]
pub(super) struct Pass {
    pub link: Link,
    principal: Option<Principal>,
    /// The method of a client that can show new credentials.
    refreshes_by: Option<String>,
    is_challenged: bool,
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Unauthenticated(reason) => Self::wire(ServerError::AuthenticationError, reason),
            Denial::Forbidden(reason) => Self::wire(ServerError::AuthorizationError, reason),
        }
    }
}

impl Connection {
    /// Hangs up on a client that fails. One that shows new credentials must keep its role.
    fn authenticate(&mut self, access: &Access, method: &str, data: &[u8]) -> bool {
        let credentials = match method {
            "token" => Credentials::Token(data),
            "basic" => Credentials::Password(data),
            "tls" => Credentials::Certificate,
            _ => Credentials::None,
        };
        let is_other = |new: &Principal| {
            self.pass.principal.as_ref().is_some_and(|old| (&old.role, old.rank) != (&new.role, new.rank))
        };
        let denial = match access.authenticate(&self.pass.link, credentials) {
            Ok(new) if is_other(&new) => Denial::Unauthenticated("the new credentials are for another role".into()),
            Ok(new) => {
                (self.pass.principal, self.pass.is_challenged) = (Some(new), false);
                return true;
            }
            Err(denial) => denial,
        };
        tracing::warn!("refused the client at {}: {denial}", self.address);
        self.outbox.send(&refusal(NO_REQUEST, denial.clone().into()));
        self.hang_up(denial);
        false
    }
}

impl State {
    pub(super) fn greet(&mut self, id: u64, connect: proto::Connect) {
        let now_us = self.context.now_us;
        let Some(connection) = self.context.connections.get_mut(&id) else { return };
        if !connection.authenticate(&self.access, connect.auth_method_name(), connect.auth_data()) {
            return;
        }
        if connect.feature_flags.as_ref().is_some_and(|flags| flags.supports_auth_refresh()) {
            connection.pass.refreshes_by = connect.auth_method_name.clone();
        }
        let protocol_version = connect.protocol_version().min(wire::PROTOCOL_VERSION);
        connection.outbox.send(&Command::Connected(proto::Connected {
            server_version: SERVER_VERSION.into(),
            protocol_version: Some(protocol_version),
            max_message_size: Some(self.context.settings.max_message_size.min(i32::MAX as u32) as i32),
            feature_flags: Some(proto::FeatureFlags {
                supports_topic_watchers: Some(true),
                supports_get_partitioned_metadata_without_auto_creation: Some(true),
                ..Default::default()
            }),
        }));
        let (address, client_version) = (connection.address.clone(), connect.client_version);
        let info =
            Arc::new(ConnectionInfo { id, address, client_version, protocol_version, connected_ms: now_us / 1000 });
        self.context.interceptor.connection_created(now_us, connection.info.insert(info));
    }

    pub(super) fn refresh(&mut self, id: u64, response: proto::AuthResponse) {
        if let Some(connection) = self.context.connections.get_mut(&id) {
            let shown = response.response.unwrap_or_default();
            connection.authenticate(&self.access, shown.auth_method_name(), shown.auth_data());
        }
    }

    /// The refusal, in the form that `command` expects, if the connection may not give it.
    pub(super) fn forbidden(&self, id: u64, command: &Command) -> Option<Command> {
        let check = |need: Need, is_change| {
            let principal = self.context.connections.get(&id)?.pass.principal.as_ref()?;
            self.authorize(principal, &need, is_change).err().map(Error::from)
        };
        // The command's own handler refuses a name that does not parse.
        let on = |topic: &str| TopicName::parse(topic).ok().map(Scope::Topic);
        let look_up = |topic: &str, creates| check(Need::Lookup(on(topic)?), creates);
        let produce = |topic: &str| check(Need::Grant(Action::Produce, on(topic)?), true);
        let subscribe = |topic: &str, name: &str| check(Need::Subscription(on(topic)?, Some(name.into())), true);
        let fields = |error: Error| (Some(error.code().into()), Some(error.message));
        Some(match command {
            Command::Producer(request) => {
                let initial = Some(request.initial_subscription_name()).filter(|name| !name.is_empty());
                refusal(request.request_id, produce(&request.topic).or_else(|| subscribe(&request.topic, initial?))?)
            }
            Command::Subscribe(request) => {
                refusal(request.request_id, subscribe(&request.topic, &request.subscription)?)
            }
            Command::GetTopics(proto::GetTopics { request_id, namespace, .. })
            | Command::WatchTopics(proto::WatchTopics { request_id, namespace, .. }) => {
                refusal(*request_id, check(Need::Lookup(Scope::Namespace(namespace.clone())), false)?)
            }
            Command::Lookup(proto::Lookup { topic, request_id, .. }) => {
                let ((error, message), request_id) = (fields(look_up(topic, false)?), *request_id);
                let response = Some(lookup_response::Outcome::Failed.into());
                Command::LookupResponse(proto::LookupResponse {
                    request_id,
                    response,
                    error,
                    message,
                    ..Default::default()
                })
            }
            Command::PartitionedMetadata(request) => {
                let (error, message) = fields(look_up(&request.topic, request.metadata_auto_creation_enabled())?);
                let (request_id, response) =
                    (request.request_id, Some(partitioned_metadata_response::Outcome::Failed.into()));
                let reply =
                    proto::PartitionedMetadataResponse { request_id, response, error, message, partitions: None };
                Command::PartitionedMetadataResponse(reply)
            }
            Command::GetSchema(request) => {
                let mut reply = proto::GetSchemaResponse { request_id: request.request_id, ..Default::default() };
                (reply.error_code, reply.error_message) = fields(look_up(&request.topic, false)?);
                Command::GetSchemaResponse(reply)
            }
            Command::GetOrCreateSchema(request) => {
                let mut reply =
                    proto::GetOrCreateSchemaResponse { request_id: request.request_id, ..Default::default() };
                (reply.error_code, reply.error_message) = fields(produce(&request.topic)?);
                Command::GetOrCreateSchemaResponse(reply)
            }
            _ => return None,
        })
    }

    /// Hangs up on each client that is doing what its role may no longer do.
    pub(super) fn enforce_permissions(&mut self) {
        if !self.access.settings().authorization_enabled {
            return;
        }
        let mut uses = Vec::new();
        for (&id, connection) in &self.context.connections {
            let Some(principal) = connection.pass.principal.as_ref().filter(|it| it.rank != Rank::Admin) else {
                continue;
            };
            let mut on = |ledger| self.topics.get(ledger).map(|topic| Scope::Topic(topic.facts.name.clone()));
            let mut needs = Vec::new();
            needs.extend(
                connection.producers.values().filter_map(|it| Some(Need::Grant(Action::Produce, on(it.ledger)?))),
            );
            let consumers = connection.consumers.values();
            needs.extend(
                consumers.filter_map(|it| Some(Need::Subscription(on(it.ledger)?, Some(it.subscription.to_string())))),
            );
            let watchers = self.watchers.range((id, 0)..=(id, u64::MAX));
            needs.extend(watchers.map(|(_, it)| Need::Lookup(Scope::Namespace(it.namespace.clone()))));
            uses.push((id, principal.clone(), needs));
        }
        for (id, principal, needs) in uses {
            if let Err(denial) = needs.iter().try_for_each(|need| self.authorize(&principal, need, false)) {
                self.disconnect(id, &denial.to_string());
            }
        }
    }

    /// Asks for new credentials in place of those that have expired, and hangs up if none come.
    pub(super) fn check_expiry(&mut self) {
        let now_ms = self.context.now_ms();
        if now_ms.abs_diff(self.expiry_checked_ms) < EXPIRY_CHECK_MS {
            return;
        }
        self.expiry_checked_ms = now_ms;
        let mut expired = Vec::new();
        for (&id, Connection { pass, outbox, .. }) in &mut self.context.connections {
            let Some(late_ms) = pass.principal.as_ref().and_then(|it| now_ms.checked_sub(it.expires_ms?)) else {
                continue;
            };
            if pass.refreshes_by.is_none() || (pass.is_challenged && late_ms > REFRESH_MS) {
                expired.push(id);
            } else if !std::mem::replace(&mut pass.is_challenged, true) {
                let challenge =
                    proto::AuthData { auth_method_name: pass.refreshes_by.clone(), auth_data: Some(REFRESH.into()) };
                outbox.send(&Command::AuthChallenge(proto::AuthChallenge {
                    server_version: Some(SERVER_VERSION.into()),
                    challenge: Some(challenge),
                    protocol_version: Some(wire::PROTOCOL_VERSION),
                }));
            }
        }
        expired.into_iter().for_each(|id| self.disconnect(id, "its token expired"));
    }
}
