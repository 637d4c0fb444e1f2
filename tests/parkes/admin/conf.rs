use parkes::broker;
use parkes::config::broker_conf::{BrokerConf, Listen, TEMPLATE};
use parkes::node::plugins;
use serde_json::json;

use crate::support::Parkes;

#[test]
fn the_template_shows_every_key_at_its_default() {
    let is_setting = |line: &&str| line.starts_with(char::is_alphabetic);
    let lines: Vec<_> = TEMPLATE.lines().filter_map(|line| line.strip_prefix('#')).filter(is_setting).collect();
    let mut parkes = Parkes::stopped();
    let mut conf = BrokerConf::read(&parkes.write("conf/broker.conf", lines.join("\n"))).unwrap();
    assert_eq!(conf.take::<Listen>().unwrap().broker_service_port, Some(6650));
    assert_eq!(conf.take(), Ok(broker::Settings::default()));
    assert_eq!(conf.take(), Ok(plugins::Settings::default()));
    parkes.serve(&[]);
    assert!(!parkes.log().contains("no effect"), "{}", parkes.log());

    for settings in [json!(broker::Settings::default()), json!(plugins::Settings::default())] {
        for key in settings.as_object().unwrap().keys() {
            assert!(TEMPLATE.contains(&format!("\n#{key}=")), "conf/broker.conf lacks {key}");
        }
    }
}

#[tokio::test]
async fn a_file_like_pulsars_starts_on_loopback_and_accounts_for_every_key() {
    let mut parkes = Parkes::stopped();
    let text = "\u{feff}bindAddress=0.0.0.0\r\nclusterName=west\r\nnumIOThreads=\r\nauthenticationEnabled=false\r\n\
                maxMesageSize=1\r\nmanagedLedgerCacheSizeMB=\r\n";
    let path = parkes.write("standalone.conf", text);
    parkes.serve(&["--broker-conf", path.to_str().unwrap()]);
    assert!(parkes.http_url.starts_with("http://127.0.0.1:"));
    let clusters = parkes.request(reqwest::Method::GET, "/admin/v2/clusters").send().await.unwrap();
    assert_eq!(clusters.text().await.unwrap(), r#"["west"]"#);
    let log = parkes.log();
    assert!(log.contains("did you mean maxMessageSize?"), "{log}");
    assert!(log.contains("no effect in Parkes: numIOThreads, "), "{log}");
}

#[test]
fn a_protection_that_parkes_lacks_stops_the_start() {
    let parkes = Parkes::stopped();
    let path = parkes.write("strict.conf", "\nencryptionRequireOnProducer=true");
    let serve = ["serve", "--port", "0", "--http-port", "0", "--broker-conf", path.to_str().unwrap()];
    parkes.run(&serve).failure(1, "line 2: encryptionRequireOnProducer");
}
