//! `parkes functions localrun`: one function, in the foreground, against any broker.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use clap::Args;
use color_eyre::eyre::{WrapErr, bail};
use tempfile::TempDir;

use super::flags::Description;
use crate::cli::{Context, Result, stop_signal, usage};
use crate::client::{Client, Consumer};
use crate::control::functions::FunctionName;
use crate::defaults::{Invalid, PartialSettings, Setting, Settings, Value};
use crate::node::read_token;
use crate::wire::ServerError;
use crate::worker::{LogTo, Worker, WorkerOptions};

const DEFAULT_BROKER: &str = "pulsar://localhost:6650";
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
const SHARED_STATE: &str = "another local run of this function is going, and local runs cannot share state or \
    EFFECTIVELY_ONCE; end the other, or use --parallelism in one run";

/// Declares the flags that stand in for a worker's `functionDefaults`.
macro_rules! cluster_flags {
    ($($field:ident: $setting:ident as $flag:literal $(or $bare:literal)?,)*) => {
        #[derive(Args)]
        struct ClusterFlags {
            $(
                #[arg(long = $flag, value_name = "VALUE", help = help(Setting::$setting))]
                #[arg(value_parser = |text: &str| Setting::$setting.parse(text))]
                $(#[arg(num_args = 0..=1, default_missing_value = $bare)])?
                $field: Option<Value>,
            )*
        }

        impl ClusterFlags {
            fn settings(&self) -> Result<Settings, Invalid> {
                let mut given = PartialSettings::default();
                $(self.$field.map(|value| given.set(Setting::$setting, value)).transpose()?;)*
                let settings = Settings::default().with(&given);
                settings.validate().map(|()| settings)
            }
        }
    };
}

cluster_flags! {
    cluster_batching: BatchingDisabled as "clusterFunctionBatchingDisabled" or "true",
    cluster_chunking: ChunkingEnabled as "clusterFunctionChunkingEnabled" or "true",
    cluster_blocking: BlockIfQueueFullDisabled as "clusterFunctionBlockIfQueueFullDisabled" or "true",
    cluster_compression: CompressionType as "clusterFunctionCompressionTypeDefault",
    cluster_hashing: HashingScheme as "clusterFunctionHashingSchemeDefault",
    cluster_routing: MessageRoutingMode as "clusterFunctionMessageRoutingModeDefault",
    cluster_delay: BatchingMaxPublishDelay as "clusterFunctionBatchingMaxPublishDelayDefault",
}

fn help(setting: Setting) -> String {
    format!("The default for {setting} [default: {}]", Settings::default().get(setting))
}

#[derive(Args)]
pub struct LocalRun {
    /// [default: the Parkes on the data folder, else pulsar://localhost:6650]
    #[arg(long, value_name = "URL", alias = "brokerServiceUrl")]
    broker_service_url: Option<String>,
    /// The broker's token, as token:TOKEN or file:///PATH
    #[arg(long, value_name = "TOKEN")]
    client_auth_params: Option<String>,
    #[arg(long, hide = true, value_parser = ["org.apache.pulsar.client.impl.auth.AuthenticationToken"])]
    client_auth_plugin: Option<String>,
    #[command(flatten)]
    description: Description,
    #[command(flatten, next_help_heading = "Cluster defaults")]
    cluster: ClusterFlags,
}

impl LocalRun {
    pub async fn run(self, context: &Context) -> Result<()> {
        if context.read_only {
            bail!("a function publishes and acks, so it cannot run with --read-only");
        }
        let stop = stop_signal()?;
        let cluster = self.cluster.settings().map_err(usage)?;
        let (config, package) = self.description.load().await?;
        let name = config.full_name()?;
        let client = self.connect(context).await?;

        let data = context.folder()?.path().to_owned();
        let own = data.join("localrun").join(format!("{}+{}+{}", name.tenant, name.namespace, name.name));
        // It holds the function's secrets.
        DirBuilder::new().recursive(true).mode(0o700).create(&own).wrap_err_with(|| own.display().to_string())?;
        let claim = Claim::take(&client, &name, &own).await?;
        let scratch = claim.is_none().then(|| tempfile::tempdir_in(&own)).transpose()?;
        let folder = scratch.as_ref().map_or(own.as_path(), TempDir::path);
        let options = WorkerOptions {
            hosts: data.join("functions/hosts"),
            log_to: LogTo::StandardError,
            is_local_run: true,
            state_refusal: claim.is_none().then(|| SHARED_STATE.into()),
            ..WorkerOptions::new(folder.to_owned(), client)
        };
        let worker = Worker::open(options).await?;
        let serve = async {
            worker.create(worker.prepare(config, package, &cluster).await?, &cluster).await?;
            eprintln!("{name} is running; Ctrl-C ends it");
            while !worker.status(&name)?.latest_error().is_some_and(|error| error.text.contains(SHARED_STATE)) {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            bail!(SHARED_STATE)
        };
        let outcome = tokio::select! {
            outcome = serve => outcome,
            () = stop => Ok(()),
        };
        worker.shutdown().await;
        outcome
    }

    async fn connect(&self, context: &Context) -> Result<Client> {
        let client = context.broker(self.broker_service_url.clone()).await?;
        let mut client = client.map_or_else(|| Client::builder(DEFAULT_BROKER), |client| client());
        if let Some(params) = &self.client_auth_params {
            client = client.token(match params.strip_prefix("file://") {
                Some(path) => read_token(path.as_ref()).wrap_err_with(|| format!("cannot read {path}"))?,
                None => params.strip_prefix("token:").unwrap_or(params).to_owned(),
            });
        }
        let client = client.build().map_err(usage)?;
        client.server_version().await?;
        Ok(client)
    }
}

/// The right to a function's state, which one local run has at a time.
struct Claim {
    /// Keeps out other runs on this data folder.
    _lock: File,
    /// Keeps out runs on other machines. A broker that will not create its topic gives none.
    _subscription: Option<Consumer>,
}

impl Claim {
    async fn take(client: &Client, name: &FunctionName, folder: &Path) -> Result<Option<Self>> {
        let lock = File::create(folder.join("lock")).wrap_err_with(|| folder.display().to_string())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let topic = format!("non-persistent://{}/{}/__localrun-{}", name.tenant, name.namespace, name.name);
        match client.consumer().topic(topic).subscription("state").subscribe().await {
            Err(error) if error.code() == Some(ServerError::ConsumerBusy) => Ok(None),
            subscription => Ok(Some(Self { _lock: lock, _subscription: subscription.ok() })),
        }
    }
}
