//! Listing, creating, growing and deleting topics, and the operations on a whole topic.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, read, unquoted, without_nulls};
use super::reply::{Refusal, Reply, Result, id_json, show};
use super::{Router, TOPIC, TOPICS, namespaces};
use crate::broker::{self, CompactionStatus, State};
use crate::wire::TopicName;

pub(super) fn routes() -> Router {
    let at = |suffix| format!("{TOPIC}/{suffix}");
    Router::new()
        .route(TOPICS, get(async |call: Call| list(&call, State::topics_in)))
        .route(&format!("{TOPICS}/partitioned"), get(async |call: Call| list(&call, State::partitioned_topics_in)))
        .route(TOPIC, put(create).delete(async |call: Call| delete_topic(&call, false).await))
        .route(
            &at("partitions"),
            get(partitions)
                .put(create_partitioned)
                .post(grow)
                .delete(async |call: Call| delete_topic(&call, true).await),
        )
        .route(&at("properties"), get(properties).put(add_properties).delete(remove_property))
        .route(&at("replication"), get(clusters).post(set_clusters).delete(set_clusters))
        .route(&at("unload"), put(async |call: Call| act(&call, State::unload).await))
        .route(&at("trim"), post(async |call: Call| act(&call, State::trim).await))
        .route(&at("compaction"), get(compaction).put(async |call: Call| act(&call, State::compact).await))
        .route(&at("terminate"), post(terminate))
        .route(&at("terminate/partitions"), post(terminate_partitions))
        .route(&at("lastMessageId"), get(last_id))
        .route(&at("messageid/{time}"), get(id_at_time))
}

fn list(call: &Call, source: fn(&State, &str) -> broker::Result<Vec<TopicName>>) -> Reply {
    let persistent = call.is_persistent()?;
    let mut topics = source(&call.state(), &call.namespace())?;
    topics.retain(|topic| topic.is_persistent() == persistent);
    show(topics)
}

async fn act(call: &Call, action: fn(&mut State, &TopicName) -> broker::Result<()>) -> Reply {
    let topic = call.topic()?;
    call.change(|state| action(state, &topic)).await
}

async fn create(call: Call) -> Reply {
    let (topic, properties) = (call.topic()?, call.body()?);
    call.change(|state| state.create_topic(&topic, properties)).await
}

#[derive(Deserialize)]
struct Partitioning {
    partitions: i64,
    #[serde(default)]
    properties: BTreeMap<String, String>,
}

/// The body is the count, alone or in an object.
fn partitioning(call: &Call) -> Result<(u32, BTreeMap<String, String>)> {
    let Partitioning { partitions, properties } = read(match call.json()? {
        object @ Value::Object(_) => without_nulls(object),
        count => json!({ "partitions": unquoted(count) }),
    })?;
    match partitions {
        1.. => Ok((partitions.try_into().unwrap_or(u32::MAX), properties)),
        _ => Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "The number of partitions must be at least 1")),
    }
}

async fn create_partitioned(call: Call) -> Reply {
    let (topic, (count, properties)) = (call.topic()?, partitioning(&call)?);
    call.change(|state| state.create_partitioned_topic(&topic, count, properties)).await
}

async fn grow(call: Call) -> Reply {
    let (topic, (count, _)) = (call.topic()?, partitioning(&call)?);
    call.change(|state| state.grow_partitions(&topic, count)).await
}

async fn partitions(call: Call) -> Reply {
    let topic = call.topic()?;
    let count = match call.flag("checkAllowAutoCreation") && !call.node.read_only {
        true => call.node.broker.change(|state| state.partitions(&topic, true)).await?,
        false => call.state().partitions(&topic, false)?,
    };
    let properties = call.state().topic_properties(&topic).ok().filter(|all| count > 0 && !all.is_empty());
    show(without_nulls(json!({ "partitions": count, "deleted": false, "properties": properties })))
}

async fn delete_topic(call: &Call, as_partitioned: bool) -> Reply {
    let topic = call.topic()?;
    let is_partitioned = call.state().partitions(&topic, false)? > 0;
    if is_partitioned != as_partitioned {
        let (kind, fix) = if is_partitioned { ("", "with") } else { ("not ", "without") };
        let reason = format!("{topic} is {kind}partitioned: delete it {fix} /partitions");
        return Err(Refusal::new(StatusCode::CONFLICT, reason));
    }
    call.change(|state| state.delete_topic(&topic, call.flag("force"))).await
}

async fn properties(call: Call) -> Reply {
    show(call.state().topic_properties(&call.topic()?)?)
}

async fn add_properties(call: Call) -> Reply {
    let (topic, added) = (call.topic()?, call.body::<BTreeMap<String, String>>()?);
    call.change(|state| state.update_topic_properties(&topic, |properties| properties.extend(added))).await
}

async fn remove_property(call: Call) -> Reply {
    let key: String = call.parameter("key")?.ok_or_else(|| Refusal::bad_value("Name the property with ?key="))?;
    let topic = call.topic()?;
    call.change(|state| state.update_topic_properties(&topic, |properties| _ = properties.remove(&key))).await
}

async fn clusters(call: Call) -> Reply {
    call.state().parts(&call.topic()?)?;
    show([call.cluster()])
}

async fn set_clusters(call: Call) -> Reply {
    namespaces::check_clusters(&call, &call.json()?)?;
    act(&call, |state, topic| state.parts(topic).map(drop)).await
}

async fn compaction(call: Call) -> Reply {
    let (status, error) = match call.state().compaction_status(&call.topic()?)? {
        CompactionStatus::NotRun => ("NOT_RUN", String::new()),
        CompactionStatus::Running => ("RUNNING", String::new()),
        CompactionStatus::Success => ("SUCCESS", String::new()),
        CompactionStatus::Error(cause) => ("ERROR", cause),
    };
    show(json!({ "status": status, "lastError": error }))
}

async fn terminate(call: Call) -> Reply {
    let topic = call.topic()?;
    show(id_json(&topic, call.node.broker.change(|state| state.terminate(&topic)).await?))
}

async fn terminate_partitions(call: Call) -> Reply {
    let topic = call.topic()?;
    if call.state().partitions(&topic, false)? == 0 {
        let reason = format!("{topic} is not partitioned: terminate it without /partitions");
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    let last_ids = call.node.broker.change(|state| {
        let parts = state.parts(&topic)?.into_iter().enumerate();
        parts.map(|(index, part)| Ok((index.to_string(), id_json(&part, state.terminate(&part)?)))).collect()
    });
    show(Value::Object(last_ids.await?))
}

async fn last_id(call: Call) -> Reply {
    let (topic, mut state) = (call.topic()?, call.state());
    // Pulsar answers 404, not 405, for a partitioned topic's name.
    if state.partitions(&topic, false)? > 0 {
        return Err(Refusal::not_found(format!("{topic} is partitioned: name one of its partitions")));
    }
    show(id_json(&topic, state.last_message_id(&topic)?))
}

async fn id_at_time(call: Call) -> Reply {
    let topic = call.topic()?;
    show(id_json(&topic, call.state().id_at_time(&topic, call.number(5)?)?))
}
