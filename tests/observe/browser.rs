//! The status page in headless Chromium: `make test-page`.

use std::{path::Path, process::Command};

use icesync_testkit::{Output, Proxy, Request, World, articles, eventually, program, scratch};
use serde_json::json;

use super::{
    many_collections,
    page::{page_with, rows},
};

/// The document once the page has been open for that long, on a clock that skips idle time.
async fn browse(url: &str, seconds: u32, options: &[&str]) -> String {
    let (mut chromium, profile) = (Command::new(program("chromium")), scratch());
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server", "--hide-scrollbars"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]);
    chromium.args(["--disable-breakpad", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
    // Its sandbox cannot start as root or in most containers, and it opens only our own page.
    chromium.args(["--no-sandbox", "--disable-dev-shm-usage", "--enable-logging=stderr", "--dump-dom"]);
    chromium.arg(format!("--user-data-dir={}", profile.path().display())).env("HOME", profile.path());
    chromium.arg(format!("--virtual-time-budget={seconds}000")).args(options).arg(url);
    let output = Output::of(chromium).await.exits(0);
    assert_eq!(output.stderr.lines().find(|line| line.contains(":CONSOLE")), None, "the page logged an error");
    output.stdout
}

#[tokio::test]
#[ignore = "needs Chromium: make test-page"]
async fn the_page_loads_nothing_else_keeps_itself_current_and_says_when_it_cannot() {
    let world = World::new().await;
    many_collections(&world, 1000).await;
    let replica = world.replica().await;
    page_with(&replica, &[""; 100]).await;
    let (proxy, keys) = (Proxy::start(&replica.url()).await, world.keys.clone());

    proxy.always().skip(1).before(move |_| {
        let keys = keys.clone();
        async move {
            keys.put("specs/late", json!({"table": "db.many", "<u>field": 1})).await;
        }
    });
    let html = browse(&format!("{}/?all=1", proxy.url()), 12, &[]).await;
    let collections = rows(&html, "collections");
    assert_eq!(collections.len(), 1001);
    assert!(collections[0].starts_with("late db.many Stalled") && collections[0].contains("&lt;u&gt;field"));
    assert!(html.contains(r#"role="alert" hidden"#));
    assert_eq!(proxy.take_requests().iter().map(|request| &request.path).collect::<Vec<_>>(), ["/?all=1"; 3]);

    proxy.heal();
    proxy.always().skip(1).fail(502);
    let html = browse(&proxy.url(), 7, &[]).await;
    assert!(html.contains(r#"role="alert">The replica does not answer"#));
    assert_eq!(rows(&html, "collections").len(), 100);
}

/// It leaves a picture in `target/tmp/status.png`.
#[tokio::test]
#[ignore = "needs Chromium: make test-page"]
async fn a_busy_cluster_shows_each_kind_of_health_and_progress() {
    let mut world = World::new().await;
    world.configure(json!({"embedders": {"e5-small": world.embedder.config("third-12")}}));
    world.configure(json!({"chroma": {"batch_size": 300}}));
    let mut replicas = Vec::new();
    for node in ["icesync-0", "icesync-1", "icesync-2"] {
        replicas.push(world.replica_with(json!({"node": node})).await);
    }
    let start = async |name: &str, table: &str, count: i64| {
        let written = world.articles(table).await;
        world.spec(name, json!({"table": table, "text": ["body"], "promote": "manual"})).await;
        let key = world.submit(table, written.append(articles(1..=count)).await).await;
        (written, key)
    };
    let synced = async |name, table, count| {
        let (table, key) = start(name, table, count).await;
        world.completed(&key).await;
        table
    };
    let products = synced("products", "shop.products", 340).await;
    products.append(articles(341..=350)).await;
    products.delete("id = 7").await;
    synced("manuals", "docs.manuals", 1240).await;
    world.edit_spec("manuals", json!({"embedder": "e5-small"})).await;
    world.keys.wait("state/manuals", |state| state["rebuild"]["phase"] == "Ready").await;
    let contracts = synced("contracts", "legal.contracts", 85).await;
    contracts.drop_column("body").await;
    world.attempt("legal.contracts", contracts.append(json!([{"id": 86}])).await).await;
    let help = synced("articles", "help.articles", 210).await;
    world.edit_spec("articles", json!({"follow": "1s"})).await;
    let head = help.append(json!([{"id": 211, "body": "New."}, {"body": "No key."}])).await;
    world.completed(&format!("jobs/help.articles/{head}/articles")).await;
    world.proxy.on(Request::writes_vectors).skip(6).hold();
    start("tickets", "support.tickets", 4800).await;
    eventually("progress", || async {
        world.keys.get("claims/tickets").await.is_some_and(|claim| claim["progress"]["records_written"] == 1800)
    })
    .await;

    let order = [
        "contracts legal.contracts Stalled",
        "products shop.products Behind",
        "tickets support.tickets Syncing",
        "articles help.articles · followed Ready",
        "manuals docs.manuals Ready",
    ];
    page_with(&replicas[0], &order).await;
    let picture = format!("--screenshot={}", Path::new(env!("CARGO_TARGET_TMPDIR")).join("status.png").display());
    let html = browse(&replicas[0].url(), 1, &[&picture, "--window-size=1280,965"]).await;
    let collections = rows(&html, "collections");
    assert!(collections[2].contains("of 4,800 rows on icesync-"), "{collections:#?}");
    assert!(collections[4].contains("100%, 1,240 texts, 2,480 tokens"), "{collections:#?}");
    assert_eq!(html.matches("<progress").count(), 2);
}
