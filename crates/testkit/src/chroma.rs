//! A real Chroma server on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::process::run_ok;
use crate::tls::http_client;
use crate::{Port, Process, Signal, eventually_ok, program, scratch};

pub struct Chroma {
    process: Mutex<Option<Process>>,
    port: Port,
    shared: bool,
    folder: TempDir,
}

impl Chroma {
    /// The one server that the tests of this process share. It cannot be disturbed.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Chroma>> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::launch(true)).await.clone()
    }

    pub async fn private() -> Arc<Self> {
        Self::launch(false).await
    }

    async fn launch(shared: bool) -> Arc<Self> {
        let chroma = Self { process: Mutex::default(), port: Port::reserve(), shared, folder: scratch() };
        chroma.start().await;
        Arc::new(chroma)
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Starts a server that is stopped, with the data and the address that it had.
    pub async fn start(&self) {
        let mut command = Command::new(program("chroma"));
        command.args(["run", "--host", "127.0.0.1", "--port", &self.port.address.port().to_string()]);
        command.arg("--path").arg(self.data()).current_dir(self.folder.path());
        let log = self.folder.path().join("chroma.log");
        self.process.lock().unwrap().get_or_insert_with(|| Process::spawn(&mut command, &log));
        let client = http_client();
        eventually_ok("Chroma to start", || async {
            self.process.lock().unwrap().iter().for_each(Process::assert_running);
            client.get(format!("{}/api/v2/heartbeat", self.url())).send().await.map_err(|error| error.to_string())
        })
        .await;
    }

    /// Kills the server.
    pub fn stop(&self) {
        self.disturb().take();
    }

    pub async fn restart(&self) {
        self.stop();
        self.start().await;
    }

    pub fn pause(&self) {
        self.disturb().iter().for_each(|process| process.signal(Signal::SIGSTOP));
    }

    pub fn resume(&self) {
        self.disturb().iter().for_each(|process| process.signal(Signal::SIGCONT));
    }

    /// Copies the server's folder while it is paused, as a snapshot of its disk would.
    pub async fn backup(&self) -> PathBuf {
        let backup = self.folder.path().join(uuid::Uuid::new_v4().to_string());
        self.pause();
        copy(&self.data(), &backup).await;
        self.resume();
        backup
    }

    /// Restarts the server on a copy from [`Self::backup`].
    pub async fn restore(&self, backup: &Path) {
        self.stop();
        std::fs::remove_dir_all(self.data()).expect("Chroma's data is removed");
        copy(backup, &self.data()).await;
        self.start().await;
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn disturb(&self) -> MutexGuard<'_, Option<Process>> {
        assert!(!self.shared, "other tests use this Chroma: take Chroma::private");
        self.process.lock().unwrap()
    }
}

async fn copy(from: &Path, to: &Path) {
    let mut command = Command::new("cp");
    command.arg("-R").args([from, to]);
    run_ok(command).await;
}
