//! The cluster's functions, each with the origins that Parkes keeps for it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use reqwest::Method;
use reqwest::multipart::{Form, Part};
use serde_json::{Map, Value};

use super::odometer::Odometer;
use super::origins::{Origins, Record, Records};
use super::status::{Stats, Status};
use super::stock::{Stock, lenient};
use crate::control::cluster::{Code, Finding};
use crate::control::functions::{Function, FunctionConfig, FunctionName, FunctionView, Health, Package, Runtime};
use crate::control::{Error, ErrorKind, Result};
use crate::defaults::{FunctionProducer, Resolved, Setting};
use crate::http::pulsar::admin::{IN_FLIGHT, optional, step};
use crate::http::pulsar::census::lists;
use crate::http::pulsar::polled::Polled;
use crate::http::pulsar::topics::monitor::{Monitor, ROUND};
use crate::wire::now_us;

const NAMES: Duration = Duration::from_secs(5);

pub struct Registry {
    pub monitor: Arc<Monitor>,
    pub origins: Origins,
    pub odometers: Mutex<HashMap<FunctionName, Odometer>>,
    names: Polled<Vec<FunctionName>>,
    all: Polled<Vec<Live>>,
}

/// A function as the cluster has it.
#[derive(Clone)]
pub struct Live {
    pub view: FunctionView,
    pub stock: Stock,
    /// Its config as Pulsar gave it, secrets included.
    pub stored: Map<String, Value>,
    /// What Parkes last set or saw, and the settings that have been changed since.
    pub known: Resolved,
    pub drifted: BTreeSet<Setting>,
}

struct Fetched {
    name: FunctionName,
    stored: Map<String, Value>,
    /// It comes from the function's own workers, which may be down.
    status: Result<Status>,
    stats: Stats,
}

pub fn path(name: &FunctionName) -> String {
    format!("/admin/v3/functions/{}/{}/{}", step(&name.tenant), step(&name.namespace), step(&name.name))
}

pub fn json_part(value: &impl serde::Serialize) -> Part {
    let json = reqwest::header::HeaderValue::from_static("application/json");
    Part::text(serde_json::json!(value).to_string())
        .headers([(reqwest::header::CONTENT_TYPE, json)].into_iter().collect())
}

impl Live {
    pub fn name(&self) -> &FunctionName {
        &self.view.function.name
    }

    pub fn producer(&self) -> &FunctionProducer {
        &self.view.function.producer
    }

    pub fn stored_producer(&self) -> Map<String, Value> {
        self.stored.get("producerConfig").and_then(Value::as_object).cloned().unwrap_or_default()
    }

    /// Pulsar leaves the field out when it is false.
    pub fn would_start_forwarding(&self) -> bool {
        self.view.function.config.forward_source_message_property != Some(true)
    }

    pub fn drift(&self, setting: Setting) -> String {
        let (from, to) = (self.known.values.get(setting), self.producer().settings.values.get(setting));
        format!("{setting} was changed from {from} to {to} outside Parkes")
    }

    pub fn drift_finding(&self) -> Option<Finding> {
        let evidence = format!("Its {}.", self.drifted.iter().map(|&setting| self.drift(setting)).join("; "));
        let fix = "Rollouts leave it alone. Any `parkes functions update` of it takes the value over as custom.";
        let finding =
            Finding { function: Some(self.name().clone()), ..Finding::new(Code::FunctionDrift, evidence, fix) };
        (!self.drifted.is_empty()).then_some(finding)
    }
}

impl Registry {
    pub fn new(monitor: Arc<Monitor>, folder: &Path) -> Arc<Self> {
        let (origins, odometers) = (Origins(folder.to_owned()), Mutex::default());
        Arc::new(Self { monitor, origins, odometers, names: Polled::every(NAMES), all: Polled::every(ROUND) })
    }

    /// By name, as they were lately.
    pub async fn all(self: &Arc<Self>) -> Result<Arc<Vec<Live>>> {
        let this = self.clone();
        let ask = async move {
            let names = this.names.get(this.clone().list()).await?;
            let fetched = stream::iter(names.to_vec()).map(|name| this.fetch(name)).buffered(IN_FLIGHT);
            let fetched: Vec<_> = fetched.try_collect().await?;
            this.origins.edit(|records| fetched.into_iter().flatten().map(|it| this.live(it, records)).collect())
        };
        self.all.get(ask).await
    }

    /// As it is now.
    pub async fn find(&self, name: &FunctionName) -> Result<Option<Live>> {
        let Some(fetched) = self.fetch(name.clone()).await? else { return Ok(None) };
        fetched.status.as_ref().map_err(Error::clone)?;
        self.origins.edit(|records| Some(self.live(fetched, records)))
    }

    pub async fn get(&self, name: &FunctionName) -> Result<Live> {
        let missing = || Error::not_found(format!("there is no function {name}; `parkes functions list` names them"));
        self.find(name).await?.ok_or_else(missing)
    }

    pub async fn expire(&self) {
        self.all.paused(self.names.expire()).await;
    }

    pub fn stock(&self, runtime: Option<Runtime>) -> Stock {
        Stock { runtime: runtime.unwrap_or(Runtime::Java), release: self.monitor.about.release() }
    }

    /// Records `settings` as what the function should have.
    pub async fn take_over(&self, name: &FunctionName, settings: &Resolved) -> Result<()> {
        let record = |record: &mut Record| (record.settings, record.intended) = (settings.clone(), None);
        self.all.paused(async { self.origins.edit(|records| records.get_mut(name).into_iter().for_each(record)) }).await
    }

    /// Creates or updates a function, and reads it back: Pulsar drops what it does not know, and reports success.
    pub async fn store(
        &self,
        method: Method,
        name: &FunctionName,
        mut config: Map<String, Value>,
        package: Option<&Package>,
        settings: &Resolved,
    ) -> Result<Live> {
        let mut named = FunctionConfig::default();
        named.set_name(name);
        config.extend(named.fields());
        let before = self.origins.edit(|records| {
            let before = records.get(name).cloned();
            let record = records.entry(name.clone()).or_insert_with(|| Record::first_sight(settings.values));
            record.intended = Some(settings.clone());
            before
        })?;
        let form = || {
            let file = |it: &Package| Part::bytes(it.content.0.clone()).file_name(it.file_name.clone());
            let form = Form::new().part("functionConfig", json_part(&config));
            package.into_iter().fold(form, |form, package| form.part("data", file(package)))
        };
        let sent = self.monitor.admin.send(method, &path(name), |request| request.multipart(form())).await;
        self.expire().await;
        if let Some(error) = sent.err().filter(|error| !error.reason.contains("Update contains no change")) {
            // After any other failure, Pulsar may have stored it all the same.
            if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Unauthorized) {
                self.origins.edit(|records| match before {
                    Some(before) => records.insert(name.clone(), before),
                    None => records.remove(name),
                })?;
            }
            return Err(error);
        }
        let live = self.get(name).await?;
        let stored = live.producer().settings.values;
        match stored.changed_from(&settings.values).iter().next() {
            Some((setting, value)) => Err(Error::failed(format!(
                "Pulsar reported success, but stored {setting} as {value}, not {}",
                settings.values.get(setting)
            ))),
            None => Ok(live),
        }
    }

    async fn list(self: Arc<Self>) -> Result<Vec<FunctionName>> {
        let (started, census) = (now_us(), self.monitor.census().await?);
        let paths = census.namespaces.iter().map(|namespace| format!("/admin/v3/functions/{namespace}")).collect();
        let lists = lists(&self.monitor.admin, paths).await.map_err(|error| match error.kind {
            ErrorKind::Conflict => Error::unsupported(format!(
                "{} serves no functions; give the URL of a broker or proxy that does. {error}",
                self.monitor.admin.place()
            )),
            _ => error,
        })?;
        let of_namespace = |(namespace, names): (&String, Vec<String>)| {
            let (tenant, namespace) = namespace.split_once('/').unwrap_or_default();
            let full = |name| FunctionName { tenant: tenant.into(), namespace: namespace.into(), name };
            names.into_iter().map(full).collect_vec()
        };
        let names = census.namespaces.iter().zip(lists).flat_map(of_namespace).sorted().collect_vec();
        // A worker that is starting lists nothing, which does not mean that every function is gone.
        if !names.is_empty() {
            let exists = |name: &FunctionName, record: &mut Record| {
                record.id >= started || record.intended.is_some() || names.binary_search(name).is_ok()
            };
            self.origins.edit(|records| records.retain(exists))?;
        }
        Ok(names)
    }

    async fn fetch(&self, name: FunctionName) -> Result<Option<Fetched>> {
        let (admin, path) = (&self.monitor.admin, path(&name));
        let Some(stored) = optional(admin.get(&path).await)? else { return Ok(None) };
        let Some(status) = optional(admin.get(&format!("{path}/status")).await).transpose() else { return Ok(None) };
        // A function whose instances are not assigned yet has no stats.
        let stats = admin.get(&format!("{path}/stats")).await.unwrap_or_default();
        Ok(Some(Fetched { name, stored, status, stats }))
    }

    fn live(&self, Fetched { name, stored, status, stats }: Fetched, records: &mut Records) -> Live {
        let mut fields = stored.clone();
        let producer = fields.remove("producerConfig").and_then(|it| it.as_object().cloned()).unwrap_or_default();
        let mut config = lenient::<FunctionConfig>(fields).masked();
        let stock = self.stock(config.runtime);
        let (values, tuning) = stock.read(&producer);
        let record = records.entry(name.clone()).or_insert_with(|| Record::first_sight(values));
        let (settings, drifted) = record.explain(values);
        let producer = FunctionProducer { settings, tuning };
        config.producer_config = Some(producer.to_config());
        config.forward_source_message_property.get_or_insert(false);
        let status = status.unwrap_or_else(|error| Status::unknown(&error)).view(&name, &stats);
        let function = Function { name, id: record.id, config, producer, stopped: status.health == Health::Stopped };
        Live { view: FunctionView { function, status }, stock, stored, known: record.settings.clone(), drifted }
    }
}
