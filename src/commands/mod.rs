//! One file for each subcommand.

mod apply;
mod check;
mod completions;
mod controller;
mod delete;
mod jobs;
mod promote;
mod query;
mod retry;
mod rollback;
mod schema;
mod submit;
mod suspend;
mod wait;

use std::path::Path;

use anyhow::Result;
use icesync_api::Config;

use crate::{Exit, context::Context, output::Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a replica of the controller.
    Controller,
    /// Test each connection, and say what to fix.
    Check(check::Args),
    /// Store specs, and submit a job for each.
    Apply(apply::Args),
    /// Submit a job: make a table's collections equal a snapshot.
    Submit(submit::Args),
    /// Wait until a snapshot is searchable.
    ///
    /// Exit codes: 0 searchable, 1 failed, 2 error, 3 timeout, 4 too many rows set aside.
    Wait(wait::Args),
    /// List jobs, newest first.
    Jobs(jobs::Args),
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
            Self::Check(args) => check::run(&context()?, args).await,
            Self::Apply(args) => apply::run(&context()?, args).await,
            Self::Submit(args) => submit::run(&context()?, args).await,
            Self::Wait(args) => wait::run(&context()?, args).await,
            Self::Jobs(args) => jobs::run(&context()?, args).await,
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
