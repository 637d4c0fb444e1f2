//! Grants, tenant admins, super users and the anonymous role.

use parkes::wire::{Command, proto};
use serde_json::json;

use super::raw::Raw;
use super::*;

const TOPIC: &str = "persistent://shop/orders/t";

async fn shop() -> Parkes {
    let parkes = started(&format!("{TOKENS}authorizationEnabled=true\nsuperUserRoles=root\nanonymousUserRole=guest"));
    let tenant = json!({ "adminRoles": ["owner"], "allowedClusters": ["standalone"] });
    administer(&parkes, Method::PUT, "tenants/shop", tenant).await;
    let policies = json!({ "auth_policies": { "namespace_auth": { "writer": ["produce"] } } });
    administer(&parkes, Method::PUT, "namespaces/shop/orders", policies).await;
    administer(&parkes, Method::POST, "namespaces/shop/orders/permissions/reader", json!(["consume"])).await;
    administer(&parkes, Method::POST, "namespaces/public/default/permissions/guest", json!(["produce"])).await;
    parkes
}

/// `request` is a method and a path.
async fn check_roles(parkes: &Parkes, tokens: &[(&str, String)], request: &str, allowed: &str) {
    let (method, path) = request.split_once(' ').unwrap();
    for (role, token) in tokens {
        let got = status(parkes.request(method.parse().unwrap(), path).bearer_auth(token)).await;
        assert!(if allowed.contains(role) { got < 300 } else { got == 403 }, "{role}: {request}: {got}");
    }
}

#[tokio::test]
async fn each_role_may_do_what_it_was_granted_and_no_more() {
    let mut parkes = shop().await;
    parkes.kill();
    parkes.restart();
    let tokens = ["root", "owner", "reader", "writer", "stranger"].map(|role| (role, token(&parkes, role, &[])));
    for (role, token) in &tokens {
        let refusal = |allowed: &str| (!allowed.contains(role)).then_some(FORBIDDEN);
        let code = |outcome: Result<()>| outcome.err().map(|error| error.code());
        assert_eq!(code(produce(client(&parkes, token), TOPIC).await), refusal("root owner writer"), "{role}");
        assert_eq!(code(subscribe(client(&parkes, token), TOPIC).await), refusal("root owner reader"), "{role}");
        assert_eq!(code(produce(client(&parkes, token), "elsewhere").await), refusal("root"), "{role}");
    }
    produce(Client::builder(&parkes.service_url), "t").await.unwrap();
    assert_eq!(produce(Client::builder(&parkes.service_url), TOPIC).await.unwrap_err().code(), FORBIDDEN);

    for (request, allowed) in [
        ("GET /lookup/v2/topic/persistent/shop/orders/t", "root owner reader writer"),
        ("GET /admin/v2/persistent/shop/orders/t/stats", "root owner reader writer"),
        ("GET /admin/v2/persistent/%73hop/orders/t/examinemessage", "root owner reader"),
        ("GET /admin/v2/schemas/shop/orders/t/examinemessage", "root owner reader"),
        ("POST /admin/v2/persistent/shop/orders/t/subscription/s/skip_all", "root owner reader"),
        ("PUT /admin/v2/persistent/shop/orders/t/unload", "root owner"),
        ("GET /admin/v2/namespaces/shop/orders/permissions", "root owner"),
        ("DELETE /admin/v2/namespaces/shop/orders/permissions/nobody", "root owner"),
        ("GET /admin/v3/functions/shop/orders", "root owner"),
        ("GET /admin/v2/persistent/public/default/t/stats", "root"),
        ("GET /admin/v2/tenants", "root"),
        ("POST /parkes/v1/traffic/books", "root"),
    ] {
        check_roles(&parkes, &tokens, request, allowed).await;
    }
    for path in ["/admin/v3/functions/shop/orders/f", "/parkes/v1/traffic/events", "/parkes/v1/traffic/entry"] {
        assert_eq!(status(parkes.request(Method::POST, path).bearer_auth(&tokens[1].1)).await, 403, "{path}");
    }
}

#[tokio::test]
async fn grants_on_topics_and_subscriptions_outlive_a_crash_and_hold_however_a_path_is_spelt() {
    let mut parkes = shop().await;
    administer(&parkes, Method::PUT, "persistent/shop/orders/a+b", Value::Null).await;
    administer(&parkes, Method::PUT, "persistent/shop/orders/a%2Bb", Value::Null).await;
    administer(&parkes, Method::POST, "persistent/shop/orders/a%2Bb/permissions/ana", json!(["consume"])).await;
    administer(&parkes, Method::POST, "namespaces/shop/orders/permissions/subscription/s", json!(["ana"])).await;
    administer(&parkes, Method::PUT, "persistent/shop/orders/a%2Bb/subscription/s", Value::Null).await;
    parkes.kill();
    parkes.restart();
    let tokens = ["owner", "reader", "ana"].map(|role| (role, token(&parkes, role, &[])));
    for (request, allowed) in [
        ("GET persistent/shop/orders/a%2Bb/stats", "owner reader ana"),
        ("GET persistent/shop/orders/a+b/stats", "owner reader"),
        ("GET persistent/shop/orders", "owner reader"),
        ("POST persistent/shop/orders/a%2Bb/subscription/s/skip_all", "owner ana"),
        ("POST persistent/shop/orders/a%2Bb/subscription/%2573/skip_all", "owner ana"),
        ("POST persistent/shop/orders/a%2Bb/all_subscription/expireMessages/0", "owner ana"),
        ("POST namespaces/shop/orders/clearBacklog/%73", "owner"),
        ("POST namespaces/shop/orders/clearBacklog/other", "owner reader"),
        ("POST namespaces/shop/orders/clearBacklog", "owner"),
        ("GET persistent/shop/orders/a%2Bb/permissions", "owner"),
    ] {
        check_roles(&parkes, &tokens, &request.replace(' ', " /admin/v2/"), allowed).await;
    }

    let subscribe =
        proto::Subscribe { topic: "shop/orders/a+b".into(), subscription: "s".into(), ..Default::default() };
    let mut ana = Raw::greet(&parkes.service_url, "token", &tokens[2].1).0;
    assert!(matches!(ana.ask(&Command::Subscribe(subscribe)), Some(Command::Success(_))));
    administer(&parkes, Method::POST, "namespaces/shop/orders/permissions/subscription/s", json!(["reader"])).await;
    assert_eq!(ana.next_command(), None);
}

#[tokio::test]
async fn a_star_is_an_ordinary_letter_until_wildcards_are_allowed() {
    let parkes = shop().await;
    administer(&parkes, Method::POST, "namespaces/shop/orders/permissions/*", json!(["produce"])).await;
    assert_eq!(produce(client(&parkes, &token(&parkes, "ana", &[])), TOPIC).await.unwrap_err().code(), FORBIDDEN);
}

#[tokio::test]
async fn commands_are_checked_without_a_lookup_and_a_revoked_client_is_cut_off() {
    let parkes = shop().await;
    let (topic, namespace) = (|| TOPIC.to_owned(), || "shop/orders".to_owned());
    let producer = proto::Producer { topic: topic(), ..Default::default() };
    let mut stranger = Raw::connected(&parkes.service_url);
    for command in [
        Command::Producer(producer.clone()),
        Command::Subscribe(proto::Subscribe { topic: topic(), subscription: "s".into(), ..Default::default() }),
        Command::Lookup(proto::Lookup { topic: topic(), ..Default::default() }),
        Command::PartitionedMetadata(proto::PartitionedMetadata { topic: topic(), ..Default::default() }),
        Command::GetSchema(proto::GetSchema { topic: topic(), ..Default::default() }),
        Command::GetOrCreateSchema(proto::GetOrCreateSchema { topic: topic(), ..Default::default() }),
        Command::GetTopics(proto::GetTopics { namespace: namespace(), ..Default::default() }),
        Command::WatchTopics(proto::WatchTopics { namespace: namespace(), ..Default::default() }),
    ] {
        let reply = format!("{:?}", stranger.ask(&command));
        assert!(reply.contains("AuthorizationError"), "{command:?}: {reply}");
    }

    let mut writer = Raw::greet(&parkes.service_url, "token", &token(&parkes, "writer", &[])).0;
    let subscribing = proto::Producer { initial_subscription_name: Some("s".into()), ..producer.clone() };
    assert!(matches!(writer.ask(&Command::Producer(subscribing)), Some(Command::Error(_))));
    assert!(matches!(writer.ask(&Command::Producer(producer)), Some(Command::ProducerSuccess(_))));
    administer(&parkes, Method::DELETE, "namespaces/shop/orders/permissions/reader", Value::Null).await;
    assert!(matches!(writer.ask(&Command::Ping(proto::Ping {})), Some(Command::Pong(_))));
    administer(&parkes, Method::DELETE, "namespaces/shop/orders/permissions/writer", Value::Null).await;
    assert_eq!(writer.next_command(), None);
}
