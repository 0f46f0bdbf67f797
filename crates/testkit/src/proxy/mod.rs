//! An HTTP proxy that records requests and injects faults by rule, for Chroma, an embedder or an object store.

mod request;
mod rule;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures::StreamExt;
pub use request::Request;
use rule::Action;
pub use rule::{Rule, When};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::Certificates;
use crate::tls::http_client;

/// It serves from the test's runtime, so a test must not block its thread.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rules: Mutex<Vec<Rule>>,
    requests: Mutex<Vec<Request>>,
}

struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Proxy {
    /// `upstream` is a scheme, host and port.
    pub async fn start(upstream: &str) -> Self {
        Self::serve(upstream, None).await
    }

    /// Serves HTTPS under a private authority, in front of a plain HTTP server.
    pub async fn start_tls(upstream: &str, certificates: &Certificates) -> Self {
        Self::serve(upstream, Some(certificates.acceptor())).await
    }

    async fn serve(upstream: &str, tls: Option<TlsAcceptor>) -> Self {
        let tcp = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, tcp.local_addr().expect("an address"));
        let (rules, requests) = Default::default();
        let shared = Arc::new(Shared { upstream: upstream.into(), client: http_client(), rules, requests });
        let router = axum::Router::new().fallback(handle).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(Door { tcp, tls }, router).await.expect("the proxy serves") });
        Self { url, shared, server }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Begins a rule, as in `proxy.on(Request::writes_records).skip(1).times(2).fail(503)`. A request goes to the
    /// oldest rule that takes it.
    pub fn on(&self, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) -> When<'_> {
        When::new(self, Box::new(matches))
    }

    pub fn always(&self) -> When<'_> {
        self.on(|_| true)
    }

    /// Lifts every rule.
    pub fn heal(&self) {
        self.shared.rules.lock().unwrap().drain(..).for_each(|rule| rule.lift());
    }

    /// In order of arrival, whatever became of them.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: axum::extract::Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { hang_up() };
    let request = Request { method: head.method, path: head.uri.to_string(), headers: head.headers, body };
    shared.requests.lock().unwrap().push(request.clone());
    let rule = shared.rules.lock().unwrap().iter().find(|rule| rule.takes(&request)).cloned();
    // In a task of its own, a request reaches the server even if its sender has given up or died, as on a network.
    match tokio::spawn(async move { shared.answer(request, rule).await }).await {
        Ok(Some(response)) => response,
        _ => hang_up(),
    }
}

/// Ends the connection's task, which is the only way for a handler to close it without an answer. It prints nothing.
fn hang_up() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

impl Shared {
    /// `None` closes the connection.
    async fn answer(&self, request: Request, rule: Option<Rule>) -> Option<Response> {
        let Some(rule) = rule else { return self.forward(request).await.map(Reply::into_response) };
        let visit = rule.visit();
        match rule.action() {
            Action::Answer(answer) => Some(answer(&request)),
            Action::HangUp => None,
            Action::Before(step) => {
                step(request.clone()).await;
                self.forward(request).await.map(Reply::into_response)
            }
            Action::Hold => {
                visit.stay_until_lifted().await;
                self.forward(request).await.map(Reply::into_response)
            }
            Action::HoldReply => {
                let reply = self.forward(request).await;
                visit.stay_until_lifted().await;
                reply.map(Reply::into_response)
            }
            Action::DropReply => self.forward(request).await.and(None),
            Action::CutReply => self.forward(request).await.map(Reply::into_half_response),
            Action::Rewrite(edit) => {
                let mut reply = self.forward(request).await?;
                reply.body = edit(reply.body);
                reply.headers.remove(header::CONTENT_LENGTH);
                Some(reply.into_response())
            }
        }
    }

    async fn forward(&self, mut request: Request) -> Option<Reply> {
        request.headers.remove(header::TRANSFER_ENCODING);
        let outgoing = self.client.request(request.method, format!("{}{}", self.upstream, request.path));
        let reply = outgoing.headers(request.headers).body(request.body).send().await.ok()?;
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove(header::TRANSFER_ENCODING);
        Some(Reply { status, headers, body: reply.bytes().await.ok()? })
    }
}

impl Reply {
    fn into_response(self) -> Response {
        (self.status, self.headers, Body::from(self.body)).into_response()
    }

    fn into_half_response(self) -> Response {
        let half = futures::stream::iter([Ok(self.body.slice(..self.body.len() / 2))]);
        let cut = futures::stream::once(async {
            // The server flushes what it has only when the body makes it wait.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            Err(io::Error::from(io::ErrorKind::ConnectionReset))
        });
        (self.status, self.headers, Body::from_stream(half.chain(cut))).into_response()
    }
}

struct Door {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl Listener for Door {
    type Io = Box<dyn Connection>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.tcp).await;
            if stream.set_nodelay(true).is_err() {
                continue;
            }
            let Some(tls) = &self.tls else { return (Box::new(stream), peer) };
            if let Ok(stream) = tls.accept(stream).await {
                return (Box::new(stream), peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
