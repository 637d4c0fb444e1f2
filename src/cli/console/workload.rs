//! The demo's game: ordinary clients over TCP, one of them with a bug.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::client::{self, Client, Consumer, Outgoing, Producer, SendGroup, SubscriptionType};

pub const SCORES: &str = "scores";
pub const TOP_TEN: &str = "top-ten";
const PURCHASES: &str = "purchases";

const SCORES_PER_SECOND: f64 = 1200.0;
const SCORE_TICK: Duration = Duration::from_millis(40);
const PURCHASE_TICK: Duration = Duration::from_millis(50);
/// About one score in this many is garbled, and ends up among the dead letters.
const GARBLED_ONE_IN: u32 = 5000;
/// The billing service forgets to ack this player's purchases.
const UNLUCKY: &str = "mallory";

const NAMES: [&str; 12] = ["ada", "bo", "chen", "dara", "emeka", "freya", "gil", "hana", "ines", "jun", "kai", "lior"];
const GAMES: [&str; 4] = ["asteroid-run", "pulsar-pinball", "orbit-hopper", "nebula-drift"];
const REGIONS: [&str; 4] = ["eu-west", "us-east", "ap-south", "sa-east"];
const PLATFORMS: [&str; 3] = ["android", "ios", "desktop"];
const ITEMS: [&str; 3] = ["extra-life", "shield", "double-points"];

#[derive(Serialize)]
struct Score<'a> {
    player: &'a str,
    game: &'a str,
    score: Value,
    level: u8,
    client: Value,
}

/// The clients run until the returned set is dropped.
pub async fn start(service_url: &str) -> client::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    let mut run = |role: &'static str, task: futures_util::future::BoxFuture<'static, client::Result<()>>| {
        tasks.spawn(
            async move { task.await.unwrap_or_else(|error| tracing::warn!("the demo's {role} stopped: {error}")) },
        );
    };
    let scoreboard =
        Client::new(service_url)?.consumer().topics([TOP_TEN]).subscription("scoreboard").name("lobby-screen");
    run("scoreboard", Box::pin(consume(scoreboard.subscribe().await?)));
    for name in ["billing-1", "billing-2", "billing-3"] {
        let billing = Client::new(service_url)?.consumer().topics([PURCHASES]).subscription("billing").name(name);
        run(name, Box::pin(consume(billing.subscription_type(SubscriptionType::KeyShared).subscribe().await?)));
    }
    let game = Client::new(service_url)?.producer(SCORES).name("game-server").create().await?;
    run("game server", Box::pin(play(game)));
    let shop = Client::new(service_url)?.producer(PURCHASES).name("shop").batching(None).create().await?;
    run("shop", Box::pin(sell(shop)));
    Ok(tasks)
}

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

fn player(random: &mut Rng) -> String {
    format!("{}-{}", pick(random, &NAMES), random.u8(1..=20))
}

async fn play(producer: Producer) -> client::Result<()> {
    let (mut random, started, mut ticks) = (Rng::new(), Instant::now(), interval(SCORE_TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        // Players come and go in waves.
        let time = started.elapsed().as_secs_f64();
        let crowd = 1.0 + 0.35 * (time / 7.0).sin() + 0.15 * (time / 2.3).sin();
        let mut group = SendGroup::new();
        for _ in 0..(SCORES_PER_SECOND * crowd * SCORE_TICK.as_secs_f64()) as u32 {
            let player = player(&mut random);
            let score = Score {
                player: &player,
                game: pick(&mut random, &GAMES),
                score: if random.u32(..GARBLED_ONE_IN) == 0 { json!("NaN") } else { json!(random.u16(..5000)) },
                level: random.u8(1..40),
                client: json!({"platform": pick(&mut random, &PLATFORMS), "version": "4.2.0"}),
            };
            let score = serde_json::to_string(&score).expect("a score is plain data");
            let properties = [("region", pick(&mut random, &REGIONS))];
            let message = Outgoing { key: Some(&player), properties: &properties, ..Outgoing::new(score.as_bytes()) };
            producer.enqueue(&mut group, message).await?;
        }
        group.confirmed().await?;
    }
}

async fn sell(producer: Producer) -> client::Result<()> {
    let (mut random, mut ticks) = (Rng::new(), interval(PURCHASE_TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for order in 0u64.. {
        ticks.tick().await;
        let player = if order == 0 || random.u8(..60) == 0 { UNLUCKY.to_owned() } else { player(&mut random) };
        let purchase = json!({"order": order, "player": player, "item": pick(&mut random, &ITEMS)}).to_string();
        producer.send(Outgoing { key: Some(&player), ..Outgoing::new(purchase.as_bytes()) }).await?;
    }
    Ok(())
}

async fn consume(consumer: Consumer) -> client::Result<()> {
    loop {
        let message = consumer.receive().await?;
        if message.key() != Some(UNLUCKY) {
            consumer.ack(&message);
        }
    }
}
