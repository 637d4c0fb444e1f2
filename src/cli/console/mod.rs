//! The console, `demo` and `doctor`.

mod demo;
mod doctor;
mod workload;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use clap::{Args, Subcommand};
use color_eyre::eyre::{OptionExt, bail};

use super::{Context, Exit, Result, ServeArgs, Service, logging};
use crate::console::{self, Options, Preferences};
use crate::control::{Control, ErrorKind};
use crate::http::{self, Server};
use crate::node::StartError;

const USUAL_HTTP_PORT: u16 = 8080;

#[derive(Subcommand)]
pub enum Command {
    /// Open the console on a scratch folder, with a live workload to explore
    Demo(ConsoleArgs),
    /// Say what is wrong, why, and the safest fix; exits with 3 if anything is
    Doctor,
}

pub(super) async fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Demo(arguments) => demo::run(arguments, context).await,
        Command::Doctor => doctor::run(context).await,
    }
}

/// The options of bare `parkes`.
#[derive(Args)]
pub struct ConsoleArgs {
    #[command(flatten)]
    serve: ServeArgs,
    /// dark, light, high-contrast, mono, one of your own, or the path of a theme file [default: dark]
    #[arg(long, value_name = "NAME")]
    theme: Option<String>,
    /// Draw with ASCII characters only, as is done in a locale that is not UTF-8
    #[arg(long)]
    ascii: bool,
}

impl ConsoleArgs {
    /// Checks everything that could keep the console from opening, before any broker is started for it.
    fn options(&self, context: &Context) -> Result<Options> {
        let mut preferences = Preferences::load(self.theme.as_deref())?;
        preferences.ascii |= self.ascii;
        console::require_terminal()?;
        Ok(Options { read_only: context.read_only, preferences, ..Options::default() })
    }
}

pub(super) async fn open(arguments: ConsoleArgs, context: &Context) -> Result<Exit> {
    let mut options = arguments.options(context)?;
    if let Some(control) = context.attach().await? {
        let ServeArgs { bind, port, http_port, broker_conf, worker_conf, allow_anonymous } = &arguments.serve;
        let listens = bind.is_some() || port.or(*http_port).is_some() || *allow_anonymous;
        if listens || broker_conf.is_some() || worker_conf.is_some() {
            options.greeting = Some("Attached to a Parkes that already runs, with its own ports and config.".into());
        }
        return attach(control, options, context).await;
    }
    let folder = context.folder()?;
    folder.create()?;
    logging::to_file(&folder.log_file())?;
    match Service::start(folder, &arguments.serve.options(context)).await {
        Ok(service) => {
            let place = format!("embedded {}", service.node.address.service_url);
            let shown = show(&service, Options { place, embeds_broker: true, ..options }).await;
            service.stop().await?;
            shown.map(|()| Exit::Done)
        }
        Err(error @ StartError::PortInUse { address, .. }) => {
            let host = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
            let url = format!("http://{}", SocketAddr::new(host, arguments.serve.http_port.unwrap_or(USUAL_HTTP_PORT)));
            match http::identify(&url).await {
                Ok(Server::Parkes { .. }) => {
                    context
                        .confirm(&format!("Another Parkes holds {address}, with its API at {url}. Attach to it?"))?;
                    let context = Context { admin_url: Some(url), ..context.clone() };
                    attach(context.control().await?, options, &context).await
                }
                Ok(Server::Pulsar { version }) => {
                    bail!(
                        "Apache Pulsar {version} runs at {url}, and this version of Parkes cannot attach to it: {error}"
                    )
                }
                Ok(Server::Other) | Err(_) => Err(error.into()),
            }
        }
        Err(error) => Err(error.into()),
    }
}

/// Runs the console on a service of its own. If the broker fails, the console closes and stopping the service says why.
async fn show(service: &Service, options: Options) -> Result<()> {
    tokio::select! {
        shown = console::run(service.node.control(), options) => Ok(shown?),
        _ = service.node.broker.stopped() => Ok(()),
    }
}

async fn attach(control: Arc<dyn Control>, mut options: Options, context: &Context) -> Result<Exit> {
    let url = match &context.admin_url {
        Some(url) => url.clone(),
        None => context.running().await?.ok_or_eyre("Parkes has just stopped; try again")?.http_url,
    };
    if let Some(refusal) = control.summary().await.err().filter(|error| error.kind == ErrorKind::Unauthorized) {
        bail!(
            "{refusal}\nAttach with that Parkes's --data-dir, or with --admin-url {url} --token-file ITS_DIR/admin.token"
        );
    }
    options.read_only |= matches!(http::identify(&url).await?, Server::Parkes { read_only: true, .. });
    logging::discard();
    console::run(control, Options { place: format!("attached {url}"), ..options }).await?;
    Ok(Exit::Done)
}
