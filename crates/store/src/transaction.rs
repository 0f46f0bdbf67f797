//! Writes that happen together, and only if what they were based on still holds.

use etcd_client::{Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp};
use icesync_api::{CollectionName, Key, Result, Revision, to_json};

use crate::{Session, Store};

/// How many writes callers batch in one transaction. etcd allows 128, which leaves room for a few more.
pub const MAX_OPERATIONS: usize = 100;

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transaction {
    guards: Vec<Guard>,
    writes: Vec<Write>,
}

#[derive(Clone, Debug)]
enum Guard {
    Created(Key, Revision),
    Modified(Key, Revision),
    Leased(Key, i64),
}

#[derive(Clone, Debug)]
enum Write {
    Put { key: Key, value: String, lease: i64 },
    Delete(Key),
    DeleteDeadLetters(CollectionName),
}

impl Transaction {
    /// Requires the key to be the one that was created at `revision`: a claim or the leadership is still ours.
    pub fn if_created(mut self, key: Key, revision: Revision) -> Self {
        self.guards.push(Guard::Created(key, revision));
        self
    }

    pub fn if_leased(mut self, key: Key, session: &Session) -> Self {
        self.guards.push(Guard::Leased(key, session.lease()));
        self
    }

    pub fn if_absent(self, key: Key) -> Self {
        self.if_created(key, Revision(0))
    }

    /// Requires the key's mod revision to be `revision`. That of an absent key is 0.
    pub fn if_unchanged(mut self, key: Key, revision: Revision) -> Self {
        self.guards.push(Guard::Modified(key, revision));
        self
    }

    pub fn put(mut self, key: Key, value: String) -> Self {
        self.writes.push(Write::Put { key, value, lease: 0 });
        self
    }

    /// Puts a key that goes when the session does.
    pub fn put_leased(mut self, key: Key, value: String, session: &Session) -> Self {
        self.writes.push(Write::Put { key, value, lease: session.lease() });
        self
    }

    /// Notes that a collection's table had a spec, which keeps a later job from getting an inferred one.
    pub fn withdraw(self, table: &str, collection: &CollectionName) -> Self {
        let note = to_json(&serde_json::json!({"collection": collection}));
        if table.is_empty() { self } else { self.put(Key::Withdrawn(table.into()), note) }
    }

    pub fn delete(mut self, key: Key) -> Self {
        self.writes.push(Write::Delete(key));
        self
    }

    pub fn delete_dead_letters(mut self, collection: CollectionName) -> Self {
        self.writes.push(Write::DeleteDeadLetters(collection));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether one more job, of the largest size, might no longer fit in etcd's limits.
    pub fn is_full(&self) -> bool {
        let size = |write: &Write| if let Write::Put { value, .. } = write { value.len() } else { 0 };
        self.writes.len() >= MAX_OPERATIONS || self.writes.iter().map(size).sum::<usize>() > 512 * 1024
    }
}

impl Store {
    /// The revision of the writes, or `None` if a guard did not hold. After an error they may or may not have landed.
    pub async fn commit(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        let layout = self.layout();
        let guards = transaction.guards.iter().map(|guard| match guard {
            Guard::Created(key, at) => Compare::create_revision(layout.path(key), CompareOp::Equal, at.0),
            Guard::Modified(key, at) => Compare::mod_revision(layout.path(key), CompareOp::Equal, at.0),
            Guard::Leased(key, lease) => Compare::lease(layout.path(key), CompareOp::Equal, *lease),
        });
        let writes = transaction.writes.iter().map(|write| match write {
            Write::Put { key, value, lease } => {
                TxnOp::put(layout.path(key), value.as_str(), Some(PutOptions::new().with_lease(*lease)))
            }
            Write::Delete(key) => TxnOp::delete(layout.path(key), None),
            Write::DeleteDeadLetters(collection) => {
                TxnOp::delete(layout.dead_letters(Some(collection)), Some(DeleteOptions::new().with_prefix()))
            }
        });
        let txn = Txn::new().when(guards.collect::<Vec<_>>()).and_then(writes.collect::<Vec<_>>());
        let answer = self.write(|mut client| async move { client.txn(txn).await }).await?;
        Ok(answer.header().filter(|_| answer.succeeded()).map(|header| Revision(header.revision())))
    }
}
