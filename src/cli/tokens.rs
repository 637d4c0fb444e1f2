//! `parkes tokens`: tokens for Pulsar clients, as `pulsar tokens` makes them, and tokens for operators.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use color_eyre::eyre::{WrapErr, eyre};
use serde_json::json;

use super::{Context, Exit, Result, usage};
use crate::broker::access::{Issuer, read_key};
use crate::node::{read_token, token_secret_key};

const SECRET_BYTES: usize = 32;

#[derive(Subcommand)]
pub enum Command {
    /// Print a token for a Pulsar client, or with --read-only or --admin for an operator
    ///
    /// A client's token is signed with the key given, or else with tokenSecretKey of the data folder's broker.conf.
    /// An operator's is signed with the data folder's admin token, and works with authentication on or off.
    Create(Create),
    /// Write a new key for tokenSecretKey
    CreateSecretKey {
        /// A file that does not exist yet
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub struct Create {
    /// The client's role, or the operator's name
    #[arg(short, long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    subject: String,
    /// How long it is good for, such as 12h or 30d [default: for ever]
    #[arg(short, long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expiry_time: Option<Duration>,
    /// A path, file:///PATH or data:;base64,KEY
    #[arg(long, value_name = "KEY", group = "signer")]
    secret_key: Option<String>,
    /// The same, for the RSA or EC key that goes with tokenPublicKey
    #[arg(long, value_name = "KEY", group = "signer")]
    private_key: Option<String>,
    /// For an operator who may do everything, which includes running code as Parkes's user
    #[arg(long, group = "signer")]
    admin: bool,
}

impl Create {
    fn issuer(&self, context: &Context) -> Result<Issuer> {
        let read = |place: &str| read_key(place, Path::new("")).map_err(|cause| eyre!("cannot read the key: {cause}"));
        if context.read_only && (self.admin || self.secret_key.is_some() || self.private_key.is_some()) {
            return Err(usage("--read-only makes an operator's token; leave out --admin and the keys"));
        }
        Ok(if let Some(place) = &self.secret_key {
            Issuer::Secret(read(place)?)
        } else if let Some(place) = &self.private_key {
            Issuer::PrivateKey(read(place)?)
        } else if context.admin_url.is_some() {
            return Err(usage("tokens are made where the keys are: run this on Parkes's host, without --admin-url"));
        } else if self.admin || context.read_only {
            let path = context.folder()?.token_file();
            let missing = || format!("cannot read {}, which Parkes writes at its first start", path.display());
            Issuer::Operator { admin_token: read_token(&path).wrap_err_with(missing)?, read_only: context.read_only }
        } else {
            let problem = "broker.conf has no tokenSecretKey; give --secret-key or --private-key for a client's token, \
                           or --read-only or --admin for an operator's";
            Issuer::Secret(token_secret_key(&context.folder()?)?.ok_or_else(|| usage(problem))?)
        })
    }
}

pub(super) fn run(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Create(create) => {
            let token =
                create.issuer(context)?.issue(&create.subject, create.expiry_time).map_err(|cause| eyre!(cause))?;
            context.print(&json!({ "token": token }), |_| token.clone())?;
        }
        Command::CreateSecretKey { output } => {
            let secret = ring::rand::generate::<[u8; SECRET_BYTES]>(&ring::rand::SystemRandom::new());
            let secret = secret.map_err(|_| eyre!("there is no source of randomness"))?.expose();
            let file = File::options().write(true).create_new(true).mode(0o600).open(&output);
            file.and_then(|mut file| file.write_all(&secret).and_then(|()| file.sync_all()))
                .wrap_err_with(|| format!("cannot write {}", output.display()))?;
        }
    }
    Ok(Exit::Done)
}
