//! SeaweedFS and Postgres on loopback, and pyiceberg to write to them.

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use icesync_testkit::{Port, Process, eventually_ok, program, scratch};
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};
use tempfile::TempDir;

async fn run(command: &mut Command) -> Result<String, String> {
    let folder = scratch();
    let process = Process::spawn(command, &folder.path().join("log"));
    if process.exited().await.success() { Ok(process.log()) } else { Err(process.log()) }
}

/// Runs statements with a pyiceberg `catalog` of these properties and a helper `rows(ids, body)`. Returns the head of the
/// `table` that they leave.
pub async fn pyiceberg(properties: &Value, statements: &str) -> i64 {
    let script = format!(
        "import json, sys, pyarrow as pa
from pyiceberg.catalog import load_catalog
catalog = load_catalog('default', **json.loads(sys.argv[1]))
def rows(ids, body): return pa.table({{'id': list(ids), 'body': [f'{{body}} {{id}}' for id in ids]}})
{statements}
print(table.current_snapshot().snapshot_id)"
    );
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/venv/bin/python");
    let output = run(Command::new(python).args(["-W", "ignore", "-c", &script, &properties.to_string()])).await;
    output.unwrap_or_else(|log| panic!("{log}")).lines().last().unwrap().parse().unwrap()
}

/// S3 with the bucket `files`, and a REST catalog with the table bucket `lake`.
pub struct Seaweed {
    _process: Process,
    ports: [Port; 9],
    _folder: TempDir,
}

impl Seaweed {
    pub async fn start() -> Self {
        const PORTS: [&str; 9] = [
            "s3.port",
            "s3.port.iceberg",
            "master.port",
            "master.port.grpc",
            "s3.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
        ];
        let (folder, ports) = (scratch(), PORTS.map(|_| Port::reserve()));
        let keys = json!([{"accessKey": "key", "secretKey": "secret"}]);
        let identities = json!({"identities": [{"name": "lake", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}]});
        std::fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        let mut server = Command::new(program("weed"));
        server.current_dir(&folder).args(["server", "-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json"]);
        server.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
            "-volume.minFreeSpace=0",
        ]);
        server.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        server.args(PORTS.iter().zip(&ports).map(|(name, port)| format!("-{name}={}", port.address.port())));
        let process = Process::spawn(&mut server, &folder.path().join("log"));
        eventually_ok("SeaweedFS listens", || async {
            process.assert_running();
            tokio::net::TcpStream::connect(ports[1].address).await.map_err(|error| error.to_string())
        })
        .await;

        let commands = "s3.bucket.create -name files\ns3tables.bucket -create -name lake -account 000000000000\n";
        let master = format!("-master={}.{}", ports[2].address, ports[3].address.port());
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"printf %s "$0" | "$1" shell "$2""#, commands]).arg(program("weed")).arg(master);
        let said = run(shell.current_dir(&folder)).await.unwrap();
        assert!(!said.contains("error"), "{said}");
        Self { _process: process, ports, _folder: folder }
    }

    pub fn s3_url(&self) -> String {
        self.ports[0].url()
    }

    /// `catalog`, with what reaches the store.
    pub fn with_store(&self, mut catalog: Value) -> Value {
        let store = json!({
            "s3.endpoint": self.s3_url(), "s3.region": "us-east-1", "s3.access-key-id": "key", "s3.secret-access-key": "secret",
            "s3.disable-ec2-metadata": "true",
        });
        catalog.as_object_mut().unwrap().extend(store.as_object().unwrap().clone());
        catalog
    }

    pub fn rest_catalog(&self) -> Value {
        self.with_store(json!({"uri": self.ports[1].url(), "prefix": "lake", "warehouse": "s3://lake"}))
    }
}

/// Its superuser is `owner`, and every login needs a password.
pub struct Postgres {
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        const NOBODY: u32 = 65534;
        let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let programs = program("pg_ctl").canonicalize().unwrap();
        // Postgres refuses to run as root.
        let is_root = std::os::unix::fs::chown(&folder, Some(NOBODY), None).is_ok();
        let command = |name: &str| {
            let mut command = Command::new(programs.with_file_name(name));
            if is_root {
                command.uid(NOBODY);
            }
            command.current_dir(&folder).args(["-D", "data"]);
            command
        };
        std::fs::write(folder.path().join("password"), "owner").unwrap();
        let options =
            ["--username=owner", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale", "-EUTF8"];
        run(command("initdb").args(options)).await.unwrap();
        let options = ["-h", "127.0.0.1", "-k", "", "-F", "-p", &port.address.port().to_string()];
        let process = Process::spawn(command("postgres").args(options), &folder.path().join("log"));
        let postgres = Self { process, port, _folder: folder };
        eventually_ok("Postgres listens", || postgres.execute("SELECT 1")).await;
        postgres
    }

    pub fn uri(&self, login: &str) -> String {
        format!("postgresql+psycopg2://{login}@{}/postgres", self.port.address)
    }

    pub async fn execute(&self, statements: &str) -> Result<(), String> {
        let connection = PgConnection::connect(&self.uri("owner:owner").replace("+psycopg2", "")).await;
        connection
            .map_err(|error| error.to_string())?
            .execute(statements)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }

    /// Ends its sessions too.
    pub async fn stop(&self) {
        self.process.signal(icesync_testkit::Signal::SIGINT);
        self.process.exited().await;
    }
}
