//! `icesync dev`

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail};
use icesync_api::Fault;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::json;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};
use url::Url;

use super::controller::on_signal;
use crate::{Exit, context::Context, progress::Bar};

const START_TIME: Duration = Duration::from_secs(120);
const STOP_TIME: Duration = Duration::from_secs(10);
const LOG_LINES: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Where etcd and Chroma keep their data and logs. It is kept for the next start.
    #[arg(long, value_name = "FOLDER", default_value = ".icesync")]
    data_dir: PathBuf,
}

/// A server that runs for as long as this command does.
struct Server {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

pub async fn run(context: &Context, Args { data_dir }: Args) -> Result<Exit> {
    let config = &context.config;
    let [endpoint] = &config.etcd.endpoints[..] else {
        bail!("`icesync dev` starts one etcd, and `etcd.endpoints` lists several; run `icesync controller` instead");
    };
    let (etcd_at, chroma_at) =
        (free_address(endpoint, "etcd.endpoints")?, free_address(&config.chroma.url, "chroma.url")?);
    let (engine, stop) = (context.engine()?, on_signal()?);
    engine.catalog.check().await?;
    make_folder(&data_dir).with_context(|| format!("cannot make the folder {}", data_dir.display()))?;

    let (client, peer) =
        (format!("http://{etcd_at}"), format!("http://{}", TcpListener::bind("127.0.0.1:0")?.local_addr()?));
    let etcd = [
        "--data-dir=etcd".into(),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ];
    let chroma = [
        "run".into(),
        format!("--host={}", chroma_at.ip()),
        format!("--port={}", chroma_at.port()),
        "--path=chroma".into(),
    ];
    let mut etcd = Server::start("etcd", &etcd, &data_dir, "install etcd 3.4 or later")?;
    let mut chroma = Server::start("chroma", &chroma, &data_dir, "install it with `pip install chromadb`")?;

    let serve = async {
        let bar = Bar::new("starting etcd and Chroma");
        let ready = async {
            until_ready("etcd", async || context.store.revision().await.map(drop)).await?;
            until_ready("Chroma", async || Ok(engine.chroma.check().await?)).await
        };
        let Some(()) = stop.run_until_cancelled(ready).await.transpose()? else { return Ok(()) };
        drop(bar);
        let status_page = format!("http://{}", config.listen);
        let places =
            json!({"etcd": client, "chroma": config.chroma.url, "status_page": status_page, "data_dir": data_dir});
        context.output.show(&places, |_, page| {
            page.fields([
                ("etcd", client.clone()),
                ("Chroma", config.chroma.url.clone()),
                ("Status page", status_page.clone()),
                ("Data and logs", data_dir.display().to_string()),
            ]);
            page.line("Run `icesync apply` in another terminal. Ctrl-C stops everything.");
        })?;
        crate::logging::start(config.log_format);
        Ok(icesync_controller::run(config.clone(), stop.clone()).await?)
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        error = etcd.ended() => Err(error),
        error = chroma.ended() => Err(error),
    };
    tokio::join!(etcd.stop(), chroma.stop());
    outcome.map(|()| Exit::Success)
}

/// Where the config expects a server, so that the other commands find it with the same config.
fn free_address(url: &str, setting: &str) -> Result<SocketAddr> {
    let url = Url::parse(&if url.contains("://") { url.into() } else { format!("http://{url}") }).ok();
    let local = url.filter(|url| url.scheme() == "http" && url.domain().is_none_or(|domain| domain == "localhost"));
    let addresses =
        local.and_then(|url| format!("{}:{}", url.host()?, url.port_or_known_default()?).to_socket_addrs().ok());
    let address = addresses.into_iter().flatten().filter(|address| address.ip().is_loopback()).min();
    let address = address.with_context(|| {
        format!(
            "`icesync dev` starts its own servers, so `{setting}` must be like http://127.0.0.1:PORT; \
             to use servers that you have, run `icesync controller`"
        )
    })?;
    TcpListener::bind(address)
        .with_context(|| format!("cannot use {address}; stop what listens there, or give `{setting}` another port"))?;
    Ok(address)
}

/// Chroma's files hold the tables' text, so the folder is kept from other users and from Git.
fn make_folder(folder: &Path) -> std::io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::write(folder.join(".gitignore"), "*\n")
}

async fn until_ready(name: &str, ask: impl AsyncFn() -> Result<(), Fault>) -> Result<()> {
    let answered = async {
        loop {
            match ask().await {
                Err(Fault::Outage { .. }) => sleep(Duration::from_millis(100)).await,
                answer => return answer,
            }
        }
    };
    Ok(timeout(START_TIME, answered).await.with_context(|| format!("{name} does not answer; see its log"))??)
}

impl Server {
    fn start(name: &'static str, arguments: &[String], folder: &Path, cure: &str) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let file = File::create(&log).with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(name);
        command.args(arguments).current_dir(folder).env("ANONYMIZED_TELEMETRY", "False");
        // These are meant for clients here, and the servers would take them for their own settings.
        let is_theirs = |variable: &str| variable.starts_with("ETCD") || variable.starts_with("CHROMA_");
        for (variable, _) in std::env::vars_os().filter(|(variable, _)| is_theirs(&variable.to_string_lossy())) {
            command.env_remove(variable);
        }
        // In a group of its own it does not get Ctrl-C, and so outlasts the controller's hand-over.
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0).kill_on_drop(true);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
        }
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("`{name}` is not on the PATH; {cure}"),
            _ => anyhow!("cannot start `{name}`: {error}"),
        })?;
        Ok(Self { name, child, log })
    }

    async fn ended(&mut self) -> anyhow::Error {
        let status = self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        anyhow!("{} ended ({status}); the end of {}:\n{tail}", self.name, self.log.display())
    }

    /// One that takes too long is killed when it is dropped.
    async fn stop(mut self) {
        if self.child.id().is_some_and(|id| killpg(Pid::from_raw(id.cast_signed()), Signal::SIGTERM).is_ok()) {
            drop(timeout(STOP_TIME, self.child.wait()).await);
        }
    }
}
