//! Tokens and passwords.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use parkes::wire::{Command, proto};
use ring::hmac;
use serde_json::json;

use super::raw::Raw;
use super::*;

const NAMESPACES: &str = "/admin/v2/namespaces/public";

/// A token as another program would make it.
fn signed(secret: &[u8], algorithm: &str, claims: Value) -> String {
    let parts = [json!({ "alg": algorithm }), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), parts.join(".").as_bytes());
    format!("{}.{}", parts.join("."), BASE64_URL_SAFE_NO_PAD.encode(signature))
}

/// The wire and HTTP must agree.
async fn is_taken(parkes: &Parkes, token: &str) -> bool {
    let on_wire = produce(client(parkes, token), "t").await.map_err(|error| error.code());
    match (on_wire, status(parkes.request(Method::GET, NAMESPACES).bearer_auth(token)).await) {
        (Ok(()), 200) => true,
        (Err(UNAUTHENTICATED), 401) => false,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_token_must_be_signed_current_and_meant_for_this_parkes() {
    let secret = [7; 32];
    let key = format!("tokenSecretKey=data:;base64,{}", BASE64_STANDARD.encode(secret));
    let parkes = started(&format!("{TOKENS}{key}\ntokenAudienceClaim=aud\ntokenAudience=here\n"));
    for (claims, expected) in [
        (json!({ "sub": "app", "aud": "here" }), true),
        (json!({ "sub": "app", "aud": ["there", "here"], "exp": 99_999_999_999_u64 }), true),
        (json!({ "sub": "app", "aud": "there" }), false),
        (json!({ "sub": "app" }), false),
        (json!({ "aud": "here" }), false),
        (json!({ "sub": "app", "aud": "here", "exp": 1000 }), false),
        (json!({ "sub": "app", "aud": "here", "nbf": 99_999_999_999_u64 }), false),
    ] {
        assert_eq!(is_taken(&parkes, &signed(&secret, "HS256", claims.clone())).await, expected, "{claims}");
    }
    let claims = || json!({ "sub": "app", "aud": "here" });
    for wrong in [signed(&[8; 32], "HS256", claims()), signed(&secret, "none", claims()), "nonsense".into()] {
        assert!(!is_taken(&parkes, &wrong).await, "{wrong}");
    }
    assert_eq!(produce(Client::builder(&parkes.service_url), "t").await.unwrap_err().code(), UNAUTHENTICATED);
    for (path, expected) in [(NAMESPACES, 401), ("/metrics", 401), ("/admin/v2/brokers/ready", 200)] {
        assert_eq!(status(parkes.request(Method::GET, path)).await, expected, "{path}");
    }
}

#[tokio::test]
async fn key_pairs_work_as_pem_and_as_der() {
    for (kind, form) in [("RSA", "DER"), ("EC -pkeyopt ec_paramgen_curve:P-256", "PEM")] {
        let mut parkes = prepared("authenticationEnabled=true\nauthenticationProviders=token\ntokenPublicKey=public\n");
        openssl(&parkes, &format!("genpkey -algorithm {kind} -out new"));
        openssl(&parkes, &format!("pkcs8 -topk8 -nocrypt -in new -outform {form} -out private"));
        openssl(&parkes, &format!("pkey -in new -pubout -outform {form} -out public"));
        parkes.serve(&[]);
        let [private, public] = ["private", "public"].map(|name| parkes.data_dir().join(name));
        assert!(is_taken(&parkes, &token(&parkes, "app", &["--private-key", private.to_str().unwrap()])).await);
        let with_public_key = signed(&std::fs::read(public).unwrap(), "HS256", json!({ "sub": "app" }));
        assert!(!is_taken(&parkes, &with_public_key).await);
    }
}

#[tokio::test]
async fn passwords_come_from_an_htpasswd_file() {
    let provider = "org.apache.pulsar.broker.authentication.AuthenticationProviderBasic";
    let mut parkes =
        prepared(&format!("authenticationEnabled=true\nauthenticationProviders={provider}\nbasicAuthConf=users"));
    parkes.write("users", format!("ana:{}", openssl(&parkes, "passwd -apr1 sesame")));
    parkes.serve(&[]);
    for (password, is_right) in [("sesame", true), ("barley", false)] {
        let reply = Raw::greet(&parkes.service_url, "basic", &format!("ana:{password}")).1;
        assert_eq!(matches!(reply, Some(Command::Connected(_))), is_right);
        let request = parkes.request(Method::GET, NAMESPACES).basic_auth("ana", Some(password));
        assert_eq!(status(request).await, if is_right { 200 } else { 401 });
    }
}

#[test]
fn a_connection_outlives_its_token_only_with_a_new_one_for_the_same_role() {
    let parkes = started(TOKENS);
    let connections = [("app", true), ("other", false)].map(|(role, lives)| {
        let raw = crate::support::eventually("a short token arrives in time", || {
            let (raw, reply) = Raw::greet(&parkes.service_url, "token", &token(&parkes, "app", &["-e", "2s"]));
            matches!(reply, Some(Command::Connected(_))).then_some(raw)
        });
        (raw, token(&parkes, role, &[]), lives)
    });
    for (mut raw, new, lives) in connections {
        assert!(matches!(raw.next_command(), Some(Command::AuthChallenge(_))));
        let response = Some(proto::AuthData { auth_method_name: Some("token".into()), auth_data: Some(new.into()) });
        raw.send(&Command::AuthResponse(proto::AuthResponse { response, ..Default::default() }));
        assert_eq!(matches!(raw.ask(&Command::Ping(proto::Ping {})), Some(Command::Pong(_))), lives);
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_stops_the_start() {
    let parkes = prepared("");
    for (lines, reason) in [
        ("authenticationEnabled=false\nauthorizationEnabled=true", "needs authenticationEnabled"),
        ("authenticationProviders=", "needs authenticationProviders"),
        ("authenticationProviders=com.example.AuthenticationProviderToken", "com.example"),
        ("authorizationEnabled=true\nauthorizationProvider=com.example.Rules", "authorizationProvider"),
        ("authorisationEnabled=true", "write authorizationEnabled"),
        ("proxyRoles=proxy", "proxyRoles"),
        ("anonymousUserRole=guest\nsuperUserRoles=guest", "anonymousUserRole"),
        ("tokenSecretKey=data:,short", "32 bytes"),
        ("tokenSecretKey=/no/such/folder/and/no/such/file/in/it/at/all/1234567890", "no such file"),
        ("authenticationProviders=basic", "basicAuthConf"),
        ("tlsEnabledWithKeyStore=true", "tlsEnabledWithKeyStore"),
        ("brokerServicePortTls=0", "tlsCertificateFilePath"),
        ("tlsRequireTrustedClientCertOnConnect=true", "brokerServicePortTls"),
    ] {
        parkes.write("conf/broker.conf", format!("{TOKENS}{lines}"));
        parkes.run(&SERVE).failure(1, reason);
    }
    parkes.write("conf/broker.conf", format!("{TOKENS}anonymousUserRole=guest"));
    parkes.run(&[&SERVE[..], &["--bind", "0.0.0.0"]].concat()).failure(1, "--allow-anonymous");
}
