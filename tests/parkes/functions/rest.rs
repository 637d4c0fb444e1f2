//! Pulsar's v3 REST API for functions.

use reqwest::multipart::{Form, Part};
use serde_json::json;

use super::*;

fn json_part(value: &Value) -> Part {
    Part::text(value.to_string()).mime_str("application/json").unwrap()
}

pub fn form(config: &Value, package: Option<(&'static str, Vec<u8>)>) -> Form {
    let form = Form::new().part("functionConfig", json_part(config));
    package.into_iter().fold(form, |form, (name, content)| form.part("data", Part::bytes(content).file_name(name)))
}

/// The status, and the body as JSON or else as a string.
pub async fn call(parkes: &Parkes, method: Method, path: &str, form: Option<Form>) -> (u16, Value) {
    let request =
        parkes.request(method, &format!("/admin/v3/functions/public/default{path}")).bearer_auth(parkes.token());
    let response = form.into_iter().fold(request, reqwest::RequestBuilder::multipart).send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_function_lives_its_whole_life_over_rest() {
    let parkes = Parkes::start();
    let (get, post, put) = (
        async |path| call(&parkes, Method::GET, path, None).await,
        async |path, form| call(&parkes, Method::POST, path, form).await,
        async |path, form| call(&parkes, Method::PUT, path, Some(form)).await,
    );
    let code = std::fs::read(python_file("echo.py")).unwrap();
    // As pulsarctl sends it.
    let config = json!({
        "py": "/home/me/echo.py", "className": "echo", "inputs": ["in"], "output": "out", "subName": "",
        "logTopic": null, "exposePulsarAdminClientEnabled": false, "retainOrdering": false, "autoAck": true,
        "producerConfig": {
            "maxPendingMessages": 0, "batchBuilder": "", "cryptoConfig": null, "compressionType": "ZSTD",
        },
    });
    let upload = || form(&config, Some(("echo.py", code.clone())));
    let anonymous = parkes.request(Method::POST, "/admin/v3/functions/public/default/f").multipart(upload());
    assert_eq!(anonymous.send().await.unwrap().status(), 401);
    assert_eq!(post("/f", Some(form(&config, None))).await.0, 400);
    assert_eq!((put("/f", upload()).await.0, get("/f").await.0), (400, 404));
    assert_eq!((post("/f", Some(upload())).await.0, post("/f", Some(upload())).await.0), (204, 400));
    assert_eq!(get("").await, (200, json!(["f"])));
    assert_eq!(get("/f/download").await.1, String::from_utf8(code.clone()).unwrap());

    let (_, shown) = get("/f").await;
    let (status, refusal) = put("/f", form(&shown, None)).await;
    assert_eq!((status, &refusal["reason"]), (400, &json!("Update contains no change")));
    let options = json_part(&json!({"updateAuthData": false, "ignoreExistingFunctionDefaults": true}));
    assert_eq!(put("/f", form(&json!({}), None).part("updateOptions", options)).await.0, 204);
    assert_eq!(get("/f").await.1["producerConfig"]["compressionType"], "LZ4");

    assert_eq!(post("/f/trigger", Some(Form::new().text("data", "hello"))).await, (200, json!("hello")));
    await_status(&parkes, "f", |status| status.counters.processed == 1).await;
    assert_eq!(get("/f/status").await.1["instances"][0]["status"]["numSuccessfullyProcessed"], 1);
    assert_eq!(get("/f/0/stats").await.1["1min"]["receivedTotal"], 1);
    assert_eq!((get("/f/1/status").await.0, get("/f/x/status").await.0), (400, 400));

    let entry = |value| Some(Form::new().part("state", json_part(&value)));
    assert_eq!(get("/f/state/a%2Fb").await.0, 404);
    assert_eq!(post("/f/state/other", entry(json!({"key": "a/b", "stringValue": "x"}))).await.0, 400);
    assert_eq!(post("/f/state/a%2Fb", entry(json!({"key": "a/b", "byteValue": "/wA="}))).await.0, 204);
    assert_eq!(get("/f/state/a%2Fb").await.1, json!({"key": "a/b", "byteValue": "/wA=", "version": 0}));

    for (path, status) in
        [("/f/start", 400), ("/f/0/stop", 204), ("/f/restart", 400), ("/f/start", 204), ("/f/restart", 204)]
    {
        assert_eq!(post(path, None).await.0, status, "{path}");
    }
    assert_eq!(call(&parkes, Method::DELETE, "/f", None).await.0, 204);
    let by_url = form(&config, None).text("url", format!("file://{}", python_file("echo.py")));
    assert_eq!((post("/f", Some(by_url)).await.0, get("/f/state/a%2Fb").await.0), (204, 404));
}
