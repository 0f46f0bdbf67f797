//! Notices a collection that was dropped or restored while its table is idle. A restore brings back deleted rows.

use std::{collections::HashMap, time::Duration};

use icesync_api::{CollectionName, ConditionKind, Generation, Key, Result, Revision, Role};
use icesync_engine::Stamp;
use icesync_store::View;

use super::{Office, verify};

const PERIOD: Duration = Duration::from_secs(60);

pub(super) async fn run(office: &Office) {
    loop {
        if let Err(fault) = compare(office).await {
            tracing::debug!(error = %fault, "the stamps were not compared");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn compare(office: &Office) -> Result<()> {
    let resting = resting(&office.replica.mirror.view(), &office.replica.config().group);
    if resting.is_empty() {
        return Ok(());
    }
    let listed = office.replica.engine.chroma.list().await?;
    let listed: HashMap<_, _> = listed.iter().map(|info| (info.name.as_str(), info)).collect();
    for (collection, modified, live) in resting {
        let info = listed.get(collection.as_str()).filter(|info| live.collection_id.as_ref() == Some(&info.id));
        // A stamp that cannot be read is a later release's, and a repair by this one would only stall the collection.
        let Ok(stamp) = Stamp::read(info.and_then(|info| info.metadata.as_ref())) else { continue };
        if stamp.is_some_and(|stamp| stamp.agrees_with(&live)) {
            continue;
        }
        // A run that came between has changed the stamp and the state alike.
        let (state, claim) = (Key::State(collection.clone()), Key::Claim(collection.clone(), Role::Sync));
        let undisturbed = |guard| verify::schedule(guard, &collection).if_unchanged(state, modified).if_absent(claim);
        if office.write(undisturbed).await {
            tracing::warn!(%collection, "the collection was dropped or restored, and will be repaired");
        }
    }
    Ok(())
}

/// The collections that nobody is writing, each with its state's mod revision. Another group may have another Chroma.
fn resting(view: &View, group: &str) -> Vec<(CollectionName, Revision, Generation)> {
    let rests = |name: &CollectionName| {
        let (spec, state) = (view.spec(name)?, view.state(name)?);
        let is_watched = spec.group == group && !spec.suspend && spec.verify_every.if_on().is_some();
        let is_ready = state.condition()?.kind == ConditionKind::Ready && state.switch.is_none();
        (is_watched && is_ready).then(|| (name.clone(), view.states[name].modified, state.live.clone()))
    };
    view.states.keys().filter(|name| view.claim(name, Role::Sync).is_none()).filter_map(rests).collect()
}
