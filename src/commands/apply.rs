//! `icesync apply`

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use icesync_api::{CollectionName, JobId, Key, Revision, SnapshotRef, Spec, SpecFile, config::read_file, to_json};
use icesync_store::{Store, Transaction};
use serde::Serialize;

use super::submit::{self, Submitted, Waiting};
use crate::{Exit, context::Context, output::note};

/// Past the limit on a spec file, so that endless input is refused as too long.
const MAX_STDIN_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files of specs, each with its `collection`. `-` is standard input.
    #[arg(value_name = "FILE", required_unless_present = "file")]
    files: Vec<PathBuf>,
    /// The same as FILE.
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Serialize)]
struct Applied {
    collection: CollectionName,
    spec: &'static str,
    /// The fields in which the spec differs from the one that it replaced.
    changed_fields: Vec<String>,
    #[serde(flatten)]
    job: Submitted,
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let specs = read_specs(&[args.files, args.file].concat())?;
    let mut applied = Vec::new();
    for SpecFile { collection, spec } in specs {
        let one = apply(&context.store, &collection, &spec).await.with_context(|| match applied.len() {
            0 => format!("cannot apply `{collection}`"),
            done => format!("cannot apply `{collection}`, after applying the {done} before it"),
        })?;
        applied.push(one);
    }
    let exit = submit::follow(context, applied.iter_mut().map(|it| &mut it.job).collect(), &args.waiting).await?;
    context.output.show(&applied, |applied, page| {
        for Applied { collection, spec, changed_fields, job } in applied {
            let fields =
                if changed_fields.is_empty() { String::new() } else { format!(" in {}", changed_fields.join(", ")) };
            page.line(format!("{collection}: spec {spec}{fields}"));
            job.describe(page);
        }
    })?;
    Ok(exit)
}

/// Every spec of the files, so that a mistake in any of them is found before anything is written.
pub fn read_specs(files: &[PathBuf]) -> Result<Vec<SpecFile>> {
    let mut specs = Vec::new();
    for file in files {
        specs.extend(SpecFile::read_all(&read(file)?).with_context(|| file.display().to_string())?);
    }
    let mut names = BTreeSet::new();
    for SpecFile { collection, .. } in &specs {
        ensure!(names.insert(collection), "there are two specs for `{collection}`; keep one");
    }
    Ok(specs)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    if file != "-" {
        return Ok(read_file(file)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_STDIN_BYTES).read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// An unchanged spec is not written, since that would cancel the run in progress.
async fn apply(store: &Store, collection: &CollectionName, spec: &Spec) -> Result<Applied> {
    let key = Key::Spec(collection.clone());
    let entry = store.get(&key).await?;
    let stored = entry.as_ref().and_then(|entry| Spec::read(&entry.value).ok());
    let job = JobId::new(&spec.table, &SnapshotRef::Name(spec.branch.clone()), Some(collection));
    let guarded = Transaction::default()
        .if_unchanged(key.clone(), entry.as_ref().map_or(Revision(0), |entry| entry.modified))
        .put(Key::Job(job.clone()), "{}".into());
    let (change, write) = match stored.as_ref() == Some(spec) {
        true => ("unchanged", guarded),
        false => (if entry.is_some() { "changed" } else { "created" }, guarded.put(key, to_json(spec))),
    };
    let Some(revision) = store.commit(&write).await? else {
        bail!("its spec changed meanwhile; look at it, and apply again");
    };
    if stored.as_ref().is_some_and(|stored| stored.suspend && !spec.suspend) {
        note(&format!("note: `{collection}` was suspended, and this resumes it"));
    }
    let changed_fields = stored.map(|stored| differing_fields(&stored, spec)).unwrap_or_default();
    Ok(Applied { collection: collection.clone(), spec: change, changed_fields, job: Submitted::new(job, revision) })
}

fn differing_fields(old: &Spec, new: &Spec) -> Vec<String> {
    let [old, new] = [old, new].map(|spec| serde_json::json!(spec));
    let names: BTreeSet<_> =
        [&old, &new].into_iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys()).collect();
    names.into_iter().filter(|name| old[name] != new[name]).cloned().collect()
}
