//! `icesync query`

use anyhow::{Context as _, Result, ensure};
use icesync_api::{CollectionName, Metadata};
use icesync_engine::Stamp;
use serde::Serialize;
use serde_json::Value;

use crate::{Exit, context::Context, output::excerpt};

#[derive(clap::Args)]
pub struct Args {
    collection: CollectionName,
    /// What to search for.
    #[arg(required = true)]
    text: Vec<String>,
    /// How many records to return.
    #[arg(short = 'n', long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// A metadata filter of Chroma's, such as '{"category": "news"}'.
    #[arg(long = "where", value_name = "JSON", value_parser = filter)]
    filter: Option<Value>,
}

#[derive(Serialize)]
struct Found {
    id: String,
    distance: f32,
    document: String,
    metadata: Metadata,
}

pub async fn run(context: &Context, Args { collection, text, count, filter }: Args) -> Result<Exit> {
    let (engine, text) = (context.engine()?, text.join(" "));
    ensure!(!text.trim().is_empty(), "the query is empty; say what to search for");
    let info = engine.chroma.find(collection.as_str()).await?;
    let info = info.with_context(|| format!("Chroma has no collection `{collection}`; see `icesync status`"))?;
    let stamp = Stamp::read(info.metadata.as_ref())?;
    let stamp = stamp.with_context(|| format!("icesync did not write `{collection}`, so its model is not known"))?;
    let embedder = engine.embedder_of(&stamp.model, &stamp.table).await?.with_context(|| {
        format!("`{collection}` holds ready vectors of an unknown model; name it as `embedder` in the spec")
    })?;
    let vector = embedder.embed_query(&text).await?;
    let hits = engine.chroma.collection(&info.id).query(&vector, count.into(), filter.as_ref()).await?;
    let found = hits.into_iter().map(|icesync_chroma::Hit { record, distance }| Found {
        id: record.id,
        distance,
        document: record.document.unwrap_or_default(),
        metadata: record.metadata,
    });
    context.output.show(&found.collect::<Vec<_>>(), |found, page| {
        let row = |it: &Found| [it.id.clone(), format!("{:.4}", it.distance), excerpt(&it.document, 100)];
        page.table(["ID", "DISTANCE", "DOCUMENT"], found.iter().map(row));
        if found.is_empty() {
            page.line("no records");
        }
    })?;
    Ok(Exit::Success)
}

/// Chroma takes one condition to an object, and people write several.
fn filter(text: &str) -> Result<Value, String> {
    let fields: Metadata = serde_json::from_str(text)
        .map_err(|error| format!(r#"it is not a JSON object ({error}); write it like '{{"category": "news"}}'"#))?;
    let conditions: Vec<Value> = fields.into_iter().map(|field| Metadata::from_iter([field]).into()).collect();
    Ok(if conditions.len() > 1 {
        serde_json::json!({"$and": conditions})
    } else {
        conditions.into_iter().next().into()
    })
}
