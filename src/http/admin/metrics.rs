//! `/metrics`, in Prometheus's text format and under Pulsar's names.

use std::fmt::Write;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use itertools::Itertools;

use super::call::Call;
use super::stats::backlog_bytes;
use crate::broker::{BrokerStats, SubscriptionStats, TopicStats, Waits};
use crate::function::{FunctionName, FunctionView, InstanceStatus};

/// A name that ends in `_total` is a counter's, and any other a gauge's.
type Metric<T> = (&'static str, fn(&T) -> f64);

const OF_BROKER: &[Metric<BrokerStats>] = &[
    ("pulsar_active_connections", |broker| broker.connections as f64),
    ("pulsar_broker_topics_count", |broker| broker.topics as f64),
    ("parkes_disk_used_bytes", |broker| broker.disk_used_bytes as f64),
    ("parkes_disk_free_bytes", |broker| broker.disk_free_bytes as f64),
];

const OF_TOPIC: &[Metric<TopicStats>] = &[
    ("pulsar_producers_count", |topic| topic.producers.len() as f64),
    ("pulsar_consumers_count", |topic| topic.subscriptions.iter().map(|s| s.consumers.len()).sum::<usize>() as f64),
    ("pulsar_subscriptions_count", |topic| topic.subscriptions.len() as f64),
    ("pulsar_rate_in", |topic| topic.published.messages_per_second),
    ("pulsar_rate_out", |topic| topic.dispatched.messages_per_second),
    ("pulsar_throughput_in", |topic| topic.published.bytes_per_second),
    ("pulsar_throughput_out", |topic| topic.dispatched.bytes_per_second),
    ("pulsar_in_messages_total", |topic| topic.published.total.messages as f64),
    ("pulsar_in_bytes_total", |topic| topic.published.total.bytes as f64),
    ("pulsar_msg_backlog", |topic| topic.subscriptions.iter().map(|s| s.backlog.entries).sum::<u64>() as f64),
    ("pulsar_storage_size", |topic| topic.stored.size().bytes as f64),
    ("pulsar_storage_logical_size", |topic| topic.stored.size().bytes as f64),
    ("pulsar_storage_backlog_size", |topic| backlog_bytes(topic) as f64),
];

const OF_SUBSCRIPTION: &[Metric<SubscriptionStats>] = &[
    ("pulsar_out_messages_total", |s| s.dispatched.total.messages as f64),
    ("pulsar_out_bytes_total", |s| s.dispatched.total.bytes as f64),
    ("pulsar_subscription_back_log", |s| s.backlog.entries as f64),
    ("pulsar_subscription_back_log_no_delayed", |s| s.backlog.entries.saturating_sub(s.delayed) as f64),
    ("pulsar_subscription_delayed", |s| s.delayed as f64),
    ("pulsar_subscription_unacked_messages", |s| s.unacked as f64),
    ("pulsar_subscription_blocked_on_unacked_messages", |s| s.blocked_on_unacked.into()),
    ("pulsar_subscription_consumers_count", |s| s.consumers.len() as f64),
    ("pulsar_subscription_msg_rate_out", |s| s.dispatched.messages_per_second),
    ("pulsar_subscription_msg_throughput_out", |s| s.dispatched.bytes_per_second),
    ("pulsar_subscription_msg_rate_redeliver", |s| s.redelivered.messages_per_second),
    ("pulsar_subscription_msg_ack_rate", |s| s.acked.messages_per_second),
    ("pulsar_subscription_msg_rate_expired", |s| s.expired.messages_per_second),
    ("pulsar_subscription_total_msg_expired", |s| s.expired.total.messages as f64),
    ("pulsar_subscription_last_acked_timestamp", |s| s.acked.last_ms as f64),
    ("pulsar_subscription_last_consumed_timestamp", |s| s.dispatched.last_ms as f64),
];

const OF_FUNCTION_INSTANCE: &[Metric<InstanceStatus>] = &[
    ("pulsar_function_received_total", |instance| instance.counters.received as f64),
    ("pulsar_function_processed_successfully_total", |instance| instance.counters.processed as f64),
    ("pulsar_function_user_exceptions_total", |instance| instance.counters.user_errors as f64),
    ("pulsar_function_system_exceptions_total", |instance| instance.counters.system_errors as f64),
    ("pulsar_function_last_invocation", |instance| instance.last_call_ms.unwrap_or(0) as f64),
];

pub(super) async fn serve(call: Call) -> impl IntoResponse {
    let cluster = label("cluster", call.cluster());
    let broker = call.state().broker_stats();
    let topics = call.node.broker.all_topic_stats();
    let in_namespace = |topic: &TopicStats| format!("{cluster},{}", label("namespace", topic.name.namespace()));
    let labelled = topics.iter().map(|t| (format!("{},{}", in_namespace(t), label("topic", t.name.as_str())), t));
    let labelled = labelled.collect_vec();
    let subscriptions = labelled.iter().flat_map(|(labels, topic)| {
        topic.subscriptions.iter().map(move |s| (format!("{labels},{}", label("subscription", &s.info.name)), s))
    });
    let counts = topics.iter().map(in_namespace).counts();
    let counts = counts.iter().map(|(labels, count)| (labels.clone(), count)).sorted().collect_vec();
    let version = format!("{cluster},{}", label("version", env!("CARGO_PKG_VERSION")));

    let mut page = String::new();
    write_metrics(&mut page, &[("pulsar_version_info", |_| 1.0)], &[(version, &())]);
    write_metrics(&mut page, OF_BROKER, &[(cluster.clone(), &broker)]);
    write_metrics(&mut page, &[("pulsar_topics_count", |count| *count as f64)], &counts);
    write_metrics(&mut page, OF_TOPIC, &labelled);
    write_metrics(&mut page, OF_SUBSCRIPTION, &subscriptions.collect_vec());
    write_functions(&mut page, &cluster, &call.node.worker.views());
    write_histogram(&mut page, "parkes_sync_seconds", &cluster, &broker.syncs);
    write_histogram(&mut page, "parkes_receipt_seconds", &cluster, &broker.receipts);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page)
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn write_metrics<T>(page: &mut String, metrics: &[Metric<T>], subjects: &[(String, &T)]) {
    for (name, value) in metrics.iter().filter(|_| !subjects.is_empty()) {
        _ = writeln!(page, "# TYPE {name} {}", if name.ends_with("_total") { "counter" } else { "gauge" });
        subjects.iter().for_each(|(labels, subject)| _ = writeln!(page, "{name}{{{labels}}} {}", value(subject)));
    }
}

fn write_functions(page: &mut String, cluster: &str, functions: &[FunctionView]) {
    let instances = functions.iter().flat_map(|view| {
        let FunctionName { tenant, namespace, name } = &view.function.name;
        let (namespace, full) = (format!("{tenant}/{namespace}"), view.function.name.to_string());
        let names =
            [label("tenant", tenant), label("namespace", &namespace), label("name", name), label("fqfn", &full)];
        let labels = format!("{cluster},{}", names.join(","));
        view.status
            .instances
            .iter()
            .map(move |instance| (format!("{labels},instance_id=\"{}\"", instance.id), instance))
    });
    let instances = instances.collect_vec();
    write_metrics(page, OF_FUNCTION_INSTANCE, &instances);
    let latencies = instances.iter().map(|(labels, InstanceStatus { counters, .. })| {
        (labels.clone(), counters.processed, counters.process_micros as f64 / 1000.0)
    });
    write_summary(page, "pulsar_function_process_latency_ms", latencies);
    let user_metrics = instances.iter().flat_map(|(labels, instance)| {
        let recorded = instance.user_metrics.iter();
        recorded.map(move |(name, metric)| (format!("{labels},{}", label("metric", name)), metric.count, metric.sum))
    });
    write_summary(page, "pulsar_function_user_metric", user_metrics);
}

fn write_summary(page: &mut String, name: &str, samples: impl Iterator<Item = (String, u64, f64)>) {
    _ = writeln!(page, "# TYPE {name} summary");
    for (labels, count, sum) in samples {
        _ = writeln!(page, "{name}_count{{{labels}}} {count}\n{name}_sum{{{labels}}} {sum}");
    }
}

fn write_histogram(page: &mut String, name: &str, labels: &str, waits: &Waits) {
    let seconds = |microseconds: u64| microseconds as f64 / 1e6;
    let bounds = Waits::BOUNDS_US.map(|bound| seconds(bound).to_string()).into_iter().chain(["+Inf".to_owned()]);
    let mut count = 0;
    _ = writeln!(page, "# TYPE {name} histogram");
    for (bound, more) in bounds.zip(waits.counts) {
        count += more;
        _ = writeln!(page, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}");
    }
    _ = writeln!(page, "{name}_sum{{{labels}}} {}\n{name}_count{{{labels}}} {count}", seconds(waits.total_us));
}
