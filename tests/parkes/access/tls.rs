//! TLS on both ports, with the kinds of certificate and key that `openssl` makes.

use parkes::client::{InitialPosition, Tls};
use parkes::http::web_client;

use super::*;

const PORTS: &str = "brokerServicePortTls=0\nwebServicePortTls=0\ntlsTrustCertsFilePath=ca.pem\n\
                     tlsCertificateFilePath=localhost.pem\ntlsKeyFilePath=localhost.key\n";
const CERTIFICATES: &str = "authenticationEnabled=true\nauthenticationProviders=tls\nauthorizationEnabled=true\n\
                            superUserRoles=old,new,expired,forged\n";
const EC: &str = "ecparam -name prime256v1 -genkey -out";

/// Two authorities of one name. The server has a PKCS#1 key, and all but `new` have version 1 certificates.
pub fn with_certificates(conf: &str) -> Parkes {
    let parkes = prepared(&format!("{PORTS}{conf}"));
    parkes.write("v3.cnf", "subjectAltName=DNS:localhost\n");
    for name in ["ca", "other-ca"] {
        openssl(&parkes, &format!("{EC} {name}.key"));
        openssl(&parkes, &format!("req -x509 -key {name}.key -subj /CN=ca -out {name}.pem"));
    }
    for (name, key, signing) in [
        ("localhost", "genrsa -traditional -out", "-CA ca.pem -CAkey ca.key -extfile v3.cnf"),
        ("new", EC, "-CA ca.pem -CAkey ca.key -extfile v3.cnf"),
        ("old", "genpkey -algorithm RSA -out", "-CA ca.pem -CAkey ca.key"),
        ("nobody", EC, "-CA ca.pem -CAkey ca.key"),
        ("expired", EC, "-CA ca.pem -CAkey ca.key -days -1"),
        ("forged", EC, "-CA other-ca.pem -CAkey other-ca.key"),
    ] {
        openssl(&parkes, &format!("{key} {name}.key"));
        openssl(&parkes, &format!("req -new -key {name}.key -subj /O=Shop/CN={name} -out request"));
        openssl(&parkes, &format!("x509 -req -in request {signing} -out {name}.pem"));
    }
    parkes
}

fn tls(parkes: &Parkes, name: Option<&str>) -> Tls {
    let file = |kind| name.map(|name| parkes.data_dir().join(format!("{name}.{kind}")));
    let trust_file = Some(parkes.data_dir().join("ca.pem"));
    Tls { trust_file, cert_file: file("pem"), key_file: file("key"), ..Tls::default() }
}

fn url(parkes: &Parkes, index: usize) -> String {
    parkes.tls_urls[index].replace("127.0.0.1", "localhost")
}

async fn get(parkes: &Parkes, tls: &Tls, path: &str) -> reqwest::Result<reqwest::Response> {
    web_client(tls).unwrap().no_proxy().build()?.get(url(parkes, 1) + path).send().await
}

#[tokio::test]
async fn a_trusted_certificate_names_its_role() {
    let mut parkes = with_certificates("");
    for version in ["TLSv1.3", "TLSv1.2"] {
        let versions = format!("tlsProtocols={version}\nwebServiceTlsProtocols={version}");
        parkes.write("conf/broker.conf", format!("{PORTS}{CERTIFICATES}{versions}"));
        parkes.restart();
        for (name, on_wire, over_http) in [
            (Some("old"), Ok(()), Some(200)),
            (Some("new"), Ok(()), Some(200)),
            (Some("nobody"), Err(FORBIDDEN), Some(403)),
            (None, Err(UNAUTHENTICATED), Some(401)),
            (Some("expired"), Err(None), None),
            (Some("forged"), Err(None), None),
        ] {
            let tls = tls(&parkes, name);
            let produced = produce(Client::builder(url(&parkes, 0)).tls(tls.clone()), "t").await;
            assert_eq!(produced.map_err(|error| error.code()), on_wire, "{name:?}");
            let reply = get(&parkes, &tls, "/admin/v2/tenants").await;
            assert_eq!(reply.ok().map(|reply| reply.status().as_u16()), over_http, "{name:?}");
        }
    }
}

#[tokio::test]
async fn the_client_checks_the_server_and_large_messages_get_through() {
    let mut parkes = with_certificates("");
    parkes.serve(&[]);
    let (trusting, by_address) = (tls(&parkes, None), || Client::builder(&parkes.tls_urls[0]));
    let refusal = async |client| produce(client, "t").await.unwrap_err().to_string();
    assert!(refusal(by_address().tls(trusting.clone())).await.contains("not valid for name"));
    assert!(refusal(Client::builder(url(&parkes, 0))).await.contains("UnknownIssuer"));
    produce(by_address().tls(Tls { skip_name_check: true, ..trusting.clone() }), "t").await.unwrap();
    produce(by_address().tls(Tls { allow_untrusted: true, ..Tls::default() }), "t").await.unwrap();

    let found = get(&parkes, &trusting, "/lookup/v2/topic/persistent/public/default/large").await.unwrap();
    let found: Value = found.json().await.unwrap();
    let client = Client::builder(found["brokerUrlTls"].as_str().unwrap()).tls(trusting).build().unwrap();
    let payload = vec![7; 4 << 20];
    client.producer("large").create().await.unwrap().send(Outgoing::new(&payload)).await.unwrap();
    let consumer = client.consumer().topic("large").subscription("s").initial_position(InitialPosition::Earliest);
    assert!(consumer.subscribe().await.unwrap().receive().await.unwrap().payload() == payload);

    parkes.stop();
    parkes.write("conf/broker.conf", format!("{PORTS}tlsKeyFilePath=old.key"));
    parkes.run(&SERVE).failure(1, "old.key: it is not the key of");
}

#[tokio::test]
async fn empty_plain_ports_leave_only_tls_and_parkess_own_commands() {
    let parkes = with_certificates("brokerServicePort=\nwebServicePort=\ntlsRequireTrustedClientCertOnConnect=true");
    let mut child = parkes.command(&["serve"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut ready = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(child.stdout.take().unwrap()), &mut ready).unwrap();
    let urls: Vec<_> = ready.split_whitespace().skip(2).map(|url| url.replace("127.0.0.1", "localhost")).collect();
    let over_tls = |name| produce(Client::builder(&urls[2]).tls(tls(&parkes, name)), "t");
    let outcomes = [produce(Client::builder(&urls[0]), "t").await, over_tls(None).await, over_tls(Some("old")).await];
    let history = parkes.run(&["history"]);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(outcomes.map(|it| it.map_err(|error| error.code())), [Err(UNAUTHENTICATED), Err(None), Ok(())]);
    history.success();
}
