//! Table histories from Spark, Trino and pyiceberg, with the rows that each writer read back.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::Row;

const ARCHIVE: &[u8] = include_bytes!("../../../tests/data/iceberg-histories.tar.gz");
const SPARK_ARCHIVE: &[u8] = include_bytes!("../../../tests/data/spark-histories.tar.gz");

/// The tables' metadata holds absolute paths under this folder. Tests share it and never write to it.
const FOLDER: &str = "/tmp/iceberg-fixtures";

static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| unpack(ARCHIVE).expect(FOLDER));
static SPARK_NAMES: LazyLock<Vec<String>> = LazyLock::new(|| unpack(SPARK_ARCHIVE).expect(FOLDER));

#[derive(Clone, Debug, Deserialize)]
pub struct Fixture {
    #[serde(rename = "table")]
    pub name: String,
    pub key: Vec<String>,
    /// The last metadata file.
    pub metadata: String,
    /// The successive states of `main`. Ids repeat after a rollback or a change of schema.
    #[serde(rename = "snapshots")]
    pub states: Vec<FixtureState>,
    #[serde(rename = "branch_snapshots", default)]
    pub branch_states: Vec<FixtureState>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FixtureState {
    pub snapshot_id: i64,
    pub parent_id: Option<i64>,
    /// The metadata file in which this state is current.
    pub metadata: String,
    pub operation: String,
    pub note: String,
    /// The whole table, in this state's current schema.
    pub rows: Vec<Row>,
    /// Set in `branch_states`.
    #[serde(rename = "ref")]
    pub branch: Option<String>,
    /// Snapshots that were committed together with this one and were never the head.
    #[serde(default)]
    pub never_current_before: Vec<i64>,
    #[serde(default)]
    pub expired_in_final: bool,
    #[serde(default)]
    pub files_deleted: bool,
}

impl Fixture {
    pub fn load(name: &str) -> Self {
        assert!(NAMES.iter().any(|known| known == name), "no fixture {name} among {:?}", *NAMES);
        Self::read(name)
    }

    fn read(name: &str) -> Self {
        let expected = fs::read(Path::new(FOLDER).join(name).join("expected.json")).expect("expected.json is unpacked");
        serde_json::from_slice(&expected).unwrap_or_else(|error| panic!("expected.json of {name}: {error}"))
    }

    /// Every fixture, `x_orc` included, in order of name.
    pub fn all() -> Vec<Self> {
        NAMES.iter().map(|name| Self::load(name)).collect()
    }

    /// The histories of `tests/data/spark_histories.py`, which try the corners of the table format.
    pub fn corners() -> Vec<Self> {
        SPARK_NAMES.iter().map(|name| Self::read(name)).collect()
    }

    /// The states of `main` whose files still exist.
    pub fn readable_states(&self) -> Vec<&FixtureState> {
        self.states.iter().filter(|state| !state.files_deleted).collect()
    }
}

/// Returns the tables' names. A file appears by rename, and only where it is missing or differs, so that processes
/// may unpack and read at the same time.
fn unpack(archive: &[u8]) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let path = Path::new(FOLDER).with_file_name(&*entry.path()?);
        let folder = path.parent().expect("an archived file has a folder");
        if path.ends_with("expected.json") {
            names.extend(folder.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        if fs::read(&path).is_ok_and(|present| present == content) {
            continue;
        }
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&content)?;
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.persist(path)?;
    }
    names.sort();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_of_every_fixture_has_its_metadata_file() {
        let fixtures = Fixture::all();
        assert_eq!(fixtures.len(), 19);
        for state in fixtures.iter().flat_map(Fixture::readable_states) {
            assert!(Path::new(&state.metadata).is_file(), "{}", state.metadata);
        }
    }
}
