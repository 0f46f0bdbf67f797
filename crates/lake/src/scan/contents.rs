//! The live files of a snapshot.

use std::sync::Arc;

use icesync_api::{Fault, Reason, SnapshotId};

use crate::{
    Snapshot,
    error::{Error, Read},
    format::{
        manifest::{self, Content, File, Listed},
        metadata::Commit,
    },
    hashing::{IdSet, fingerprint},
    reading::Reading,
};

#[derive(Default)]
pub(crate) struct Contents {
    /// Each with an id that it has in every snapshot that lists it.
    manifests: Vec<(u128, Arc<Vec<File>>)>,
}

impl Contents {
    /// `None` is the empty table.
    pub fn of(reading: &Reading, snapshot: Option<SnapshotId>) -> Read<Arc<Self>> {
        let Some(id) = snapshot else { return Ok(Arc::default()) };
        let table = &reading.table;
        let commit = table.metadata.snapshots.get(&id.0).ok_or_else(|| {
            let message = format!("table `{}` has no snapshot {id}; submit a current one", table.name);
            Fault::stalled(Reason::UnknownSnapshot, message)
        })?;
        // Statistics are most of a manifest, so only those that this projection can use are kept.
        let measured = if reading.projection.prune.is_some() { &reading.fields } else { reading.key() };
        let view = fingerprint((table.metadata.identity, measured));
        table.caches.snapshots.get_or_load(fingerprint((view, id, &commit.manifest_list)), || {
            let list = list(reading, commit)?;
            let id = |listed: &Listed| fingerprint((view, &listed.path, listed.sequence));
            let files =
                reading.cached(&table.caches.manifests, &list, id, extent, |listed| read(reading, listed, measured))?;
            let bytes = files.iter().map(|files| weight(files)).sum();
            Ok((Arc::new(Self { manifests: list.iter().map(id).zip(files).collect() }), bytes))
        })
    }

    pub fn data(&self) -> impl Iterator<Item = &File> {
        self.files().filter(|file| file.content == Content::Data)
    }

    pub fn deletes(&self) -> impl Iterator<Item = &File> {
        // A manifest holds either data or deletes.
        let of_deletes = |files: &&Vec<File>| files.first().is_some_and(|file| file.content != Content::Data);
        self.manifests.iter().map(|(_, files)| &**files).filter(of_deletes).flatten()
    }

    /// The files that `other` lacks. Manifests that both list are not looked into.
    pub fn without<'a>(&'a self, other: &'a Self) -> Vec<&'a File> {
        let mut known: IdSet = other.unshared(self).map(|file| file.id).collect();
        self.unshared(other).filter(|file| known.insert(file.id)).collect()
    }

    fn unshared<'a>(&'a self, other: &Self) -> impl Iterator<Item = &'a File> + use<'a> {
        let shared: IdSet = other.manifests.iter().map(|(id, _)| *id).collect();
        self.manifests.iter().filter(move |(id, _)| !shared.contains(id)).flat_map(|(_, files)| files.iter())
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.manifests.iter().flat_map(|(_, files)| files.iter())
    }
}

fn list(reading: &Reading, commit: &Commit) -> Read<Vec<Listed>> {
    let snapshot = format!("snapshot {} of table `{}`", commit.snapshot_id, reading.table.name);
    match (&commit.manifest_list, &commit.manifests) {
        (Some(path), _) if commit.key_id.is_some() => Err(Error::encrypted(path)),
        (Some(path), _) => {
            let list = manifest::parse_list(&reading.read(&path.as_str().into(), None)?);
            // Cut off after its header it would still parse, and empty the table.
            let has_rows = Snapshot::from(commit).rows.is_some_and(|rows| rows > 0);
            let list =
                list.and_then(|list| if list.is_empty() && has_rows { Err("it lists nothing") } else { Ok(list) });
            list.map_err(|why| Error::damaged(path, why))
        }
        (None, Some(paths)) => {
            Ok(paths.iter().map(|path| Listed { path: path.clone(), ..Listed::default() }).collect())
        }
        (None, None) => Err(Error::unreadable(format!("{snapshot} names no manifests; commit to the table again"))),
    }
}

fn extent(listed: &Listed) -> (&str, u64) {
    (&listed.path, listed.length.unwrap_or(0))
}

fn read(reading: &Reading, listed: &Listed, measured: &[i32]) -> Read<(Arc<Vec<File>>, usize)> {
    if listed.encrypted {
        return Err(Error::encrypted(&listed.path));
    }
    let bytes = reading.read(&listed.path.as_str().into(), None)?;
    let files = manifest::parse(&bytes, listed, reading.table.metadata.identity, measured)
        .map_err(|why| Error::damaged(&listed.path, why))?;
    let bytes = weight(&files);
    Ok((Arc::new(files), bytes))
}

fn weight(files: &[File]) -> usize {
    files.len() * files.first().map_or(0, File::weight)
}
