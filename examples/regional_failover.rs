//! Two regional consumers share one Failover subscription. Each prefers its own region's topic, and takes over the
//! other's when that consumer stops.
//!
//! Start `parkes serve`, then: `cargo run --example regional_failover [pulsar://HOST:PORT]`

use std::error::Error;

use parkes::client::{Client, Consumer, Outgoing, SubscriptionType};

const TOPICS: [&str; 2] = ["events-us-east-1", "events-eu-west-1"];

async fn regional_consumer(client: &Client, region: &str) -> parkes::client::Result<Consumer> {
    client
        .consumer()
        .topics(TOPICS)
        .subscription("billing")
        .subscription_type(SubscriptionType::Failover)
        .name(region)
        .priority_level(1)
        .topic_configuration(format!("events-{region}"), |topic| topic.priority_level(0))
        .subscribe()
        .await
}

/// Publishes one event in each region, and says who got it.
async fn round(client: &Client, consumers: &[&Consumer]) -> parkes::client::Result<()> {
    for topic in TOPICS {
        let producer = client.producer(topic).create().await?;
        producer.send(Outgoing::new(b"an event")).await?;
        producer.close().await?;

        let receives = consumers.iter().map(|consumer| Box::pin(consumer.receive()));
        let (message, index, _) = futures_util::future::select_all(receives).await;
        let (message, consumer) = (message?, consumers[index]);
        println!("  {} went to {}", message.topic_name().short(), consumer.name());
        consumer.ack(&message);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::new(&std::env::args().nth(1).unwrap_or("pulsar://127.0.0.1:6650".into()))?;
    let us = regional_consumer(&client, "us-east-1").await?;
    let eu = regional_consumer(&client, "eu-west-1").await?;

    println!("With both consumers running:");
    round(&client, &[&us, &eu]).await?;

    eu.close().await?;
    println!("After eu-west-1 has stopped:");
    round(&client, &[&us]).await?;
    Ok(us.close().await?)
}
