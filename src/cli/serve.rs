//! `parkes serve`, and the service that it shares with the console and the demo.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use color_eyre::eyre::WrapErr;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Context, Exit, Result, print_line, usage};
use crate::http;
use crate::node::{DataFolder, Node, Options, StartError};

/// How long requests in hand get to finish at a stop.
const HTTP_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default, Args)]
pub struct ServeArgs {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_bind)]
    pub bind: Option<IpAddr>,
    /// The port for Pulsar clients; 0 picks a free one [default: 6650]
    #[arg(long)]
    pub port: Option<u16>,
    /// The port for the admin API; 0 picks a free one [default: 8080]
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,
    /// Broker settings, with Pulsar's keys [default: DIR/conf/broker.conf]
    #[arg(long, value_name = "FILE")]
    pub broker_conf: Option<PathBuf>,
    /// Worker settings and functionDefaults [default: DIR/conf/functions_worker.yml]
    #[arg(long, value_name = "FILE")]
    pub worker_conf: Option<PathBuf>,
    /// Allow --bind beyond loopback without authentication, so that anyone who connects can use every topic
    #[arg(long)]
    pub allow_anonymous: bool,
}

fn parse_bind(text: &str) -> Result<IpAddr, &'static str> {
    let address = if text.eq_ignore_ascii_case("localhost") { "127.0.0.1" } else { text };
    address.parse().map_err(|_| "give an IP address, such as 127.0.0.1 or 0.0.0.0")
}

impl ServeArgs {
    pub fn options(&self, context: &Context) -> Options {
        let Self { bind, port, http_port, broker_conf, worker_conf, allow_anonymous } = self.clone();
        let read_only = context.read_only;
        Options { bind, port, http_port, any_port_if_busy: false, broker_conf, worker_conf, allow_anonymous, read_only }
    }
}

/// A node that serves both its ports.
pub struct Service {
    pub node: Arc<Node>,
    stop_http: CancellationToken,
    http: JoinHandle<io::Result<()>>,
}

impl Service {
    pub async fn start(folder: DataFolder, options: &Options) -> Result<Self, StartError> {
        let (node, listener) = Node::start(folder, options).await?;
        let stop_http = CancellationToken::new();
        let http = tokio::spawn(http::serve(node.clone(), listener, stop_http.clone().cancelled_owned()));
        #[cfg(target_env = "gnu")]
        tokio::spawn(stop_http.clone().run_until_cancelled_owned(return_free_memory()));
        Ok(Self { node, stop_http, http })
    }

    /// Finishes the work in hand and saves. Fails if the broker had stopped by itself.
    pub async fn stop(self) -> Result<()> {
        self.stop_http.cancel();
        if tokio::time::timeout(HTTP_GRACE, self.http).await.is_err() {
            tracing::warn!("stopping with HTTP requests unanswered");
        }
        self.node.stop().await;
        self.node.broker.stopped().await.wrap_err("the broker has failed")
    }
}

/// By itself, glibc keeps all that a burst has freed below the last allocation that is still in use.
#[cfg(target_env = "gnu")]
async fn return_free_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        // SAFETY: it takes no pointer, and locks the heaps itself.
        unsafe { libc::malloc_trim(0) };
    }
}

/// Completes at the first SIGTERM or SIGINT after this call.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub(super) async fn run(arguments: ServeArgs, context: &Context) -> Result<Exit> {
    if context.admin_url.is_some() || context.token_file.is_some() {
        return Err(usage("`serve` starts a Parkes; --admin-url and --token-file are for reaching one that runs"));
    }
    let stop = stop_signal()?;
    let service = Service::start(context.folder()?, &arguments.options(context)).await?;
    let address = &service.node.address;
    let tls_urls = [&address.service_url_tls, &address.http_url_tls].into_iter().flatten();
    let tls_urls: String = tls_urls.flat_map(|url| [" ", url]).collect();
    // A service outlives whoever was reading its output.
    let _ = print_line(&format!("parkes ready {} {}{tls_urls}", address.service_url, address.http_url));
    tokio::select! {
        () = stop => {}
        _ = service.node.broker.stopped() => {}
    }
    let again = stop_signal()?;
    tracing::info!("stopping; a second signal stops at once");
    tokio::select! {
        stopped = service.stop() => stopped.map(|()| Exit::Done),
        () = again => Ok(Exit::Failed),
    }
}
