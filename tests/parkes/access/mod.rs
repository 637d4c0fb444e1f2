//! TLS, credentials and permissions, on the wire and over HTTP.

mod credentials;
mod operators;
mod permissions;
pub mod raw;
pub mod tls;

use std::process::Command;

use parkes::client::{Client, ClientBuilder, Outgoing, Result};
use parkes::wire::ServerError;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::support::{Outcome, Parkes};

const SERVE: [&str; 5] = ["serve", "--port", "0", "--http-port", "0"];
const TOKENS: &str = "authenticationEnabled=true\nauthenticationProviders=token\ntokenSecretKey=secret.key\n";
const UNAUTHENTICATED: Option<ServerError> = Some(ServerError::AuthenticationError);
const FORBIDDEN: Option<ServerError> = Some(ServerError::AuthorizationError);

/// A folder with `secret.key` and this `broker.conf`.
fn prepared(conf: &str) -> Parkes {
    let parkes = Parkes::stopped();
    parkes.write("conf/broker.conf", conf);
    let key = parkes.data_dir().join("secret.key");
    parkes.run(&["tokens", "create-secret-key", "--output", key.to_str().unwrap()]).success();
    parkes
}

fn started(conf: &str) -> Parkes {
    let mut parkes = prepared(conf);
    parkes.serve(&[]);
    parkes
}

/// Runs `openssl` in the data folder.
fn openssl(parkes: &Parkes, arguments: &str) -> String {
    Outcome::of(Command::new("openssl").current_dir(parkes.data_dir()).args(arguments.split(' ')), b"").success()
}

fn token(parkes: &Parkes, subject: &str, options: &[&str]) -> String {
    parkes.run(&[&["tokens", "create", "--subject", subject], options].concat()).success().trim().to_owned()
}

fn client(parkes: &Parkes, token: &str) -> ClientBuilder {
    Client::builder(&parkes.service_url).token(token)
}

async fn produce(client: ClientBuilder, topic: &str) -> Result<()> {
    client.build()?.producer(topic).create().await?.send(Outgoing::new(b"hello")).await.map(drop)
}

async fn subscribe(client: ClientBuilder, topic: &str) -> Result<()> {
    client.build()?.consumer().topic(topic).subscription("s").subscribe().await?.close().await
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

/// Makes a change under `/admin/v2` with the admin token.
pub async fn administer(parkes: &Parkes, method: Method, path: &str, body: Value) {
    let request = parkes.request(method, &format!("/admin/v2/{path}")).bearer_auth(parkes.token());
    assert_eq!(status(request.json(&body)).await, 204, "{path}");
}
