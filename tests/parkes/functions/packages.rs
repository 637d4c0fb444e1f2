//! Packages that are named by a URL.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::*;

/// Serves a folder on a free port, and prints the port. With a certificate and its key, it uses TLS.
const SERVER: &str = "
import http.server, ssl, sys
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
";

struct Server(Child, String);

impl Server {
    fn start(parkes: &Parkes, tls_files: &[&str]) -> Self {
        let mut command = Command::new("python3");
        command.args(["-c", SERVER]).args(tls_files).current_dir(parkes.scratch());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, format!("{}://127.0.0.1:{port}", if tls_files.is_empty() { "http" } else { "https" }))
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.1)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn an_https_package_comes_only_from_a_trusted_server() {
    let parkes = Parkes::start();
    let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=files \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    Outcome::of(Command::new("openssl").current_dir(parkes.scratch()).args(words.split_whitespace()), b"").success();
    std::fs::copy(python_file("echo.py"), parkes.scratch().join("echo.py")).unwrap();
    let server = Server::start(&parkes, &["cert", "key"]);

    let words = ["functions", "create", "--name", "f", "--inputs", "in", "--output", "out", "--classname", "echo"];
    let mut command = parkes.command(&words);
    command.args(["--py", &server.url("echo.py?signature=a/b.c")]);
    Outcome::of(&mut command, b"").failure(1, "invalid peer certificate");
    Outcome::of(command.env("SSL_CERT_FILE", parkes.scratch().join("cert")), b"").success();
    assert_eq!(trigger(&parkes, "f", "x").success(), "x\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_need_not_name_its_file_if_the_runtime_is_known() {
    let parkes = java::start();
    let server = Server::start(&parkes, &[]);
    std::fs::copy(python_file("sdk.py"), parkes.scratch().join("download")).unwrap();
    std::fs::copy(&*java::JAR, parkes.scratch().join("1.0")).unwrap();
    let archive = [("sdk.py", &b"class ReadModifyWrite:\n  def process(self, input, context): return 'zip'"[..])];
    python::write_zip(&parkes.scratch().join("get.php"), &archive);
    let submit = async |method, name, config, path| {
        let form = rest::form(&config, None).text("url", server.url(path));
        rest::call(&parkes, method, name, Some(form)).await
    };

    create(&parkes, "py", "--classname sdk.ReadModifyWrite --py", &[&server.url("download?id=7")]);
    assert_eq!(trigger(&parkes, "py", "x").success(), "1\n");
    assert_eq!(submit(Method::PUT, "/py", json!({}), "get.php").await.0, 204);
    assert_eq!(trigger(&parkes, "py", "x").success(), "zip\n");
    functions(&parkes, "update py --py", &[&server.url("absent")]).failure(1, "404");

    let mut config = json!({"className": "fixtures.Fixtures$Exclaim", "inputs": ["in"], "output": "out"});
    let (status, refusal) = submit(Method::POST, "/java", config.clone(), "1.0").await;
    assert!(status == 400 && refusal.to_string().contains("give py, jar or builtin"), "{refusal}");
    config["runtime"] = json!("JAVA");
    assert_eq!(submit(Method::POST, "/java", config, "1.0").await.0, 204);
    assert_eq!(trigger(&parkes, "java", "x").success(), "x!\n");
}
