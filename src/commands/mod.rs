//! One file for each subcommand.

mod apply;
mod check;
mod completions;
mod controller;
mod delete;
mod dev;
mod explain;
mod jobs;
mod plan;
mod promote;
mod query;
mod repair;
mod retry;
mod rollback;
mod schema;
mod status;
mod submit;
mod suspend;
mod verify;
mod wait;

use std::path::Path;

use anyhow::Result;
use icesync_api::Config;

use crate::{Exit, context::Context, output::Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a replica of the controller.
    Controller,
    /// Run etcd, Chroma and a controller on this machine, over your own catalog.
    Dev(dev::Args),
    /// Test each connection, and say what to fix.
    Check(check::Args),
    /// Show the rows, chunks, tokens, price and time of a sync, before anything is spent.
    Plan(plan::Args),
    /// Store specs, and submit a job for each.
    Apply(apply::Args),
    /// Submit a job: make a table's collections equal a snapshot.
    Submit(submit::Args),
    /// Wait until a snapshot is searchable.
    ///
    /// Exit codes: 0 searchable, 1 failed, 2 error, 3 timeout, 4 too many rows set aside.
    Wait(wait::Args),
    /// Show how fresh each collection is, and what it waits for.
    Status(status::Args),
    /// List jobs, newest first.
    Jobs(jobs::Args),
    /// Compare a collection with its table, record by record. It writes nothing.
    ///
    /// Exit codes: 0 equal, 1 drift, 2 error.
    Verify(verify::Args),
    /// Show one row: what the spec makes of it, its dead letter and its records.
    Explain(explain::Args),
    /// Compare a collection with its table, and mend what differs.
    Repair(repair::Args),
    /// Run a collection's failed jobs and dead letters again.
    Retry(retry::Args),
    /// Hold all work on a collection.
    Suspend(suspend::Args),
    /// Let work on a suspended collection go on.
    Resume(suspend::Args),
    /// Make a rebuild under a new model live.
    Promote(promote::Args),
    /// Undo a promotion, and put the spec back.
    Rollback(rollback::Args),
    /// Delete a spec, and with --purge the collection too.
    Delete(delete::Args),
    /// Search a collection with its own model.
    Query(query::Args),
    /// Print a JSON Schema.
    Schema(schema::Args),
    /// Print completions for a shell.
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, config: Option<&Path>, output: Output) -> Result<Exit> {
        let context = || Config::load(config).map(|config| Context::new(config, output));
        match self {
            Self::Controller => controller::run(context()?.config).await,
            Self::Dev(args) => dev::run(&context()?, args).await,
            Self::Check(args) => check::run(&context()?, args).await,
            Self::Plan(args) => plan::run(&context()?, args).await,
            Self::Apply(args) => apply::run(&context()?, args).await,
            Self::Submit(args) => submit::run(&context()?, args).await,
            Self::Wait(args) => wait::run(&context()?, args).await,
            Self::Status(args) => status::run(&context()?, args).await,
            Self::Jobs(args) => jobs::run(&context()?, args).await,
            Self::Verify(args) => verify::run(&context()?, args).await,
            Self::Explain(args) => explain::run(&context()?, args).await,
            Self::Repair(args) => repair::run(&context()?, args).await,
            Self::Retry(args) => retry::run(&context()?, args).await,
            Self::Suspend(args) => suspend::run(&context()?, args, true).await,
            Self::Resume(args) => suspend::run(&context()?, args, false).await,
            Self::Promote(args) => promote::run(&context()?, args).await,
            Self::Rollback(args) => rollback::run(&context()?, args).await,
            Self::Delete(args) => delete::run(&context()?, args).await,
            Self::Query(args) => query::run(&context()?, args).await,
            Self::Schema(args) => schema::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
