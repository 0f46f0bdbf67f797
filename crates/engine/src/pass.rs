//! One walk over some keys of one snapshot, which can be set down and taken up again.

use std::{collections::VecDeque, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use icesync_api::{Result, SnapshotId};
use icesync_lake::{Group, Projection, Selection, Table, Value};

use tokio::sync::Mutex;

use crate::compare::Seen;

const BATCH_ROWS: usize = 300;
const BATCH_BYTES: usize = 512 * 1024;
/// A pass over more rows than this takes turns with those of other collections.
const LONG_ROWS: u64 = 2000;

pub(crate) struct Pass {
    pub(crate) snapshot: Option<SnapshotId>,
    pub(crate) selection: Arc<Selection>,
    /// The keys that a later snapshot changed. What this pass read of them is out of date, and a later one has them.
    pub(crate) overtaken: Selection,
    pub(crate) seen: Seen,
    pub(crate) rows_total: u64,
    pub(crate) rows_done: u64,
    /// Gone once it has ended. The mutex is never locked: it only makes the pass `Sync`.
    stream: Option<Mutex<BoxStream<'static, Result<Vec<Group>>>>>,
    /// Rows that were read and are not under way.
    queue: VecDeque<Group>,
}

impl Pass {
    pub(crate) fn new(
        table: &Table,
        snapshot: Option<SnapshotId>,
        projection: &Arc<Projection>,
        selection: Arc<Selection>,
    ) -> Self {
        let in_table =
            || snapshot.map_or(0, |id| table.snapshot(id).and_then(|snapshot| snapshot.rows).unwrap_or(LONG_ROWS + 1));
        Self {
            snapshot,
            rows_total: selection.count().map_or_else(in_table, |count| count as u64),
            rows_done: 0,
            stream: Some(table.rows(snapshot, projection.clone(), selection.clone()).into()),
            selection,
            overtaken: Selection::default(),
            seen: Seen::default(),
            queue: VecDeque::new(),
        }
    }

    pub(crate) fn is_over_all(&self) -> bool {
        self.selection.count().is_none()
    }

    pub(crate) fn is_one_batch(&self) -> bool {
        self.selection.count().is_some_and(|count| count <= BATCH_ROWS)
    }

    pub(crate) fn is_long(&self) -> bool {
        self.rows_total > LONG_ROWS
    }

    /// Whether every row has been read from the table.
    pub(crate) fn is_read(&self) -> bool {
        self.stream.is_none()
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_read() && self.queue.is_empty()
    }

    /// The next rows, or none once it is done. Cancelling it loses nothing.
    pub(crate) async fn next_batch(&mut self) -> Result<Vec<Group>> {
        loop {
            let mut bytes = 0;
            let fits = |group: &&Group| {
                bytes += weight(group);
                bytes <= BATCH_BYTES
            };
            let count = self.queue.iter().take(BATCH_ROWS).take_while(fits).count();
            if count < self.queue.len() || count == BATCH_ROWS || self.is_read() {
                let batch = self.queue.drain(..count.max(1).min(self.queue.len()));
                return Ok(batch.filter(|group| !self.overtaken.contains(&group.id)).collect());
            }
            let Some(stream) = &mut self.stream else { continue };
            match stream.get_mut().next().await.transpose()? {
                Some(groups) => self.queue.extend(groups),
                None => self.stream = None,
            }
        }
    }

    pub(crate) fn put_back(&mut self, groups: Vec<Group>) {
        groups.into_iter().rev().for_each(|group| self.queue.push_front(group));
    }
}

/// Roughly the bytes of a group's values.
fn weight(group: &Group) -> usize {
    fn of(value: &Value) -> usize {
        match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(values) | Value::Struct(values) => values.iter().map(of).sum(),
            Value::Map(pairs) => pairs.iter().map(|(key, value)| of(key) + of(value)).sum(),
            _ => 2,
        }
    }
    group.rows.iter().flat_map(|row| &row.values).map(of).sum()
}
