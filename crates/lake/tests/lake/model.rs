//! Seeded histories of every kind of change, against a list of rows.

use std::sync::Arc;

use icesync_api::SnapshotId;
use icesync_lake::{Bounds, Projection, Selection, Value};
use icesync_testkit::{Deletes, Row, RustTable, SqlCatalog, rows};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use crate::view::{View, catalog, keys};

const COLUMNS: &str = "id long, tenant string, shard int, body string";

/// Few values, so that twins, NULLs and rows that come back unchanged are common.
fn random_rows(random: &mut StdRng, most: usize) -> Vec<Row> {
    let row = |_| {
        let id = (!random.random_ratio(1, 30)).then(|| random.random_range(0..40));
        let tenant = [Some("a"), Some("b|%"), Some("東京 and a tail past sixteen"), Some(""), None].choose(random);
        json!({"id": id, "tenant": tenant, "shard": random.random_range(0..3), "body": random.random_range(0..3).to_string()})
    };
    rows((0..most).map(row).collect::<Vec<_>>())
}

async fn history(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let (sql, version) = (SqlCatalog::new().await, [2, 3, 2, 1][seed as usize % 4]);
    let mut table = RustTable::create(&sql, "db.t", version, COLUMNS).await;
    table.row_group_size = 16;
    let catalog = catalog(sql.config());
    let key = [["id"].as_slice(), &["tenant", "id"], &["tenant"]][seed as usize % 3];
    let mut model = random_rows(&mut random, 70);
    let mut states = vec![(table.append(&model).await, model.clone())];

    for step in 0..14 {
        let count = random.random_range(1..6);
        let new = random_rows(&mut random, count);
        let snapshot = match random.random_range(0..10) {
            0 => table.begin().compact(random.random_range(1..8)).commit().await,
            1 => {
                let (snapshot, rows) = states.choose(&mut random).unwrap().clone();
                table.set_branch("main", snapshot).await;
                model = rows;
                snapshot
            }
            2 => {
                let specs = [[("shard", "identity")], [("tenant", "identity")], [("id", "bucket[3]")]];
                table.partition_by(specs.choose(&mut random).unwrap()).await;
                model.extend(new.clone());
                table.append(&new).await
            }
            3 => {
                table.promote_column("shard").await;
                model.extend(new.clone());
                table.append(&new).await
            }
            _ => {
                let kinds = [Deletes::CopyOnWrite, Deletes::Position, Deletes::Equality, Deletes::PartitionEquality];
                let how = *kinds[..if version == 1 { 1 } else { 4 }].choose(&mut random).unwrap();
                let by =
                    *[["id"].as_slice(), &["id", "tenant"], &["tenant", "shard", "body"]].choose(&mut random).unwrap();
                let only = |row: &Row| by.iter().map(|name| (name.to_string(), row[*name].clone())).collect::<Row>();
                let matching: Vec<_> = new.iter().chain(model.choose(&mut random)).map(only).collect();
                model.retain(|row| !matching.contains(&only(row)));
                model.extend(new.clone());
                table.begin().delete(how, &matching).add(&new).commit().await
            }
        };
        let (view, context) =
            (View::new(catalog.load("db.t").await.unwrap(), key), format!("seed {seed}, step {step}"));
        let after = view.expect(&model);
        for (other, rows) in [states.last().unwrap(), states.choose(&mut random).unwrap()] {
            let before = view.expect(rows);
            view.assert_step((*other, &before), (snapshot, &after), &context).await;
            view.assert_step((snapshot, &after), (*other, &before), &context).await;
        }
        // Seldom, since a full scan fills the index and so hides the cold paths.
        if step % 7 == 6 {
            view.assert_holds(snapshot, &model, &context).await;
        }
        states.push((snapshot, model.clone()));
    }
}

#[tokio::test]
async fn random_histories_match_a_list_of_rows() {
    let seeds = std::env::var("ICESYNC_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        history(seed).await;
    }
}

fn numbered(ids: std::ops::Range<i64>, body: &str) -> Vec<Row> {
    rows(ids.map(|id| json!({"id": id, "body": body})).collect::<Vec<_>>())
}

async fn table(sql: &SqlCatalog) -> RustTable {
    RustTable::create(sql, "db.t", 2, "id long, body string").await
}

async fn view(sql: &SqlCatalog) -> View {
    View::new(catalog(sql.config()).load("db.t").await.unwrap(), &["id"])
}

#[tokio::test]
async fn an_equality_delete_on_a_column_since_dropped_still_deletes() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let first = table.append(&[numbered(0..2, "keep"), numbered(2..4, "drop")].concat()).await;
    let second = table.begin().delete(Deletes::Equality, &rows(json!([{"body": "drop"}]))).commit().await;
    table.replace_column("body string").await;
    let view = view(&sql).await;
    view.assert_holds(second, &rows(json!([{"id": 0}, {"id": 1}])), "the table").await;
    let changed = view.read(second, view.changes(Some(first), second).await.keys).await.unwrap();
    assert_eq!(changed.keys().collect::<Vec<_>>(), ["2", "3"]);
}

#[tokio::test]
async fn a_pruned_file_still_gives_the_twins_of_wanted_rows() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    table.append(&numbered(0..3, "wanted")).await;
    let head = table.append(&numbered(2..6, "other")).await;
    let mut view = view(&sql).await;
    let prune = |bounds: &[Bounds]| bounds[1].upper != Some(Value::Text("other".into()));
    let columns = view.projection.columns.clone();
    view.projection = Arc::new(Projection { columns, key_len: 1, prune: Some(Arc::new(prune)) });
    let expected = view.expect(&[numbered(0..3, "wanted"), numbered(2..3, "other")].concat());
    assert_eq!(view.read(head, Selection::All).await.unwrap(), expected);
}

#[tokio::test]
async fn keys_too_long_for_an_id_are_found_again() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let long = |id: i64| numbered(id..id + 1, &format!("{}{id}", "x".repeat(300)));
    let first = table.append(&[long(1), long(2)].concat()).await;
    let second = table.append(&long(3)).await;
    let view = View::new(view(&sql).await.table, &["body"]);
    let groups = view.groups(second, view.changes(Some(first), second).await.keys).await.unwrap();
    assert_eq!(groups.iter().map(|group| &group.rows[0].values[1]).collect::<Vec<_>>(), [&Value::Int(3)]);
}

#[tokio::test]
async fn wide_rows_come_in_small_batches_and_their_twins_meet_on_disk() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let mut head = 0;
    for version in ["a", "b", "c"] {
        head = table.append(&numbered(0..24, &version.repeat(400_000))).await;
    }
    let view = view(&sql).await;
    let stream = view.table.rows(Some(SnapshotId(head)), view.projection.clone(), Selection::All.into());
    let batches: Vec<_> = futures::TryStreamExt::try_collect(stream).await.unwrap();
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [2; 12]);
    for group in batches.iter().flatten() {
        let versions: String = group.rows.iter().map(|row| row.values[1].to_text().unwrap()[..1].to_owned()).collect();
        assert_eq!(versions, "cba");
    }
}

#[tokio::test]
async fn a_small_commit_reads_no_file_that_it_does_not_touch() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let scattered = |file: i64| rows((0..50).map(|n| json!({"id": n * 20 + file, "body": "old"})).collect::<Vec<_>>());
    let first = (0..20).fold(table.begin(), |commit, file| commit.add(&scattered(file))).commit().await;
    let catalog = catalog(sql.config());
    View::new(catalog.load("db.t").await.unwrap(), &["id"]).read(first, Selection::All).await.unwrap();
    remove_data_files(&sql);

    let upsert = table.begin().delete(Deletes::Equality, &rows(json!([{"id": 500}]))).add(&numbered(500..501, "new"));
    let second = upsert.commit().await;
    let view = View::new(catalog.load("db.t").await.unwrap(), &["id"]);
    let changed = view.read(second, view.changes(Some(first), second).await.keys).await.unwrap();
    assert_eq!(changed, view.expect(&numbered(500..501, "new")));
}

#[tokio::test]
async fn a_file_that_is_gone_widens_the_changes_and_fails_the_rows() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let first = table.append(&numbered(0..3, "old")).await;
    remove_data_files(&sql);
    let second = table.begin().clear().add(&numbered(1..2, "new")).commit().await;
    let view = view(&sql).await;
    assert_eq!(view.changes(Some(first), second).await.keys.count(), None);
    for selection in [Selection::All, keys([1])] {
        let fault = view.read(first, selection).await.unwrap_err();
        assert!(matches!(fault, icesync_api::Fault::Failed { .. }) && fault.to_string().contains("does not exist"));
    }
}

#[tokio::test]
async fn a_damaged_file_stops_the_changes_only_while_it_is_live() {
    let sql = SqlCatalog::new().await;
    let mut table = table(&sql).await;
    let empty = table.begin().commit().await;
    let first = table.append(&numbered(0..3, "old")).await;
    data_files(&sql).for_each(|file| std::fs::write(file, "damaged").unwrap());
    let second = table.begin().clear().add(&numbered(1..2, "new")).commit().await;
    let view = view(&sql).await;
    let adding = view.table.changes(Some(SnapshotId(empty)), Some(SnapshotId(first)), &view.projection).await;
    assert!(adding.unwrap_err().to_string().contains("is damaged"));
    assert_eq!(view.changes(Some(first), second).await.keys.count(), None);
}

#[tokio::test]
async fn a_file_cut_short_is_never_a_shorter_table() {
    let sql = SqlCatalog::new().await;
    let head = table(&sql).await.append(&numbered(0..3, "text")).await;
    for file in files(&sql).into_iter().filter(|file| file.extension().unwrap() != "json") {
        let whole = std::fs::read(&file).unwrap();
        // An Avro file that ends after its header is a valid file of no records.
        let header = whole.windows(16).position(|marker| whole.ends_with(marker)).unwrap() + 16;
        for length in [0, whole.len() / 2, header, whole.len() - 1].into_iter().filter(|length| *length < whole.len()) {
            std::fs::write(&file, &whole[..length]).unwrap();
            let read = view(&sql).await.read(head, Selection::All).await;
            assert!(read.is_err(), "{length} of {} bytes of {} gave {read:?}", whole.len(), file.display());
        }
        std::fs::write(&file, whole).unwrap();
    }
}

fn files(sql: &SqlCatalog) -> Vec<std::path::PathBuf> {
    let list = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    list(sql.folder().join("warehouse")).flat_map(list).collect()
}

fn data_files(sql: &SqlCatalog) -> impl Iterator<Item = std::path::PathBuf> {
    files(sql).into_iter().filter(|file| file.extension().unwrap() == "parquet")
}

fn remove_data_files(sql: &SqlCatalog) {
    data_files(sql).for_each(|file| std::fs::remove_file(file).unwrap());
}
