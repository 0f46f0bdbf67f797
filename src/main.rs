//! The `icesync` binary: a controller replica, and the commands that talk to it through etcd.

mod commands;
mod logging;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use icesync_api::Config;

/// Keeps Chroma collections equal to Apache Iceberg tables.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The config file. Every setting also has a default and an ICESYNC_* variable.
    #[arg(long, global = true, env = "ICESYNC_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a replica of the controller.
    Controller,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // Whatever still reads a file or runs the model has nothing to save.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

async fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // Several crates bring TLS, and rustls will not choose among their providers by itself.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let config = Config::load(cli.config.as_deref())?;
    match cli.command {
        Command::Controller => commands::controller::run(config).await,
    }
}
