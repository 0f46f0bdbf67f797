//! `icesync status`

use anyhow::Result;
use icesync_api::{CollectionName, Model, Phase};
use icesync_controller::{CollectionSummary, Freshness, Overview, RebuildSummary, Work};
use jiff::Timestamp;

use crate::{
    Exit,
    context::{Context, jobs_for, no_spec},
    output::{Page, ago, counted, note, or_dash, span},
    progress::Bar,
};

#[derive(clap::Args)]
pub struct Args {
    /// Show this collection alone, in full.
    collection: Option<CollectionName>,
}

pub async fn run(context: &Context, Args { collection }: Args) -> Result<Exit> {
    let mut view = context.store.view().await?;
    if let Some(name) = &collection {
        if !view.specs.contains_key(name) && !view.states.contains_key(name) {
            return Err(no_spec(&view, name));
        }
        let own = jobs_for(&view, name).into_iter().map(|(id, entry)| (id.clone(), entry.clone()));
        view.jobs = own.collect();
    }
    // A host that only submits jobs may know etcd alone.
    let freshness = if context.config.catalog.get("uri").is_some() {
        let _bar = Bar::new("looking at the tables");
        Freshness::measure(&context.engine()?, &view, collection.as_ref()).await
    } else {
        note("note: the config has no `catalog.uri`, so commits that no job has asked for are not seen");
        Freshness::default()
    };
    let mut overview = Overview::new(&view, &freshness, Timestamp::now());
    overview.collections.retain(|it| collection.as_ref().is_none_or(|name| *name == it.name));
    context.output.show(&overview, |overview, page| {
        match (&collection, &overview.collections[..]) {
            (Some(_), [only]) => describe_one(only, page),
            _ => describe_all(overview, page),
        }
        describe_rest(overview, page);
    })?;
    Ok(Exit::Success)
}

fn describe_all(overview: &Overview, page: &mut Page) {
    let row = |it: &CollectionSummary| {
        [
            it.name.to_string(),
            it.table.clone(),
            it.health.to_string(),
            or_dash(it.snapshot),
            or_dash(it.synced_at.map(ago)),
            or_dash(behind(it)),
            it.backlog.to_string(),
            it.rows_set_aside.to_string(),
        ]
    };
    let header = ["COLLECTION", "TABLE", "HEALTH", "SNAPSHOT", "SYNCED", "BEHIND", "JOBS", "SET ASIDE"];
    page.table(header, overview.collections.iter().map(row));
    if overview.collections.is_empty() {
        page.line("no collections; `icesync apply` adds one");
    }
    page.gap();
    for it in &overview.collections {
        let rebuild = it.rebuild.as_ref().map(|rebuild| {
            let waiting = rebuild.waiting_for.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
            format!("rebuild: {}, {}{waiting}", stage(rebuild), cost(rebuild))
        });
        for line in messages(it).chain(it.work.as_ref().map(progress)).chain(rebuild) {
            page.message(&format!("{}: {line}", it.name));
        }
    }
}

fn describe_one(it: &CollectionSummary, page: &mut Page) {
    let reason = it.reason.map(|reason| reason.to_string()).filter(|reason| *reason != it.health.to_string());
    let because = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let follow = it.follow.map(|every| format!(", followed every {every}")).unwrap_or_default();
    let times = [("committed", it.committed_at), ("synced", it.synced_at)];
    let times: String = times.iter().filter_map(|(what, at)| Some(format!(", {what} {}", ago((*at)?)))).collect();
    let verified = it.verified.as_ref().map(|last| format!("{}, {} mended", ago(last.at), counted(last.drift, "row")));
    let retired = it.retired.as_ref().map(|retired| {
        let left = retired.dropped_at.map(|at| span(at.duration_since(Timestamp::now()).as_secs_f64()));
        let left = left.map(|left| format!("; `icesync rollback {}` is possible for {left}", it.name));
        format!("{}{}", or_dash(retired.model.as_ref().map(model)), left.unwrap_or_default())
    });
    let rebuild = it.rebuild.as_ref();
    let fields = [
        ("Collection", Some(it.name.to_string())),
        ("Table", Some(it.table.clone())),
        ("Branch", it.branch.as_ref().map(|branch| format!("{branch}{follow}"))),
        ("Health", Some(format!("{}{because}", it.health))),
        ("Snapshot", Some(or_dash(it.snapshot) + &times)),
        ("Behind", behind(it)),
        ("Open jobs", Some(it.backlog.to_string())),
        ("Working", it.work.as_ref().map(progress)),
        ("Set aside", Some(counted(it.rows_set_aside, "row"))),
        ("Verified", verified),
        ("Model", it.model.as_ref().map(model)),
        ("Chroma id", it.collection_id.clone()),
        ("Group", it.group.clone()),
        ("Rebuild", rebuild.map(|rebuild| format!("{}, started {}", stage(rebuild), ago(rebuild.started_at)))),
        ("  Model", rebuild.and_then(|rebuild| rebuild.model.as_ref()).map(model)),
        ("  Working", rebuild.and_then(|rebuild| rebuild.work.as_ref()).map(progress)),
        ("  Cost", rebuild.map(cost)),
        ("  Waiting", rebuild.and_then(|rebuild| rebuild.waiting_for.clone())),
        ("Retired", retired),
    ];
    page.fields(fields.map(|(label, value)| (label, value.unwrap_or_default())));
    page.gap();
    messages(it).for_each(|message| page.message(&message));
}

fn messages(it: &CollectionSummary) -> impl Iterator<Item = String> {
    let unread = it.lag.as_ref().and_then(|lag| lag.error.as_ref()).filter(|error| it.message.as_ref() != Some(error));
    let unread = unread.map(|error| format!("its table cannot be read from here: {error}"));
    let lagging = it.retired.as_ref().and_then(|retired| retired.message.as_ref());
    [it.message.clone(), unread, lagging.map(|why| format!("the retired collection lags: {why}"))].into_iter().flatten()
}

/// Failed jobs, and the replicas.
fn describe_rest(overview: &Overview, page: &mut Page) {
    page.gap();
    if overview.job_counts.failed > 0 {
        page.line(format!("{} failed; see `icesync jobs --status failed`", counted(overview.job_counts.failed, "job")));
    }
    let row = |it: &icesync_controller::ReplicaSummary| {
        let (member, role) = (&it.member, if it.is_leader { "leader" } else { "member" });
        let (node, group, version) = (member.node.clone(), member.group.clone(), member.version.clone());
        [node, role.into(), group, it.claims.to_string(), ago(member.since), version]
    };
    page.table(["REPLICA", "ROLE", "GROUP", "WORKING ON", "JOINED", "VERSION"], overview.replicas.iter().map(row));
    if overview.replicas.is_empty() {
        page.line("no replica is running; start one with `icesync controller` or `icesync dev`");
    }
}

fn behind(it: &CollectionSummary) -> Option<String> {
    let lag = it.lag.as_ref()?;
    Some(match (lag.unsynced_commits, lag.age_seconds) {
        _ if lag.error.is_some() => "not known".into(),
        (commits @ 1.., Some(age)) => format!("{}, {}", counted(commits as u64, "commit"), span(age)),
        _ => "no".into(),
    })
}

fn progress(work: &Work) -> String {
    let Some(progress) = &work.progress else { return format!("on {}, since {}", work.node, ago(work.since)) };
    let verb = if progress.phase == Phase::Comparing { "comparing" } else { "embedding" };
    format!(
        "{verb} on {}: {} of {} rows, since {}",
        work.node,
        progress.rows_done,
        progress.rows_total,
        ago(work.since)
    )
}

fn stage(rebuild: &RebuildSummary) -> String {
    format!("{:?}, {:.0}% built", rebuild.phase, (rebuild.ratio * 100.0).floor())
}

fn cost(rebuild: &RebuildSummary) -> String {
    format!("{} embedded, {}", counted(rebuild.cost.texts_embedded, "text"), counted(rebuild.cost.tokens, "token"))
}

fn model(model: &Model) -> String {
    let source = model.vector.as_ref().map(|column| format!("the column {column}")).or(model.embedder.clone());
    format!("{} ({}, {})", or_dash(source), model.identity, model.space.as_str())
}
