//! How a cluster is reached: flags, Pulsar's `client.conf`, and named contexts that save them.

mod client_conf;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use color_eyre::eyre::{WrapErr, bail, eyre};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Context, Exit, Result, usage};
use crate::client::Tls;
use crate::config;

const VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Options for reaching a cluster")]
#[serde(default, rename_all = "camelCase")]
pub struct Reach {
    /// Take the URLs, credentials and TLS settings from Pulsar's client.conf
    #[arg(long, global = true, value_name = "FILE")]
    pub client_conf: Option<PathBuf>,
    /// Its brokers, such as pulsar://host:6650 [default: the admin URL's host, with the brokers' port]
    #[arg(long, global = true, value_name = "URL")]
    pub service_url: Option<String>,
    /// The authorities to trust, as PEM, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_trust_file: Option<PathBuf>,
    /// The client's certificate, as PEM
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_cert_file: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_key_file: Option<PathBuf>,
    /// Accept a trusted certificate that does not name the host
    #[arg(long, global = true)]
    pub tls_skip_name_check: bool,
    /// Accept any certificate, so that anyone on the way can pose as the server
    #[arg(long, global = true)]
    pub tls_allow_untrusted: bool,
    /// The token of the interceptor on Pulsar's brokers, which turns live events on
    #[arg(long, global = true, value_name = "FILE")]
    pub events_token_file: Option<PathBuf>,
    /// Those interceptors, separated by commas [default: port 6680 of each broker]
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',', value_parser = parse_http_url)]
    pub events_url: Vec<String>,
}

pub fn parse_http_url(text: &str) -> Result<String, String> {
    match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("a URL is shown on screen, so it cannot hold credentials; give --token-file".into())
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.trim().trim_end_matches('/').to_owned()),
        _ => Err("give the URL of the HTTP port, such as http://localhost:8080".into()),
    }
}

impl Reach {
    pub fn tls(&self) -> Tls {
        Tls {
            trust_file: self.tls_trust_file.clone(),
            cert_file: self.tls_cert_file.clone(),
            key_file: self.tls_key_file.clone(),
            skip_name_check: self.tls_skip_name_check,
            allow_untrusted: self.tls_allow_untrusted,
        }
    }
}

/// What a named context or a `client.conf` gives. A context holds the paths of secrets, never the secrets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Saved {
    admin_url: Option<String>,
    #[serde(skip)]
    spare_urls: Vec<String>,
    token_file: Option<PathBuf>,
    #[serde(skip)]
    token: Option<String>,
    read_only: bool,
    #[serde(flatten)]
    reach: Reach,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    contexts: BTreeMap<String, Saved>,
}

impl Context {
    /// Fills in what the flags leave open: from the named context, then from `client.conf`.
    pub(super) fn completed(mut self) -> Result<Self> {
        if let Some(name) = self.context.clone() {
            if self.admin_url.is_some() || self.reach.client_conf.is_some() {
                return Err(usage(
                    "a context's credentials are for its own cluster; leave out --admin-url and --client-conf",
                ));
            }
            let mut contexts = load(&self.contexts_file()?)?;
            let saved = contexts.remove(&name).ok_or_else(|| usage(unknown(&name, &contexts)))?;
            self.fill_from(saved);
        }
        if let Some(path) = self.reach.client_conf.clone() {
            self.fill_from(client_conf::read(&path)?);
            if self.admin_url.is_none() {
                bail!("{} has no webServiceUrl; add it, or give --admin-url", path.display());
            }
        }
        if !self.reach.events_url.is_empty() && self.reach.events_token_file.is_none() {
            return Err(usage("--events-url needs --events-token-file"));
        }
        Ok(self)
    }

    fn fill_from(&mut self, Saved { admin_url, spare_urls, token_file, token, read_only, reach }: Saved) {
        fn fill<T>(given: &mut Option<T>, saved: Option<T>) {
            *given = given.take().or(saved);
        }
        let own = &mut self.reach;
        if self.admin_url.is_none() {
            (self.admin_url, self.spare_urls) = (admin_url, spare_urls);
        }
        fill(&mut self.conf_token, token.filter(|_| self.token_file.is_none()));
        fill(&mut self.token_file, token_file);
        fill(&mut own.client_conf, reach.client_conf);
        fill(&mut own.service_url, reach.service_url);
        fill(&mut own.tls_trust_file, reach.tls_trust_file);
        fill(&mut own.tls_cert_file, reach.tls_cert_file);
        fill(&mut own.tls_key_file, reach.tls_key_file);
        fill(&mut own.events_token_file, reach.events_token_file);
        if own.events_url.is_empty() {
            own.events_url = reach.events_url;
        }
        own.tls_skip_name_check |= reach.tls_skip_name_check;
        own.tls_allow_untrusted |= reach.tls_allow_untrusted;
        self.read_only |= read_only;
    }

    fn contexts_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.path().join("contexts.json"))
    }

    /// The flags as they were given, with paths that work from any folder.
    fn to_saved(&self) -> Result<Saved> {
        if self.context.is_some() || (self.admin_url.is_none() && self.reach.client_conf.is_none()) {
            return Err(usage(
                "a context saves the options given with it, which must include --admin-url or --client-conf",
            ));
        }
        self.clone().completed()?;
        let Self { admin_url, mut token_file, read_only, mut reach, .. } = self.clone();
        let Reach { client_conf, tls_trust_file, tls_cert_file, tls_key_file, events_token_file, .. } = &mut reach;
        let paths = [&mut token_file, client_conf, tls_trust_file, tls_cert_file, tls_key_file, events_token_file];
        for path in paths.into_iter().flatten() {
            path.metadata().wrap_err_with(|| format!("cannot read {}", path.display()))?;
            *path = std::path::absolute(&path)?;
        }
        Ok(Saved { admin_url, token_file, read_only, reach, ..Saved::default() })
    }
}

fn unknown(name: &str, contexts: &BTreeMap<String, Saved>) -> String {
    match contexts.is_empty() {
        true => format!("there is no context {name}; `parkes contexts set {name} --admin-url URL` saves one"),
        false => format!("there is no context {name}; there are {}", contexts.keys().join(", ")),
    }
}

fn load(path: &Path) -> Result<BTreeMap<String, Saved>> {
    match config::read_text(path).and_then(|text| config::parse_versioned::<Stored>(&text, VERSION)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        stored => Ok(stored.wrap_err_with(|| path.display().to_string())?.contexts),
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the saved contexts
    List,
    /// Save --admin-url or --client-conf, with the options for credentials, TLS, events and --read-only
    Set { name: String },
    /// Forget a context; its cluster's defaults and history stay
    Delete { name: String },
}

pub(super) fn run(command: Command, context: &Context) -> Result<Exit> {
    let path = context.contexts_file()?;
    let mut contexts = load(&path)?;
    let (name, done) = match command {
        Command::List => {
            let line = |(name, saved): (&String, &Saved)| {
                let conf = saved.reach.client_conf.as_ref().map(|path| path.display().to_string());
                let place = saved.admin_url.clone().or(conf).unwrap_or_default();
                format!("{name}  {place}{}", if saved.read_only { "  read-only" } else { "" })
            };
            context.print(&contexts, |contexts| contexts.iter().map(line).join("\n"))?;
            return Ok(Exit::Done);
        }
        Command::Set { name } => {
            contexts.insert(name.clone(), context.to_saved()?);
            (name, "Saved")
        }
        Command::Delete { name } => {
            contexts.remove(&name).ok_or_else(|| eyre!(unknown(&name, &contexts)))?;
            (name, "Deleted")
        }
    };
    context.folder()?.create()?;
    let text = serde_json::to_string_pretty(&Stored { version: VERSION, contexts })?;
    config::replace(&path, &text, None).wrap_err_with(|| format!("cannot write {}", path.display()))?;
    context.print(&serde_json::json!({"name": name}), |_| format!("{done} context {name}"))?;
    Ok(Exit::Done)
}
