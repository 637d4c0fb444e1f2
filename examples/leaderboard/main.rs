//! A program that embeds Parkes, with a leaderboard function of its own: `cargo run --example leaderboard -- DIR`.

use color_eyre::Result;
use color_eyre::eyre::OptionExt;
use parkes::cli::stop_signal;
use parkes::control::Functions;
use parkes::function::FunctionConfig;
use parkes::node::{DataFolder, Node, Options};
use parkes::worker::{BoxError, Builtins, Context, RustFunction};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Score {
    player: String,
    score: i64,
}

/// Keeps each player's total, and outputs it after every score.
struct Leaderboard;

impl RustFunction for Leaderboard {
    fn process(&mut self, input: &[u8], context: &mut Context<'_>) -> Result<Option<Vec<u8>>, BoxError> {
        let Score { player, score } = serde_json::from_slice(input)?;
        context.add_to_counter(&player, score)?;
        Ok(Some(serde_json::to_vec(&json!({"player": player, "total": context.counter(&player)?}))?))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = DataFolder::new(std::env::args_os().nth(1).ok_or_eyre("give a data folder")?)?;
    let builtins = Builtins::default().with("my-leaderboard", || Leaderboard);
    let stop = stop_signal()?;
    let options = Options { any_port_if_busy: true, ..Options::default() };
    let (node, http) = Node::start_with(folder, &options, builtins).await?;

    let config = FunctionConfig::from_value(json!({
        "name": "leaderboard",
        "builtin": "my-leaderboard",
        "inputs": ["scores"],
        "output": "standings",
        "processingGuarantees": "EFFECTIVELY_ONCE",
    }))?;
    // After the first start it is in the data folder, and is running already.
    if node.function(config.full_name()?).await.is_err() {
        node.create_function(config, None).await?;
    }
    println!("send scores to {}", node.address.service_url);
    parkes::http::serve(node.clone(), http, stop).await?;
    node.stop().await;
    Ok(())
}
