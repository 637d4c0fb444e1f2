//! Status and stats in the forms that Pulsar's admin clients read.

use serde_json::{Map, Value, json};

use super::{Counters, Failure, FunctionStatus, InstanceStatus, Invalid};

const WORKER_ID: &str = "parkes";

impl FunctionStatus {
    /// Pulsar's `FunctionStatus`, or that of one instance. `health` and `stuck` are Parkes's own.
    pub fn pulsar_status(&self, instance: Option<u32>) -> Result<Value, Invalid> {
        if let Some(id) = instance {
            return self.instance(id).map(status);
        }
        let instances: Vec<_> =
            self.instances.iter().map(|it| json!({"instanceId": it.id, "status": status(it)})).collect();
        let (count, health) = (instances.len(), self.health);
        let running = self.instances.iter().filter(|instance| instance.running).count();
        Ok(json!({"numInstances": count, "numRunning": running, "instances": instances, "health": health}))
    }

    /// Pulsar's `FunctionStats`, or those of one instance.
    pub fn pulsar_stats(&self, instance: Option<u32>) -> Result<Value, Invalid> {
        if let Some(id) = instance {
            return self.instance(id).map(metrics);
        }
        let last_minute = self.instances.iter().map(|it| it.last_minute).fold(Counters::default(), Counters::plus);
        let mut all = stats(self.counters, last_minute, self.instances.iter().filter_map(|it| it.last_call_ms).max());
        all["instances"] =
            self.instances.iter().map(|it| json!({"instanceId": it.id, "metrics": metrics(it)})).collect();
        Ok(all)
    }

    fn instance(&self, id: u32) -> Result<&InstanceStatus, Invalid> {
        self.instances.get(id as usize).ok_or_else(|| Invalid(format!("{} has no instance {id}", self.name)))
    }
}

fn status(instance: &InstanceStatus) -> Value {
    let exceptions = |failures: &[Failure]| -> Value {
        failures.iter().map(|it| json!({"exceptionString": it.text, "timestampMs": it.time_ms})).collect()
    };
    let stuck =
        instance.stuck.as_ref().map(|it| format!("the call for {} on {} has not returned", it.message_id, it.topic));
    let counters = instance.counters;
    json!({
        "running": instance.running,
        "error": stuck.or(instance.error.clone()).unwrap_or_default(),
        "numRestarts": instance.restarts,
        "numReceived": counters.received,
        "numSuccessfullyProcessed": counters.processed,
        "numUserExceptions": counters.user_errors,
        "latestUserExceptions": exceptions(&instance.latest_user_errors),
        "numSystemExceptions": counters.system_errors,
        "latestSystemExceptions": exceptions(&instance.latest_system_errors),
        "averageLatency": counters.mean_process_ms().unwrap_or(0.0),
        "lastInvocationTime": instance.last_call_ms.unwrap_or(0),
        "workerId": instance.worker.as_deref().unwrap_or(WORKER_ID),
        "stuck": instance.stuck,
    })
}

fn metrics(instance: &InstanceStatus) -> Value {
    let user = instance.user_metrics.iter().flat_map(|(name, metric)| {
        let parts = [("count", metric.count as f64), ("sum", metric.sum), ("min", metric.min), ("max", metric.max)];
        parts.map(|(part, value)| (format!("user_metric_{name}_{part}"), json!(value)))
    });
    let mut all = stats(instance.counters, instance.last_minute, instance.last_call_ms);
    all["userMetrics"] = user.collect::<Map<_, _>>().into();
    all
}

fn stats(counters: Counters, last_minute: Counters, last_call_ms: Option<u64>) -> Value {
    let totals = |counters: Counters| {
        json!({
            "receivedTotal": counters.received,
            "processedSuccessfullyTotal": counters.processed,
            "systemExceptionsTotal": counters.system_errors,
            "userExceptionsTotal": counters.user_errors,
            "avgProcessLatency": counters.mean_process_ms(),
        })
    };
    let mut all = totals(counters);
    // Java's client reads the first name, and Go's the second.
    (all["1min"], all["oneMin"]) = (totals(last_minute), totals(last_minute));
    all["lastInvocation"] = json!(last_call_ms);
    all
}
