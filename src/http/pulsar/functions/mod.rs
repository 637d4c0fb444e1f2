//! Serves [`Functions`] from the cluster's function workers.

mod fleet;
mod limits;
mod odometer;
mod origins;
mod registry;
mod status;
mod stock;

use async_trait::async_trait;
use reqwest::Method;
use reqwest::multipart::Form;
use serde_json::{Map, Value};

pub use self::fleet::ClusterFleet;
pub use self::registry::Registry;
use self::registry::{Live, json_part, path};
use super::Pulsar;
use super::admin::step;
use crate::control::functions::{
    Blob, FunctionConfig, FunctionName, FunctionView, Graph, Operation, Package, Registered, Runtime, SECRET_MASK,
    StateEntry, Trigger,
};
use crate::control::{Error, Functions, Result};
use crate::defaults::{FunctionProducer, Precedence, Setting, Settings};
use crate::wire::TopicName;

/// Fields of Parkes's own, which Pulsar would drop in silence.
const NOT_ON_PULSAR: [&str; 3] = ["builtin", "deduplicationProperty", "deduplicationWindowSeconds"];

impl Pulsar {
    /// Creates a function or, given the `existing` one, updates it.
    async fn register(
        &self,
        mut config: FunctionConfig,
        package: Option<Package>,
        existing: Option<Live>,
        (cluster, precedence): (Settings, Precedence),
    ) -> Result<Registered> {
        let name = config.full_name()?;
        let asked = config.take_producer_config()?;
        config.take_runtime(package.as_ref().map(|package| package.file_name.as_str()));
        let stock = existing.as_ref().map_or_else(|| self.registry.stock(config.runtime), |live| live.stock);
        let mut producer =
            FunctionProducer::resolve(&cluster, existing.as_ref().map(Live::producer), &asked, precedence)?;

        let (effective, mut warnings) = (stock.effective(&producer.settings.values), Vec::new());
        for (setting, _) in effective.changed_from(&producer.settings.values).iter() {
            if asked.request.values.get(setting).or(asked.batching_config.get(setting)).is_some() {
                return Err(Error::invalid(format!(
                    "{}; `parkes functions localrun` applies it",
                    stock.refusal(setting)
                )));
            }
            producer.settings.custom.insert(setting);
            warnings.push(format!("{}, so it is pinned there", stock.refusal(setting)));
        }
        producer.settings.values = effective;
        let limits_batches = asked.tuning.batching_max_messages.or(asked.tuning.batching_max_bytes).is_some();
        if limits_batches && !stock.applies(Setting::BatchingDisabled) {
            return Err(Error::invalid("Pulsar applies batchingConfig only to Java functions, from 4.1"));
        }

        let mut fields = config.fields();
        fields.remove("fqfn");
        if let Some(field) = NOT_ON_PULSAR.iter().find(|field| fields.contains_key(**field)) {
            return Err(Error::invalid(format!("Pulsar has no {field}; `parkes functions localrun` applies it")));
        }
        if let Some(package) = &package {
            let field = match stock.runtime {
                Runtime::Python => "py",
                Runtime::Go => "go",
                _ => "jar",
            };
            fields.insert(field.into(), package.file_name.clone().into());
        }
        if let Some(live) = &existing {
            unmask(&mut fields, &live.stored)?;
            let shown = live.view.function.config.fields();
            let is_new = |(key, value): (&String, &Value)| live.stored.get(key).or(shown.get(key)) != Some(value);
            let is_same_producer =
                (effective, producer.tuning) == (live.producer().settings.values, live.producer().tuning);
            // Pulsar has no part in a change of origins, and would restart the function for it.
            if is_same_producer && package.is_none() && !fields.iter().any(is_new) {
                self.registry.take_over(&name, &producer.settings).await?;
                return Ok(Registered { function: self.registry.get(&name).await?.view.function, warnings });
            }
            if config.forward_source_message_property.map_or(live.would_start_forwarding(), |forwards| !forwards) {
                let accept = "give --forward-source-message-property true to accept that";
                return Err(Error::invalid(format!("on Pulsar, {}; {accept}", limits::FORWARDING)));
            }
        }
        let stored = existing.as_ref().map(Live::stored_producer).unwrap_or_default();
        fields.insert("producerConfig".into(), stock.write(&stored, &effective, producer.tuning).into());
        let method = if existing.is_some() { Method::PUT } else { Method::POST };
        let live = self.registry.store(method, &name, fields, package.as_ref(), &producer.settings).await?;
        Ok(Registered { function: live.view.function, warnings })
    }

    async fn change_function<T, F>(&self, name: &FunctionName, change: impl FnOnce(Settings) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.desk.hold().await?.manager.change_function(&name.to_string(), change).await
    }

    async fn post_form(&self, path: &str, form: impl Fn() -> Form) -> Result<reqwest::Response> {
        self.monitor.admin.send(Method::POST, path, |request| request.multipart(form())).await
    }
}

/// A masked secret that is sent back keeps the stored one.
fn unmask(fields: &mut Map<String, Value>, stored: &Map<String, Value>) -> Result<()> {
    let secrets = fields.get_mut("secrets").and_then(Value::as_object_mut).into_iter().flatten();
    for (name, secret) in secrets.filter(|(_, secret)| **secret == SECRET_MASK) {
        let kept = stored.get("secrets").and_then(|secrets| secrets.get(name));
        *secret = kept.ok_or_else(|| Error::invalid(format!("secret {name} is masked, but none is stored")))?.clone();
    }
    Ok(())
}

#[async_trait]
impl Functions for Pulsar {
    async fn functions(&self) -> Result<Vec<FunctionView>> {
        Ok(self.registry.all().await?.iter().map(|live| live.view.clone()).collect())
    }

    async fn function(&self, name: FunctionName) -> Result<FunctionView> {
        Ok(self.registry.get(&name).await?.view)
    }

    async fn function_graph(&self) -> Result<Graph> {
        Ok(Graph::new(self.registry.all().await?.iter().map(|live| (&live.view.function, Vec::new()))))
    }

    async fn function_state(&self, name: FunctionName, key: String) -> Result<StateEntry> {
        self.monitor.admin.get(&format!("{}/state/{}", path(&name), step(&key))).await
    }

    async fn function_states(&self, _: FunctionName, _: String, _: usize) -> Result<Vec<StateEntry>> {
        Err(Error::unsupported(
            "Pulsar cannot list a function's state; ask for one key with `functions querystate --key`",
        ))
    }

    async fn function_log(&self, _: FunctionName) -> Result<Vec<String>> {
        Err(Error::unsupported("Pulsar does not serve a function's log; it is in the worker's files, or its log topic"))
    }

    async fn function_package(&self, name: FunctionName) -> Result<Package> {
        let (admin, live) = (&self.monitor.admin, self.registry.get(&name).await?);
        let content = Blob(admin.bytes(admin.fetch(&format!("{}/download", path(&name))).await?).await?.into());
        // Pulsar does not tell the name that the file had.
        let ending = match live.stock.runtime {
            Runtime::Python if content.0.starts_with(b"PK") => ".zip",
            Runtime::Python => ".py",
            Runtime::Java => ".jar",
            _ => "",
        };
        Ok(Package { file_name: format!("{}{ending}", name.name), content })
    }

    async fn create_function(&self, config: FunctionConfig, package: Option<Package>) -> Result<Registered> {
        let name = config.full_name()?;
        self.change_function(&name, |cluster| async move {
            match self.registry.find(&config.full_name()?).await? {
                Some(live) => Err(Error::conflict(format!("function {} already exists", live.name()))),
                None => self.register(config, package, None, (cluster, Precedence::Existing)).await,
            }
        })
        .await
    }

    async fn update_function(
        &self,
        patch: FunctionConfig,
        package: Option<Package>,
        precedence: Precedence,
    ) -> Result<Registered> {
        let name = &patch.full_name()?;
        self.change_function(name, |cluster| async move {
            self.register(patch, package, Some(self.registry.get(name).await?), (cluster, precedence)).await
        })
        .await
    }

    async fn delete_function(&self, name: FunctionName) -> Result<()> {
        self.change_function(&name, |_| async {
            self.monitor.admin.order(Method::DELETE, &path(&name)).await?;
            self.registry.expire().await;
            self.registry.origins.edit(|records| drop(records.remove(&name)))
        })
        .await
    }

    async fn operate_function(&self, name: FunctionName, operation: Operation, instance: Option<u32>) -> Result<()> {
        let instance = instance.map_or(String::new(), |id| format!("/{id}"));
        self.monitor.admin.order(Method::POST, &format!("{}{instance}/{operation}", path(&name))).await?;
        self.registry.expire().await;
        Ok(())
    }

    async fn trigger_function(&self, name: FunctionName, trigger: Trigger) -> Result<Option<Blob>> {
        // Given a file instead, Pulsar publishes an empty message.
        let text = str::from_utf8(&trigger.payload.0)
            .map_err(|_| Error::invalid("Pulsar can trigger only with UTF-8 text"))?;
        // Pulsar knows an input only as the function's config spells it.
        let config = self.registry.get(&name).await?.view.function.config;
        let spelt = |topic: &TopicName| {
            let own = config.specs().map(|(input, _)| input).find(|input| input.parse().as_ref() == Ok(topic));
            own.cloned().unwrap_or_else(|| topic.to_string())
        };
        let form = || {
            let form = Form::new().text("data", text.to_owned());
            trigger.topic.iter().fold(form, |form, topic| form.text("topic", spelt(topic)))
        };
        let response = self.post_form(&format!("{}/trigger", path(&name)), form).await?;
        let has_output = response.status() != reqwest::StatusCode::NO_CONTENT;
        let output = self.monitor.admin.bytes(response).await?;
        Ok(has_output.then(|| Blob(output.into())))
    }

    async fn put_function_state(&self, name: FunctionName, entry: StateEntry) -> Result<()> {
        let path = format!("{}/state/{}", path(&name), step(&entry.key));
        self.post_form(&path, || Form::new().part("state", json_part(&entry))).await.map(drop)
    }
}
