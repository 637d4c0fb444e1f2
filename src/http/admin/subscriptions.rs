//! Creating and deleting subscriptions, and moving their cursors.

use std::collections::BTreeMap;

use axum::routing::{get, post, put};
use serde::Deserialize;

use super::call::Call;
use super::reply::{Refusal, Reply, Result, show};
use super::{Router, TOPIC, unsupported};
use crate::broker::{self, State, Target};
use crate::events::interceptor::Removal;
use crate::wire::{self, MessageId, TopicName};

pub(super) fn routes() -> Router {
    let at = |suffix| format!("{TOPIC}/subscription/{{subscription}}{suffix}");
    Router::new()
        .route(&format!("{TOPIC}/subscriptions"), get(list))
        .route(&format!("{TOPIC}/all_subscription/expireMessages/{{seconds}}"), post(expire_all))
        .route(&at(""), put(create).delete(delete))
        .route(&at("/properties"), get(properties).put(set_properties))
        .route(&at("/skip/{count}"), post(skip))
        .route(&at("/skip_all"), post(skip_all))
        .route(&at("/expireMessages"), post(expire_to_id))
        .route(&at("/expireMessages/{seconds}"), post(expire_by_age))
        .route(&at("/resetcursor"), post(async |call: Call| reset(&call, call.body::<Position>()?.target()?).await))
        .route(&at("/resetcursor/{time}"), post(async |call: Call| reset(&call, Target::Time(call.number(7)?)).await))
}

/// A message id as clients send it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    ledger_id: Option<i64>,
    entry_id: Option<i64>,
    batch_index: Option<i32>,
    excluded: bool,
    is_excluded: bool,
    properties: BTreeMap<String, String>,
}

impl Position {
    fn id(&self) -> Option<MessageId> {
        let batch_index = self.batch_index.and_then(|index| index.try_into().ok());
        Some(MessageId { ledger: self.ledger_id?, entry: self.entry_id?, batch_index })
    }

    fn target(&self) -> Result<Target> {
        let id = self.id().ok_or_else(|| Refusal::bad_value("The body needs ledgerId and entryId"))?;
        Ok(match (self.excluded || self.is_excluded, id.batch_index) {
            _ if [MessageId::EARLIEST, MessageId::LATEST].contains(&id.whole_entry()) => Target::At(id.whole_entry()),
            (false, _) => Target::At(id),
            (true, None) => Target::After(id),
            (true, Some(index)) => Target::At(id.in_batch(index + 1)),
        })
    }
}

async fn change<T>(call: &Call, act: impl FnOnce(&mut State, &TopicName, &str) -> broker::Result<T>) -> Reply {
    let (topic, name) = (call.topic()?, call.subscription()?);
    call.change(|state| act(state, &topic, &name)).await
}

async fn list(call: Call) -> Reply {
    show(call.state().subscriptions(&call.topic()?)?)
}

async fn create(call: Call) -> Reply {
    if call.flag("replicated") {
        return Err(Refusal::unsupported(unsupported::REPLICATION));
    }
    let position: Position = call.body()?;
    let start = position.target().unwrap_or(Target::At(MessageId::LATEST));
    change(&call, |state, topic, name| state.create_subscription(topic, name, start, position.properties)).await
}

async fn delete(call: Call) -> Reply {
    change(&call, |state, topic, name| state.delete_subscription(topic, name, call.flag("force"))).await
}

async fn properties(call: Call) -> Reply {
    let mut state = call.state();
    let (parts, name) = (state.parts(&call.topic()?)?, call.subscription()?);
    let mut subscriptions = parts.iter().filter_map(|part| state.topic_stats(part).ok()).flat_map(|t| t.subscriptions);
    let found = subscriptions.find(|subscription| *subscription.info.name == *name);
    show(found.ok_or_else(|| Refusal::not_found(format!("Subscription {name} not found")))?.properties)
}

async fn set_properties(call: Call) -> Reply {
    let properties = call.body()?;
    change(&call, |state, topic, name| state.set_subscription_properties(topic, name, properties)).await
}

async fn skip(call: Call) -> Reply {
    let entries = call.number(7)?;
    change(&call, |state, topic, name| state.skip(topic, name, entries)).await
}

pub(super) fn clear(state: &mut State, topic: &TopicName, subscription: &str) -> broker::Result<()> {
    state.remove_before(topic, subscription, Target::At(MessageId::LATEST), Removal::Skipped).map(drop)
}

async fn skip_all(call: Call) -> Reply {
    change(&call, clear).await
}

fn seconds_ago(seconds: u64) -> Target {
    Target::Time(wire::now_ms().saturating_sub(seconds.saturating_mul(1000)))
}

async fn expire(call: &Call, before: Target) -> Reply {
    change(call, |state, topic, name| state.remove_before(topic, name, before, Removal::Expired)).await
}

async fn expire_by_age(call: Call) -> Reply {
    expire(&call, seconds_ago(call.number(7)?)).await
}

/// The named entry goes too, unless it is excluded.
async fn expire_to_id(call: Call) -> Reply {
    let position: Position = call.body()?;
    let before = match position.target()? {
        Target::At(id) if !(position.excluded || position.is_excluded) => Target::After(id.whole_entry()),
        Target::At(id) | Target::After(id) => Target::At(id.whole_entry()),
        time @ Target::Time(_) => time,
    };
    expire(&call, before).await
}

async fn expire_all(call: Call) -> Reply {
    let (topic, before) = (call.topic()?, seconds_ago(call.number(6)?));
    call.change(|state| {
        let names = state.subscriptions(&topic)?;
        names.iter().try_for_each(|name| state.remove_before(&topic, name, before, Removal::Expired).map(drop))
    })
    .await
}

async fn reset(call: &Call, target: Target) -> Reply {
    change(call, |state, topic, name| state.reset_cursor(topic, name, target)).await
}
