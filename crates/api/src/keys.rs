//! Where each thing lives in etcd.

use crate::{CollectionName, JobId, RowId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Job(JobId),
    Spec(CollectionName),
    State(CollectionName),
    Request(CollectionName, String),
    DeadLetter(CollectionName, RowId),
    Claim(CollectionName, Role),
    /// A table whose spec was deleted, so that none is inferred for it.
    Withdrawn(String),
    Leader,
    Member(String),
}

/// Which of a collection's two claims is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Carries out jobs and requests.
    Sync,
    /// Builds the collection that will replace the live one.
    Rebuild,
}

/// The keys under one prefix.
#[derive(Clone, Debug)]
pub struct Layout {
    root: String,
}

impl Layout {
    pub fn new(prefix: &str) -> Self {
        Self { root: format!("{}/", prefix.trim_end_matches('/')) }
    }

    /// The start of every key.
    pub fn root(&self) -> &str {
        &self.root
    }

    /// The start of the keys of every dead letter, or those of one collection.
    pub fn dead_letters(&self, collection: Option<&CollectionName>) -> String {
        format!("{}deadletters/{}", self.root, collection.map(|name| format!("{name}/")).unwrap_or_default())
    }

    pub fn path(&self, key: &Key) -> String {
        let root = &self.root;
        match key {
            Key::Job(id) => format!("{root}jobs/{id}"),
            Key::Spec(collection) => format!("{root}specs/{collection}"),
            Key::State(collection) => format!("{root}state/{collection}"),
            Key::Request(collection, id) => format!("{root}requests/{collection}/{id}"),
            Key::DeadLetter(collection, row) => format!("{}{row}", self.dead_letters(Some(collection))),
            Key::Claim(collection, Role::Sync) => format!("{root}claims/{collection}"),
            Key::Claim(collection, Role::Rebuild) => format!("{root}claims/{collection}/rebuild"),
            Key::Withdrawn(table) => format!("{root}withdrawn/{table}"),
            Key::Leader => format!("{root}leader"),
            Key::Member(id) => format!("{root}members/{id}"),
        }
    }

    /// The reverse of [`Self::path`], or `None` for a key that means nothing to icesync.
    pub fn parse(&self, path: &str) -> Option<Key> {
        let path = path.strip_prefix(&self.root)?;
        let (kind, rest) = path.split_once('/').unwrap_or((path, ""));
        let (first, second) = rest.split_once('/').map_or((rest, None), |(first, second)| (first, Some(second)));
        let collection = || first.parse().ok();
        Some(match (kind, second) {
            ("jobs", _) if !rest.is_empty() => Key::Job(JobId(rest.to_owned())),
            ("specs", None) => Key::Spec(collection()?),
            ("state", None) => Key::State(collection()?),
            ("requests", Some(id)) => Key::Request(collection()?, id.to_owned()),
            ("deadletters", Some(row)) => Key::DeadLetter(collection()?, RowId::from_stored(row)),
            ("claims", None) => Key::Claim(collection()?, Role::Sync),
            ("claims", Some("rebuild")) => Key::Claim(collection()?, Role::Rebuild),
            ("withdrawn", None) => Key::Withdrawn(rest.to_owned()),
            ("leader", _) if path == "leader" => Key::Leader,
            ("members", _) => Key::Member(rest.to_owned()),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_documented_key_is_read_and_written_alike() {
        let layout = Layout::new("/sync/");
        for path in [
            "/sync/jobs/db.t/7",
            "/sync/jobs/db.t/main/docs",
            "/sync/specs/docs",
            "/sync/state/docs",
            "/sync/requests/docs/1",
            "/sync/deadletters/docs/a/b",
            "/sync/claims/docs",
            "/sync/claims/docs/rebuild",
            "/sync/withdrawn/db.t",
            "/sync/leader",
            "/sync/members/one",
        ] {
            assert_eq!(layout.path(&layout.parse(path).unwrap()), path);
        }
        assert_eq!(layout.parse("/sync2/leader"), None);
    }
}
