//! An S3 endpoint over a world's warehouse, so that reading a table can be made to fail.

use std::ops::Deref;
use std::path::Path;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::{Proxy, Request, World};

pub(crate) const BUCKET: &str = "s3://bucket";

/// It is a [`Proxy`] in front of a faultless server, so faults are rules: `store.always().cut_reply()`.
pub struct ObjectStore {
    proxy: Proxy,
    _server: Proxy,
}

impl ObjectStore {
    /// Every [`crate::RustTable`] that is made afterwards is read through it, by the replicas that start afterwards.
    pub async fn start(world: &mut World) -> Self {
        let (server, folder) = (Proxy::start("").await, world.catalog.folder().to_owned());
        server.always().answer_with(move |request| serve(&folder, request).ok_or(StatusCode::NOT_FOUND));
        let proxy = Proxy::start(&server.url()).await;
        world.catalog.root = BUCKET;
        world.configure(json!({"catalog": {
            "s3.endpoint": proxy.url(), "s3.disable-ec2-metadata": "true",
            "s3.access-key-id": "key", "s3.secret-access-key": "secret",
        }}));
        Self { proxy, _server: server }
    }
}

impl Deref for ObjectStore {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

fn serve(folder: &Path, request: &Request) -> Option<Response> {
    let path = Path::new(request.path.strip_prefix("/bucket")?);
    let inside = path.starts_with(folder) && !request.path.contains("..");
    let bytes = std::fs::read(inside.then_some(path)?).ok()?;
    let Some(range) = request.header("range") else { return Some(bytes.into_response()) };
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let (first, last) = (first.parse().ok()?, last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1));
    let place = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", bytes.len()))];
    Some((StatusCode::PARTIAL_CONTENT, place, bytes.get(first..=last)?.to_vec()).into_response())
}
