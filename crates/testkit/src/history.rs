//! Seeded random histories of a table, beside a plain in-memory model of its rows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::{Deletes, Row, RustTable, SqlCatalog, rows};

const COLUMNS: &str = "id long, title string, body string, category string, views int";
const KEYS: i64 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// May add twins of live rows, and NULL keys.
    Append,
    /// New texts for some keys, live or not.
    Upsert,
    /// Changes no text.
    Retag,
    Delete,
    /// By a column outside the key, which may be NULL.
    DeleteByTitle,
    /// Adds rows and deletes one of them, in one commit.
    AddAndDelete,
    /// Writes most of the same rows again.
    Overwrite,
    Compact,
    Rollback,
    /// Commits on the branch `audit`, which starts again from `main`.
    Branch,
    /// Commits on `audit`, and moves `main` there.
    FastForward,
    Stage,
    Expire,
    /// Renames `body` to `content`, or back.
    Rename,
    /// Drops `title` and adds it again, empty.
    ReplaceColumn,
    Reorder,
    Promote,
    Repartition,
    /// Drops the table and makes it again, with the first schema.
    Recreate,
}

const WEIGHTS: [(Step, u32); 19] = {
    use Step::*;
    [
        (Append, 6),
        (Upsert, 10),
        (Retag, 4),
        (Delete, 6),
        (DeleteByTitle, 3),
        (AddAndDelete, 2),
        (Overwrite, 2),
        (Compact, 3),
        (Rollback, 3),
        (Branch, 1),
        (FastForward, 2),
        (Stage, 1),
        (Expire, 2),
        (Rename, 1),
        (ReplaceColumn, 1),
        (Reorder, 1),
        (Promote, 1),
        (Repartition, 3),
        (Recreate, 1),
    ]
};

/// The table has the columns `id`, `title`, `body`, `category` and `views`, and always has a snapshot. Bodies are
/// sometimes blank, and sometimes long enough for a few chunks of 60 characters.
pub struct History {
    pub table: RustTable,
    /// The ways of deleting that it chooses among. By default, all that the format version has.
    pub deletes: Vec<Deletes>,
    /// What it has done, for the message of a failure.
    pub steps: Vec<Step>,
    catalog: SqlCatalog,
    random: StdRng,
    /// The rows of each snapshot. They go through no file, and keep the first schema's names.
    model: BTreeMap<i64, Vec<Row>>,
    body_name: &'static str,
}

impl History {
    pub async fn new(catalog: &SqlCatalog, name: &str, format_version: u8, seed: u64) -> Self {
        let mut deletes = vec![Deletes::CopyOnWrite];
        if format_version > 1 {
            deletes.extend([Deletes::Position, Deletes::Position, Deletes::Equality, Deletes::PartitionEquality]);
        }
        let table = RustTable::create(catalog, name, format_version, COLUMNS).await;
        let (catalog, random, (steps, model)) = (catalog.clone(), StdRng::seed_from_u64(seed), Default::default());
        let mut history = Self { table, deletes, steps, catalog, random, model, body_name: "body" };
        history.fill().await;
        history
    }

    /// A spec that publishes every column. Made before a rename, it goes on working after it.
    pub fn spec(&self) -> Value {
        let metadata = ["title", "category", "views"];
        json!({"table": self.table.name, "text": ["body"], "metadata": metadata, "chunking": {"max_chars": 60}})
    }

    pub fn head(&self) -> i64 {
        self.table.reference("main").expect("the table has a snapshot")
    }

    /// What `main` should hold.
    pub fn rows(&self) -> &[Row] {
        self.rows_at(self.head())
    }

    /// What a snapshot should hold, in the current schema.
    pub fn rows_at(&self, snapshot: i64) -> &[Row] {
        &self.model[&snapshot]
    }

    /// Draws a step, for a caller that passes some over.
    pub fn draw(&mut self) -> Step {
        WEIGHTS.choose_weighted(&mut self.random, |(_, weight)| *weight).expect("positive weights").0
    }

    pub async fn step(&mut self) -> Step {
        let step = self.draw();
        self.take(step).await;
        step
    }

    pub async fn take(&mut self, step: Step) {
        self.steps.push(step);
        let before = self.rows().to_vec();
        match step {
            Step::Append => {
                let mut added = self.new_rows(1..=5);
                if self.random.random_bool(0.2) {
                    added[0]["id"] = Value::Null;
                }
                self.change("main", &[], &added).await;
            }
            Step::Upsert => self.upsert("main").await,
            Step::Retag => {
                let mut added: Vec<Row> = before.choose_multiple(&mut self.random, 3).cloned().collect();
                added.iter_mut().for_each(|row| row["views"] = self.random.random_range(0..30).into());
                self.change("main", &only("id", &added), &added).await;
            }
            Step::Delete | Step::DeleteByTitle => {
                let (column, most) = if step == Step::Delete { ("id", 6) } else { ("title", 1) };
                let matching = only(column, &self.new_rows(1..=most));
                self.change("main", &matching, &[]).await;
            }
            Step::AddAndDelete => {
                let added = self.new_rows(2..=4);
                let (matching, written) = (only("id", &added[..1]), self.renamed(&added));
                let how = self.deletes.iter().copied().find(|how| *how == Deletes::Position);
                let commit = self.table.begin().add(&written).delete(how.unwrap_or(Deletes::CopyOnWrite), &matching);
                self.model.insert(commit.commit().await, without([before, added].concat(), &matching));
            }
            Step::Overwrite => {
                let mut kept: Vec<Row> = before.into_iter().filter(|_| self.random.random_bool(0.9)).collect();
                kept.shuffle(&mut self.random);
                let written = self.renamed(&kept);
                self.model.insert(self.table.begin().clear().add(&written).commit().await, kept);
            }
            Step::Compact => {
                let files = *[2, usize::MAX].choose(&mut self.random).expect("a choice");
                self.model.insert(self.table.begin().compact(files).commit().await, before);
            }
            Step::Rollback => {
                let ancestors = self.table.ancestors("main");
                let back = self.random.random_range(1..=3).min(ancestors.len() - 1);
                self.table.set_branch("main", ancestors[back]).await;
            }
            Step::Branch | Step::FastForward => {
                self.table.set_branch("audit", self.head()).await;
                self.upsert("audit").await;
                self.upsert("audit").await;
                if step == Step::FastForward {
                    self.table.set_branch("main", self.table.ancestors("audit")[0]).await;
                }
            }
            Step::Stage => {
                let added = self.new_rows(1..=3);
                let written = self.renamed(&added);
                self.model.insert(self.table.begin().add(&written).stage().await, [before, added].concat());
            }
            Step::Expire => {
                let snapshots = self.table.snapshots();
                self.table.expire(&snapshots[..self.random.random_range(1..=snapshots.len())]).await;
            }
            Step::Rename => {
                let to = if self.body_name == "body" { "content" } else { "body" };
                self.table.rename_column(std::mem::replace(&mut self.body_name, to), to).await;
            }
            Step::ReplaceColumn => {
                self.table.replace_column("title string").await;
                self.model.values_mut().flatten().for_each(|row| row["title"] = Value::Null);
            }
            Step::Reorder => {
                let columns = ["id", "title", self.body_name, "category"];
                self.table.move_column_first(columns[self.random.random_range(0..4)]).await;
            }
            Step::Promote => self.table.promote_column("views").await,
            Step::Repartition => {
                let fields = [("category", "identity"), ("views", "truncate[10]"), ("id", "bucket[3]")];
                self.table.partition_by(&[fields[self.random.random_range(0..3)]]).await;
            }
            Step::Recreate => {
                self.table =
                    RustTable::create(&self.catalog, &self.table.name, self.table.format_version, COLUMNS).await;
                self.body_name = "body";
                self.fill().await;
            }
        }
    }

    /// Rows under the names that their columns have now.
    pub fn renamed(&self, rows: &[Row]) -> Vec<Row> {
        let name = |name: &String| if name == "body" { self.body_name.into() } else { name.clone() };
        rows.iter().map(|row| row.iter().map(|(column, value)| (name(column), value.clone())).collect()).collect()
    }

    async fn fill(&mut self) {
        self.table.row_group_size = 4;
        let rows = self.new_rows(15..=25);
        self.model.insert(self.table.append(&rows).await, rows);
    }

    async fn upsert(&mut self, branch: &str) {
        let added = self.new_rows(1..=6);
        self.change(branch, &only("id", &added), &added).await;
    }

    async fn change(&mut self, branch: &str, matching: &[Row], added: &[Row]) {
        let before = self.rows_at(self.table.ancestors(branch)[0]).to_vec();
        let (how, written) = (*self.deletes.choose(&mut self.random).expect("a way to delete"), self.renamed(added));
        let mut commit = self.table.begin_on(branch);
        if !matching.is_empty() {
            commit = commit.delete(how, matching);
        }
        if !added.is_empty() {
            commit = commit.add(&written);
        }
        self.model.insert(commit.commit().await, [&without(before, matching), added].concat());
    }

    /// Their keys differ from each other.
    fn new_rows(&mut self, count: RangeInclusive<usize>) -> Vec<Row> {
        let random = &mut self.random;
        let count = random.random_range(count);
        let ids = (1..=KEYS).choose_multiple(random, count);
        let row = |id| {
            let sentences = (0..[0, 1, 1, 1, 1, 1, 2, 5][random.random_range(0..8)]).map(|_| random.random::<u32>());
            let body: String = sentences.map(|number| format!("Sentence {number} of {id}. ")).collect();
            let title = random.random_bool(0.9).then(|| format!("Title {}", random.random_range(0..12)));
            let category = [Some("news"), Some("blog"), Some("faq"), None][random.random_range(0..4)];
            json!({"id": id, "title": title, "body": body, "category": category, "views": random.random_range(0..30)})
        };
        rows(ids.into_iter().map(row).collect::<Vec<_>>())
    }
}

fn only(column: &str, rows: &[Row]) -> Vec<Row> {
    rows.iter().map(|row| Row::from_iter([(column.into(), row[column].clone())])).collect()
}

fn without(mut rows: Vec<Row>, matching: &[Row]) -> Vec<Row> {
    rows.retain(|row| !matching.iter().any(|other| other.iter().all(|(column, value)| row[column] == *value)));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PyTable;

    async fn assert_pyiceberg_agrees(history: &History) {
        let canonical = |rows: Vec<Row>| {
            crate::embedder::sorted(rows.into_iter().map(|row| json!(BTreeMap::from_iter(row)).to_string()).collect())
        };
        let read = PyTable::open(&history.catalog, &history.table.name).rows().await;
        assert_eq!(canonical(read), canonical(history.renamed(history.rows())), "after {:?}", history.steps);
    }

    #[tokio::test]
    async fn pyiceberg_reads_what_the_model_says_after_every_kind_of_step() {
        for version in 1..=3 {
            let mut history = History::new(&SqlCatalog::new().await, "db.random", version, version.into()).await;
            history.deletes.retain(|how| [Deletes::CopyOnWrite, Deletes::Position].contains(how));
            let mut steps = [WEIGHTS; 2].concat();
            steps.shuffle(&mut history.random);
            for (step, _) in steps {
                history.take(step).await;
                assert_pyiceberg_agrees(&history).await;
            }
        }
    }

    /// pyiceberg cannot read equality deletes, but Iceberg's Rust reader can.
    #[tokio::test]
    async fn the_iceberg_crate_applies_equality_deletes_as_the_model_says() {
        use arrow_array::{cast::AsArray, types::Int64Type};
        use futures::TryStreamExt;

        let mut history = History::new(&SqlCatalog::new().await, "db.random", 2, 7).await;
        history.deletes = vec![Deletes::Equality, Deletes::PartitionEquality];
        use Step::*;
        for step in [Upsert, DeleteByTitle, Repartition, Upsert, Retag, Delete, Upsert, DeleteByTitle, Compact, Upsert]
        {
            history.take(step).await;
            let (location, io) =
                (history.catalog.metadata_location("db.random").await, iceberg::io::FileIO::new_with_fs());
            let name = iceberg::TableIdent::from_strs(["db", "random"]).unwrap();
            let table = iceberg::table::StaticTable::from_metadata_file(&location, name, io).await.unwrap();
            let batches: Vec<_> = table.scan().build().unwrap().to_arrow().await.unwrap().try_collect().await.unwrap();
            let mut read: Vec<_> = batches.iter().flat_map(|batch| batch["id"].as_primitive::<Int64Type>()).collect();
            let mut expected: Vec<_> = history.rows().iter().map(|row| row["id"].as_i64()).collect();
            read.sort();
            expected.sort();
            assert_eq!(read, expected, "after {:?}", history.steps);
        }
    }
}
