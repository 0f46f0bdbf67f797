//! The Iceberg side alone: what a commit costs as a table grows, and how much memory the big operations take.
//!
//! Arguments name the parts to run: `commit`, `equality`, `rewrite`, `text`. The default is all.

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use arrow_array::{Int64Array, RecordBatch, StringArray};
use futures::TryStreamExt;
use icesync_api::{SnapshotId, config::CatalogConfig};
use icesync_lake::{Catalog, Projection, Selection, Table};
use icesync_testkit::{Deletes, Row, RustTable, SqlCatalog, rows};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use rand::{Rng, SeedableRng, distr::Alphanumeric, rngs::StdRng};
use serde_json::json;

const TABLE: &str = "bench.t";
const ROWS_A_FILE: u64 = 5000;

/// Scatters row numbers, so that every file spans all keys.
fn key(number: u64) -> i64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64
}

fn batch(table: &RustTable, numbers: impl Iterator<Item = u64> + Clone, characters: usize) -> RecordBatch {
    let text = |number| StdRng::seed_from_u64(number).sample_iter(Alphanumeric).take(characters).map(char::from);
    let ids = Int64Array::from_iter_values(numbers.clone().map(key));
    let texts = StringArray::from_iter_values(numbers.map(|number| text(number).collect::<String>()));
    RecordBatch::try_new(table.arrow_schema(), vec![Arc::new(ids), Arc::new(texts)]).unwrap()
}

/// Replaces the table by `files` files of `rows` rows in all. Which rows share a file depends on `files`.
async fn fill(table: &mut RustTable, rows: u64, files: u64, characters: usize) -> i64 {
    let batches: Vec<_> =
        (0..files).map(|file| batch(table, (file..rows).step_by(files as usize), characters)).collect();
    batches.iter().fold(table.begin().clear(), |commit, batch| commit.add_batch(batch)).commit().await
}

fn open(uri: &str) -> Catalog {
    Catalog::new(&CatalogConfig([("uri".into(), uri.into())].into())).unwrap()
}

fn projection(table: &Table) -> Arc<Projection> {
    Arc::new(Projection { columns: table.columns(), key_len: 1, prune: None })
}

async fn count_rows(table: &Table, at: i64, selection: Selection) -> usize {
    let batches = table.rows(Some(SnapshotId(at)), projection(table), selection.into());
    batches
        .try_fold(0, async |sum, groups| Ok(sum + groups.iter().map(|group| group.rows.len()).sum::<usize>()))
        .await
        .unwrap()
}

/// A table, and a replica that has synced its head.
struct Synced {
    sql: SqlCatalog,
    table: RustTable,
    catalog: Catalog,
    head: i64,
    rows: u64,
    bytes: u64,
}

impl Synced {
    async fn new(files: u64) -> Self {
        let sql = SqlCatalog::new().await;
        let mut table = RustTable::create(&sql, TABLE, 2, "id long, body string").await;
        let (rows, catalog) = (files * ROWS_A_FILE, open(&sql.uri()));
        let head = fill(&mut table, rows, files, 100).await;
        assert_eq!(count_rows(&catalog.load(TABLE).await.unwrap(), head, Selection::All).await as u64, rows);
        let list = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let bytes =
            list(sql.folder().join("warehouse")).flat_map(list).map(|file| file.metadata().unwrap().len()).sum();
        Self { sql, table, catalog, head, rows, bytes }
    }

    /// Commits ten rows, new or else replacing others, and gives what following the commit takes.
    async fn commit(&mut self, how: Option<Deletes>, round: u64) -> Cost {
        let numbers = (0..10).map(|n| if how.is_some() { round * 10 + n } else { self.rows + round * 10 + n });
        let ids: Vec<Row> = rows(numbers.clone().map(|number| json!({"id": key(number)})).collect::<Vec<_>>());
        let new = batch(&self.table, numbers, 101 + round as usize % 7);
        let commit = how.into_iter().fold(self.table.begin(), |commit, how| commit.delete(how, &ids));
        let (from, to) = (self.head, commit.add_batch(&new).commit().await);
        self.head = to;

        let (start, cpu, bytes) = (Instant::now(), cpu_time(), self.catalog.bytes_read());
        let table = self.catalog.load(TABLE).await.unwrap();
        let changes = table.changes(Some(SnapshotId(from)), Some(SnapshotId(to)), &projection(&table)).await.unwrap();
        assert_eq!(count_rows(&table, to, changes.keys).await, 10);
        Cost { time: start.elapsed(), cpu: cpu_time() - cpu, bytes: self.catalog.bytes_read() - bytes }
    }
}

struct Cost {
    time: Duration,
    cpu: Duration,
    bytes: u64,
}

/// Of all threads. Unlike the clock, it hardly depends on what else the machine does.
fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

fn median(costs: &[Cost], of: fn(&Cost) -> Duration) -> Duration {
    let mut times: Vec<_> = costs.iter().map(of).collect();
    times.sort();
    times[times.len() / 2]
}

async fn small_commits() {
    let (mut small, mut large) = (Synced::new(10).await, Synced::new(1000).await);
    let mut rounds = 0..;
    for (name, how, count) in [
        ("appended", None, 21),
        ("upserted by position", Some(Deletes::Position), 5),
        ("upserted by copy-on-write", Some(Deletes::CopyOnWrite), 3),
        ("upserted by equality", Some(Deletes::Equality), 21),
    ] {
        let (mut on_small, mut on_large) = (Vec::new(), Vec::new());
        for round in rounds.by_ref().take(count) {
            on_small.push(small.commit(how, round).await);
            on_large.push(large.commit(how, round).await);
        }
        let compare = |of| {
            let (on_small, on_large) = (median(&on_small, of), median(&on_large, of));
            format!("{on_large:.2?} against {on_small:.2?}, ratio {:.2}", on_large.div_duration_f64(on_small))
        };
        let most = on_large.iter().map(|cost| cost.bytes).max().unwrap();
        println!(
            "10 rows {name}, on 5,000,000 rows against 50,000 (goal: 2): CPU {}; clock {}; \
             read at most {most} bytes, {:.4}% of {} MiB (goal: 1%)",
            compare(|cost| cost.cpu),
            compare(|cost| cost.time),
            100.0 * most as f64 / large.bytes as f64,
            large.bytes >> 20
        );
    }
}

async fn equality_commits() {
    let mut synced = Synced::new(10).await;
    let (mut costs, mut heads) = (Vec::new(), vec![synced.head]);
    for round in 0..500 {
        // The same hundred keys again and again, as a stream of upserts has them.
        costs.push(synced.commit(Some(Deletes::Equality), round % 10).await);
        heads.push(synced.head);
    }
    let total = |commits: usize| costs[..commits].iter().map(|cost| cost.cpu).sum::<Duration>();
    println!(
        "equality deletes, CPU: 500 commits {:.2?}, 250 commits {:.2?}, ratio {:.2} (linear: 2, quadratic: 4); \
         median of each 100 {:.2?}",
        total(500),
        total(250),
        total(500).div_duration_f64(total(250)),
        costs.chunks(100).map(|costs| median(costs, |cost| cost.cpu)).collect::<Vec<_>>()
    );
    for commits in [125, 250, 500] {
        let (sql, head) = (&synced.sql, heads[commits]);
        in_new_process(&format!("{commits} equality deletes in one step"), sql, Some(heads[0]), head, 100);
        in_new_process(&format!("scan after {commits} equality deletes"), sql, None, head, 50_000);
    }
}

async fn rewrite(name: &str, rows: u64, files: u64, characters: usize) {
    let sql = SqlCatalog::new().await;
    let mut table = RustTable::create(&sql, TABLE, 2, "id long, body string").await;
    let before = fill(&mut table, rows, files, characters).await;
    let after = fill(&mut table, rows, files + 1, characters).await;
    in_new_process(&format!("changes of a rewrite of {name}"), &sql, Some(before), after, 0);
    in_new_process(&format!("scan of {name}"), &sql, None, before, rows);
}

async fn versions() {
    let sql = SqlCatalog::new().await;
    let mut table = RustTable::create(&sql, TABLE, 2, "id long, body string").await;
    let version = batch(&table, 0..20_000, 600);
    let head = (0..20).fold(table.begin(), |commit, _| commit.add_batch(&version)).commit().await;
    in_new_process("scan of 20,000 keys with 20 versions of 600 characters", &sql, None, head, 400_000);
}

/// Cold, and with a peak of memory that is not the writer's.
fn in_new_process(name: &str, sql: &SqlCatalog, from: Option<i64>, to: i64, expected: u64) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let task = json!([name, sql.uri(), from, to, expected]).to_string();
    assert!(command.args(["measure", &task]).status().unwrap().success());
}

async fn measure(task: &str) {
    let (name, uri, from, to, expected): (String, String, Option<i64>, i64, usize) =
        serde_json::from_str(task).unwrap();
    let table = open(&uri).load(TABLE).await.unwrap();
    let start = Instant::now();
    let count = match from.map(SnapshotId) {
        None => count_rows(&table, to, Selection::All).await,
        from => {
            let changes = table.changes(from, Some(SnapshotId(to)), &projection(&table)).await.unwrap();
            count_rows(&table, to, changes.keys).await
        }
    };
    let time = start.elapsed();
    assert_eq!(count, expected);
    let cpu = cpu_time();
    // The peak that `getrusage` gives is inherited from the parent.
    let status = std::fs::read_to_string("/proc/self/status").expect("the benchmark needs Linux");
    let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok());
    println!("{name}: {time:.1?}, {cpu:.1?} of CPU, {} MiB at the peak", peak.unwrap() >> 10);
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let [verb, task] = arguments.as_slice()
        && verb == "measure"
    {
        return measure(task).await;
    }
    let wanted = |part: &str| arguments.is_empty() || arguments.iter().any(|argument| argument == part);
    if wanted("commit") {
        small_commits().await;
    }
    if wanted("equality") {
        equality_commits().await;
    }
    if wanted("rewrite") {
        rewrite("5,000,000 rows", 5_000_000, 1000, 100).await;
    }
    if wanted("text") {
        rewrite("20,000 rows of 600 characters", 20_000, 1, 600).await;
        rewrite("200,000 rows of 600 characters", 200_000, 1, 600).await;
        versions().await;
    }
}
