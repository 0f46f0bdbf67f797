//! `icesync check`

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use futures::{TryStreamExt, future::join_all};
use icesync_api::{Config, Fault, Key, RowId, Spec};
use icesync_chroma::Chroma;
use icesync_embed::Embedders;
use icesync_lake::{Catalog, Kind, Projection, Selection};
use icesync_store::{Session, Transaction, View};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::{Exit, context::Context, output::counted, progress::Bar};

/// How many of the specs' tables are read. They mostly share one store.
const MAX_TABLES: usize = 10;
/// A large table may have much read before it gives a first row. This much shows that its files can be read.
const ENOUGH_BYTES: u64 = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Read this table, rather than those that specs name. It can be given several times.
    #[arg(long)]
    table: Vec<String>,
}

#[derive(Serialize)]
struct Checked {
    name: String,
    ok: bool,
    message: String,
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let (config, bar) = (&context.config, Bar::new("checking; a local model is downloaded on first use"));
    let embedders = Embedders::new(config.embedders.clone());
    let etcd_and_lake = async {
        let view = etcd(context).await;
        let tables = if args.table.is_empty() {
            view.iter().flat_map(|view| tables(view, config)).collect()
        } else {
            args.table.iter().map(|table| (table.clone(), Spec::default().branch)).collect()
        };
        let said = view.map(|view| {
            let (specs, replicas) =
                (counted(view.specs.len() as u64, "spec"), counted(view.members.len() as u64, "replica"));
            format!("can read and write {}: {specs}, {replicas} running", context.store.layout().root())
        });
        (Checked::new("etcd", said), lake(config, tables).await)
    };
    let chroma = async {
        Chroma::new(&config.chroma)?.check().await.map_err(|error| with_cure(error.into(), "chroma.url"))?;
        Ok(format!("the database `{}` answers", config.chroma.database))
    };
    let embedded = config
        .embedders
        .keys()
        .map(async |name| Checked::new(&format!("embedder {name}"), embed(&embedders, name).await));
    let ((etcd, lake), chroma, embedded) = tokio::join!(etcd_and_lake, chroma, join_all(embedded));
    drop(bar);

    let checks: Vec<_> =
        [vec![etcd], lake, vec![Checked::new("chroma", chroma)], embedded].into_iter().flatten().collect();
    context.output.show(&checks, |checks, page| {
        let row = |it: &Checked| [it.name.clone(), if it.ok { "ok" } else { "FAILED" }.into(), it.message.clone()];
        page.table(["CHECK", "RESULT", "DETAIL"], checks.iter().map(row));
    })?;
    Ok(if checks.iter().all(|check| check.ok) { Exit::Success } else { Exit::Failure })
}

impl Checked {
    fn new(name: &str, outcome: Result<String>) -> Self {
        Self { name: name.into(), ok: outcome.is_ok(), message: outcome.unwrap_or_else(|error| format!("{error:#}")) }
    }
}

/// Other faults name their own cure. An outage does not, since a replica waits it out.
fn with_cure(fault: Fault, setting: &str) -> anyhow::Error {
    match fault {
        Fault::Outage { .. } => anyhow!("{fault}; check `{setting}`, and that the server runs"),
        fault => fault.into(),
    }
}

async fn etcd(context: &Context) -> Result<View> {
    let store = &context.store;
    let view = store.view().await.map_err(|fault| with_cure(fault, "etcd.endpoints"))?;
    // Replicas pay no heed to dead letters, and the lease takes the key away whatever becomes of this process.
    let key = Key::DeadLetter("icesync-check".parse().map_err(anyhow::Error::msg)?, RowId::from_stored("probe"));
    let session = Session::open(store, context.config.etcd.lease_ttl.0).await.context("can read, but not write")?;
    let written = store.commit(&Transaction::default().put_leased(key, "{}".into(), &session)).await;
    let closed = session.close(store, PATIENCE).await;
    written.and(closed).context("can read, but not write")?;
    Ok(view)
}

/// The tables that this config would sync, each with a branch.
fn tables(view: &View, config: &Config) -> Vec<(String, String)> {
    let specs = view.specs.keys().filter_map(|name| view.spec(name)).filter(|spec| spec.group == config.group);
    let tables: BTreeSet<_> = specs.map(|spec| (spec.table.clone(), spec.branch.clone())).collect();
    tables.into_iter().take(MAX_TABLES).collect()
}

async fn lake(config: &Config, tables: Vec<(String, String)>) -> Vec<Checked> {
    let connect = async {
        let catalog = Catalog::new(&config.catalog)?;
        timeout(PATIENCE, catalog.check())
            .await
            .context("the catalog does not answer; check `catalog.uri`")?
            .map_err(|fault| with_cure(fault, "catalog.uri"))?;
        Ok(catalog)
    };
    let catalog = match connect.await {
        Ok(catalog) => catalog,
        Err(error) => return vec![Checked::new("catalog", Err(error))],
    };
    let untested = if tables.is_empty() { "; no spec names a table, so test the store with --table" } else { "" };
    let mut checks = vec![Checked::new("catalog", Ok(format!("can be read{untested}")))];
    for (table, branch) in tables {
        let read = async {
            config.allow_table(&table)?;
            let silent = "the store does not answer; check its endpoint and region under `catalog`";
            timeout(PATIENCE, read(&catalog, &table, &branch)).await.context(silent)?
        };
        checks.push(Checked::new(&format!("table {table}"), read.await));
    }
    checks
}

async fn read(catalog: &Catalog, name: &str, branch: &str) -> Result<String> {
    let table = catalog.load(name).await?;
    let Some(head) = table.lineage(branch)?.head() else { return Ok("has no snapshot yet".into()) };
    let mut columns = table.identifier_columns().into_iter().chain(table.columns());
    let key = columns.find(|column| !matches!(column.kind, Kind::List(_) | Kind::Map(..) | Kind::Struct(_)));
    let columns = vec![key.context("it has no plain column at the top level to read")?];
    let mut rows =
        table.rows(Some(head), Arc::new(Projection { columns, key_len: 1, prune: None }), Selection::All.into());
    let enough = catalog.bytes_read() + ENOUGH_BYTES;
    let has_read_enough = async {
        while catalog.bytes_read() < enough {
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        first = rows.try_next() => drop(first?),
        () = has_read_enough => {}
    }
    Ok(format!("can read the files of snapshot {head}"))
}

async fn embed(embedders: &Embedders, name: &str) -> Result<String> {
    let embedder = embedders.get(name).await?;
    let silent = || format!("no vector within a minute; check `embedders.{name}.url` and the server's limits");
    let vector = timeout(PATIENCE, embedder.embed_query("icesync probe")).await.with_context(silent)?;
    let vector = vector.map_err(|fault| with_cure(fault, &format!("embedders.{name}.url")))?;
    Ok(format!("{}: {} dimensions, a window of {} tokens", embedder.identity(), vector.len(), embedder.window()))
}
