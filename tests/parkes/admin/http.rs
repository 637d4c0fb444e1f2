use serde_json::{Value, json};

use crate::support::Parkes;

const NAMESPACE: &str = "/admin/v2/namespaces/public/default";
const TOPIC: &str = "/admin/v2/persistent/public/default/t";

async fn send(parkes: &Parkes, method: &str, path: &str, body: Value) -> (u16, String) {
    let response = parkes.request(method.parse().unwrap(), path).body(body.to_string()).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

async fn write(parkes: &Parkes, method: &str, path: &str, body: Value) {
    assert_eq!(send(parkes, method, path, body).await, (204, String::new()), "{method} {path}");
}

async fn read(parkes: &Parkes, path: &str) -> Value {
    let (status, text) = send(parkes, "GET", path, Value::Null).await;
    assert!(status < 300, "{path}: {text}");
    text.parse().unwrap_or_default()
}

#[tokio::test]
async fn what_would_not_be_applied_is_refused_by_name() {
    let parkes = Parkes::start();
    write(&parkes, "PUT", TOPIC, Value::Null).await;
    for (method, path, body, feature) in [
        ("GET", "/admin/v3/transactions/coordinatorStats".into(), Value::Null, "transactions"),
        ("GET", "/admin/v3/sinks/public/default".into(), Value::Null, "IO connectors"),
        ("GET", "/ws/v2/producer/persistent/public/default/t".into(), Value::Null, "WebSocket"),
        ("PUT", "/admin/v2/clusters/east".into(), json!({}), "other clusters"),
        ("PUT", format!("{TOPIC}/offload"), json!({}), "tiered storage"),
        ("PUT", format!("{TOPIC}/subscription/s?replicated=true"), Value::Null, "geo-replication"),
        ("POST", format!("{NAMESPACE}/replication"), json!(["standalone", "east"]), "geo-replication"),
        ("PUT", format!("{NAMESPACE}2"), json!({"offload_threshold": 10}), "tiered storage"),
        ("GET", "/admin/v2/persistent/public/default/transactions/zzz".into(), Value::Null, "GET /admin/v2/"),
    ] {
        let (status, text) = send(&parkes, method, &path, body).await;
        assert!(status == 501 && text.contains(&format!("does not support {feature}")), "{path}: {status} {text}");
    }
}

#[tokio::test]
async fn policies_outlive_a_crash_and_copy_with_a_namespaces_description() {
    let mut parkes = Parkes::start();
    let policies = [
        ("retention", json!({"retentionTimeInMinutes": 5, "retentionSizeInMB": -1})),
        ("messageTTL", json!(60)),
        ("deduplication", json!(true)),
        ("publishRate", json!({"publishThrottlingRateInMsg": 9, "publishThrottlingRateInByte": -1})),
        ("autoSubscriptionCreation", json!({"allowAutoSubscriptionCreation": false})),
        ("schemaCompatibilityStrategy", json!("FORWARD")),
        ("isAllowAutoUpdateSchema", json!(false)),
        ("maxConsumersPerTopic", json!(3)),
    ];
    for (name, value) in &policies {
        write(&parkes, "POST", &format!("{NAMESPACE}/{name}"), value.clone()).await;
    }
    parkes.kill();
    parkes.restart();
    write(&parkes, "PUT", &format!("{NAMESPACE}2"), read(&parkes, NAMESPACE).await).await;
    for (name, value) in policies {
        let path = format!("{NAMESPACE}2/{name}");
        assert_eq!(read(&parkes, &path).await, value);
        write(&parkes, "DELETE", &path, Value::Null).await;
        assert_ne!(read(&parkes, &path).await, value);
    }
}

#[tokio::test]
async fn peeking_creates_no_subscription_and_keeps_text_as_text() {
    let parkes = Parkes::start();
    parkes.run_with_input(&["produce", "t", "--key", "a\r\nInjected: 1"], b"payload\n").success();
    let peek = parkes.request(reqwest::Method::GET, &format!("{TOPIC}/subscription/none/position/1"));
    let response = peek.send().await.unwrap();
    assert!(!response.headers().contains_key("injected"));
    assert!(response.text().await.unwrap().contains("payload"));
    assert_eq!(read(&parkes, &format!("{TOPIC}/subscriptions")).await, json!([]));

    write(&parkes, "PUT", &format!("{TOPIC}/subscription/a%22%7D+1%0A%5C"), Value::Null).await;
    let page = send(&parkes, "GET", "/metrics", Value::Null).await.1;
    assert!(page.contains(r#"subscription="a\"} 1\n\\"} 0"#), "{page}");
}

#[tokio::test]
async fn no_body_or_number_brings_a_route_down() {
    let parkes = Parkes::start();
    parkes.run_with_input(&["produce", "t"], b"payload\n").success();
    write(&parkes, "PUT", &format!("{TOPIC}/subscription/s"), Value::Null).await;
    let (most, least) = (i64::MAX, i64::MIN);
    let bodies = [
        json!([]),
        json!("x"),
        json!(-1),
        json!(u64::MAX),
        json!({"ledgerId": most, "entryId": least, "batchIndex": i32::MAX, "excluded": true}),
        json!({"retentionTimeInMinutes": most, "retentionSizeInMB": most, "limit": most, "limitTime": most}),
        json!({"publishThrottlingRateInMsg": most, "publishThrottlingRateInByte": least, "active": 3}),
        json!({"type": "KEY_VALUE", "schema": "[", "partitions": most}),
    ];
    let ends = "partitions properties retention backlogQuota publishRate messageTTL delayedDelivery replication \
                subscription/s/resetcursor subscription/s/expireMessages subscription/s/skip/# \
                subscription/s/resetcursor/# subscription/s/expireMessages/# subscription/s/position/# \
                messageid/# ledger/#/entry/#";
    let paths = ends.split_whitespace().map(|end| format!("{TOPIC}/{end}"));
    for path in paths.chain([format!("{NAMESPACE}3"), "/admin/v2/schemas/public/default/t/schema".into()]) {
        for (body, number) in bodies.iter().zip([0, -1, most.into(), i128::from(u64::MAX)].iter().cycle()) {
            for method in ["GET", "POST", "PUT"] {
                let (status, text) = send(&parkes, method, &path.replace('#', &number.to_string()), body.clone()).await;
                assert_ne!(status, 500, "{method} {path} {body}: {text}");
            }
        }
    }
    assert_eq!(send(&parkes, "GET", "/admin/v2/brokers/health", Value::Null).await, (200, "ok".into()));
}
