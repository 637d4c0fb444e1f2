//! Two stand-in brokers, for what a real Pulsar is too slow to show, or will not on demand.

use std::sync::Arc;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use parkes::control::traffic::{Kind, Query};
use parkes::control::{Cluster, Traffic};
use parkes::http::pulsar::{Pulsar, Target};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::Parkes;

const TOKEN: &str = "a.b.c";

struct Brokers {
    hosts: [String; 2],
    /// Each broker has this many loaded, and there are as many that are not.
    topics: usize,
    /// The topics whose own stats were served.
    asked: Mutex<Vec<String>>,
}

impl Brokers {
    async fn start(topics: usize) -> Arc<Self> {
        let listeners =
            [TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap()];
        let hosts = listeners.each_ref().map(|listener| listener.local_addr().unwrap().to_string());
        let brokers = Arc::new(Self { hosts, topics, asked: Mutex::default() });
        for (index, listener) in listeners.into_iter().enumerate() {
            let brokers = brokers.clone();
            let answer = move |request| std::future::ready(brokers.answer(index, request));
            tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        }
        brokers
    }

    fn url(&self, index: usize) -> String {
        format!("http://{}", self.hosts[index])
    }

    fn names(&self, owner: impl std::fmt::Display) -> impl Iterator<Item = String> {
        (0..self.topics).map(move |number| format!("persistent://t/n/{owner}-{number}"))
    }

    fn answer(&self, index: usize, request: Request) -> Response {
        if request.headers().get("authorization").is_none_or(|given| *given != format!("Bearer {TOKEN}")) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let path = request.uri().path();
        let body = match path.trim_start_matches("/admin/v2/").split('/').collect::<Vec<_>>()[..] {
            ["brokers", "version"] => json!("4.2.4"),
            ["brokers", "configuration", _] => json!({"clusterName": "east", "brokerServicePort": "Optional[1]"}),
            ["brokers", _] => json!(self.hosts),
            ["tenants"] => json!(["t"]),
            ["namespaces", _] => json!(["t/n"]),
            ["namespaces", _, _, "topics"] => self.names(0).chain(self.names(1)).chain(self.names("idle")).collect(),
            ["broker-stats", "topics"] => json!({}),
            ["", "metrics", ""] => {
                let lines = self
                    .names(index)
                    .map(|topic| format!("pulsar_producers_count{{cluster=\"east\",topic=\"{topic}\"}} 1\n"));
                return format!("pulsar_broker_publish_latency{{quantile=\"0.99\"}} 2\n{}", lines.collect::<String>())
                    .into_response();
            }
            ["persistent", _, _, topic, _] if topic.starts_with('1') && index == 0 => {
                return Redirect::temporary(&format!("{}{path}", self.url(1))).into_response();
            }
            ["persistent", _, _, topic, "stats"] => {
                self.asked.lock().push(topic.to_owned());
                json!({"publishers": [{"producerName": format!("on broker {index}")}]})
            }
            ["persistent", .., "internalStats"] => json!({"lastConfirmedEntry": "1:-1", "ledgers": []}),
            ["", "events"] => {
                let run = |time: usize| json!(["message_produced", time, 1, index, time, 1, 1, 9, 9, 0, 0, 0, []]);
                let (runs, actors) = (json!([run(10 + index), run(20 + index)]), json!({"1": {"topic": "t/n/any"}}));
                let rest = r#""epoch":1,"end":2,"failures":0,"totals":{"message_produced":2}"#;
                return format!(r#"{{"v":1,{rest},"runs":{runs},"actors":{actors}}}"#).into_response();
            }
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        Json(body).into_response()
    }

    async fn control(&self, folder: &Parkes, events_urls: Vec<String>) -> Pulsar {
        let (token, events_token) = (Some(TOKEN.to_owned()), Some(TOKEN.to_owned()));
        let target = Target { admin_url: self.url(0), token, events_urls, events_token, ..Target::default() };
        Pulsar::connect(target, &folder.data_dir()).await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_topics_cost_a_few_requests_and_the_one_on_screen_comes_first() {
    let (brokers, folder) = (Brokers::start(2500).await, Parkes::stopped());
    let control = brokers.control(&folder, Vec::new()).await;
    control.subscriptions(Some("t/n/1-2499".parse().unwrap())).await.unwrap();
    let asked = brokers.asked.lock().clone();
    assert!(asked.len() <= 32 && !asked.iter().any(|topic| topic.starts_with("idle")), "{asked:?}");

    let topics = control.topics().await.unwrap();
    assert_eq!((topics.len(), topics.iter().filter(|topic| topic.loaded).count()), (7500, 5000));
    let producers = control.producers().await.unwrap();
    let redirected = producers.iter().find(|producer| producer.topic.local_name() == "1-2499").unwrap();
    assert_eq!(redirected.name, "on broker 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_events_of_several_brokers_are_merged_and_a_silent_one_is_named() {
    let (brokers, folder) = (Brokers::start(1).await, Parkes::stopped());
    let foreign = format!("{}/elsewhere", brokers.url(0));
    let control = brokers.control(&folder, vec![brokers.url(0), brokers.url(1), foreign.clone()]).await;
    let events = control.events(Query::default()).await.unwrap().events;
    let produced = events.iter().filter(|event| event.kind == Kind::MessageProduced);
    assert_eq!(produced.map(|event| event.ids_text().unwrap()).collect::<Vec<_>>(), ["0:10", "1:11", "0:20", "1:21"]);
    let failed = events.iter().find(|event| event.kind == Kind::InterceptorFailed).unwrap();
    assert!(failed.detail.as_ref().unwrap().contains(&foreign));
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_come_from_flags_a_client_conf_or_a_context() {
    let (brokers, parkes) = (Brokers::start(1).await, Parkes::stopped());
    parkes.write("admin.token", TOKEN);
    parkes.run(&["history", "--admin-url", &brokers.url(0)]).failure(1, "--token-file");
    let token = parkes.write("my.token", format!("{TOKEN}\n"));
    parkes.run(&["history", "--admin-url", &brokers.url(0), "--token-file", token.to_str().unwrap()]).success();

    let plugin = "authPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken";
    let conf =
        parkes.write("client.conf", format!("webServiceUrl={}/\n{plugin}\nauthParams=token:{TOKEN}\n", brokers.url(0)));
    parkes.run(&["contexts", "set", "east", "--client-conf", conf.to_str().unwrap(), "--read-only"]).success();
    assert!(!std::fs::read_to_string(parkes.data_dir().join("contexts.json")).unwrap().contains(TOKEN));
    parkes.run(&["history", "--context", "east"]).success();
    parkes.run(&["defaults", "set", "compressionType=ZSTD", "--yes", "--context", "east"]).failure(1, "read-only");
    parkes.run(&["history", "--context", "east", "--admin-url", &brokers.url(1)]).failure(2, "its own cluster");
    parkes.run(&["history", "--context", "west"]).failure(2, "there are east");
    parkes.run(&["contexts", "delete", "east"]).success();
    assert_eq!(parkes.json(&["contexts", "list"]), json!({}));
}
