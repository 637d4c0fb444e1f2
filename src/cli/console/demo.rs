//! `parkes demo`: the console, on a broker of its own that a game is using.

use std::fs;
use std::path::Path;

use color_eyre::eyre::bail;
use serde_json::json;

use super::{ConsoleArgs, show, workload};
use crate::cli::{Context, Exit, Result, Service, logging, usage};
use crate::console::Options;
use crate::control::functions::FunctionConfig;
use crate::control::{self, Functions};
use crate::node::{self, DataFolder};

const GREETING: &str = "Game scores flow through four functions to a leaderboard. One consumer is about to misbehave, \
                        and the defaults (5) have a rollout worth making.";

pub(in crate::cli) async fn run(arguments: ConsoleArgs, context: &Context) -> Result<Exit> {
    if context.admin_url.is_some() || context.token_file.is_some() {
        return Err(usage("`demo` starts a Parkes of its own; --admin-url and --token-file are for one that runs"));
    }
    let options = arguments.options(context)?;
    let scratch = tempfile::Builder::new().prefix("parkes-demo-").tempdir()?;
    let folder = DataFolder::new(chosen_folder(context)?.unwrap_or(scratch.path()))?;
    logging::to_folder(&folder)?;
    let service =
        Service::start(folder, &node::Options { any_port_if_busy: true, ..arguments.serve.options(context) }).await?;
    let place = format!("demo {}", service.node.address.service_url);
    let shown = play(&service, Options { place, greeting: Some(GREETING.into()), ..options }).await;
    service.stop().await?;
    shown.map(|()| Exit::Done)
}

/// The folder that `--data-dir` names. One from the environment is for real data, and is left alone.
fn chosen_folder(context: &Context) -> Result<Option<&Path>> {
    let usual = std::env::var_os("PARKES_DATA_DIR");
    let chosen = context.data_dir.as_deref().filter(|path| Some(path.as_os_str()) != usual.as_deref());
    if let Some(path) = chosen.filter(|path| fs::read_dir(path).is_ok_and(|mut files| files.next().is_some())) {
        bail!("{} is not empty; the demo needs an empty folder, and makes its own without --data-dir", path.display());
    }
    Ok(chosen)
}

async fn play(service: &Service, options: Options) -> Result<()> {
    for function in functions() {
        let config = FunctionConfig::from_value(function)?;
        control::acting_as("demo", "admin", service.node.create_function(config, None)).await?;
    }
    let _workload = workload::start(&service.node.address.service_url).await?;
    show(service, options).await
}

fn functions() -> [serde_json::Value; 4] {
    [
        json!({
            "name": "check-score", "builtin": "check-score", "inputs": [workload::SCORES], "output": "valid-scores",
            "userConfig": {"maxScore": 10_000}, "maxMessageRetries": 0, "deadLetterTopic": "bad-scores",
        }),
        json!({
            "name": "add-bonus", "builtin": "add-bonus", "inputs": ["valid-scores"], "output": "points",
            "userConfig": {"multiplier": 2}, "parallelism": 2,
        }),
        json!({
            "name": "leaderboard", "builtin": "leaderboard", "inputs": ["points"], "output": "totals",
            "processingGuarantees": "EFFECTIVELY_ONCE",
        }),
        json!({
            "name": "top-players", "builtin": "top-players", "inputs": ["totals"], "output": workload::TOP_TEN,
            "producerConfig": {"compressionType": "ZLIB"},
        }),
    ]
}
