//! What an operator sees: conditions, metrics, logs, probes and the status page.

mod browser;
mod conditions;
mod logs;
mod metrics;
mod page;
mod probes;

use icesync_testkit::{PyTable, World, articles};
use serde_json::{Value, json};

/// The table `db.articles` with three rows, and the spec `articles` over it with these settings.
pub async fn three_articles(world: &World, mut spec: Value) -> (PyTable, i64) {
    let table = world.articles("db.articles").await;
    let snapshot = table.append(articles(1..=3)).await;
    (spec["table"], spec["text"]) = (json!("db.articles"), json!(["body"]));
    world.spec("articles", spec).await;
    (table, snapshot)
}

/// That many specs over one table, named from `many-0000` up.
async fn many_collections(world: &World, count: usize) {
    world.articles("db.many").await;
    let put = async |number| world.spec(&format!("many-{number:04}"), json!({"table": "db.many"})).await;
    futures::future::join_all((0..count).map(put)).await;
}
