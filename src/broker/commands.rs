//! Routes each command that does not come once per message, and answers refusals in the form that it expects.

use super::error::{Error, Result};
use super::state::State;
use crate::wire::{self, Command, proto};

/// The request id of a close that the broker began.
pub(super) const NO_REQUEST: u64 = u64::MAX;

pub(super) fn success(request_id: u64) -> Command {
    Command::Success(proto::Success { request_id })
}

pub(super) fn refusal(request_id: u64, error: Error) -> Command {
    Command::Error(proto::Error { request_id, error: error.code().into(), message: error.message })
}

impl State {
    pub(super) fn command(&mut self, id: u64, command: Command) -> std::result::Result<(), wire::Error> {
        let Some(connection) = self.context.connections.get(&id).and_then(|connection| connection.info.clone()) else {
            let Command::Connect(connect) = command else {
                return Err(wire::Error::Unexpected("a command before CONNECT"));
            };
            self.greet(id, connect);
            return Ok(());
        };
        if let Some(refusal) = self.forbidden(id, &command) {
            self.context.send(id, &refusal);
            return Ok(());
        }
        // What reports a change is sent only once the change is durable. The rest is answered at once.
        let (request_id, outcome): (u64, Result<Command>) = match command {
            Command::Producer(request) => (request.request_id, self.create_producer(&connection, request)),
            Command::CloseProducer(request) => (request.request_id, Ok(self.close_producer(id, request))),
            Command::Subscribe(request) => (request.request_id, self.subscribe(&connection, request)),
            Command::CloseConsumer(request) => (request.request_id, Ok(self.close_consumer(id, request))),
            Command::Unsubscribe(request) => (request.request_id, self.unsubscribe(id, request)),
            Command::Seek(request) => (request.request_id, self.seek(id, request)),
            Command::GetOrCreateSchema(request) => (request.request_id, Ok(self.get_or_create_schema(request))),
            Command::PartitionedMetadata(request) => (request.request_id, Ok(self.partitioned_metadata(request))),
            command => {
                if let Some(reply) = self.query(id, command)? {
                    self.context.send(id, &reply);
                }
                return Ok(());
            }
        };
        self.context.journal.reply(id, outcome.unwrap_or_else(|error| refusal(request_id, error)));
        Ok(())
    }

    fn query(&mut self, id: u64, command: Command) -> std::result::Result<Option<Command>, wire::Error> {
        let transaction_refusal = || {
            let error = Error::no_transactions();
            (Some(error.code().into()), Some(error.message))
        };
        let (request_id, outcome) = match command {
            Command::Ping(_) => return Ok(Some(Command::Pong(proto::Pong {}))),
            Command::Pong(_) => return Ok(None),
            Command::AuthResponse(response) => {
                self.refresh(id, response);
                return Ok(None);
            }
            Command::Flow(flow) => {
                self.flow(id, flow);
                return Ok(None);
            }
            Command::Redeliver(request) => {
                self.redeliver(id, request);
                return Ok(None);
            }
            Command::Lookup(request) => (request.request_id, Ok(self.lookup(request))),
            Command::GetTopics(request) => (request.request_id, self.get_topics(request)),
            Command::WatchTopics(request) => (request.request_id, self.watch_topics(id, request)),
            Command::WatchTopicsClose(request) => {
                self.watchers.remove(&(id, request.watcher_id));
                (request.request_id, Ok(success(request.request_id)))
            }
            Command::GetSchema(request) => (request.request_id, Ok(self.get_schema(request))),
            Command::GetLastMessageId(request) => (request.request_id, self.get_last_message_id(id, request)),
            Command::ConsumerStats(request) => (request.request_id, self.consumer_stats(id, request)),
            Command::NewTxn(proto::TransactionRequest { request_id }) => {
                let (error, message) = transaction_refusal();
                (request_id, Ok(Command::NewTxnResponse(proto::NewTxnResponse { request_id, error, message })))
            }
            Command::TcClientConnect(proto::TransactionRequest { request_id }) => {
                let (error, message) = transaction_refusal();
                let response = proto::TcClientConnectResponse { request_id, error, message };
                (request_id, Ok(Command::TcClientConnectResponse(response)))
            }
            _ => return Err(wire::Error::Unexpected("a command that a client does not send here")),
        };
        Ok(Some(outcome.unwrap_or_else(|error| refusal(request_id, error))))
    }
}
