//! A table, as one version of its metadata describes it.

use std::{
    sync::Arc,
    task::{Poll, ready},
};

use futures::stream::{self, BoxStream};
use icesync_api::{Fault, Reason, Result, SnapshotId, nearest};
use tokio::sync::mpsc;

use crate::{
    Changes, Column, Fresh, Group, Lineage, Projection, Selection, Snapshot,
    caches::Caches,
    format::{
        metadata::{MAIN, Metadata},
        schema::{Field, id_of, path_to},
    },
    reading::Reading,
    scan,
    storage::Storage,
};

#[derive(Clone)]
pub struct Table {
    pub(crate) name: Arc<str>,
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) caches: Arc<Caches>,
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}

impl Table {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Changes when the table is dropped and made again.
    pub fn uuid(&self) -> String {
        self.metadata.uuid.clone()
    }

    pub fn schema_id(&self) -> i32 {
        self.metadata.schema().schema_id
    }

    /// The top level of the current schema.
    pub fn columns(&self) -> Vec<Column> {
        self.metadata.schema().fields.iter().filter_map(Field::column).collect()
    }

    /// In the order of their ids: writers keep them in a set, so the stored order can change with any commit.
    pub fn identifier_columns(&self) -> Vec<Column> {
        let mut ids = self.metadata.schema().identifier_field_ids.clone().unwrap_or_default();
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| self.column_by_id(id)).collect()
    }

    /// The column at an exact dotted path, which leads through structs only.
    pub fn column(&self, path: &str) -> Option<Column> {
        self.column_by_id(id_of(&self.metadata.schema().fields, path)?)
    }

    pub fn column_by_id(&self, field_id: i32) -> Option<Column> {
        let path = path_to(&self.metadata.schema().fields, field_id)?;
        let name = path.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(".");
        Some(Column { name, ..path.last()?.column()? })
    }

    /// The snapshot that a branch or tag names.
    pub fn reference(&self, name: &str) -> Option<SnapshotId> {
        self.metadata.refs.get(name).copied().map(SnapshotId)
    }

    pub fn snapshot(&self, id: SnapshotId) -> Option<Snapshot> {
        self.metadata.snapshots.get(&id.0).map(Snapshot::from)
    }

    /// `main` always exists, though it has no head before the first commit.
    pub fn lineage(&self, branch: &str) -> Result<Lineage> {
        if branch == MAIN || self.metadata.refs.contains_key(branch) {
            return Ok(Lineage::new(self.metadata.clone(), branch));
        }
        let near = nearest(branch, self.metadata.refs.keys().map(String::as_str));
        let cure = near.map_or("create it, or correct the name".into(), |near| format!("did you mean `{near}`?"));
        let message = format!("table `{}` has no branch or tag `{branch:.200}`; {cure}", self.name);
        Err(Fault::stalled(Reason::UnknownSnapshot, message))
    }

    /// The keys whose live rows differ between two snapshots, in either direction of history. `None` is the empty
    /// table. Rows that were carried over unchanged in the projected columns cancel.
    ///
    /// If `from` is gone or cannot be read, or too many keys differ, the answer is [`Selection::All`].
    pub async fn changes(
        &self,
        from: Option<SnapshotId>,
        to: Option<SnapshotId>,
        projection: &Arc<Projection>,
    ) -> Result<Changes> {
        let changes = move |reading: &Reading| scan::changes(reading, from, to);
        Ok(Reading::run(self.clone(), projection.clone(), changes).await?)
    }

    /// The nearest thing to [`Changes::fresh`] where the earlier snapshot has expired, and only its sequence number is
    /// known.
    pub async fn written_after(
        &self,
        sequence: i64,
        at: Option<SnapshotId>,
        projection: &Arc<Projection>,
    ) -> Result<Fresh> {
        let written = move |reading: &Reading| scan::written_after(reading, sequence, at);
        Ok(Reading::run(self.clone(), projection.clone(), written).await?)
    }

    /// Each selected key exactly once, with all its live rows in the snapshot, in the current schema.
    ///
    /// Of some keys, those that are not live come first, as empty groups. Of all keys, only live ones come.
    /// Dropping the stream stops the work, and it holds no download open while it is not polled.
    pub fn rows(
        &self,
        at: Option<SnapshotId>,
        projection: Arc<Projection>,
        selection: Arc<Selection>,
    ) -> BoxStream<'static, Result<Vec<Group>>> {
        let (sender, mut receiver) = mpsc::channel(1);
        let rows = move |reading: &Reading| scan::rows(reading, at, &selection, sender);
        let mut work = Some(Box::pin(Reading::run(self.clone(), projection, rows)));
        let mut failure = None;
        // The stream ends only once the work has, so that a failure never looks like the last row.
        Box::pin(stream::poll_fn(move |context| {
            if let Some(Poll::Ready(result)) = work.as_mut().map(|work| work.as_mut().poll(context)) {
                (work, failure) = (None, result.err());
            }
            match ready!(receiver.poll_recv(context)) {
                Some(groups) => Poll::Ready(Some(Ok(groups))),
                None if work.is_some() => Poll::Pending,
                None => Poll::Ready(failure.take().map(|error| Err(error.into()))),
            }
        }))
    }
}
