//! The options that every command takes, and the Parkes that they lead to.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use color_eyre::eyre::{OptionExt, WrapErr, bail};
use serde::Serialize;
use url::Url;

use super::contexts::{Reach, parse_http_url};
use super::{Result, print_json, usage};
use crate::client::{Client, ClientBuilder};
use crate::control::{self, Control, ErrorKind, ReadOnly};
use crate::http::pulsar::{Pulsar, Target};
use crate::http::{self, Endpoint, Server};
use crate::node::{Address, DataFolder, Owner, read_token};

const STARTUP_PATIENCE: Duration = Duration::from_secs(30);
const STARTUP_POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Default, Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Context {
    /// The data folder, which also finds the Parkes that runs on it
    #[arg(long, global = true, value_name = "DIR", env = "PARKES_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Use the Parkes or the Apache Pulsar cluster at this URL, such as http://host:8080
    #[arg(long, global = true, value_name = "URL", value_parser = parse_http_url)]
    pub admin_url: Option<String>,
    /// Use the cluster that `parkes contexts set` saved under this name
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The file that holds the admin token
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Refuse every change
    #[arg(long, global = true)]
    pub read_only: bool,
    /// How to print results
    #[arg(short = 'o', long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub output_format: Format,
    /// Make changes without asking
    #[arg(short, long, global = true)]
    pub yes: bool,
    #[command(flatten)]
    pub reach: Reach,
    /// One that `client.conf` holds itself.
    #[arg(skip)]
    pub(super) conf_token: Option<String>,
    /// The hosts that `client.conf` lists after the first.
    #[arg(skip)]
    pub(super) spare_urls: Vec<String>,
}

/// A Parkes or an Apache Pulsar cluster that runs elsewhere.
pub struct Attached {
    pub control: Arc<dyn Control>,
    /// Names it in the corner of the console.
    pub place: String,
    pub url: String,
    pub read_only: bool,
}

/// What an `--admin-url` leads to.
enum Remote {
    Parkes { service_url: String, read_only: bool },
    Pulsar(Box<Pulsar>),
}

impl Context {
    pub fn folder(&self) -> Result<DataFolder> {
        let path = self.data_dir.clone().or_else(DataFolder::default_path);
        let path = path.ok_or_eyre("there is no home folder to keep data in; give --data-dir")?;
        DataFolder::new(path).map_err(|error| usage(format!("--data-dir: {error}")))
    }

    /// The Parkes or the Pulsar cluster to operate.
    pub async fn control(&self) -> Result<Arc<dyn Control>> {
        match self.attach().await? {
            Some(attached) => Ok(attached.control),
            None => Err(not_running(&self.folder()?).into()),
        }
    }

    /// `None` if there is no `--admin-url` and nothing runs on the data folder.
    pub async fn attach(&self) -> Result<Option<Attached>> {
        let named = |what: &str| self.context.as_ref().map_or(what.to_owned(), |name| format!("{name}: {what}"));
        let (control, url, place, read_only): (Arc<dyn Control>, _, _, _) = match &self.admin_url {
            Some(url) => match self.remote(url).await? {
                Remote::Pulsar(pulsar) => {
                    let place = named(&format!("pulsar {}", pulsar.name()));
                    (Arc::new(*pulsar), url.clone(), place, false)
                }
                // The data folder's token is for the data folder's Parkes alone.
                Remote::Parkes { read_only, .. } => {
                    let endpoint = Endpoint { url: url.clone(), token: self.token()? };
                    let control = http::connect_with(&self.reach.tls(), move || Ok(endpoint.clone()))?;
                    (control, url.clone(), named("attached"), read_only)
                }
            },
            None => {
                let Some(Address { http_url, .. }) = self.running().await? else { return Ok(None) };
                let folder = self.folder()?;
                let token = Some(self.token()?.map_or_else(|| read(&folder.token_file()), Ok)?);
                let control = http::connect(move || match folder.owner() {
                    Ok(Owner::Listening(address)) => Ok(Endpoint { url: address.http_url, token: token.clone() }),
                    _ => Err(not_running(&folder)),
                })?;
                let read_only = matches!(http::identify(&http_url).await?, Server::Parkes { read_only: true, .. });
                (control, http_url, named("attached"), read_only)
            }
        };
        let control = if self.read_only { Arc::new(ReadOnly(control)) } else { control };
        Ok(Some(Attached { control, place: format!("{place} {url}"), url, read_only: read_only || self.read_only }))
    }

    /// The `pulsar://` URL of what [`Self::attach`] leads to.
    pub async fn service_url(&self) -> Result<Option<String>> {
        match (&self.reach.service_url, &self.admin_url) {
            (Some(url), _) => Ok(Some(url.clone())),
            (None, Some(url)) => Ok(Some(match self.remote(url).await? {
                Remote::Parkes { service_url, .. } => service_url,
                Remote::Pulsar(pulsar) => pulsar.service_url,
            })),
            (None, None) => Ok(self.running().await?.map(|address| address.service_url)),
        }
    }

    /// Makes clients, with their credentials, for the broker at `url` or else that of [`Self::service_url`].
    pub async fn broker(&self, url: Option<String>) -> Result<Option<impl Fn() -> ClientBuilder + Send + use<>>> {
        let is_local = url.is_none() && self.admin_url.is_none() && self.reach.service_url.is_none();
        let url = if url.is_some() { url } else { self.service_url().await? };
        let own = || read_token(&self.folder().ok().filter(|_| is_local)?.token_file()).ok();
        let (token, tls) = (self.token()?.or_else(own), self.reach.tls());
        Ok(url.map(|url| move || token.iter().fold(Client::builder(&url).tls(tls.clone()), ClientBuilder::token)))
    }

    /// Whether a rollout would run in this process, as it does on an Apache Pulsar cluster.
    pub async fn drives_rollouts(&self) -> Result<bool> {
        let Some(url) = &self.admin_url else { return Ok(false) };
        Ok(self.identify(url).await? == Server::Pulsar)
    }

    fn token(&self) -> Result<Option<String>> {
        Ok(self.token_file.as_deref().map(read).transpose()?.or_else(|| self.conf_token.clone()))
    }

    async fn identify(&self, admin_url: &str) -> control::Result<Server> {
        let tls = self.reach.tls();
        let mut found = http::identify_with(&tls, admin_url).await;
        for url in &self.spare_urls {
            if found.is_err() {
                found = http::identify_with(&tls, url).await.or(found);
            }
        }
        found.map_err(|error| match error.reason.split_once("; check") {
            Some((cause, _)) if cause.contains("peer certificate") => {
                let advice = "give its authority with --tls-trust-file, and a host that it names";
                control::Error::new(error.kind, format!("{cause}; {advice}"))
            }
            _ => error,
        })
    }

    async fn remote(&self, admin_url: &str) -> Result<Remote> {
        match self.identify(admin_url).await? {
            Server::Parkes { service_url, read_only } => {
                // It knows its port, but not the name by which it is reached from here.
                let mut url = Url::parse(&service_url)?;
                url.set_host(Url::parse(admin_url)?.host_str())?;
                Ok(Remote::Parkes { service_url: url.into(), read_only })
            }
            Server::Pulsar => {
                let target = Target {
                    admin_url: admin_url.to_owned(),
                    spare_urls: self.spare_urls.clone(),
                    service_url: self.reach.service_url.clone(),
                    token: self.token()?,
                    tls: self.reach.tls(),
                    events_urls: self.reach.events_url.clone(),
                    events_token: self.reach.events_token_file.as_deref().map(read).transpose()?,
                    read_only: self.read_only,
                };
                Ok(Remote::Pulsar(Box::new(Pulsar::connect(target, self.folder()?.path()).await?)))
            }
            Server::Other => bail!("what answers at {admin_url} is not a Parkes, nor Apache Pulsar's admin API"),
        }
    }

    /// Where the owner of the data folder listens. Waits for one that is starting.
    pub async fn running(&self) -> Result<Option<Address>> {
        let folder = self.folder()?;
        let path = folder.path().display();
        let deadline = Instant::now() + STARTUP_PATIENCE;
        loop {
            match folder.owner().wrap_err_with(|| format!("cannot read the data folder {path}"))? {
                Owner::Nobody => return Ok(None),
                Owner::Listening(address) => return Ok(Some(address)),
                Owner::NotListening if Instant::now() < deadline => tokio::time::sleep(STARTUP_POLL).await,
                Owner::NotListening => bail!("the Parkes on {path} is still starting or stopping; try again"),
            }
        }
    }

    pub fn json(&self) -> bool {
        self.output_format == Format::Json
    }

    /// Prints `value` as JSON under `-o json`, and otherwise as `text` writes it.
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json() {
            return print_json(value);
        }
        Ok(super::output::write_lines(io::stdout().lock(), &text(value))?)
    }

    /// Returns if `--yes` was given or the operator answers yes to `question`; otherwise fails.
    pub fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", control::printable(question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !answer.ends_with('\n') || !io::stdin().is_terminal() {
            writeln!(io::stderr())?;
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed; answer y, or give --yes"),
        }
    }
}

fn not_running(folder: &DataFolder) -> control::Error {
    let path = folder.path().display();
    let reason = format!("no Parkes is running on {path}; start `parkes serve`, or give --data-dir or --admin-url");
    control::Error::new(ErrorKind::Unreachable, reason)
}

fn read(token_file: &Path) -> Result<String> {
    read_token(token_file).wrap_err_with(|| format!("cannot read {}", token_file.display()))
}
