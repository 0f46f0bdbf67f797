//! What a collection says about itself, in its Chroma metadata.

use icesync_api::{Attempt, FORMAT_VERSION, Generation, Metadata, Model, Result, SnapshotId, check_format};
use serde::Deserialize;
use serde_json::Value;

const PREFIX: &str = "icesync:";

#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub table: String,
    pub table_uuid: String,
    pub model: Model,
    pub snapshot: Option<SnapshotId>,
    /// Present once a sync has finished.
    pub fingerprint: Option<String>,
    /// A hash of what the ids of its records are made from. Adopted records have none.
    pub ids: Option<String>,
    /// A run that has begun to write, and has not finished.
    pub attempt: Option<Attempt>,
}

impl Stamp {
    /// `None` for a collection that is not stamped.
    pub fn read(metadata: Option<&Metadata>) -> Result<Option<Self>> {
        let field = |name: &str| metadata?.get(&format!("{PREFIX}{name}"));
        let text = |name: &str| field(name)?.as_str().map(str::to_owned);
        let snapshot = |name: &str| SnapshotId::deserialize(field(name)?).ok();
        check_format(field("format").and_then(Value::as_i64).unwrap_or_default())?;
        let read = || {
            let space = Deserialize::deserialize(field("space")?).ok()?;
            let attempt = |fingerprint| Attempt { snapshot: snapshot("attempt"), fingerprint, full: false };
            Some(Self {
                table: text("table")?,
                table_uuid: text("table_uuid")?,
                model: Model { embedder: text("embedder"), vector: text("vector"), identity: text("model")?, space },
                snapshot: snapshot("snapshot"),
                fingerprint: text("fingerprint"),
                ids: text("ids"),
                attempt: text("attempt_fingerprint").map(attempt),
            })
        };
        Ok(read())
    }

    /// The metadata to store: this stamp, and the keys of `existing` that are someone else's.
    pub(crate) fn over(&self, existing: Option<&Metadata>) -> Metadata {
        let attempt = self.attempt.as_ref();
        let texts = [
            ("table", Some(self.table.clone())),
            ("table_uuid", Some(self.table_uuid.clone())),
            ("snapshot", self.snapshot.map(|id| id.to_string())),
            ("embedder", self.model.embedder.clone()),
            ("vector", self.model.vector.clone()),
            ("model", Some(self.model.identity.clone())),
            ("space", Some(self.model.space.as_str().into())),
            ("fingerprint", self.fingerprint.clone()),
            ("ids", self.ids.clone()),
            ("attempt", attempt.and_then(|attempt| attempt.snapshot).map(|id| id.to_string())),
            ("attempt_fingerprint", attempt.map(|attempt| attempt.fingerprint.clone())),
        ];
        let mut metadata = existing.cloned().unwrap_or_default();
        // A space given in the old way, as metadata, is in the collection's configuration and cannot be set again.
        metadata.retain(|key, _| !key.starts_with(PREFIX) && key != "hnsw:space");
        metadata.insert(format!("{PREFIX}format"), FORMAT_VERSION.into());
        metadata.extend(texts.into_iter().filter_map(|(name, text)| Some((format!("{PREFIX}{name}"), text?.into()))));
        metadata
    }

    /// Whether the state accounts for all that this stamp tells of. It does not if either was restored from a copy.
    pub fn agrees_with(&self, generation: &Generation) -> bool {
        let in_doubt = |snapshot, fingerprint: Option<&String>| {
            generation
                .attempts
                .iter()
                .any(|attempt| attempt.snapshot == snapshot && Some(&attempt.fingerprint) == fingerprint)
        };
        let synced = self.snapshot == generation.snapshot && self.fingerprint == generation.fingerprint;
        // The stamp is finished before the state, so it may already show an attempt as synced.
        (synced || in_doubt(self.snapshot, self.fingerprint.as_ref()))
            && self.attempt.as_ref().is_none_or(|attempt| in_doubt(attempt.snapshot, Some(&attempt.fingerprint)))
    }
}

#[cfg(test)]
mod tests {
    use icesync_api::Space;
    use serde_json::json;

    use super::*;

    fn attempt(snapshot: i64) -> Attempt {
        Attempt { snapshot: Some(SnapshotId(snapshot)), fingerprint: "f".into(), full: false }
    }

    fn stamp(synced: i64, attempted: Option<i64>) -> Stamp {
        Stamp {
            table: "db.t".into(),
            table_uuid: "u".into(),
            model: Model { embedder: Some("default".into()), vector: None, identity: "m".into(), space: Space::Ip },
            snapshot: Some(SnapshotId(synced)),
            fingerprint: Some("f".into()),
            ids: Some("k".into()),
            attempt: attempted.map(attempt),
        }
    }

    #[test]
    fn the_stored_form_of_format_1_opens_and_keeps_other_keys() {
        let stored = json!({
            "owner": "search", "icesync:format": 1, "icesync:table": "db.t", "icesync:table_uuid": "u",
            "icesync:snapshot": "1", "icesync:embedder": "default", "icesync:model": "m", "icesync:space": "ip",
            "icesync:fingerprint": "f", "icesync:ids": "k", "icesync:attempt": "2", "icesync:attempt_fingerprint": "f",
        });
        assert_eq!(Stamp::read(stored.as_object()).unwrap(), Some(stamp(1, Some(2))));
        assert_eq!(Value::from(stamp(1, Some(2)).over(stored.as_object())), stored);
        assert!(Stamp::read(json!({"icesync:format": 2}).as_object()).unwrap_err().to_string().contains("upgrade"));
    }

    #[test]
    fn a_crash_at_any_step_agrees_and_a_restore_does_not() {
        let state = |synced, attempts: &[i64]| Generation {
            snapshot: Some(SnapshotId(synced)),
            fingerprint: Some("f".into()),
            attempts: attempts.iter().copied().map(attempt).collect(),
            ..Generation::default()
        };
        for stamp in [stamp(1, None), stamp(1, Some(2)), stamp(2, None)] {
            assert!(stamp.agrees_with(&state(1, &[2])));
        }
        assert!(!stamp(1, None).agrees_with(&state(2, &[])), "Chroma is older");
        assert!(!stamp(2, Some(2)).agrees_with(&state(2, &[])), "Chroma is from the middle of a repair");
        assert!(!stamp(2, None).agrees_with(&state(1, &[])), "etcd is older");
        assert!(!stamp(1, Some(2)).agrees_with(&state(1, &[])), "etcd has lost an attempt");
    }
}
