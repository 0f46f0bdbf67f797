//! `icesync suspend` and `icesync resume`

use anyhow::{Result, bail};
use icesync_api::{CollectionName, Key, Spec, to_json};
use icesync_store::Transaction;
use serde_json::json;

use crate::{
    Exit,
    context::{Context, no_spec},
};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
}

pub async fn run(context: &Context, Args { collection }: Args, suspend: bool) -> Result<Exit> {
    let changed = set(context, &collection, suspend).await?;
    let said = match (suspend, changed) {
        (true, true) => "suspended",
        (true, false) => "already suspended",
        (false, true) => "resumed",
        (false, false) => "not suspended",
    };
    let report = json!({"collection": collection, "suspend": suspend, "changed": changed});
    context.output.show(&report, |_, page| page.line(format!("{collection}: {said}")))?;
    Ok(Exit::Success)
}

/// Changes the one field, on top of any edit that gets in first.
async fn set(context: &Context, collection: &CollectionName, suspend: bool) -> Result<bool> {
    let (store, key) = (&context.store, Key::Spec(collection.clone()));
    for _ in 0..5 {
        let Some(entry) = store.get(&key).await? else { return Err(no_spec(&store.view().await?, collection)) };
        let spec = Spec::read(&entry.value)?;
        if spec.suspend == suspend {
            return Ok(false);
        }
        let unchanged = Transaction::default().if_unchanged(key.clone(), entry.modified);
        if store.commit(&unchanged.put(key.clone(), to_json(&Spec { suspend, ..spec }))).await?.is_some() {
            return Ok(true);
        }
    }
    bail!("the spec of `{collection}` keeps changing; find out what writes it, and run the command again")
}
