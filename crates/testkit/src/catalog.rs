//! A temporary SQLite catalog and warehouse, laid out as pyiceberg and Iceberg's JDBC catalog do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection};
use tempfile::TempDir;

const SCHEMA: &str = "
    CREATE TABLE iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));";

/// Its catalog name is `default`. Clones share the folder, which goes with the last of them.
#[derive(Clone)]
pub struct SqlCatalog {
    folder: std::sync::Arc<TempDir>,
    /// What comes before a local path in the files of a [`crate::RustTable`].
    pub(crate) root: &'static str,
}

impl SqlCatalog {
    pub async fn new() -> Self {
        let folder = TempDir::with_prefix("icesync-lake-").expect("a temporary folder");
        let catalog = Self { folder: folder.into(), root: "file://" };
        let mut connection = catalog.connect().await;
        sqlx::Executor::execute(&mut connection, SCHEMA).await.expect("the catalog's tables are created");
        catalog
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn database(&self) -> PathBuf {
        self.folder().join("catalog.db")
    }

    pub fn uri(&self) -> String {
        format!("sqlite:///{}", self.database().display())
    }

    pub fn warehouse(&self) -> String {
        format!("file://{}/warehouse", self.folder().display())
    }

    /// The `catalog` section of icesync's configuration.
    pub fn config(&self) -> Value {
        json!({"name": "default", "type": "sql", "uri": self.uri(), "warehouse": self.warehouse()})
    }

    /// Makes a metadata file the current one of `namespace.table`, registering the table if need be.
    pub async fn set(&self, table: &str, metadata_location: &str) {
        let (namespace, name) = split(table);
        sqlx::query("INSERT OR REPLACE INTO iceberg_tables VALUES ('default', ?, ?, ?, NULL, 'TABLE')")
            .bind(namespace)
            .bind(name)
            .bind(metadata_location)
            .execute(&mut self.connect().await)
            .await
            .expect("the metadata location is set");
    }

    pub async fn metadata_location(&self, table: &str) -> String {
        let (namespace, name) = split(table);
        sqlx::query_scalar("SELECT metadata_location FROM iceberg_tables WHERE table_namespace = ? AND table_name = ?")
            .bind(namespace)
            .bind(name)
            .fetch_one(&mut self.connect().await)
            .await
            .unwrap_or_else(|error| panic!("no table {table}: {error}"))
    }

    /// Leaves the table's files in place.
    pub async fn drop_table(&self, table: &str) {
        let (namespace, name) = split(table);
        sqlx::query("DELETE FROM iceberg_tables WHERE table_namespace = ? AND table_name = ?")
            .bind(namespace)
            .bind(name)
            .execute(&mut self.connect().await)
            .await
            .expect("the table is dropped");
    }

    async fn connect(&self) -> SqliteConnection {
        SqliteConnectOptions::new()
            .filename(self.database())
            .create_if_missing(true)
            .synchronous(sqlx::sqlite::SqliteSynchronous::Off)
            .busy_timeout(Duration::from_secs(60))
            .connect()
            .await
            .expect("the catalog opens")
    }
}

fn split(table: &str) -> (&str, &str) {
    table.rsplit_once('.').unwrap_or_else(|| panic!("{table} has no namespace"))
}
