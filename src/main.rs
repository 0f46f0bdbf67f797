//! The `icesync` binary: a controller replica, and the commands that talk to it through etcd.
//!
//! No command writes to Chroma. Whatever changes something is an etcd write that `etcdctl` could make too.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod commands;
mod context;
mod drift;
mod logging;
mod output;
mod progress;
mod request;
mod subject;
mod watch;

use std::{io::Write, path::PathBuf};

use clap::Parser;

use crate::{commands::Command, output::Output};

/// Keeps Chroma collections equal to Apache Iceberg tables.
#[derive(Parser)]
#[command(name = "icesync", version)]
struct Cli {
    /// The config file. Every setting also has a default and an ICESYNC_* variable.
    #[arg(long, global = true, env = "ICESYNC_CONFIG", value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// Print JSON, for scripts.
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// How a command ended. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Success,
    TooManySetAside,
    TimedOut,
    /// The command worked, and the answer is no: a job failed, or there is drift.
    Failure,
    Error,
}

impl Exit {
    /// Skips C's exit handlers, which would destroy ONNX Runtime's statics under a thread that still runs the model.
    fn end_process(self) -> ! {
        let code = match self {
            Self::Success => 0,
            Self::Failure => 1,
            Self::Error => 2,
            Self::TimedOut => 3,
            Self::TooManySetAside => 4,
        };
        drop(std::io::stdout().flush());
        // SAFETY: `_exit` has no preconditions.
        unsafe { nix::libc::_exit(code) }
    }
}

fn main() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::tune();
    let cli = Cli::parse();
    // Several crates bring TLS, and rustls will not choose among their providers by itself.
    drop(rustls::crypto::aws_lc_rs::default_provider().install_default());
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(cli.command.run(cli.config.as_deref(), Output { json: cli.json }));
        // Whatever still reads a file or runs the model has nothing to save.
        runtime.shutdown_background();
        outcome
    });
    let report = |error| {
        output::note(&format!("error: {error:#}"));
        Exit::Error
    };
    outcome.unwrap_or_else(report).end_process()
}
