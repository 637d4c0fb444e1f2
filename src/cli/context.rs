//! The options that every command takes, and the Parkes that they lead to.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use color_eyre::eyre::{OptionExt, WrapErr, bail};
use serde::Serialize;
use url::Url;

use super::{Result, print_json, usage};
use crate::control::{self, Control, ErrorKind, ReadOnly};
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

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Context {
    /// The data folder, which also finds the Parkes that runs on it
    #[arg(long, global = true, value_name = "DIR", env = "PARKES_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// Use the Parkes at this URL, such as http://host:8080
    #[arg(long, global = true, value_name = "URL", value_parser = parse_admin_url)]
    pub admin_url: Option<String>,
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
}

fn parse_admin_url(text: &str) -> Result<String, String> {
    match Url::parse(text).as_ref().map(Url::scheme) {
        Ok("http") => Ok(text.trim_end_matches('/').to_owned()),
        Ok("https") => Err("TLS is not supported yet; reach the HTTP port through a tunnel".into()),
        _ => Err("give the URL of the HTTP port, such as http://localhost:8080".into()),
    }
}

impl Context {
    pub fn folder(&self) -> Result<DataFolder> {
        let path = self.data_dir.clone().or_else(DataFolder::default_path);
        let path = path.ok_or_eyre("there is no home folder to keep data in; give --data-dir")?;
        DataFolder::new(path).map_err(|error| usage(format!("--data-dir: {error}")))
    }

    /// The Parkes to operate.
    pub async fn control(&self) -> Result<Arc<dyn Control>> {
        match self.attach().await? {
            Some(control) => Ok(control),
            None => Err(not_running(&self.folder()?).into()),
        }
    }

    /// The Parkes to operate, or `None` if there is no `--admin-url` and nothing runs on the data folder.
    pub async fn attach(&self) -> Result<Option<Arc<dyn Control>>> {
        let read = |path: &PathBuf| read_token(path).wrap_err_with(|| format!("cannot read {}", path.display()));
        let token = self.token_file.as_ref().map(read).transpose()?;
        let control = match &self.admin_url {
            // The data folder's token is for the data folder's Parkes alone.
            Some(url) => {
                service_url_at(url).await?;
                let endpoint = Endpoint { url: url.clone(), token };
                http::connect(move || Ok(endpoint.clone()))?
            }
            None if self.running().await?.is_none() => return Ok(None),
            None => {
                let folder = self.folder()?;
                let token = Some(token.map_or_else(|| read(&folder.token_file()), Ok)?);
                http::connect(move || match folder.owner() {
                    Ok(Owner::Listening(address)) => Ok(Endpoint { url: address.http_url, token: token.clone() }),
                    _ => Err(not_running(&folder)),
                })?
            }
        };
        Ok(Some(if self.read_only { Arc::new(ReadOnly(control)) } else { control }))
    }

    /// The `pulsar://` URL of the Parkes to operate, or `None` as for [`Self::attach`].
    pub async fn service_url(&self) -> Result<Option<String>> {
        match &self.admin_url {
            Some(url) => service_url_at(url).await.map(Some),
            None => Ok(self.running().await?.map(|address| address.service_url)),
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

/// The broker behind an `--admin-url`, which must be a Parkes.
async fn service_url_at(admin_url: &str) -> Result<String> {
    match http::identify(admin_url).await? {
        Server::Parkes { service_url, .. } => {
            // It knows its port, but not the name by which it is reached from here.
            let mut url = Url::parse(&service_url)?;
            url.set_host(Url::parse(admin_url)?.host_str())?;
            Ok(url.into())
        }
        Server::Pulsar { version } => {
            bail!("{admin_url} is Apache Pulsar {version}, and this version of Parkes can operate only a Parkes")
        }
        Server::Other => {
            bail!("what answers at {admin_url} is not a Parkes; give the HTTP URL that `parkes serve` prints")
        }
    }
}
