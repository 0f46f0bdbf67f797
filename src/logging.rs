//! Where log lines go, and what they look like.

use std::io::{IsTerminal, stderr};

use icesync_api::config::LogFormat;
use tracing_subscriber::EnvFilter;

pub fn start(format: LogFormat) {
    // Libraries stay off unless asked for: their lines can hold addresses with credentials.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "icesync=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match format {
        LogFormat::Auto if stderr().is_terminal() => logs.init(),
        LogFormat::Text => logs.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Auto | LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}
