//! What the console's tables and overview show, for scripts and for a quick look.

mod doctor;

use clap::Subcommand;
use jiff::Timestamp;

use super::{Context, Exit, Result, Table};
use crate::control::cluster::figures::{age, amount, bytes, count, short};
use crate::control::cluster::{Flow, Subscription, Topic};
use crate::wire::TopicName;

const UNKNOWN: &str = "-";

#[derive(Subcommand)]
pub enum Command {
    /// Say what is wrong, why, and the safest fix; exits with 3 if anything is
    Doctor,
    /// List the topics, with their rates, backlog and storage
    Topics {
        /// Only those of this tenant, or tenant/namespace
        namespace: Option<String>,
    },
    /// List the subscriptions, with their backlog and consumers
    Subscriptions {
        /// Only those of this topic, or of its partitions
        topic: Option<TopicName>,
    },
}

pub(super) async fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Doctor => return doctor::run(context).await,
        Command::Topics { namespace } => {
            let mut topics = context.control().await?.topics().await?;
            topics.retain(|topic| namespace.as_ref().is_none_or(|name| topic.is_within(name.trim_end_matches('/'))));
            context.print(&topics, |topics| topic_table(topics).to_string())?;
        }
        Command::Subscriptions { topic } => {
            let subscriptions = context.control().await?.subscriptions(topic).await?;
            context.print(&subscriptions, |subscriptions| subscription_table(subscriptions).to_string())?;
        }
    }
    Ok(Exit::Done)
}

fn rate(flow: Flow) -> String {
    flow.known_rate().map_or(UNKNOWN.into(), amount)
}

fn topic_table(topics: &[Topic]) -> Table {
    let mut table = Table::new(&["TOPIC", "IN/S", "OUT/S", "BACKLOG", "STORED", "SUBSCRIPTIONS", "PRODUCERS"]);
    for topic in topics {
        let [messages_in, messages_out, backlog, stored, subscriptions, producers] = [
            rate(topic.messages_in),
            rate(topic.messages_out),
            count(topic.backlog),
            bytes(topic.stored_bytes),
            count(topic.subscriptions),
            count(topic.producers),
        ]
        .map(|figure| if topic.loaded { figure } else { UNKNOWN.into() });
        table.row(&[&topic.name.short(), &messages_in, &messages_out, &backlog, &stored, &subscriptions, &producers]);
    }
    table
}

fn subscription_table(subscriptions: &[Subscription]) -> Table {
    let mut table = Table::new(&["TOPIC", "SUBSCRIPTION", "TYPE", "BACKLOG", "OLDEST", "OUT/S", "CONSUMERS"]);
    for subscription in subscriptions {
        let oldest = subscription.oldest.as_ref().and_then(|oldest| oldest.published);
        table.row(&[
            &subscription.topic.short(),
            &short(&subscription.name),
            &subscription.kind.map_or(UNKNOWN.into(), |kind| kind.to_string()),
            &count(subscription.backlog()),
            &oldest.map_or(UNKNOWN.into(), |published| age(published, Timestamp::now())),
            &rate(subscription.dispatched),
            &subscription.consumers_in_words().0,
        ]);
    }
    table
}
