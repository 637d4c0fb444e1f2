//! The console and `demo`.

pub(super) mod demo;
mod workload;

use std::net::{Ipv4Addr, SocketAddr};

use clap::Args;
use color_eyre::eyre::{OptionExt, bail};

use super::{Attached, Context, Exit, Result, ServeArgs, Service, logging};
use crate::console::{self, Options, Preferences};
use crate::control::ErrorKind;
use crate::http::{self, Server};
use crate::node::StartError;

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
    if let Some(attached) = context.attach().await? {
        let ServeArgs { bind, port, http_port, broker_conf, worker_conf, allow_anonymous } = &arguments.serve;
        let listens = bind.is_some() || port.or(*http_port).is_some() || *allow_anonymous;
        if listens || broker_conf.is_some() || worker_conf.is_some() {
            options.greeting = Some("Attached to a Parkes that already runs, with its own ports and config.".into());
        }
        return attach(attached, options).await;
    }
    let (folder, starting) = (context.folder()?, arguments.serve.options(context));
    logging::to_folder(&folder)?;
    match Service::start(folder.clone(), &starting).await {
        Ok(service) => {
            let place = format!("embedded {}", service.node.address.service_url);
            let shown = show(&service, Options { place, embeds_broker: true, ..options }).await;
            service.stop().await?;
            shown.map(|()| Exit::Done)
        }
        Err(error @ StartError::PortInUse { address, .. }) => {
            let host = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
            let url = format!("http://{}", SocketAddr::new(host, starting.chosen_http_port(&folder)?));
            let holder = match http::identify(&url).await {
                Ok(Server::Parkes { .. }) => "Another Parkes",
                Ok(Server::Pulsar) => "Apache Pulsar",
                Ok(Server::Other) | Err(_) => return Err(error.into()),
            };
            let question = format!("{holder} holds {address}, with its API at {url}. Attach to it?");
            context.confirm(&question).map_err(|_| error)?;
            let context = Context { admin_url: Some(url), ..context.clone() };
            attach(context.attach().await?.ok_or_eyre("it has just stopped; try again")?, options).await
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

async fn attach(Attached { control, place, url, read_only }: Attached, mut options: Options) -> Result<Exit> {
    if let Some(refusal) = control.summary().await.err().filter(|error| error.kind == ErrorKind::Unauthorized) {
        bail!(
            "{refusal}\nAttach with that Parkes's --data-dir, or with --admin-url {url} --token-file ITS_DIR/admin.token"
        );
    }
    if control.defaults().await.is_ok_and(|defaults| defaults.interrupted.is_some()) {
        let choice = "`parkes rollout --resume` finishes it, `--abort` puts it back";
        options.greeting = Some(format!("A rollout was interrupted: {choice}."));
    }
    logging::discard();
    console::run(control, Options { place, read_only, ..options }).await?;
    Ok(Exit::Done)
}
