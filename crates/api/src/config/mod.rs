//! A replica's configuration. Addresses and secrets live only here, so that writing to etcd cannot send table
//! text or a key somewhere new.

mod catalog;
mod embedder;
mod environment;
mod secret;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

pub use catalog::CatalogConfig;
pub use embedder::{EmbedderConfig, Pooling, Precision, Provider, Runtime};
use schemars::JsonSchema;
pub use secret::{read_file, read_secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Fault, Interval, Reason, Result, conform};

const MAX_CONFIG_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub etcd: EtcdConfig,
    pub catalog: CatalogConfig,
    pub chroma: ChromaConfig,
    /// The embedders that specs may name. `default` is all-MiniLM-L6-v2 unless it is set here.
    pub embedders: BTreeMap<String, EmbedderConfig>,
    /// Where `/healthz`, `/readyz`, `/metrics` and the status page are served.
    pub listen: SocketAddr,
    /// The replica's name in etcd. Default: the host's name and a random suffix.
    pub node: Option<String>,
    /// The replica serves the specs that name this group.
    pub group: String,
    /// The tables that may be synced, by name or as `namespace.*`. Default: all.
    pub tables: Option<Vec<String>>,
    /// How many collections the replica works on at once.
    pub concurrency: NonZeroUsize,
    pub retention: Retention,
    /// How many dead letters are kept for one collection. Further rows are only counted.
    pub max_dead_letters: usize,
    /// How long a write with an unknown outcome may take to land. Its rows are checked again after that.
    pub settle_time: Interval,
    /// A file to which each change of a record is appended, as one line of JSON.
    pub audit_log: Option<PathBuf>,
    pub log_format: LogFormat,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            etcd: EtcdConfig::default(),
            catalog: CatalogConfig::default(),
            chroma: ChromaConfig::default(),
            embedders: BTreeMap::from([("default".into(), EmbedderConfig::default())]),
            listen: ([127, 0, 0, 1], 9464).into(),
            node: None,
            group: "default".into(),
            tables: None,
            concurrency: const { NonZeroUsize::new(8).unwrap() },
            retention: Retention::default(),
            max_dead_letters: 1000,
            settle_time: Interval::seconds(60),
            audit_log: None,
            log_format: LogFormat::default(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EtcdConfig {
    pub endpoints: Vec<String>,
    /// The start of every key.
    pub prefix: String,
    /// How long after a replica's death its work is taken over. At least 2s.
    pub lease_ttl: Interval,
    /// The leader discards etcd's history once it is this old, so that the database stays small. 0 turns it off.
    pub compact_after: Interval,
    pub username: Option<String>,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
    /// A private CA, in PEM.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, in PEM.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Default for EtcdConfig {
    fn default() -> Self {
        Self {
            endpoints: vec!["http://127.0.0.1:2379".into()],
            prefix: "/sync".into(),
            lease_ttl: Interval::seconds(10),
            compact_after: Interval::seconds(600),
            username: None,
            password_env: None,
            password_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChromaConfig {
    pub url: String,
    pub tenant: String,
    pub database: String,
    pub token_env: Option<String>,
    pub token_file: Option<PathBuf>,
    /// A private CA, in PEM.
    pub ca_file: Option<PathBuf>,
    /// How long one request may take.
    pub timeout: Interval,
    /// The most records in one read or write. Default: 300, and more for a single node.
    pub batch_size: Option<NonZeroUsize>,
    /// The most writes under way to one collection. Default: 1 for a single node, else 4.
    pub concurrency: Option<NonZeroUsize>,
}

impl Default for ChromaConfig {
    fn default() -> Self {
        Self {
            url: "http://127.0.0.1:8000".into(),
            tenant: "default_tenant".into(),
            database: "default_database".into(),
            token_env: None,
            token_file: None,
            ca_file: None,
            timeout: Interval::seconds(60),
            batch_size: None,
            concurrency: None,
        }
    }
}

/// How long finished jobs stay in etcd.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub completed: Interval,
    pub failed: Interval,
    /// The most finished jobs kept for one table, whatever their age.
    pub per_table: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { completed: Interval::seconds(86_400), failed: Interval::seconds(7 * 86_400), per_table: 1000 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    // Text on a terminal, JSON elsewhere.
    #[default]
    Auto,
    Json,
    Text,
}

impl Config {
    /// The defaults, then the file, then the process's environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::read(&file.map(read_file).transpose()?.unwrap_or_default(), &variables.collect())
    }

    pub fn read(file: &[u8], variables: &BTreeMap<String, String>) -> Result<Self> {
        let read = || {
            let mut documents = conform::text(file, MAX_CONFIG_BYTES).and_then(conform::documents)?;
            let document = documents.pop().unwrap_or_else(|| json!({}));
            let (Value::Object(mut fields), true) = (document, documents.is_empty()) else {
                return Err("it must be one YAML mapping, with keys such as `etcd` and `catalog`".to_owned());
            };
            let schema = conform::schema::<Self>();
            catalog::flatten(&mut fields)?;
            environment::overlay(&mut fields, &schema, variables);
            let mut config: Self = conform::read(fields.into(), &schema)?;
            config.embedders.entry("default".into()).or_default();
            config.check().map(|()| config)
        };
        read().map_err(|why| Fault::stalled(Reason::InvalidConfig, format!("the config is not valid: {why}")))
    }

    fn check(&self) -> Result<(), String> {
        if self.etcd.endpoints.is_empty() {
            return Err("`etcd.endpoints` is empty; list at least one, such as http://127.0.0.1:2379".into());
        }
        if self.etcd.lease_ttl < Interval::seconds(2) {
            return Err("`etcd.lease_ttl` is below 2s, the least that etcd grants; raise it".into());
        }
        if self.etcd.cert_file.is_some() != self.etcd.key_file.is_some() {
            return Err("a client certificate needs both `etcd.cert_file` and `etcd.key_file`".into());
        }
        self.embedders
            .iter()
            .try_for_each(|(name, embedder)| embedder.check().map_err(|why| format!("`embedders.{name}`: {why}")))
    }

    /// The settings of the embedder that a spec over `table` names, if that table may be sent to it.
    pub fn embedder(&self, name: &str, table: &str) -> Result<&EmbedderConfig> {
        let embedder = self.embedders.get(name).ok_or_else(|| {
            let known = self.embedders.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let message = format!("the config has no embedder `{name}`; add it, or name one of: {known}");
            Fault::stalled(Reason::InvalidSpec, message)
        })?;
        allow(embedder.tables.as_deref(), table, &format!("embedders.{name}.tables")).map(|()| embedder)
    }

    pub fn allow_table(&self, table: &str) -> Result<()> {
        allow(self.tables.as_deref(), table, "tables")
    }
}

fn allow(listed: Option<&[String]>, table: &str, setting: &str) -> Result<()> {
    let matches = |entry: &String| entry.strip_suffix('*').map_or(entry == table, |start| table.starts_with(start));
    if listed.is_none_or(|listed| listed.iter().any(matches)) {
        return Ok(());
    }
    let message = format!("the table `{table}` is not allowed; add it to `{setting}` in the controller's config");
    Err(Fault::stalled(Reason::NotAllowed, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, variables: &[(&str, &str)]) -> Result<Config> {
        Config::read(
            file.as_bytes(),
            &variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn variables_win_over_the_file_in_every_section() {
        let config = read(
            "\u{feff}etcd: {lease_ttl: 5s}\r\ncatalog: {uri: a, s3: {region: eu}}\r\nembedders: {my-model: {}}\r\n",
            &[
                ("ICESYNC_ETCD_LEASE_TTL", "3"),
                ("ICESYNC_ETCD__ENDPOINTS", "http://a:1, http://b:2"),
                ("ICESYNC_CONCURRENCY", "2"),
                ("ICESYNC_CATALOG_URI", "b\r"),
                ("ICESYNC_CATALOG_S3__ACCESS_KEY_ID", "007"),
                ("ICESYNC_EMBEDDERS_MY_MODEL_MAX_TOKENS", "99"),
                ("ICESYNC_EMBEDDERS_OTHER_MODEL", "x"),
            ],
        )
        .unwrap();
        assert_eq!((config.etcd.lease_ttl, config.concurrency.get()), (Interval::seconds(3), 2));
        assert_eq!(config.etcd.endpoints, ["http://a:1", "http://b:2"]);
        assert_eq!(
            ["uri", "s3.region", "s3.access-key-id"].map(|name| config.catalog.get(name).unwrap()),
            ["b", "eu", "007"]
        );
        assert_eq!(config.embedders["my-model"].max_tokens.unwrap().get(), 99);
        assert_eq!(config.embedders.keys().collect::<Vec<_>>(), ["default", "my-model", "other"]);
    }

    #[test]
    fn etcds_own_variables_apply_where_nothing_else_names_an_endpoint() {
        let endpoints = |file, variables| read(file, variables).unwrap().etcd.endpoints;
        assert_eq!(endpoints("", &[("ETCDCTL_ENDPOINTS", "a:1,b:2")]), ["a:1", "b:2"]);
        assert_eq!(endpoints("", &[("ETCD_HOST", "a"), ("ETCD_PORT", "1")]), ["a:1"]);
        assert_eq!(endpoints("etcd: {endpoints: [c]}", &[("ETCDCTL_ENDPOINTS", "a:1")]), ["c"]);
    }

    #[test]
    fn the_variables_that_kubernetes_adds_for_services_change_nothing() {
        let link = "tcp://10.0.0.1:2379";
        let variables =
            [("ICESYNC_PORT", link), ("ICESYNC_ETCD_PORT", link), ("ETCD_PORT", link), ("ETCD_HOST", "etcd")];
        assert_eq!(read("", &variables).unwrap().etcd.endpoints, ["etcd:2379"]);
    }

    #[test]
    fn a_typo_is_refused_and_no_secret_is_shown() {
        assert!(read("chroma: {tennant: a}", &[]).unwrap_err().to_string().contains("did you mean `tenant`"));
        for wrong in ["catalog: {token: hunter2", "catalog: postgresql://u:hunter2@a/b", "chroma: hunter2", "hunter2"] {
            assert!(!read(wrong, &[]).unwrap_err().to_string().contains("hunter2"), "{wrong}");
        }
        assert!(!format!("{:?}", read("catalog: {token: hunter2}", &[]).unwrap()).contains("hunter2"));
    }

    #[test]
    fn only_listed_tables_are_allowed() {
        let config = read("tables: [docs.*, hr.faq]\nembedders: {paid: {tables: [docs.public]}}", &[]).unwrap();
        assert_eq!(
            ["docs.a", "hr.faq", "hr.faq2", "docs2.a"].map(|table| config.allow_table(table).is_ok()),
            [true, true, false, false]
        );
        assert_eq!(["docs.public", "docs.a"].map(|table| config.embedder("paid", table).is_ok()), [true, false]);
    }
}
