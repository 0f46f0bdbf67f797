//! `icesync controller`

use icesync_api::Config;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::Exit;

pub async fn run(config: Config) -> anyhow::Result<Exit> {
    crate::logging::start(config.log_format);
    icesync_controller::run(config, on_signal()?).await?;
    Ok(Exit::Success)
}

/// A token that SIGTERM or Ctrl-C cancels.
pub fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let token = CancellationToken::new();
    let cancel = token.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel);
    });
    Ok(token)
}
