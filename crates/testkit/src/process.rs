//! Child processes, ports and folders that do not outlive the test process, however it ends.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::eventually_ok;

/// A shell that leads the children's process group. Its input closes when the test process ends, even by SIGKILL.
/// It then removes the scratch folder and kills the group.
struct Reaper {
    shell: Child,
    folder: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let folder = TempDir::with_prefix("icesync-test-").expect("a temporary folder").keep();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' HUP; read -r _; rm -rf "$0"; kill -KILL 0"#]).arg(&folder).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Reaper { shell: shell.spawn().expect("sh starts"), folder }
});

/// A folder that goes when it is dropped, or else with the test process.
pub fn scratch() -> TempDir {
    TempDir::new_in(&REAPER.folder).expect("a temporary folder")
}

pub(crate) fn tools() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools")
}

/// A program that `scripts/tool` has provided.
pub fn program(name: &str) -> PathBuf {
    let path = tools().join("bin").join(name);
    assert!(path.exists(), "{name} is not in .tools/bin: run `make tools`, or `scripts/tool {name}`");
    path
}

/// Ties a command's life to the test process, and keeps it from the developer's own servers and from the network.
pub(crate) fn contain(command: &mut Command) -> &mut Command {
    let inherited = std::env::vars_os().map(|(name, _)| name);
    for name in inherited.filter(|name| {
        ["ICESYNC_", "ETCD", "CHROMA_", "PYICEBERG_"].iter().any(|start| name.to_string_lossy().starts_with(start))
    }) {
        if command.get_envs().all(|(set, _)| set != name) {
            command.env_remove(name);
        }
    }
    command.process_group(REAPER.shell.id().cast_signed()).envs([
        ("ANONYMIZED_TELEMETRY", "False"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("HF_HUB_DISABLE_TELEMETRY", "1"),
        ("ORT_DISABLE_TELEMETRY", "1"),
    ])
}

/// A loopback port that no other test, in any process, is given while this value lives.
pub struct Port {
    pub address: SocketAddr,
    /// The UDP port of the same number is the lock, which leaves the TCP port free for a server and its restarts.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        loop {
            // Below the range from which the system takes the ports of outgoing connections.
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(20_000..32_000)));
            if let Ok(lock) = UdpSocket::bind(address)
                && TcpStream::connect(address).is_err()
            {
                return Self { address, _lock: lock };
            }
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// A running program whose output goes to a file. Dropping it kills it.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let open = || File::options().create(true).append(true).open(log).expect("the log opens");
        let child = contain(command).stdin(Stdio::null()).stdout(open()).stderr(open()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child: Mutex::new(child), log: log.into() }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Does nothing to a process that has ended, whose id may be another's by now.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if let Ok(None) = child.try_wait() {
            kill(Pid::from_raw(child.id().cast_signed()), signal).expect("the signal is sent");
        }
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        self.child.lock().unwrap().wait().expect("the process is ours to wait for");
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("the process is ours to wait for")
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually_ok("a process to exit", || async { self.status().ok_or_else(|| self.log_tail()) }).await
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} ended with {status}:\n{}", self.log.display(), self.log_tail());
        }
    }

    /// Standard output and standard error, so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(60)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end, off the async threads, which may be serving it.
pub(crate) async fn run(mut command: Command) -> std::process::Output {
    contain(&mut command).stdin(Stdio::null());
    let name = format!("{command:?}");
    let output = tokio::process::Command::from(command).kill_on_drop(true).output();
    let output = tokio::time::timeout(crate::wait::PATIENCE, output).await;
    output.unwrap_or_else(|_| panic!("{name} did not end")).unwrap_or_else(|error| panic!("{name}: {error}"))
}

pub(crate) async fn run_ok(command: Command) {
    let output = run(command).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
