//! Tables written and read by pyiceberg, in one Python process for all tests, since importing it takes seconds.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde::Serialize;
use serde_json::{Value, json};

use crate::process::{contain, tools};
use crate::{Row, SqlCatalog, rows};

static HELPER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut command = Command::new(tools().join("venv/bin/python"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/table_writer.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
    Mutex::new(contain(&mut command).spawn().expect("Python starts: run `make tools`"))
});

/// Made-up rows for [`crate::World::articles`]. No two have the same body.
pub fn articles(ids: impl IntoIterator<Item = i64>) -> Vec<Row> {
    let article = |id: i64| {
        let category = ["news", "blog", "faq"][id.unsigned_abs() as usize % 3];
        json!({"id": id, "title": format!("Title {id}"), "body": format!("Body {id}."), "category": category, "views": id * 10})
    };
    rows(ids.into_iter().map(article).collect::<Vec<_>>())
}

/// Each write returns the new head of the branch. A column that a row leaves out is NULL.
#[derive(Clone)]
pub struct PyTable {
    pub name: String,
    branch: String,
    catalog: SqlCatalog,
}

impl PyTable {
    /// `columns` reads like `id long key, price decimal(9,2), tags list<string>, author struct<name string, age int>`.
    /// `key` makes an identifier field.
    pub async fn create(catalog: &SqlCatalog, name: &str, columns: &str) -> Self {
        let table = Self::open(catalog, name);
        table.call("create", json!(columns)).await;
        table
    }

    /// A table that some writer has put in the catalog.
    pub fn open(catalog: &SqlCatalog, name: &str) -> Self {
        Self { name: name.into(), branch: "main".into(), catalog: catalog.clone() }
    }

    /// The same table, written and read on another branch.
    pub fn on(&self, branch: &str) -> Self {
        Self { branch: branch.into(), ..self.clone() }
    }

    pub async fn append(&self, rows: impl Serialize) -> i64 {
        self.commit("append", json!(rows)).await
    }

    /// Replaces every row. It commits two snapshots, of which the first is empty.
    pub async fn overwrite(&self, rows: impl Serialize) -> i64 {
        self.commit("overwrite", json!(rows)).await
    }

    /// Replaces the rows with these rows' `id`, or identifier fields, and adds the others.
    pub async fn upsert(&self, rows: impl Serialize) -> i64 {
        self.commit("upsert", json!(rows)).await
    }

    /// Sets some columns of the rows that a filter such as `id in (1, 2)` selects.
    pub async fn update(&self, filter: &str, values: Value) -> i64 {
        self.commit("update", json!({"filter": filter, "values": values})).await
    }

    pub async fn delete(&self, filter: &str) -> i64 {
        self.commit("delete", json!(filter)).await
    }

    pub async fn head(&self) -> i64 {
        self.commit("python", json!("")).await
    }

    /// The head of the branch, in the current schema for `main`.
    pub async fn rows(&self) -> Vec<Row> {
        rows(self.call("read", Value::Null).await)
    }

    /// A snapshot, in the schema that it was written with.
    pub async fn rows_at(&self, snapshot: i64) -> Vec<Row> {
        rows(self.call("read", json!(snapshot)).await)
    }

    /// Takes columns as [`Self::create`] does.
    pub async fn add_columns(&self, columns: &str) {
        self.call("add_columns", json!(columns)).await;
    }

    pub async fn rename_column(&self, from: &str, to: &str) {
        self.python(&format!("table.update_schema().rename_column({from:?}, {to:?}).commit()")).await;
    }

    pub async fn drop_column(&self, name: &str) {
        self.python(&format!("table.update_schema().delete_column({name:?}).commit()")).await;
    }

    /// Creates or moves a branch.
    pub async fn branch(&self, name: &str, snapshot: i64) -> Self {
        self.python(&format!("table.manage_snapshots().create_branch({snapshot}, {name:?}).commit()")).await;
        self.on(name)
    }

    pub async fn tag(&self, name: &str, snapshot: i64) {
        self.python(&format!("table.manage_snapshots().create_tag({snapshot}, {name:?}).commit()")).await;
    }

    pub async fn rollback(&self, snapshot: i64) {
        self.python(&format!("table.manage_snapshots().rollback_to_snapshot({snapshot}).commit()")).await;
    }

    /// Removes snapshots from the metadata. pyiceberg leaves their files.
    pub async fn expire(&self, snapshots: &[i64]) {
        self.python(&format!("table.maintenance.expire_snapshots().by_ids({snapshots:?}).commit()")).await;
    }

    /// Runs Python statements, with the pyiceberg table as `table`.
    pub async fn python(&self, statements: &str) {
        self.call("python", json!(statements)).await;
    }

    async fn commit(&self, action: &str, argument: Value) -> i64 {
        self.call(action, argument).await.as_i64().expect("the branch has a snapshot")
    }

    async fn call(&self, action: &str, argument: Value) -> Value {
        let request = json!({
            "uri": self.catalog.uri(), "warehouse": self.catalog.warehouse(), "table": self.name, "branch": self.branch,
            "action": action, "argument": argument,
        });
        let reply = tokio::task::spawn_blocking(move || exchange(&request)).await.expect("the exchange ends");
        let mut reply: Value = serde_json::from_str(&reply.expect("Python runs")).expect("Python answers");
        assert!(reply["error"].is_null(), "{action} on {}: {}", self.name, crate::database::text(&reply["error"]));
        reply["result"].take()
    }
}

fn exchange(request: &Value) -> std::io::Result<String> {
    let mut helper = HELPER.lock().unwrap();
    helper.stdin.as_mut().expect("a pipe").write_all(format!("{request}\n").as_bytes())?;
    let mut reply = String::new();
    BufReader::new(helper.stdout.as_mut().expect("a pipe")).read_line(&mut reply)?;
    Ok(reply)
}
