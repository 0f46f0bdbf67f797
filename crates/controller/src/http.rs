//! The replica's HTTP endpoints. All of them only read.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use tokio::net::TcpListener;

use crate::{metrics, page, replica::Replica};

pub(crate) async fn serve(replica: Arc<Replica>, listener: TcpListener) {
    // Liveness does not depend on etcd: restarting every replica would not bring it back.
    let routes = Router::new()
        .route("/", get(page::show))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if let Err(error) = axum::serve(listener, routes.with_state(replica)).await {
        tracing::error!(%error, "the HTTP server stopped");
    }
}

/// Ready means able to take work, which every member is, leader or not.
async fn ready(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    let view = replica.mirror.view();
    match view.is_current && view.members.contains_key(&replica.node) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not connected to etcd\n"),
    }
}

async fn metrics(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics::scrape(&replica))
}
