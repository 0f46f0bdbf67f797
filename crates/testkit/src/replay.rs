//! Takes a collection from one state of its table to the next, and checks that it gets there by the least work.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::{Value, json};

use crate::database::{items, text};
use crate::{Job, Record, Records, Request, Row, World, record_id};

/// Nothing else may use the world's embedder or write to its Chroma during a step.
pub struct Replay<'a> {
    world: &'a World,
    collection: String,
    table: String,
    key: Vec<String>,
    /// By row id, in a canonical order.
    rows: BTreeMap<String, Vec<String>>,
}

impl<'a> Replay<'a> {
    /// Stores the spec.
    pub async fn new(world: &'a World, collection: &str, spec: Value) -> Self {
        let mut key: Vec<String> = items(&spec["key"]).iter().map(text).collect();
        if key.is_empty() {
            key.push("id".into());
        }
        let table = text(&spec["table"]);
        world.spec(collection, spec).await;
        Self { world, collection: collection.into(), table, key, rows: BTreeMap::new() }
    }

    /// Syncs a snapshot that holds these rows. The collection must then equal them, with no write to a record that
    /// stays as it was, no embedding of a text that its row already had, and no change among unchanged twins.
    pub async fn sync(&mut self, snapshot: impl Display, rows: &[Row]) -> Job {
        let world = self.world;
        let before = world.database.records(&self.collection).await;
        world.proxy.take_requests();
        world.embedder.take_texts();
        let job = world.sync(&self.table, snapshot).await;
        world.assert_holds(&self.collection, rows).await;
        let after = world.database.records(&self.collection).await;

        for request in world.proxy.take_requests().into_iter().filter(Request::writes_records) {
            for id in request.ids() {
                let (old, new) = (before.get(&id), after.get(&id));
                assert_ne!(old.map(content), new.map(content), "{id} was written, though it did not change");
                let same_vector = old.map(|old| &old.vector) == new.map(|new| &new.vector);
                assert!(!(same_vector && request.writes_vectors()), "the vector of {id} was written again");
            }
        }
        let had = texts(&before);
        let mut new: Vec<&str> = texts(&after).difference(&had).map(|(_, document)| *document).collect();
        for embedded in world.embedder.take_texts() {
            let needed = new.iter().position(|document| *document == embedded);
            new.swap_remove(needed.unwrap_or_else(|| panic!("{embedded:?} was embedded needlessly")));
        }

        let (rows, keyless) = self.by_id(rows);
        for id in rows.keys().filter(|id| self.rows.get(*id) == rows.get(*id)) {
            assert_eq!(before.get(id), after.get(id), "the rows of {id} did not change, but its record did");
        }
        self.rows = rows;
        assert_eq!(job["results"][&self.collection]["rows_set_aside"], keyless, "{job:?}");
        job
    }

    /// And the number of rows that have no id.
    fn by_id(&self, rows: &[Row]) -> (BTreeMap<String, Vec<String>>, usize) {
        let (mut by_id, mut keyless) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for row in rows {
            match record_id(&self.key, row) {
                Some(id) => by_id.entry(id).or_default().push(json!(BTreeMap::from_iter(row)).to_string()),
                None => keyless += 1,
            }
        }
        by_id.values_mut().for_each(|twins| twins.sort());
        (by_id, keyless)
    }
}

/// What a record says about its row.
fn content(record: &Record) -> (&str, BTreeMap<&String, &Value>) {
    (&record.document, record.metadata.iter().filter(|(name, _)| *name != "icesync:snapshot").collect())
}

/// Each record's row, chunk aside, and its text.
fn texts(records: &Records) -> BTreeSet<(&str, &str)> {
    records.iter().map(|(id, record)| (id.split('#').next().unwrap_or(id), record.document.as_str())).collect()
}
