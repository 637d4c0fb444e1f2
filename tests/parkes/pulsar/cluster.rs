//! A real cluster of two brokers that ask for a token or a client certificate.

use std::process::Command;
use std::time::Duration;

use parkes::client::{Client, InitialPosition, Outgoing, Tls};
use parkes::control::traffic::{Kind, Query};
use parkes::control::{Cluster, Traffic};
use parkes::http::pulsar::{Pulsar, Target};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::process::{Process, free_ports, interceptor};
use super::standalone::succeed;
use crate::support::{Outcome, Parkes, eventually, eventually_async};

const TOPIC: &str = "t/n/spread";
const PARTITIONS: usize = 8;
/// How many events each broker holds.
const CAPACITY: u64 = 100;

struct Broker {
    port: u16,
    tls_port: u16,
    http_port: u16,
    https_port: u16,
    events_port: u16,
}

struct TwoBrokers {
    brokers: [Broker; 2],
    /// Two brokers, a bookie and ZooKeeper.
    processes: Vec<Process>,
    parkes: Parkes,
}

fn write_credentials(parkes: &Parkes) {
    let file = |name| parkes.data_dir().join(name).display().to_string();
    let openssl = |name: &str, signing: &str| {
        let words =
            format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name} {signing}");
        Outcome::of(Command::new("openssl").current_dir(parkes.data_dir()).args(words.split_whitespace()), b"")
            .success()
    };
    openssl("ca", "");
    for name in ["broker", "admin"] {
        openssl(name, "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1");
    }
    parkes.run(&["tokens", "create-secret-key", "--output", &file("secret.key")]).success();
    let token = parkes.run(&["tokens", "create", "--secret-key", &file("secret.key"), "--subject", "admin"]).success();
    parkes.write("super.token", token.trim());
}

impl TwoBrokers {
    async fn start() -> Self {
        let parkes = Parkes::stopped();
        let (_, interceptor) = interceptor(&parkes);
        write_credentials(&parkes);
        let [zookeeper_port, ports @ ..] = free_ports::<11>();
        let brokers = [0, 5].map(|at| Broker {
            port: ports[at],
            tls_port: ports[at + 1],
            http_port: ports[at + 2],
            https_port: ports[at + 3],
            events_port: ports[at + 4],
        });
        let start = |role, name: &str, settings: &str| {
            Process::start(&parkes.scratch().join(name), &[("ROLE", role), ("FUNCTIONS", "0")], settings)
        };
        let store = format!("metadataStoreUrl=zk:127.0.0.1:{zookeeper_port}");
        let mut processes = vec![start("zookeeper", "zookeeper", &format!("clientPort={zookeeper_port}"))];
        eventually("ZooKeeper listens", || std::net::TcpStream::connect(("127.0.0.1", zookeeper_port)).ok());
        processes.push(start("bookie", "bookie", &store));
        let cookie = parkes.scratch().join("bookie/data/standalone/bookkeeper/current/VERSION");
        eventually("the bookie has set the store up", || cookie.metadata().ok());

        let files = parkes.data_dir().display().to_string();
        let providers =
            ["Token", "Tls"].map(|it| format!("org.apache.pulsar.broker.authentication.AuthenticationProvider{it}"));
        let providers = providers.join(",");
        for Broker { port, tls_port, http_port, https_port, events_port } in &brokers {
            let settings = format!(
                "{store}\n{interceptor}\nparkesEventsPort={events_port}\nparkesEventsCapacity={CAPACITY}\n\
                 brokerServicePort={port}\nbrokerServicePortTls={tls_port}\n\
                 webServicePort={http_port}\nwebServicePortTls={https_port}\n\
                 loadManagerClassName=org.apache.pulsar.broker.loadbalance.impl.ModularLoadManagerImpl\n\
                 authenticationEnabled=true\nauthorizationEnabled=true\nsuperUserRoles=admin\n\
                 authenticationProviders={providers}\ntokenSecretKey=file://{files}/secret.key\n\
                 brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken\n\
                 brokerClientAuthenticationParameters=file://{files}/super.token\n\
                 tlsCertificateFilePath={files}/broker.pem\ntlsKeyFilePath={files}/broker.key\n\
                 tlsTrustCertsFilePath={files}/ca.pem\nbrokerClientTrustCertsFilePath={files}/ca.pem"
            );
            processes.push(start("broker", &format!("broker-{port}"), &settings));
        }
        let cluster = Self { brokers, processes, parkes };
        eventually_async("both brokers have joined", async || {
            let brokers: Value = cluster.request(Method::GET, "brokers").send().await.ok()?.json().await.ok()?;
            brokers.get(1).map(drop)
        })
        .await;
        let bundles = json!({"boundaries": ["0x00000000", "0x80000000", "0xffffffff"], "numBundles": 2});
        for (path, body) in [
            ("clusters/standalone".to_owned(), json!({})),
            ("tenants/t".to_owned(), json!({"allowedClusters": ["standalone"]})),
            ("tenants/vacant".to_owned(), json!({"allowedClusters": ["standalone"]})),
            ("namespaces/t/bare".to_owned(), json!({})),
            ("namespaces/t/n".to_owned(), json!({"bundles": bundles})),
            (format!("persistent/{TOPIC}/partitions"), json!(PARTITIONS)),
        ] {
            succeed(cluster.request(Method::PUT, &path).json(&body)).await;
        }
        cluster
    }

    fn file(&self, name: &str) -> String {
        self.parkes.data_dir().join(name).display().to_string()
    }

    fn tls(&self) -> Tls {
        let [trust_file, cert_file, key_file] =
            ["ca.pem", "admin.pem", "admin.key"].map(|it| Some(self.file(it).into()));
        Tls { trust_file, cert_file, key_file, ..Tls::default() }
    }

    fn https_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.brokers[0].https_port)
    }

    /// With the certificate, which stays through a redirect.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let http = parkes::http::web_client(&self.tls()).unwrap().no_proxy().build().unwrap();
        http.request(method, format!("{}/admin/v2/{path}", self.https_url()))
    }

    /// Gives each broker one of the namespace's two bundles.
    async fn spread(&self) {
        for (bundle, broker) in ["0x00000000_0x80000000", "0x80000000_0xffffffff"].iter().zip(&self.brokers) {
            let id = format!("127.0.0.1:{}", broker.http_port);
            eventually_async("the bundle has moved", async || {
                let owned = self.request(Method::GET, &format!("brokers/standalone/{id}/ownedNamespaces"));
                if succeed(owned).await.text().await.unwrap().contains(&format!("t/n/{bundle}")) {
                    return Some(());
                }
                let unload = format!("namespaces/t/n/{bundle}/unload?destinationBroker={id}");
                self.request(Method::PUT, &unload).send().await.unwrap();
                self.request(Method::GET, &format!("persistent/{TOPIC}/partitioned-stats")).send().await.unwrap();
                None
            })
            .await;
        }
    }
}

/// Produced messages, whether the events were read or are counted in a gap; and those in gaps alone.
async fn produced(control: &Pulsar) -> (u64, u64) {
    let events = control.events(Query::default()).await.unwrap().events;
    let read: u64 = events.iter().filter(|it| it.kind == Kind::MessageProduced).map(|it| it.count).sum();
    let missed: u64 = events.iter().filter_map(|it| it.missed.get(&Kind::MessageProduced)).sum();
    (read + missed, missed)
}

#[tokio::test(flavor = "multi_thread")]
async fn two_brokers_are_seen_as_one_cluster_with_each_kind_of_credential() {
    let mut cluster = TwoBrokers::start().await;
    let (parkes, [first, second]) = (&cluster.parkes, &cluster.brokers);
    let client = Client::builder(format!("pulsar+ssl://127.0.0.1:{}", first.tls_port)).tls(cluster.tls());
    let client = client.build().unwrap();
    let consumer = client.consumer().topic(TOPIC).subscription("keeps").initial_position(InitialPosition::Earliest);
    consumer.subscribe().await.unwrap().close().await.unwrap();
    cluster.spread().await;
    let mut producers = Vec::new();
    for partition in 0..PARTITIONS {
        let producer = client.producer(format!("{TOPIC}-partition-{partition}")).batching(None).create().await.unwrap();
        producer.send(Outgoing::new(b"x").key("everywhere")).await.unwrap();
        producers.push(producer);
    }

    let [ca, cert, key, token] = ["ca.pem", "admin.pem", "admin.key", "super.token"].map(|name| cluster.file(name));
    let ([dead], https_url) = (free_ports(), cluster.https_url());
    let conf = format!(
        "webServiceUrl=https://127.0.0.1:{dead},127.0.0.1:{}/\ntlsTrustCertsFilePath={ca}\n\
         authPlugin=org.apache.pulsar.client.impl.auth.AuthenticationTls\nauthParams=tlsCertFile:{cert},tlsKeyFile:{key}",
        second.https_port
    );
    let (conf, http_url) = (parkes.write("client.conf", conf), format!("http://127.0.0.1:{}", second.http_port));
    parkes.run(&["contexts", "set", "both", "--client-conf", conf.to_str().unwrap()]).success();
    for reach in [
        &["--admin-url", &http_url, "--token-file", &token][..],
        &["--admin-url", &https_url, "--tls-trust-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key],
        &["--client-conf", conf.to_str().unwrap()],
        &["--context", "both"],
    ] {
        let trace = parkes.json(&[&["trace", TOPIC, "--key", "everywhere"], reach].concat());
        assert_eq!(trace["messages"].as_array().unwrap().len(), PARTITIONS, "{reach:?}: {trace}");
    }
    parkes.run(&["history", "--admin-url", &https_url]).failure(1, "--tls-trust-file");
    parkes.run(&["history", "--admin-url", &https_url, "--tls-trust-file", &ca]).failure(1, "super user");

    let target = Target {
        admin_url: https_url,
        tls: cluster.tls(),
        events_urls: cluster.brokers.iter().map(|it| format!("http://127.0.0.1:{}", it.events_port)).collect(),
        events_token: Some("a secret".into()),
        ..Target::default()
    };
    let control = Pulsar::connect(target, &parkes.data_dir()).await.unwrap();
    assert_eq!(json!(control.tenants().await.unwrap()), json!({"t": ["t/bare", "t/n"], "vacant": []}));
    assert_eq!(produced(&control).await.0, PARTITIONS as u64);
    // A partition's entries share an event if they come within 5 ms.
    let more = 8 * CAPACITY;
    for producer in producers.iter().cycle().take(more as usize) {
        producer.send(Outgoing::new(b"x")).await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let all = async || Some(produced(&control).await).filter(|(all, _)| *all == PARTITIONS as u64 + more);
    let (_, missed) = eventually_async("each message is an event or in a gap", all).await;
    assert!(missed > 0);

    drop(cluster.processes.pop());
    eventually_async("the overview says that a broker is missing", async || {
        control.overview().await.ok()?.notes.iter().any(|note| note.contains("1 broker")).then_some(())
    })
    .await;
}
