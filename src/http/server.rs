//! Accepts HTTP connections, plain and TLS, and bounds their number and their silence.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{admin, api, functions, guard};
use crate::broker::access::{Door, Link, shake_hands};
use crate::node::{HttpPorts, Node};

/// From a connection's start, or from its last reply, to the end of the next request's headers.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);
/// For a client to make room for more of a reply. Until then the reply holds its connection and its memory.
const WRITE_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 * 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Server {
    router: Router,
    connections: TaskTracker,
    max_connections: usize,
    stopping: CancellationToken,
}

/// Serves `node` until `stop` completes and the requests in hand are answered.
pub async fn serve(
    node: Arc<Node>,
    ports: HttpPorts,
    stop: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    // The last to be merged gives the fallback.
    let routes = functions::routes().merge(api::routes()).merge(admin::routes());
    let server = Server {
        router: routes.layer(middleware::from_fn_with_state(node.clone(), guard::admit)).with_state(node),
        connections: TaskTracker::new(),
        max_connections: ports.max_connections,
        stopping: CancellationToken::new(),
    };
    let accepting = ports.listeners.into_iter().map(|(listener, door)| server.accept(listener, door));
    tokio::select! {
        _ = futures_util::future::join_all(accepting) => {}
        () = stop => {}
    }
    server.stopping.cancel();
    server.connections.close();
    server.connections.wait().await;
    Ok(())
}

impl Server {
    async fn accept(&self, listener: TcpListener, door: Door) {
        loop {
            let socket = match listener.accept().await {
                Ok((socket, _)) if self.connections.len() < self.max_connections => socket,
                Ok((_, address)) => {
                    let limit = self.max_connections;
                    tracing::warn!("refused a connection from {address}: maxHttpServerConnections is {limit}");
                    continue;
                }
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            _ = socket.set_nodelay(true);
            let (server, door) = (self.clone(), door.clone());
            self.connections.spawn(async move {
                match door {
                    Door::Plain(link) => server.converse(link, socket).await,
                    Door::Tls(acceptor) => {
                        if let Ok((link, stream)) = shake_hands(&acceptor, socket).await {
                            server.converse(link, stream).await;
                        }
                    }
                }
            });
        }
    }

    async fn converse(self, link: Link, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(link.clone());
            router.call(request)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).max_header_size(MAX_HEADER_BYTES);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(WRITE_PATIENCE));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(Box::pin(stream)), service));
        if self.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
