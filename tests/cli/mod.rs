//! Each subcommand, as a person or a script would run it.

mod apply;
mod check;
mod dev;
mod explain;
mod manage;
mod plan;
mod reference;
mod status;
mod verify;
mod wait;

use icesync_testkit::{Output, PyTable, World, articles};
use serde_json::{Value, json};

fn spec() -> Value {
    json!({"table": "db.articles", "text": ["body"], "metadata": ["category"]})
}

/// Ten articles in the collection `articles`, a replica, and nothing yet counted against embedder or Chroma.
async fn synced(world: &World, spec: Value) -> PyTable {
    let table = world.articles("db.articles").await;
    world.spec("articles", spec).await;
    world.replica().await;
    world.sync("db.articles", table.append(articles(1..=10)).await).await;
    world.embedder.take_texts();
    world.take_written_ids();
    table
}

/// Runs a command whose arguments hold no spaces, and checks its exit code.
async fn run(world: &World, line: &str, code: i32) -> Output {
    world.cli(&line.split(' ').collect::<Vec<_>>()).await.exits(code)
}

fn write(world: &World, name: &str, content: impl AsRef<[u8]>) {
    std::fs::write(world.folder.path().join(name), content).unwrap();
}

/// Checks that some line has each of these, whatever the alignment.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for phrase in phrases {
        assert!(lines.iter().any(|line| line.contains(phrase)), "`{phrase}` is not in:\n{text}");
    }
}

/// One field of each object in a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list")).iter().map(|item| item[field].clone()).collect()
}

/// Makes the embedder refuse any request that holds this text.
fn refuse(world: &World, text: &'static str) -> icesync_testkit::Rule {
    world.embedder.on(move |request| request.contains(text)).answer(400, json!({"error": {"message": "bad input"}}))
}
