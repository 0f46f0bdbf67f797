//! Histories from Spark, Trino, Iceberg's equality writer and pyiceberg replay to the rows that they read back.

use icesync_testkit::{Fixture, FixtureState, Replay, Request, Row, World};
use serde_json::{Value, json};

/// Every column, as a dotted path.
fn columns(row: &Row) -> Vec<String> {
    let paths = |(name, value): (&String, &Value)| match value {
        Value::Object(fields) => columns(fields).iter().map(|field| format!("{name}.{field}")).collect(),
        _ => vec![name.clone()],
    };
    row.iter().flat_map(paths).collect()
}

/// Two histories rename `title` to `headline`. A spec goes on using the name that it began with.
fn under_first_names(first: &FixtureState, state: &FixtureState) -> Vec<Row> {
    let renamed = first.rows[0].contains_key("title") && !state.rows[0].contains_key("title");
    let name = |name: &String| if renamed && name == "headline" { "title".into() } else { name.clone() };
    state.rows.iter().map(|row| row.iter().map(|(column, value)| (name(column), value.clone())).collect()).collect()
}

async fn replay(world: &World, fixture: &Fixture, label: &str, states: &[&FixtureState]) {
    let (table, rows) =
        (format!("db.{label}"), Vec::from_iter(states.iter().map(|it| under_first_names(states[0], it))));
    let lasting = |column: &String| rows.iter().all(|rows| rows.iter().any(|row| columns(row).contains(column)));
    let mut metadata: Vec<String> = rows[0].iter().map(columns).max_by_key(Vec::len).unwrap();
    metadata.retain(|column| column != "body" && !fixture.key.contains(column) && lasting(column));
    let spec = json!({"table": table, "key": fixture.key, "text": ["body"], "metadata": metadata});
    let mut replay = Replay::new(world, label, spec).await;
    for (state, rows) in states.iter().zip(&rows) {
        eprintln!("{label}: {}", state.note);
        world.catalog.set(&table, &state.metadata).await;
        assert_eq!(replay.sync(state.snapshot_id, rows).await.snapshot(label), Some(state.snapshot_id));
    }
}

async fn replays_commit_by_commit_and_in_strides(name: &str) {
    let (world, fixture) = (World::new().await, Fixture::load(name));
    world.replica().await;
    let states = fixture.readable_states();
    let last = states.len() - 1;
    let stride = |start, step| (start..last).step_by(step).chain([last]).collect::<Vec<usize>>();
    let mut walks = vec![stride(0, 1), stride(0, 2), stride(1, 2), stride(0, 3), stride(0, usize::MAX), vec![last]];
    walks.sort();
    walks.dedup();
    for walk in walks {
        let label = walk.iter().fold("states".to_owned(), |label, index| format!("{label}_{index}"));
        replay(&world, &fixture, &label, &Vec::from_iter(walk.iter().map(|index| states[*index]))).await;
    }
}

macro_rules! fixtures {
    ($($name:ident),*) => {
        mod replays_commit_by_commit_and_in_strides {
            $(
                #[tokio::test]
                async fn $name() {
                    super::replays_commit_by_commit_and_in_strides(stringify!($name)).await;
                }
            )*
        }

        #[test]
        fn every_parquet_history_is_replayed() {
            let names = Fixture::all().into_iter().map(|fixture| fixture.name).filter(|name| name != "x_orc");
            assert_eq!(names.collect::<Vec<_>>(), [$(stringify!($name)),*]);
        }
    };
}

fixtures! {
    a_cow_py, a_cow_spark, b_mor, b_mor_trino, c_eq, c_eq_composite, d_dv, e_evolve, f_expired, f_refs, g_dups,
    x_add_files, x_barepath, x_dropped, x_eq_added, x_nested, x_promoted, x_rename
}

#[tokio::test]
async fn a_spec_follows_sparks_branch() {
    let (world, fixture) = (World::new().await, Fixture::load("f_refs"));
    let spec = json!({"table": "db.refs", "branch": "audit", "text": ["body"], "metadata": ["views"]});
    let mut replay = Replay::new(&world, "audit", spec).await;
    world.replica().await;
    for state in &fixture.branch_states {
        world.catalog.set("db.refs", &state.metadata).await;
        replay.sync(state.snapshot_id, &state.rows).await;
    }
}

#[tokio::test]
async fn orc_files_are_refused_by_name() {
    let (world, fixture) = (World::new().await, Fixture::load("x_orc"));
    world.catalog.set("db.orc", &fixture.metadata).await;
    world.replica().await;
    world.attempt("db.orc", fixture.states[0].snapshot_id).await.assert_failed("UnreadableTable", &["ORC"]);
    assert!(!world.proxy.requests().iter().any(Request::writes_records));
}

#[tokio::test]
async fn sparks_corner_cases_replay_commit_by_commit() {
    let world = World::new().await;
    world.replica().await;
    for fixture in Fixture::corners() {
        let table = format!("db.{}", fixture.name);
        let mut metadata = vec!["views", "price", "day", "tenant"];
        metadata.retain(|column| fixture.states[0].rows[0].contains_key(*column));
        let spec = json!({"table": table, "text": ["body"], "metadata": metadata});
        let mut replay = Replay::new(&world, &fixture.name, spec).await;
        for state in &fixture.states {
            eprintln!("{}: {}", fixture.name, state.note);
            world.catalog.set(&table, &state.metadata).await;
            replay.sync(state.snapshot_id, &state.rows).await;
        }
    }
}
