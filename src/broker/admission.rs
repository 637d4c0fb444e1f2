//! Access on the wire: CONNECT, a check of each command that names a topic, and what ends a client's access.
//!
//! Sends, acks and permits name only a producer or consumer that was checked at its creation, so they cost nothing.

use std::sync::Arc;

use super::SERVER_VERSION;
use super::access::{Access, Action, Credentials, Denial, Link, Need, Principal, Rank};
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
        let in_namespace = |namespace: &str, action: Option<Action>, is_change| {
            let principal = self.context.connections.get(&id)?.pass.principal.as_ref()?;
            let need = action.map_or(Need::Lookup(namespace), |action| Need::Grant(action, namespace));
            self.authorize(principal, need, is_change).err().map(Error::from)
        };
        // The command's own handler refuses a name that does not parse.
        let on =
            |topic: &str, action, is_change| in_namespace(TopicName::parse(topic).ok()?.namespace(), action, is_change);
        let fields = |error: Error| (Some(error.code().into()), Some(error.message));
        let (produce, consume) = (Some(Action::Produce), Some(Action::Consume));
        Some(match command {
            Command::Producer(request) => {
                let subscribes = !request.initial_subscription_name().is_empty();
                let subscribing = || subscribes.then(|| on(&request.topic, consume, true)).flatten();
                refusal(request.request_id, on(&request.topic, produce, true).or_else(subscribing)?)
            }
            Command::Subscribe(request) => refusal(request.request_id, on(&request.topic, consume, true)?),
            Command::GetTopics(request) => refusal(request.request_id, in_namespace(&request.namespace, None, false)?),
            Command::WatchTopics(request) => {
                refusal(request.request_id, in_namespace(&request.namespace, None, false)?)
            }
            Command::Lookup(proto::Lookup { topic, request_id, .. }) => {
                let ((error, message), request_id) = (fields(on(topic, None, false)?), *request_id);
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
                let (error, message) = fields(on(&request.topic, None, request.metadata_auto_creation_enabled())?);
                let (request_id, response) =
                    (request.request_id, Some(partitioned_metadata_response::Outcome::Failed.into()));
                let reply =
                    proto::PartitionedMetadataResponse { request_id, response, error, message, partitions: None };
                Command::PartitionedMetadataResponse(reply)
            }
            Command::GetSchema(request) => {
                let mut reply = proto::GetSchemaResponse { request_id: request.request_id, ..Default::default() };
                (reply.error_code, reply.error_message) = fields(on(&request.topic, None, false)?);
                Command::GetSchemaResponse(reply)
            }
            Command::GetOrCreateSchema(request) => {
                let mut reply =
                    proto::GetOrCreateSchemaResponse { request_id: request.request_id, ..Default::default() };
                (reply.error_code, reply.error_message) = fields(on(&request.topic, produce, true)?);
                Command::GetOrCreateSchemaResponse(reply)
            }
            _ => return None,
        })
    }

    /// Hangs up on each client that is doing what its role may no longer do.
    pub(super) fn enforce_permissions(&mut self) {
        let mut uses = Vec::new();
        for (&id, connection) in &self.context.connections {
            let Some(principal) = connection.pass.principal.as_ref().filter(|it| it.rank != Rank::Admin) else {
                continue;
            };
            let producing = connection.producers.values().map(|it| (it.ledger, Action::Produce));
            for (ledger, action) in
                producing.chain(connection.consumers.values().map(|it| (it.ledger, Action::Consume)))
            {
                let namespace = self.topics.get(ledger).map(|topic| topic.facts.name.namespace().to_owned());
                uses.extend(namespace.map(|namespace| (id, principal.clone(), namespace, Some(action))));
            }
            let watchers = self.watchers.range((id, 0)..=(id, u64::MAX));
            uses.extend(watchers.map(|(_, watcher)| (id, principal.clone(), watcher.namespace.clone(), None)));
        }
        for (id, principal, namespace, action) in uses {
            let need = action.map_or(Need::Lookup(&namespace), |action| Need::Grant(action, &namespace));
            if let Err(denial) = self.authorize(&principal, need, false) {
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
