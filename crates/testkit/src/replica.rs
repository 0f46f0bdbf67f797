//! The real binary, as a controller and as a command.

use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::Value;

use crate::tls::http_client;
use crate::{Port, Process, Signal};

/// A handle on a controller, which runs until it is told otherwise or its [`crate::World`] ends.
#[derive(Clone)]
pub struct Replica {
    /// Its `node` in etcd.
    pub name: String,
    pub process: Arc<Process>,
    port: Arc<Port>,
    told_to_end: Arc<AtomicBool>,
}

impl Replica {
    pub(crate) fn new(name: String, port: Port, process: Process) -> Self {
        Self { name, process: process.into(), port: port.into(), told_to_end: Arc::default() }
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.told_to_end.store(true, SeqCst);
        self.process.kill();
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.told_to_end.store(true, SeqCst);
        self.process.signal(Signal::SIGTERM);
        self.exited().await
    }

    /// Waits for an exit that the test expects.
    pub async fn exited(&self) -> ExitStatus {
        self.told_to_end.store(true, SeqCst);
        self.process.exited().await
    }

    pub fn pause(&self) {
        self.process.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.process.signal(Signal::SIGCONT);
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Where it serves `/metrics` and its other pages.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The status and body of one of its pages.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let reply = http_client().get(self.url() + path).send().await.expect("the replica serves HTTP");
        (reply.status().as_u16(), reply.text().await.expect("the page is whole"))
    }

    pub(crate) fn assert_not_crashed(&self) {
        if !self.told_to_end.load(SeqCst) {
            self.process.assert_running();
        }
    }
}

/// How a subcommand ended.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(command: Command) -> Self {
        let output = crate::process::run(command).await;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }

    /// Checks the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
