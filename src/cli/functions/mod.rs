//! `parkes functions`, with pulsar-admin's commands and flags.

mod flags;
mod localrun;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use color_eyre::eyre::WrapErr;
use itertools::Itertools;
use serde_json::json;

use super::{Context, Exit, Result, Table, print_json, usage};
use crate::control::functions::{
    Blob, EdgeKind, FunctionName, FunctionView, Graph, Operation, Registered, StateEntry, Trigger,
};
use crate::control::{Control, ErrorKind, printable};
use crate::defaults::Precedence;
use crate::wire::TopicName;
use flags::{Description, Name};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Command {
    /// Create, inspect and run functions
    #[command(subcommand)]
    Functions(Box<Action>),
}

#[derive(Subcommand)]
pub enum Action {
    /// Register a function and start it
    Create(Description),
    /// Change what is named, and keep the rest
    Update {
        /// Take the cluster defaults for every producer setting that is not given
        #[arg(long)]
        ignore_existing_function_defaults: bool,
        #[arg(long, hide = true)]
        update_auth_data: bool,
        #[command(flatten)]
        description: Description,
    },
    /// Print a function's config, as JSON
    Get(Name),
    /// Name the functions of a namespace
    List {
        #[arg(long, default_value = "public")]
        tenant: String,
        #[arg(long, default_value = "default")]
        namespace: String,
        /// Show those of every namespace, with their health and counts
        #[arg(long, conflicts_with_all = ["tenant", "namespace"])]
        all: bool,
    },
    /// Print each instance's status and latest errors, as JSON
    #[command(alias = "getstatus")]
    Status(Instances),
    /// Print counts, latency and user metrics, as JSON
    Stats(Instances),
    /// Delete a function and its state
    Delete(Name),
    /// Start a function that was stopped
    Start(Instances),
    /// Stop a function. Its inputs wait
    Stop(Instances),
    /// Start a function's code again
    Restart(Instances),
    /// Publish a message to a function's input, and print the result
    Trigger {
        #[command(flatten)]
        name: Name,
        /// The payload
        #[arg(
            long,
            value_name = "TEXT",
            alias = "triggerValue",
            allow_hyphen_values = true,
            required_unless_present = "trigger_file"
        )]
        trigger_value: Option<String>,
        /// The file that holds the payload
        #[arg(long, value_name = "FILE", alias = "triggerFile", conflicts_with = "trigger_value")]
        trigger_file: Option<PathBuf>,
        /// The input to use, if there are several
        #[arg(long)]
        topic: Option<TopicName>,
    },
    /// Print a key of a function's state, as JSON
    Querystate {
        #[command(flatten)]
        name: Name,
        /// Without it, the first 1,000 keys are printed
        #[arg(short, long, allow_hyphen_values = true)]
        key: Option<String>,
        /// Print it again whenever it changes
        #[arg(short, long, requires = "key")]
        watch: bool,
    },
    /// Set a key of a function's state
    Putstate {
        #[command(flatten)]
        name: Name,
        /// Such as {"key": "ada", "numberValue": 7}; or with stringValue or byteValue
        #[arg(short, long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<StateEntry>(text))]
        state: StateEntry,
    },
    /// Print what a function has lately logged and printed
    Logs(Name),
    /// Show how functions chain through topics
    Graph,
    /// Save a function's package
    Download {
        #[command(flatten)]
        name: Name,
        #[arg(long, value_name = "FILE")]
        destination_file: PathBuf,
    },
    /// Run a function here, against any broker, until interrupted
    Localrun(localrun::LocalRun),
}

#[derive(Args)]
pub struct Instances {
    #[command(flatten)]
    name: Name,
    /// Only this instance, counted from 0
    #[arg(long, value_name = "N")]
    instance_id: Option<u32>,
}

pub(super) async fn run(Command::Functions(action): Command, context: &Context) -> Result<Exit> {
    match *action {
        Action::Localrun(local) => local.run(context).await?,
        action => manage(action, &*context.control().await?, context).await?,
    }
    Ok(Exit::Done)
}

async fn manage(action: Action, control: &dyn Control, context: &Context) -> Result<()> {
    let done = |name: &FunctionName, what: &str| context.print(&json!({"name": name}), |_| format!("{what} {name}"));
    let operate = async |Instances { name, instance_id }, operation, what| {
        control.operate_function(name.get()?, operation, instance_id).await?;
        done(&name.get()?, what)
    };
    match action {
        Action::Create(description) => {
            let (config, package) = description.load().await?;
            report(&control.create_function(config, package).await?, "Created", context)
        }
        Action::Update { description, ignore_existing_function_defaults, .. } => {
            let precedence = if ignore_existing_function_defaults { Precedence::Cluster } else { Precedence::Existing };
            let (patch, package) = description.load().await?;
            report(&control.update_function(patch, package, precedence).await?, "Updated", context)
        }
        Action::Get(name) => print_json(&control.function(name.get()?).await?.function.config),
        Action::List { all: true, .. } => context.print(&control.functions().await?, |views| overview(views)),
        Action::List { tenant, namespace, .. } => {
            let names = control.functions().await?.into_iter().map(|view| view.function.name);
            let names: Vec<_> =
                names.filter(|it| it.tenant == tenant && it.namespace == namespace).map(|it| it.name).collect();
            context.print(&names, |names| names.join("\n"))
        }
        Action::Status(of) => {
            print_json(&control.function(of.name.get()?).await?.status.pulsar_status(of.instance_id)?)
        }
        Action::Stats(of) => print_json(&control.function(of.name.get()?).await?.status.pulsar_stats(of.instance_id)?),
        Action::Delete(name) => {
            control.delete_function(name.get()?).await?;
            done(&name.get()?, "Deleted")
        }
        Action::Start(instances) => operate(instances, Operation::Start, "Started").await,
        Action::Stop(instances) => operate(instances, Operation::Stop, "Stopped").await,
        Action::Restart(instances) => operate(instances, Operation::Restart, "Restarted").await,
        Action::Trigger { name, trigger_value, trigger_file, topic } => {
            let read = |path: PathBuf| std::fs::read(&path).wrap_err_with(|| format!("cannot read {}", path.display()));
            let payload = Blob(trigger_file.map_or_else(|| Ok(trigger_value.unwrap_or_default().into()), read)?);
            let result = control.trigger_function(name.get()?, Trigger { topic, payload }).await?;
            let text = result.map(|Blob(bytes)| String::from_utf8_lossy(&bytes).into_owned());
            context.print(&text, |text| text.clone().unwrap_or_default())
        }
        Action::Querystate { name, key: None, .. } => {
            print_json(&control.function_states(name.get()?, String::new(), 1000).await?)
        }
        Action::Querystate { name, key: Some(key), watch: false } => {
            print_json(&control.function_state(name.get()?, key).await?)
        }
        Action::Querystate { name, key: Some(key), watch: true } => watch_state(control, name.get()?, key).await,
        Action::Putstate { name, state } => {
            state.value().map_err(usage)?;
            control.put_function_state(name.get()?, state).await?;
            done(&name.get()?, "Changed the state of")
        }
        Action::Logs(name) => context.print(&control.function_log(name.get()?).await?, |lines| lines.join("\n")),
        Action::Graph => context.print(&control.function_graph().await?, chains),
        Action::Download { name, destination_file } => {
            let package = control.function_package(name.get()?).await?;
            std::fs::write(&destination_file, package.content.0)
                .wrap_err_with(|| format!("cannot write {}", destination_file.display()))
        }
        Action::Localrun(local) => local.run(context).await,
    }
}

fn report(registered: &Registered, what: &str, context: &Context) -> Result<()> {
    for warning in &registered.warnings {
        writeln!(io::stderr(), "warning: {}", printable(warning))?;
    }
    context.print(registered, |registered| format!("{what} {}", registered.function.name))
}

async fn watch_state(control: &dyn Control, name: FunctionName, key: String) -> Result<()> {
    let mut shown = None;
    loop {
        match control.function_state(name.clone(), key.clone()).await {
            Ok(entry) if shown.as_ref() != Some(&entry) => print_json(shown.insert(entry))?,
            Ok(_) => {}
            // The key may yet be written, if the function is there.
            Err(error) if error.kind == ErrorKind::NotFound => drop(control.function(name.clone()).await?),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn overview(views: &[FunctionView]) -> String {
    let mut table = Table::new(&["FUNCTION", "RUNTIME", "GUARANTEE", "HEALTH", "INSTANCES", "PROCESSED", "ERRORS"]);
    for FunctionView { function, status } in views {
        let (config, counters) = (&function.config, status.counters);
        let runtime = config.runtime.map(|runtime| runtime.to_string()).unwrap_or_default();
        let errors = counters.user_errors + counters.system_errors;
        table.row(&[
            &function.name,
            &runtime,
            &config.guarantee(),
            &status.health,
            &config.parallelism(),
            &counters.processed,
            &errors,
        ]);
    }
    table.to_string()
}

fn chains(graph: &Graph) -> String {
    let functions = graph.edges.chunk_by(|a, b| a.function == b.function).map(|edges| {
        let (inputs, outputs): (Vec<_>, Vec<_>) = edges.iter().partition(|edge| edge.kind == EdgeKind::Input);
        let outputs = outputs.iter().map(|edge| match edge.kind {
            EdgeKind::Output => edge.topic.short().to_owned(),
            kind => format!("{} ({kind})", edge.topic.short()),
        });
        let (inputs, outputs) =
            (inputs.iter().map(|edge| edge.topic.short()).join(", "), outputs.format(", ").to_string());
        format!("{inputs} -> [{}]{}{outputs}", edges[0].function.short(), if outputs.is_empty() { "" } else { " -> " })
    });
    let cycles = graph
        .cycles
        .iter()
        .map(|cycle| format!("cycle: {}", cycle.iter().chain(cycle.first()).map(FunctionName::short).join(" -> ")));
    functions.chain(cycles).join("\n")
}
