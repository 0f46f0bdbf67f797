//! One Chroma collection: whose it is, what it may hold, and the records of attempts on it.

use std::time::{Duration, Instant};

use icesync_api::{Attempt, Fault, Generation, Model, Reason, Result, SnapshotId, Space, Spec};
use icesync_chroma::{Chroma, Collection, Info};
use icesync_lake::{Changes, Fresh, Selection, Table};
use jiff::Timestamp;

use crate::{Gate, Source, Stamp, compare::Precedent};

/// Past this many attempts in doubt, one full pass is cheaper than reading each, and the state stays small.
const MAX_ATTEMPTS: usize = 32;
/// Chroma cannot be stopped, restored and started again in less, unnoticed.
const CONFIRM_AFTER: Duration = Duration::from_millis(250);

pub struct Site {
    chroma: Chroma,
    name: String,
    /// The collection, if it exists and can be kept.
    info: Option<Info>,
    /// A collection under the name that holds nothing of worth, and has the wrong space or model.
    in_the_way: Option<Info>,
    stamp: Option<Stamp>,
    model: Option<Model>,
    /// Whether `generation` accounts for all that the collection holds.
    agrees: bool,
    /// The attempt that this run has recorded, in the state and on the stamp.
    announced: Option<Attempt>,
    generation: Generation,
    /// The live collection, if this one is to take its place.
    predecessor: Option<Generation>,
    /// When the stamp was last asked for.
    confirmed: Instant,
}

impl Site {
    /// A collection that is yet to be made.
    pub fn vacant(chroma: &Chroma, name: &str, generation: Generation) -> Self {
        Self {
            chroma: chroma.clone(),
            name: name.into(),
            info: None,
            in_the_way: None,
            stamp: None,
            model: None,
            agrees: false,
            announced: None,
            generation,
            predecessor: None,
            confirmed: Instant::now(),
        }
    }

    /// Looks at the collection, and refuses one that is not ours to write. It changes nothing.
    pub async fn inspect(
        chroma: &Chroma,
        name: &str,
        generation: Generation,
        spec: &Spec,
        table: &Table,
    ) -> Result<Self> {
        let mut site = Self::vacant(chroma, name, generation);
        let Some(info) = chroma.find(name).await? else { return Ok(site) };
        let stamp = Stamp::read(info.metadata.as_ref())?;
        let known = site.generation.collection_id.as_ref() == Some(&info.id);
        let foreign = |whose: String| {
            let cure = "name another collection, or set `adopt: true` in the spec to replace its records";
            Fault::stalled(Reason::ForeignCollection, format!("the collection `{name}` {whose}; {cure}"))
        };
        let keep = match &stamp {
            Some(stamp) if stamp.table != spec.table && stamp.table_uuid != table.uuid() && !spec.adopt => {
                return Err(foreign(format!("holds the table `{}`", stamp.table)));
            }
            // A first sync that never finished is not worth finishing under a model that is no longer wanted.
            Some(stamp) => stamp.fingerprint.is_some() || stamp.ids.is_none() || spec.names(&stamp.model),
            // Ours, but someone has replaced its metadata.
            None if known => true,
            None if chroma.collection(&info.id).count().await? == 0 => info.space() == spec.space,
            None if spec.adopt => true,
            None => return Err(foreign("has records that icesync did not write".into())),
        };
        if !keep {
            return Ok(Self { in_the_way: Some(info), ..site });
        }
        site.agrees = known && stamp.as_ref().is_some_and(|stamp| stamp.agrees_with(&site.generation));
        let remembered = site.generation.model.clone().filter(|_| known);
        site.model = stamp.as_ref().map(|stamp| stamp.model.clone()).or(remembered);
        Ok(Self { info: Some(info), stamp, ..site })
    }

    /// Until its first sync it chooses among twins as `live` has.
    pub fn succeeding(self, live: &Generation) -> Self {
        Self { predecessor: Some(live.clone()), ..self }
    }

    /// The collection whose choice among twins stands, if that is not this one.
    pub(crate) fn precedent(&self, source: &Source) -> Option<Precedent> {
        let live = self.predecessor.as_ref().filter(|_| self.generation.synced_at.is_none())?;
        let collection = self.chroma.collection(live.collection_id.as_ref()?);
        Some(Precedent { collection, absence_counts: source.admits_as(live) })
    }

    /// The model whose vectors the collection holds.
    pub fn model(&self) -> Option<&Model> {
        self.model.as_ref()
    }

    /// Chroma cannot change the space of a collection that exists.
    pub(crate) fn fixed_space(&self) -> Option<Space> {
        self.info.as_ref().map(Info::space)
    }

    pub fn collection(&self) -> Option<Collection> {
        self.info.as_ref().map(|info| self.chroma.collection(&info.id))
    }

    pub fn dimension(&self) -> Option<usize> {
        self.info.as_ref()?.dimension
    }

    pub fn is_stamped(&self) -> bool {
        self.stamp.is_some()
    }

    /// Whether icesync wrote all of its vectors, with the embedder that the stamp names.
    pub(crate) fn is_own(&self) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.ids.is_some() && stamp.model.vector.is_none())
    }

    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    /// The newest snapshots of which the collection may hold something, by the state and by the stamp.
    pub fn held(&self) -> Vec<SnapshotId> {
        let stamped = self
            .stamp
            .as_ref()
            .and_then(|stamp| stamp.attempt.as_ref().and_then(|attempt| attempt.snapshot).or(stamp.snapshot));
        self.generation.furthest().into_iter().chain(stamped).collect()
    }

    /// Whether the collection equals the synced snapshot under `source`, but for the keys of the attempts in doubt.
    pub fn has_base(&self, source: &Source) -> bool {
        let bounded = |attempt: &Attempt| !attempt.full && attempt.fingerprint == source.fingerprint;
        self.agrees && self.was_synced_as(source) && self.generation.attempts.iter().all(bounded)
    }

    pub(crate) fn was_synced_as(&self, source: &Source) -> bool {
        self.generation.fingerprint.as_ref() == Some(&source.fingerprint)
    }

    pub(crate) fn was_synced_otherwise(&self, source: &Source) -> bool {
        let stamped = self.stamp.as_ref().and_then(|stamp| stamp.fingerprint.as_ref());
        stamped.or(self.generation.fingerprint.as_ref()).is_some_and(|other| *other != source.fingerprint)
    }

    /// What the table has changed between the synced snapshot and `snapshot`. Even where every key counts, this says
    /// which of two twins is the new one.
    pub(crate) async fn changes(
        &self,
        source: &Source,
        table: &Table,
        snapshot: Option<SnapshotId>,
    ) -> Result<Changes> {
        let (synced, projection) = (&self.generation, source.recipe.projection());
        if synced.snapshot.map_or_else(|| self.has_base(source), |id| table.snapshot(id).is_some()) {
            return table.changes(synced.snapshot, snapshot, projection).await;
        }
        let fresh = match synced.sequence_number.filter(|_| synced.table_uuid == Some(table.uuid())) {
            Some(sequence) => table.written_after(sequence, snapshot, projection).await?,
            None => Fresh::default(),
        };
        Ok(Changes { keys: Selection::All, fresh })
    }

    /// Whether its records have ids of another making, so that they should go only once the new ones are in.
    pub(crate) fn has_other_ids(&self, source: &Source) -> bool {
        let ids = self.stamp.as_ref().and_then(|stamp| stamp.ids.as_ref());
        self.info.is_some() && ids != Some(&source.recipe.key_fingerprint().to_string())
    }

    /// Fails if the collection was dropped, replaced or restored since this run last wrote its stamp.
    pub(crate) async fn confirm(&mut self) -> Result<()> {
        let Some(ours) = self.info.as_ref().filter(|_| self.confirmed.elapsed() > CONFIRM_AFTER) else { return Ok(()) };
        self.confirmed = Instant::now();
        match self.chroma.find(&self.name).await? {
            Some(info) if info.id == ours.id && Stamp::read(info.metadata.as_ref())? == self.stamp => {
                self.info = Some(info)
            }
            _ => {
                return Err(Fault::outage(
                    Reason::Interrupted,
                    "the collection changed under the run, which starts again",
                ));
            }
        }
        Ok(())
    }

    /// Records `attempt` in the state and then on the stamp, making the collection if need be.
    pub(crate) async fn announce(
        &mut self,
        gate: &dyn Gate,
        source: &Source,
        table: &Table,
        attempt: Attempt,
    ) -> Result<Collection> {
        let covered = self
            .announced
            .as_ref()
            .is_some_and(|known| known.snapshot == attempt.snapshot && known.full >= attempt.full);
        if let Some(collection) = self.collection().filter(|_| covered) {
            return Ok(collection);
        }
        let mut generation = self.generation.clone();
        if !self.agrees {
            generation =
                Generation { snapshot: None, committed_at: None, synced_at: None, fingerprint: None, ..generation };
        }
        add_attempt(&mut generation.attempts, attempt.clone());
        generation.collection_id = self.info.as_ref().map(|info| info.id.clone());
        generation.model = Some(source.model.clone());
        generation.writing = true;
        gate.announce(&generation).await?;
        self.generation = generation;

        let old = self.stamp.as_ref();
        let stamp = Stamp {
            snapshot: old.and_then(|old| old.snapshot),
            fingerprint: old.and_then(|old| old.fingerprint.clone()),
            attempt: Some(Attempt { full: false, ..attempt.clone() }),
            ..self.finished_stamp(source, table, None)
        };
        let ids = if self.info.is_some() { old.and_then(|old| old.ids.clone()) } else { stamp.ids.clone() };
        let collection = self.write_stamp(gate, source, Stamp { ids, ..stamp }).await?;
        self.announced = Some(attempt);
        Ok(collection)
    }

    /// Stamps the collection as equal to `snapshot`. The caller stores the generation afterwards.
    pub(crate) async fn finish(
        &mut self,
        gate: &dyn Gate,
        source: &Source,
        table: &Table,
        snapshot: Option<SnapshotId>,
    ) -> Result<Generation> {
        if self.stamp.is_none() {
            self.announce(
                gate,
                source,
                table,
                Attempt { snapshot, fingerprint: source.fingerprint.clone(), full: true },
            )
            .await?;
        }
        let collection = self.write_stamp(gate, source, self.finished_stamp(source, table, snapshot)).await?;
        let commit = snapshot.and_then(|id| table.snapshot(id));
        self.generation = Generation {
            collection_id: Some(collection.id().into()),
            model: Some(source.model.clone()),
            table_uuid: Some(table.uuid()),
            snapshot,
            committed_at: commit.map(|commit| commit.committed_at),
            sequence_number: commit.map(|commit| commit.sequence_number),
            synced_at: Some(Timestamp::now()),
            fingerprint: Some(source.fingerprint.clone()),
            ..Generation::default()
        };
        (self.agrees, self.announced) = (true, None);
        Ok(self.generation.clone())
    }

    fn finished_stamp(&self, source: &Source, table: &Table, snapshot: Option<SnapshotId>) -> Stamp {
        Stamp {
            table: table.name().into(),
            table_uuid: table.uuid(),
            model: source.model.clone(),
            snapshot,
            fingerprint: Some(source.fingerprint.clone()),
            ids: Some(source.recipe.key_fingerprint().to_string()),
            attempt: None,
        }
    }

    async fn write_stamp(&mut self, gate: &dyn Gate, source: &Source, stamp: Stamp) -> Result<Collection> {
        // An older stamp is the only sign of a restore, and must not be written over unseen.
        self.confirm().await?;
        let existing = self.info.as_ref().or(self.in_the_way.as_ref());
        let metadata = stamp.over(existing.and_then(|info| info.metadata.as_ref()));
        let function = source.embedding_function();
        gate.pass()?;
        let collection = match &self.info {
            Some(info) => {
                let collection = self.chroma.collection(&info.id);
                if self.model.is_none() && *info.embedding_function() != function {
                    collection.set_embedding_function(&function).await?;
                }
                if self.stamp.as_ref() != Some(&stamp) {
                    collection.set_metadata(&metadata).await?;
                }
                collection
            }
            None => {
                if self.in_the_way.take().is_some() {
                    self.chroma.remove(&self.name).await?;
                }
                let info = self.chroma.create(&self.name, source.model.space, &function, &metadata).await?;
                self.chroma.collection(&self.info.insert(info).id)
            }
        };
        (self.stamp, self.model) = (Some(stamp), Some(source.model.clone()));
        Ok(collection)
    }
}

fn add_attempt(attempts: &mut Vec<Attempt>, mut attempt: Attempt) {
    attempt.full |=
        attempts.len() >= MAX_ATTEMPTS || attempts.iter().any(|old| old.full || old.fingerprint != attempt.fingerprint);
    attempts.retain(|old| !attempt.full && *old != attempt);
    attempts.push(attempt);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_stay_few_without_forgetting_any_key() {
        let attempt = |n: usize| Attempt { snapshot: Some(SnapshotId(n as i64)), fingerprint: "f".into(), full: false };
        let mut attempts = Vec::new();
        for n in [1, 2, 1] {
            add_attempt(&mut attempts, attempt(n));
        }
        assert_eq!(attempts, [attempt(2), attempt(1)]);
        (3..100).for_each(|n| add_attempt(&mut attempts, attempt(n)));
        assert_eq!(attempts, [Attempt { full: true, ..attempt(99) }]);
    }
}
