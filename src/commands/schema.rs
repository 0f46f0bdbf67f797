//! `icesync schema`

use anyhow::Result;
use icesync_api::{Config, Job, Spec};
use schemars::schema_for;
use serde_json::json;

use crate::{Exit, output::print_json};

#[derive(clap::Args)]
pub struct Args {
    document: Document,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Document {
    Job,
    Spec,
    Config,
}

pub fn run(args: Args) -> Result<Exit> {
    print_json(&match args.document {
        Document::Job => schema_for!(Job).to_value(),
        Document::Config => {
            let mut schema = schema_for!(Config).to_value();
            // In a file, a property may be nested, or be a number or a boolean.
            schema["$defs"]["CatalogConfig"]["additionalProperties"] = true.into();
            schema
        }
        Document::Spec => {
            let mut schema = schema_for!(Spec).to_value();
            let description = "The Chroma collection. A file for `icesync apply` needs it; in etcd the key names it.";
            schema["properties"]["collection"] = json!({"description": description, "type": "string"});
            schema
        }
    })?;
    Ok(Exit::Success)
}
