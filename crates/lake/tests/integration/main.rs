//! Catalogs and stores against real servers, on tables that pyiceberg writes to them.

mod servers;
#[path = "../lake/view.rs"]
mod view;

use icesync_api::{Fault, Reason};
use icesync_lake::Selection;
use icesync_testkit::{Proxy, Row, World, rows};
use serde_json::{Value, json};
use servers::{Postgres, Seaweed, pyiceberg};
use view::{View, catalog};

const CREATE: &str = "catalog.create_namespace('docs')
table = catalog.create_table('docs.articles', rows([1], '').schema)
table.append(rows(range(100), 'first'))";

const EDIT: &str = "table = catalog.load_table('docs.articles')
table.overwrite(rows([3], 'second'), 'id in (3, 4)')";

fn created() -> Vec<Row> {
    rows((0..100).map(|id| json!({"id": id, "body": format!("first {id}")})).collect::<Vec<_>>())
}

fn edited() -> Vec<Row> {
    let mut rows = created();
    rows[3]["body"] = "second 3".into();
    rows.remove(4);
    rows
}

/// The table must have had [`CREATE`], which gave `first`.
async fn assert_follows_an_edit(writer: &Value, reader: Value, first: i64) {
    let catalog = catalog(reader);
    catalog.check().await.unwrap();
    let load = async || View::new(catalog.load("docs.articles").await.unwrap(), &["id"]);
    load().await.assert_holds(first, &created(), "the first commit").await;
    let second = pyiceberg(writer, EDIT).await;
    let view = load().await;
    let needless =
        view.assert_step((first, &view.expect(&created())), (second, &view.expect(&edited())), "the edit").await;
    assert_eq!(needless.len(), 0);
    let fault = catalog.load("docs.article").await.unwrap_err();
    assert!(fault.to_string().contains("did you mean `docs.articles`"), "{fault}");
}

#[tokio::test]
async fn a_rest_catalog_and_s3_are_followed() {
    let seaweed = Seaweed::start().await;
    let config = seaweed.rest_catalog();
    let first = pyiceberg(&config, CREATE).await;
    assert_follows_an_edit(&config, config.clone(), first).await;

    let mut wrong = config;
    wrong["s3.secret-access-key"] = "wrong".into();
    let view = View::new(catalog(wrong).load("docs.articles").await.unwrap(), &["id"]);
    assert_eq!(view.read(first, Selection::All).await.unwrap_err().reason(), Reason::Unauthorized);
}

#[tokio::test]
async fn a_postgres_catalog_needs_only_select() {
    let (postgres, warehouse) = (Postgres::start().await, icesync_testkit::scratch());
    let writer = json!({"uri": postgres.uri("owner:owner"), "warehouse": warehouse.path()});
    let first = pyiceberg(&writer, CREATE).await;
    postgres.execute("CREATE ROLE reader LOGIN PASSWORD 'hunter@2'").await.unwrap();
    for login in ["reader:hunter%402", "reader:hunter3"] {
        let fault = catalog(json!({"uri": postgres.uri(login)})).check().await.unwrap_err();
        assert!(fault.reason() == Reason::Unauthorized && !fault.to_string().contains("hunter"), "{fault:?}");
    }
    postgres.execute("GRANT SELECT ON iceberg_tables TO reader").await.unwrap();
    let password = warehouse.path().join("password");
    std::fs::write(&password, "hunter@2\n").unwrap();
    let reader = json!({"uri": postgres.uri("reader"), "password-file": password});
    assert_follows_an_edit(&writer, reader.clone(), first).await;

    let catalog = catalog(reader);
    catalog.check().await.unwrap();
    postgres.stop().await;
    assert!(matches!(catalog.load("docs.articles").await, Err(Fault::Outage { .. })));
}

#[tokio::test]
async fn many_files_on_a_slow_store_are_read_side_by_side() {
    let (seaweed, sql) = (Seaweed::start().await, icesync_testkit::SqlCatalog::new().await);
    let mut config = seaweed.with_store(json!({"uri": sql.uri(), "warehouse": "s3://files"}));
    let partitioned = CREATE.replace("table.append", "table.update_spec().add_identity('body').commit()\ntable.append");
    let head = pyiceberg(&config, &partitioned).await;
    let proxy = Proxy::start(&seaweed.s3_url()).await;
    config["s3.endpoint"] = proxy.url().into();
    let view = View::new(catalog(config).load("docs.articles").await.unwrap(), &["id"]);

    let held = proxy.on(|request| request.path.ends_with(".parquet")).hold();
    let release = async {
        icesync_testkit::eventually("16 downloads wait at once", || async { held.hits() >= 16 }).await;
        held.lift();
    };
    let (read, ()) = tokio::join!(view.read(head, Selection::All), release);
    assert_eq!(read.unwrap(), view.expect(&created()));
    assert_eq!(proxy.requests().iter().filter(|request| request.path.ends_with(".parquet")).count(), 100);
}

#[tokio::test]
async fn the_controller_syncs_from_a_rest_catalog_with_keys_from_the_environment() {
    let (seaweed, mut world) = tokio::join!(Seaweed::start(), World::new());
    let writer = seaweed.rest_catalog();
    world.config["catalog"] = writer.clone();
    world.configure(json!({"catalog": {"s3.access-key-id": null, "s3.secret-access-key": null}}));
    world.env.extend([("AWS_ACCESS_KEY_ID".into(), "key".into()), ("AWS_SECRET_ACCESS_KEY".into(), "secret".into())]);
    assert_jobs_follow_an_edit(&world, &writer, pyiceberg(&writer, CREATE).await).await;
}

#[tokio::test]
async fn the_controller_syncs_from_postgres_and_s3_with_a_role_that_only_selects() {
    let (postgres, seaweed, mut world) = tokio::join!(Postgres::start(), Seaweed::start(), World::new());
    let writer = seaweed.with_store(json!({"uri": postgres.uri("owner:owner"), "warehouse": "s3://files"}));
    let first = pyiceberg(&writer, CREATE).await;
    let role = "CREATE ROLE reader LOGIN PASSWORD 'hunter2'; GRANT SELECT ON iceberg_tables TO reader";
    postgres.execute(role).await.unwrap();
    world.config["catalog"] = seaweed.with_store(json!({"uri": postgres.uri("reader")}));
    world.env.push(("ICESYNC_CATALOG_PASSWORD".into(), "hunter2".into()));
    assert_jobs_follow_an_edit(&world, &writer, first).await;
}

/// As [`assert_follows_an_edit`], but through the binary, etcd and Chroma.
async fn assert_jobs_follow_an_edit(world: &World, writer: &Value, first: i64) {
    world.spec("articles", json!({"table": "docs.articles", "text": ["body"]})).await;
    world.replica().await;
    world.sync("docs.articles", first).await;
    world.assert_holds("articles", &created()).await;
    world.take_written_ids();
    world.sync("docs.articles", pyiceberg(writer, EDIT).await).await;
    world.assert_holds("articles", &edited()).await;
    assert_eq!(world.take_written_ids(), ["3", "4"]);
}
