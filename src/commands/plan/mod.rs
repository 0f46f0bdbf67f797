//! `icesync plan`

mod estimate;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context as _, Result};
use estimate::{Tally, Time};
use icesync_api::{CollectionName, Fault, Generation, Model, SnapshotId, Spec, SpecFile};
use icesync_chroma::Include;
use icesync_engine::{Engine, Finding, Site};
use icesync_store::View;
use serde::Serialize;

use super::apply::read_specs;
use crate::{
    Exit,
    context::{Context, spec_of, state_of},
    drift::is_refused,
    output::{Page, counted, note, or_dash},
    progress::Bar,
    subject::Subject,
};

#[derive(clap::Args)]
pub struct Args {
    /// A collection that has a spec, or else a file of specs.
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    collection: Option<String>,
    /// A file of specs, as for `icesync apply`, which need not be applied. `-` is standard input.
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Plan as if the spec named this embedder, to price a rebuild.
    #[arg(long, value_name = "NAME")]
    embedder: Option<String>,
    /// Plan for this snapshot id, branch or tag. Default: the head of the spec's branch.
    #[arg(long, allow_negative_numbers = true)]
    snapshot: Option<String>,
}

/// What it takes to make one Chroma collection equal a snapshot.
#[derive(Serialize)]
struct Plan {
    collection: CollectionName,
    generation: Part,
    table: String,
    snapshot: Option<SnapshotId>,
    model: Model,
    #[serde(flatten)]
    tally: Tally,
    tokens_are_estimated: bool,
    /// In the unit of `price_per_million_tokens`.
    price: Option<f64>,
    #[serde(flatten)]
    time: Time,
}

/// Which of the Chroma collections behind a name a plan is for.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Part {
    Live,
    Rebuild,
    Retired,
}

struct Planner<'a> {
    context: &'a Context,
    engine: Engine,
    snapshot: Option<String>,
    /// Without etcd or Chroma, every collection is planned as a new one.
    is_offline: bool,
}

pub async fn run(context: &Context, Args { collection, mut file, embedder, snapshot }: Args) -> Result<Exit> {
    let (engine, view) = (context.engine()?, context.store.view().await);
    let is_applied = |name: &String| view.iter().flat_map(|view| view.specs.keys()).any(|known| known.as_str() == name);
    let is_file = |name: &String| name == "-" || name.contains('/') || PathBuf::from(name).is_file();
    let mut specs = match collection {
        Some(name) if is_applied(&name) || !is_file(&name) => {
            let collection = name.parse().map_err(anyhow::Error::msg)?;
            vec![SpecFile {
                spec: Spec::clone(&*spec_of(view.as_ref().map_err(Fault::clone)?, &collection)?),
                collection,
            }]
        }
        name => {
            file.extend(name.map(PathBuf::from));
            read_specs(&file)?
        }
    };
    let reached = async { engine.chroma.check().await.map_err(Fault::from).and(view) };
    let view = match reached.await {
        Err(fault @ Fault::Outage { .. }) if !file.is_empty() => {
            note(&format!("note: planning as for a new collection, since nothing else is known ({fault})"));
            None
        }
        view => Some(view?),
    };
    let planner = Planner { context, engine, snapshot, is_offline: view.is_none() };
    let (view, mut plans) = (view.unwrap_or_default(), Vec::new());
    for SpecFile { collection, mut spec } in specs.drain(..) {
        spec.embedder = embedder.clone().or(spec.embedder);
        let planned = planner.collection(&view, &collection, spec.into()).await;
        plans.extend(planned.with_context(|| format!("cannot plan `{collection}`"))?);
    }
    context.output.show(&plans, |plans, page| plans.iter().for_each(|plan| plan.describe(page)))?;
    Ok(Exit::Success)
}

impl Planner<'_> {
    /// One plan for each Chroma collection that the spec keeps in sync.
    async fn collection(&self, view: &View, name: &CollectionName, spec: Arc<Spec>) -> Result<Vec<Plan>> {
        let (engine, state) = (&self.engine, state_of(view, name)?);
        let table = engine.table(&spec.table).await?;
        let open = async |place: Option<(&str, &Generation)>| {
            let site = match place.filter(|_| !self.is_offline) {
                Some((name, generation)) => {
                    Site::inspect(&engine.chroma, name, generation.clone(), &spec, &table).await?
                }
                None => Site::vacant(&engine.chroma, name.as_str(), Generation::default()),
            };
            Subject::at(engine, spec.clone(), state.clone(), table.clone(), site).await
        };
        let live = open(Some((name.as_str(), &state.live))).await?;
        let mut plans = vec![self.plan(name, Part::Live, &live).await?];
        if live.site.model().is_some_and(|model| !spec.names(model)) {
            let begun = state.rebuild.as_ref().map(|rebuild| (rebuild.name.as_str(), &rebuild.generation));
            let wanted = begun.filter(|(_, begun)| begun.model.as_ref().is_some_and(|model| spec.names(model)));
            plans.push(self.plan(name, Part::Rebuild, &open(wanted).await?).await?);
        }
        if let Some(retired) = &state.retired {
            plans.push(self.plan(name, Part::Retired, &open(Some((&retired.name, &retired.generation))).await?).await?);
        }
        Ok(plans)
    }

    async fn plan(&self, collection: &CollectionName, generation: Part, subject: &Subject) -> Result<Plan> {
        let (bar, Subject { spec, state, site, source, .. }) = (Bar::new("opening the table"), subject);
        let snapshot = subject.resolve(self.snapshot.as_deref().unwrap_or(&spec.branch))?;
        let mut survey = subject.survey(snapshot, Include::Metadata).await?;
        let donor =
            state.donor(&source.model).filter(|_| generation == Part::Rebuild && site.generation().synced_at.is_none());
        if let Some(id) = donor {
            survey = survey.against(self.engine.chroma.collection(id));
        }
        // A row that was refused is sent again only if it has changed, which a new snapshot or spec may have done.
        let letters = match generation == Part::Live && site.has_base(source) && snapshot == state.live.snapshot {
            true => self.context.store.dead_letters(collection).await?,
            false => BTreeMap::new(),
        };
        let config = source.model.embedder.as_ref().and_then(|name| self.engine.config.embedders.get(name));
        let model = source.embedder.as_ref().zip(config).filter(|_| source.model.vector.is_none());
        let (mut tally, mut advance) =
            (Tally::default(), bar.counter(&format!("planning {collection}"), survey.rows_in_table()));
        let visit = |found: Finding| {
            advance(found.twins.len());
            tally.add(&found, is_refused(&found, &letters), model);
        };
        survey.all(visit).await?;
        if donor.is_some() {
            tally.write_all_anew();
        }
        bar.spin("timing the model");
        let price = model.and_then(|(_, config)| config.price_per_million_tokens);
        Ok(Plan {
            collection: collection.clone(),
            generation,
            table: spec.table.clone(),
            snapshot,
            model: source.model.clone(),
            tokens_are_estimated: model.is_some_and(|(embedder, _)| embedder.max_bytes().is_some()),
            price: price.map(|price| price * tally.tokens as f64 / 1e6),
            time: tally.time(model).await?,
            tally,
        })
    }
}

impl Plan {
    fn describe(&self, page: &mut Page) {
        let (tally, about) = (&self.tally, if self.tokens_are_estimated { "about " } else { "" });
        let part = match self.generation {
            Part::Live => "",
            Part::Rebuild => ", rebuilt beside the live one",
            Part::Retired => ", the retired one, until its rollback window ends",
        };
        let price = match (self.price, &self.model.embedder) {
            _ if tally.texts_to_embed == 0 => String::new(),
            (None, _) if self.time.is_model_timed => "none; the model runs locally".into(),
            (Some(price), _) if price < 0.01 && price > 0.0 => "below 0.01".into(),
            (Some(price), _) => format!("{about}{price:.2}"),
            (None, name) => format!("not known; set `embedders.{}.price_per_million_tokens`", or_dash(name.as_ref())),
        };
        let set_aside =
            tally.set_aside.iter().map(|it| format!("{} ({}: {})", counted(it.rows, "row"), it.reason, it.message));
        let writes = format!(
            "{} new, {} replaced, {} with new metadata, {} deleted",
            tally.records_to_create, tally.records_to_replace, tally.records_to_update, tally.records_to_delete
        );
        page.gap();
        page.fields(
            [
                ("Collection", format!("{}{part}", self.collection)),
                ("Table", format!("{} at snapshot {}", self.table, or_dash(self.snapshot))),
                ("Model", format!("{}, {}", self.model.identity, self.model.space.as_str())),
                ("Will hold", format!("{} in {}", counted(tally.rows, "row"), counted(tally.chunks, "chunk"))),
            ]
            .into_iter()
            .chain(set_aside.map(|line| ("Set aside", line)))
            .chain([
                ("Records", writes),
                (
                    "To embed",
                    format!("{}, {about}{}", counted(tally.texts_to_embed, "text"), counted(tally.tokens, "token")),
                ),
                ("Price", price),
                ("Time", self.time.describe()),
            ]),
        );
    }
}
