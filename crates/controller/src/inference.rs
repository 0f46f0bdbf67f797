//! A spec is inferred only where none can have been meant: a typo or a deleted spec must not publish rows past a filter.

use icesync_api::{CollectionName, Fault, Generation, Reason, Result, Spec, nearest};
use icesync_engine::Site;
use icesync_lake::Table;
use icesync_store::View;

use crate::hold::Hold;

/// Stores a spec for a collection that has never had one.
pub(crate) async fn infer_spec(hold: &Hold, table: &Table) -> Result<()> {
    if let Some(why) = late_bar(hold, table).await? {
        return Err(refusal(&hold.collection, &why));
    }
    let spec = icesync_records::infer_spec(table)?;
    tracing::info!(text = ?spec.text, "inferred a spec");
    hold.store_inferred(spec).await
}

/// Why none may be inferred, as far as etcd alone can tell.
pub(crate) fn bar(view: &View, table: &str, collection: &CollectionName) -> Option<String> {
    let may_be_ours =
        |named: &Option<String>| named.as_ref().is_none_or(|named| named.trim().eq_ignore_ascii_case(table));
    if let Some((other, entry)) = view.specs.iter().find(|(_, entry)| may_be_ours(&entry.value.table)) {
        return Some(match &entry.value.table {
            Some(named) => format!("`{named}` has a spec for `{other}`"),
            None => format!("the spec of `{other}` cannot be read, and may be for this table"),
        });
    }
    if let Some((key, _)) = view.misplaced_specs.iter().find(|(_, named)| may_be_ours(named)) {
        return Some(format!("the spec at `{key}` may be for this table, and its key is no collection's name"));
    }
    if view.withdrawn.contains(table) {
        return Some("the table had a spec before".into());
    }
    let earlier = view.collections_of(table).chain([collection]).find(|name| view.states.contains_key(name));
    earlier.map(|name| format!("`{name}` had a spec before"))
}

pub(crate) fn refusal(collection: &CollectionName, why: &str) -> Fault {
    let message = format!(
        "`{collection}` has no spec, and none is inferred because {why}; check the name, or apply a spec for it"
    );
    Fault::stalled(Reason::MissingSpec, message)
}

/// The reasons that take Chroma or the catalog to see.
async fn late_bar(hold: &Hold, table: &Table) -> Result<Option<String>> {
    let (engine, name) = (&hold.replica.engine, hold.collection.as_str());
    let blank = Spec { table: hold.table.clone(), ..Spec::default() };
    if Site::inspect(&engine.chroma, name, Generation::default(), &blank, table).await?.is_stamped() {
        return Ok(Some("it was synced under a spec before".into()));
    }
    let unproven: Vec<_> = {
        let (view, uuid) = (hold.replica.mirror.view(), Some(table.uuid()));
        let uuid_of = |name| view.state(name).and_then(|state| state.live.table_uuid.clone());
        if let Some(other) = view.states.keys().find(|name| uuid_of(name) == uuid) {
            return Ok(Some(format!("`{other}` was synced from this table under another name")));
        }
        let unsynced = view.specs.iter().filter(|(name, _)| uuid_of(name).is_none());
        unsynced.filter_map(|(name, entry)| Some((name.clone(), entry.value.table.clone()?))).collect()
    };
    let is_near = |named: &str| nearest(own_name(named), [own_name(&hold.table)]).is_some();
    for (other, named) in unproven.into_iter().filter(|(_, named)| is_near(named)) {
        match engine.catalog.load(&named).await {
            Err(fault) if fault.reason() == Reason::UnknownTable => {
                return Ok(Some(format!(
                    "the spec of `{other}` names `{named}`, which does not exist and may be a typo"
                )));
            }
            Err(fault @ Fault::Outage { .. }) => return Err(fault),
            _ => {}
        }
    }
    Ok(None)
}

fn own_name(table: &str) -> &str {
    table.rsplit('.').next().unwrap_or(table)
}
