//! The bytes of files, on a local disk or in an object store.

mod settings;
mod stores;

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use icesync_api::{Fault, Reason};
pub(crate) use stores::Stores;

use crate::{
    catalog::Loan,
    error::{Error, Read},
    properties::Properties,
};

/// Where a table's credentials come from.
pub(crate) enum Access {
    Own(Properties),
    Vended(Loan),
}

/// The files of one table.
pub(crate) struct Storage {
    pub stores: Arc<Stores>,
    pub access: Access,
}

impl Storage {
    /// Exactly the bytes of `range`, or the whole file.
    pub async fn read(self: Arc<Self>, path: Arc<str>, range: Option<Range<u64>>) -> Read<Bytes> {
        if is_local(&path) {
            let read = move || self.read_local(&open(&path)?, &path, range);
            return tokio::task::spawn_blocking(read).await.map_err(|_| Error::Cancelled)?;
        }
        let loan = match &self.access {
            Access::Own(properties) => return self.stores.read(properties, &path, range).await,
            Access::Vended(loan) => loan,
        };
        let grant = loan.grant(None).await?;
        match self.stores.read(&grant.properties_for(&path), &path, range.clone()).await {
            // Not every catalog says when its credentials expire.
            Err(Error::Fault(fault)) if fault.reason() == Reason::Unauthorized => {
                self.stores.read(&loan.grant(Some(&grant)).await?.properties_for(&path), &path, range).await
            }
            result => result,
        }
    }

    /// Blocks.
    pub fn read_local(&self, file: &File, path: &str, range: Option<Range<u64>>) -> Read<Bytes> {
        let length = file.metadata().map_err(|error| local_error(path, &error))?.len();
        let range = range.unwrap_or(0..length);
        if range.end > length {
            return Err(Error::damaged(
                path,
                format!("it has {length} bytes, and at least {} are expected", range.end),
            ));
        }
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map_err(|error| local_error(path, &error))?;
        self.stores.bytes_read.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes.into())
    }
}

pub(crate) fn is_local(path: &str) -> bool {
    path.starts_with("file:") || path.starts_with('/') || !path.contains("://")
}

/// Iceberg's paths are not URLs: a `%` in one is a `%` on the disk.
pub(crate) fn open(path: &str) -> Read<File> {
    let bare = path.strip_prefix("file://").or(path.strip_prefix("file:")).unwrap_or(path);
    let bare = bare.strip_prefix("localhost").filter(|rest| rest.starts_with('/')).unwrap_or(bare);
    File::open(bare).map_err(|error| local_error(path, &error))
}

fn local_error(path: &str, error: &std::io::Error) -> Error {
    let message = format!("cannot read {path}: {error}");
    match error.kind() {
        std::io::ErrorKind::NotFound => Error::Gone(path.into()),
        std::io::ErrorKind::PermissionDenied => {
            Fault::stalled(Reason::Unauthorized, format!("{message}; let icesync's user read the warehouse")).into()
        }
        _ => Fault::failed(Reason::StorageUnavailable, message).into(),
    }
}
