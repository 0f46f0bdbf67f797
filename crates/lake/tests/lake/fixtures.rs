//! Every fixture history against the rows that its writer read back.

use icesync_api::{Fault, Reason, SnapshotId};
use icesync_lake::{Catalog, Place, Selection};
use icesync_testkit::{Fixture, SqlCatalog};

use crate::view::{View, catalog};

fn readable() -> impl Iterator<Item = Fixture> {
    Fixture::all().into_iter().filter(|fixture| fixture.name != "x_orc").chain(Fixture::corners())
}

async fn view(sql: &SqlCatalog, catalog: &Catalog, fixture: &Fixture, metadata: &str) -> View {
    sql.set("db.t", metadata).await;
    View::new(catalog.load("db.t").await.unwrap(), &fixture.key)
}

async fn last(name: &str) -> (Fixture, View) {
    let (sql, fixture) = (SqlCatalog::new().await, Fixture::load(name));
    let view = view(&sql, &catalog(sql.config()), &fixture, &fixture.metadata).await;
    (fixture, view)
}

#[tokio::test]
async fn every_state_reads_as_its_writer_read_it_with_and_without_caches() {
    let sql = SqlCatalog::new().await;
    for cache in ["512", "0"] {
        let catalog = catalog(serde_json::json!({"uri": sql.uri(), "cache-size-mib": cache}));
        for fixture in readable() {
            for state in fixture.readable_states().into_iter().chain(&fixture.branch_states) {
                let view = view(&sql, &catalog, &fixture, &state.metadata).await;
                view.assert_holds(state.snapshot_id, &state.rows, &format!("{}: {}", fixture.name, state.note)).await;
            }
        }
    }
}

#[tokio::test]
async fn the_changes_between_any_two_states_lead_from_one_to_the_other() {
    let sql = SqlCatalog::new().await;
    let catalog = catalog(sql.config());
    // The earlier rows of `s_retyped` do not exist in its last schema.
    for fixture in readable().filter(|fixture| fixture.name != "s_retyped") {
        let view = view(&sql, &catalog, &fixture, &fixture.metadata).await;
        let mut states = Vec::new();
        for state in fixture.states.iter().chain(&fixture.branch_states) {
            // The writer's rows are in the schema of their day. The test above vouches for reading whole snapshots.
            if view.table.snapshot(SnapshotId(state.snapshot_id)).is_some() {
                states.push((state, view.read(state.snapshot_id, Selection::All).await.unwrap()));
            }
        }
        for (from, before) in &states {
            assert_eq!(view.changes(None, from.snapshot_id).await.keys.count(), Some(before.len()));
            for (to, after) in &states {
                let context = format!("{}: from `{}` to `{}`", fixture.name, from.note, to.note);
                let needless = view.assert_step((from.snapshot_id, before), (to.snapshot_id, after), &context).await;
                // Only an equality delete is taken at its word.
                assert!(needless.is_empty() || fixture.name.contains("_eq"), "{context} reports {needless:?}");
                if to.operation == "replace" && to.parent_id == Some(from.snapshot_id) {
                    assert!(needless.is_empty(), "{context} is a compaction, but reports {needless:?}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_twin_that_a_commit_adds_is_fresh_and_comes_first() {
    let (fixture, view) = last("g_dups").await;
    let mut seen = 0;
    for pair in fixture.states.windows(2) {
        let (before, after) = (view.expect(&pair[0].rows), view.expect(&pair[1].rows));
        let changes = view.changes(Some(pair[0].snapshot_id), pair[1].snapshot_id).await;
        for group in view.groups(pair[1].snapshot_id, Selection::All).await.unwrap() {
            let old = before.get(group.id.as_str()).cloned().unwrap_or_default();
            let now = &after[group.id.as_str()];
            let copies = |rows: &[serde_json::Value], row| rows.iter().filter(|other| *other == row).count();
            let new = now.iter().filter(|row| copies(now, *row) > copies(&old, *row)).count();
            if group.rows.len() > 1 {
                let fresh: Vec<_> = group.rows.iter().map(|row| changes.fresh.contains(row)).collect();
                assert_eq!(fresh.iter().filter(|fresh| **fresh).count(), new, "{}", pair[1].note);
                assert!(pair[1].operation != "append" || fresh[..new].iter().all(|fresh| *fresh));
                seen += new;
            }
        }
    }
    assert!(seen > 0);
}

#[tokio::test]
async fn an_expired_starting_point_selects_all_keys() {
    let (fixture, view) = last("f_expired").await;
    let (expired, head) = (&fixture.states[0], fixture.states.last().unwrap());
    assert!(expired.expired_in_final);
    assert_eq!(view.changes(Some(expired.snapshot_id), head.snapshot_id).await.keys.count(), None);
}

#[tokio::test]
async fn a_branch_is_staged_until_main_is_moved_onto_it() {
    let (sql, fixture) = (SqlCatalog::new().await, Fixture::load("f_refs"));
    let (catalog, staged) = (catalog(sql.config()), &fixture.branch_states[0]);
    let id = SnapshotId(staged.snapshot_id);
    let table = view(&sql, &catalog, &fixture, &staged.metadata).await.table;
    assert_eq!(table.lineage("main").unwrap().place(id), Place::Staged);
    assert_eq!(table.lineage("audit").unwrap().place(id), Place::Ancestor { depth: 0 });
    assert_eq!(table.lineage("main").unwrap().place(SnapshotId(1)), Place::Unknown);
    assert!(table.lineage("audti").err().unwrap().to_string().contains("did you mean `audit`"));

    let forwarded = fixture.states.iter().position(|state| state.operation == "fast-forward").unwrap();
    let main = view(&sql, &catalog, &fixture, &fixture.states[forwarded].metadata).await.table.lineage("main").unwrap();
    assert!(matches!(main.place(id), Place::Ancestor { .. }));
    let places: Vec<_> =
        fixture.states[..forwarded].iter().map(|state| main.place(SnapshotId(state.snapshot_id))).collect();
    assert!(places.contains(&Place::Gone), "the rollback left nothing behind: {places:?}");
    assert!(places.iter().all(|place| matches!(place, Place::Gone | Place::Ancestor { .. })));
}

#[tokio::test]
async fn orc_is_refused_by_name() {
    let (fixture, view) = last("x_orc").await;
    let id = fixture.states[0].snapshot_id;
    let by_rows = view.read(id, Selection::All).await.unwrap_err();
    let by_changes = view.table.changes(None, Some(SnapshotId(id)), &view.projection).await.unwrap_err();
    for fault in [by_rows, by_changes] {
        assert!(
            matches!(&fault, Fault::Stalled { reason: Reason::UnreadableTable, message } if message.contains("in ORC format"))
        );
    }
}
