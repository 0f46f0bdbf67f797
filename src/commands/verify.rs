//! `icesync verify`

use std::time::Instant;

use anyhow::Result;
use icesync_api::{CollectionName, Role};
use icesync_store::View;
use serde::Serialize;

use crate::{
    Exit,
    context::Context,
    drift::{Difference, Drift, Verifier},
    output::{Page, counted, or_dash},
};

/// How many of a row's records are described on its line.
const RECORDS_A_LINE: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// Compare with this snapshot id, branch or tag. Default: the snapshot that the collection holds.
    #[arg(long, allow_negative_numbers = true)]
    snapshot: Option<String>,
    #[command(flatten)]
    depth: Depth,
    /// The most rows of each kind to list; 0 is all. Default: 20, or 100000 with --json.
    #[arg(short = 'n', long)]
    limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct Depth {
    /// Also embed a sample again, to find vectors that are not those of their text. A hosted model charges for it.
    #[arg(long)]
    deep: bool,
    /// How many records --deep embeds, or `all`.
    #[arg(long, value_name = "RECORDS", requires = "deep", default_value = "100", value_parser = sample_size)]
    sample: usize,
}

#[derive(Serialize)]
struct Report<'a> {
    collection: &'a CollectionName,
    result: &'static str,
    #[serde(flatten)]
    drift: Drift,
    seconds: f64,
    notes: Vec<String>,
}

pub async fn run(context: &Context, args: Args) -> Result<Exit> {
    let (collection, started) = (&args.collection, Instant::now());
    let listed = match args.limit.unwrap_or(if context.output.json { 100_000 } else { 20 }) {
        0 => usize::MAX,
        limit => limit,
    };
    let (view, engine) = (context.store.view().await?, &context.engine()?);
    let (snapshot, sample) = (args.snapshot.as_deref(), args.depth.sample());
    let drift = Verifier { context, engine, collection, snapshot, sample, listed }.run(&view).await?;
    let (result, exit) = if drift.is_none() { ("equal", Exit::Success) } else { ("drift", Exit::Failure) };
    let notes = notes(&view, collection, &drift);
    let report = Report { collection, result, drift, seconds: started.elapsed().as_secs_f64(), notes };
    context.output.show(&report, Report::describe).map(|()| exit)
}

impl Depth {
    /// How many records to embed again.
    pub fn sample(&self) -> usize {
        if self.deep { self.sample } else { 0 }
    }
}

fn sample_size(text: &str) -> Result<usize, &'static str> {
    if text == "all" {
        return Ok(usize::MAX);
    }
    text.parse().ok().filter(|size| *size > 0).ok_or("give a number above 0, or `all`")
}

/// What the reader should know to read the result, and what to do about it.
fn notes(view: &View, collection: &CollectionName, drift: &Drift) -> Vec<String> {
    let state = view.state(collection).cloned().unwrap_or_default();
    let mut notes = Vec::new();
    if drift.head != drift.snapshot {
        notes.push(format!("the branch has moved on to snapshot {}; see `icesync status`", or_dash(drift.head)));
    }
    if drift.rows_in_flight > 0 {
        notes.push(format!("{} that a job is syncing could not be judged", counted(drift.rows_in_flight, "row")));
    }
    if drift.missing.count > 0 && state.live.rows_unlisted > 0 {
        notes.push("rows that a service refused count as missing where `max_dead_letters` left no room".into());
    }
    let is_edited = view.specs.get(collection).is_some_and(|spec| spec.modified != state.spec_revision);
    let is_unfinished = is_edited || state.live.synced_at.is_none();
    notes.extend(match () {
        () if drift.is_none() => None,
        () if is_unfinished && view.claim(collection, Role::Sync).is_some() => {
            Some(format!("a sync under this spec is under way; `icesync wait {collection}` waits for it"))
        }
        () if is_unfinished => Some(format!("no sync under this spec has finished; see `icesync status {collection}`")),
        () if drift.snapshot != state.live.furthest() && state.live.attempts.is_empty() => {
            Some(format!("the collection was synced to snapshot {}", or_dash(state.live.snapshot)))
        }
        () if drift.stale.rows.iter().any(Difference::has_wrong_embedding) => {
            Some(format!("`icesync repair {collection} --deep --sample all` finds and mends every such vector"))
        }
        () => Some(format!("`icesync repair {collection}` mends this")),
    });
    notes
}

impl Report<'_> {
    fn describe(&self, page: &mut Page) {
        let Self { collection, drift, .. } = self;
        let kinds = [("missing", &drift.missing), ("extra", &drift.extra), ("stale", &drift.stale)];
        let rows = kinds.iter().flat_map(|(name, kind)| {
            let listed = kind.rows.iter().map(|it| [name.to_string(), it.row.to_string(), detail(it)]);
            let more = kind.count - kind.rows.len() as u64;
            listed.chain(
                (more > 0).then(|| [name.to_string(), "...".into(), format!("{more} more; --limit 0 lists all")]),
            )
        });
        page.table(["DRIFT", "ROW", "DETAIL"], rows);
        page.gap();
        let snapshot = drift.snapshot.map_or("its empty table".into(), |id| format!("snapshot {id}"));
        page.line(match drift.is_none() {
            true => format!("{collection} equals {snapshot}"),
            false => {
                let counts = kinds.map(|(name, kind)| format!("{} {name}", kind.count));
                format!("{collection} differs from {snapshot}: {}", counts.join(", "))
            }
        });
        let again = match drift.records_embedded_again {
            0 => String::new(),
            records => format!(", {records} of them embedded again"),
        };
        let (rows, records) = (counted(drift.rows, "row"), counted(drift.records, "record"));
        let set_aside = counted(drift.rows_set_aside, "row");
        page.line(format!("compared {rows} in {records}{again}, in {:.1}s; {set_aside} set aside", self.seconds));
        self.notes.iter().for_each(|note| page.line(format!("note: {note}")));
    }
}

fn detail(Difference { row, records }: &Difference) -> String {
    if let [first, _, ..] = &records[..]
        && records.iter().all(|it| it.flaw == first.flaw)
    {
        let ids: Vec<_> = records.iter().take(RECORDS_A_LINE).map(|it| it.id.as_str()).collect();
        let more = if records.len() > ids.len() { ", ..." } else { "" };
        return format!("{} records ({}{more}): {}", records.len(), ids.join(", "), first.flaw);
    }
    let mut parts: Vec<_> = (records.iter().take(RECORDS_A_LINE))
        .map(|it| match records.len() == 1 && it.id == row.as_str() {
            true => it.flaw.to_string(),
            false => format!("record {}: {}", it.id, it.flaw),
        })
        .collect();
    if records.len() > RECORDS_A_LINE {
        parts.push(format!("and {} more", records.len() - RECORDS_A_LINE));
    }
    parts.join("; ")
}
