//! The slow part of creating or updating a function: storing its package, installing what that needs, and loading the
//! code once. None of it changes a function, so it holds up no other change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::deployment::Definition;
use super::error::blocking;
use super::log::Log;
use super::monitor::Monitor;
use super::runtime::{self, Launch, Runtime, Schemas};
use super::store::StoredPackage;
use super::{Environment, Error, Result, Worker};
use crate::defaults::{Precedence, Settings};
use crate::function::{self, FunctionConfig, FunctionName, Guarantee, Package};

/// A new function whose code has loaded, for [`Worker::create`].
pub struct Creation {
    pub(super) request: FunctionConfig,
    pub(super) upload: Upload,
    pub(super) schemas: Schemas,
}

/// A change to a function, for [`Worker::try_update`] and then [`Worker::update`].
#[derive(Clone)]
pub struct Update {
    pub(super) patch: FunctionConfig,
    precedence: Precedence,
    pub(super) upload: Arc<Upload>,
    /// The version whose code has loaded.
    pub(super) tried: Option<Arc<Definition>>,
}

impl Update {
    /// What it makes of `old`.
    pub(super) fn applied_to(&self, old: &Definition, cluster: &Settings) -> Result<Definition> {
        let (patch, producer) = (self.patch.clone(), &old.function.producer);
        let resolved = old.config.update(producer, patch, self.upload.file_name(), cluster, self.precedence)?;
        let stopped =
            if old.function.stopped { (0..resolved.0.parallelism()).collect() } else { old.stopped_instances.clone() };
        Definition::new(old.function.id, resolved, stopped, self.upload.package.clone().or(old.package.clone()))
    }
}

/// The package that came with a request, if one did. It is removed again unless a function keeps it.
pub(super) struct Upload {
    environment: Arc<Environment>,
    pub package: Option<StoredPackage>,
    is_kept: AtomicBool,
}

impl Upload {
    pub fn file_name(&self) -> Option<&str> {
        self.package.as_ref().map(|package| package.file_name.as_str())
    }

    pub fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(package) = self.package.as_ref().filter(|_| !*self.is_kept.get_mut()) {
            let folder = self.environment.package_folder(package);
            // It may be gigabytes. The next start removes what is left.
            std::thread::spawn(move || std::fs::remove_dir_all(folder));
        }
    }
}

impl Worker {
    /// Refuses a function that could not be created now, or whose code does not load.
    pub async fn prepare(
        &self,
        request: FunctionConfig,
        package: Option<Package>,
        cluster: &Settings,
    ) -> Result<Creation> {
        let resolved = request.clone().register(package.as_ref().map(|it| it.file_name.as_str()), cluster)?;
        self.check_name_is_free(&resolved.0.full_name()?)?;
        if package.is_none() && resolved.0.runtime != Some(function::Runtime::Rust) {
            return Err(Error::invalid("the function needs a package: the file with its code"));
        }
        self.check_broker(&resolved.0).await?;
        let upload = self.upload(&resolved.0, package).await?;
        // Its id is chosen when it is created, and code that only loads cannot ask for it.
        let definition = Definition::new(0, resolved, Vec::new(), upload.package.clone())?;
        let schemas = self.try_loading(Arc::new(definition)).await?;
        Ok(Creation { request, upload, schemas })
    }

    /// Checks `patch`, and stores `package`.
    pub async fn prepare_update(
        &self,
        patch: FunctionConfig,
        package: Option<Package>,
        cluster: &Settings,
        precedence: Precedence,
    ) -> Result<Update> {
        let old = self.find(&patch.full_name()?)?.definition();
        let file_name = package.as_ref().map(|package| package.file_name.as_str());
        let (config, _) = old.config.update(&old.function.producer, patch.clone(), file_name, cluster, precedence)?;
        Ok(Update { patch, precedence, upload: Arc::new(self.upload(&config, package).await?), tried: None })
    }

    /// Loads the code as `update` would leave the function now, unless the running code would stay.
    pub async fn try_update(&self, update: &mut Update, cluster: &Settings) -> Result<()> {
        let name = update.patch.full_name()?;
        let old = self.find(&name)?.definition();
        let new = Arc::new(update.applied_to(&old, cluster)?);
        if old.differs_only_in_producer(&new) {
            return Ok(());
        }
        match self.try_loading(new.clone()).await {
            Ok(_) => update.tried = Some(new),
            // Another update has removed the package from under this one.
            Err(_) if self.find(&name)?.definition().package != old.package => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(super) fn check_name_is_free(&self, name: &FunctionName) -> Result<()> {
        self.find(name).map_or(Ok(()), |_| Err(Error::invalid(format!("function {name} already exists"))))
    }

    async fn check_broker(&self, config: &FunctionConfig) -> Result<()> {
        if config.guarantee() != Guarantee::EffectivelyOnce {
            return Ok(());
        }
        let version = self.environment.client.server_version().await?;
        if !version.starts_with("Parkes") {
            return Err(Error::invalid(format!(
                "EFFECTIVELY_ONCE needs deduplication that is always on and never expires, which this broker \
                 ({version}) cannot promise; use a Parkes broker, or ATLEAST_ONCE"
            )));
        }
        self.environment.state_refusal.as_ref().map_or(Ok(()), |refusal| Err(Error::invalid(refusal)))
    }

    async fn upload(&self, config: &FunctionConfig, package: Option<Package>) -> Result<Upload> {
        let (environment, language) = (self.environment.clone(), config.runtime);
        let package = package.map(|package| package.named_for(config));
        blocking(move || {
            let package = package.map(|it| runtime::store_package(&environment, language, &it)).transpose()?;
            Ok(Upload { environment, package, is_kept: AtomicBool::new(false) })
        })
        .await
    }

    /// Loads the code once, so that what can never run is refused now and with its stack trace.
    async fn try_loading(&self, definition: Arc<Definition>) -> Result<Schemas> {
        let _trial = self.trials.acquire().await.map_err(Error::failed)?;
        let launch = Launch {
            environment: self.environment.clone(),
            instance: 0,
            log: Arc::new(Log::in_memory(definition.config.secrets.as_ref())),
            meter: Monitor::default().meter(0),
            definition,
        };
        let refusal = |error| Error::invalid(format!("the function cannot start: {error}"));
        Ok(Runtime::start(&launch, true).await.map_err(refusal)?.1)
    }
}
