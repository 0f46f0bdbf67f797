//! A real etcd cluster on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, Permission, TlsOptions, WatchOptions};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::process::run_ok;
use crate::{Certificates, Port, Process, Signal, eventually_ok, program, scratch};

pub struct EtcdOptions {
    pub nodes: usize,
    /// Serves TLS, and demands a client certificate.
    pub tls: bool,
    /// Turns authentication on, with this password for `root`.
    pub password: Option<String>,
    /// More flags for every node, such as `--auth-token-ttl=2`.
    pub flags: Vec<String>,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self { nodes: 1, tls: false, password: None, flags: Vec::new() }
    }
}

/// Nodes are numbered from 0.
pub struct Etcd {
    nodes: Vec<Node>,
    options: EtcdOptions,
    pub certificates: Option<Certificates>,
    shared: bool,
    folder: TempDir,
}

struct Node {
    name: String,
    client: Port,
    peer: Port,
    process: Mutex<Option<Process>>,
}

impl Etcd {
    /// The one node that the tests of this process share. It cannot be disturbed.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Etcd>> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::launch(EtcdOptions::default(), true)).await.clone()
    }

    pub async fn private(nodes: usize) -> Arc<Self> {
        Self::with(EtcdOptions { nodes, ..EtcdOptions::default() }).await
    }

    pub async fn with(options: EtcdOptions) -> Arc<Self> {
        Self::launch(options, false).await
    }

    async fn launch(options: EtcdOptions, shared: bool) -> Arc<Self> {
        let node = |index| Node {
            name: format!("etcd-{index}"),
            client: Port::reserve(),
            peer: Port::reserve(),
            process: Mutex::default(),
        };
        let nodes = (0..options.nodes).map(node).collect();
        let certificates = options.tls.then(Certificates::generate);
        let etcd = Self { nodes, options, certificates, shared, folder: scratch() };
        (0..etcd.nodes.len()).for_each(|node| etcd.start(node));
        etcd.leader().await;
        if let Some(password) = &etcd.options.password {
            fs::write(etcd.path("password"), password).expect("the password is written");
            let mut client = Client::connect(etcd.endpoints(), Some(etcd.transport())).await.expect("etcd answers");
            client.user_add("root", password.as_str(), None).await.expect("root is added");
            client.role_add("root").await.expect("its role is added");
            client.user_grant_role("root", "root").await.expect("its role is granted");
            client.auth_enable().await.expect("authentication is turned on");
        }
        Arc::new(etcd)
    }

    pub fn endpoints(&self) -> Vec<String> {
        let scheme = if self.options.tls { "https" } else { "http" };
        self.nodes.iter().map(|node| format!("{scheme}://{}", node.client.address)).collect()
    }

    /// The `etcd` section of icesync's configuration, credentials included.
    pub fn config(&self) -> Value {
        let mut config = json!({"endpoints": self.endpoints()});
        if let Some(files) = &self.certificates {
            config["ca_file"] = json!(files.ca);
            config["cert_file"] = json!(files.client_cert);
            config["key_file"] = json!(files.client_key);
        }
        if self.options.password.is_some() {
            config["username"] = "root".into();
            config["password_file"] = json!(self.path("password"));
        }
        config
    }

    /// Adds a user who may read and write only the keys that begin with `prefix`.
    pub async fn add_user(&self, name: &str, password: &str, prefix: &str) {
        let add = || async {
            let mut client = self.client().await;
            // A step that an earlier try made fails now, so only the last one counts.
            drop(client.user_add(name, password, None).await);
            drop(client.role_add(name).await);
            client.role_grant_permission(name, Permission::read_write(prefix).with_prefix()).await?;
            client.user_grant_role(name, name).await
        };
        eventually_ok("etcd to add a user", || async { add().await.map_err(|error| error.to_string()) }).await;
    }

    /// The revision before which history has been discarded, or 0.
    pub async fn compacted(&self) -> i64 {
        let options = WatchOptions::new().with_start_revision(1);
        let mut client = self.client().await;
        let mut watch = client.watch("/compacted", Some(options)).await.expect("etcd can be watched");
        client.put("/compacted", "", None).await.expect("etcd takes a write");
        loop {
            let reply = watch.message().await.expect("the watch lasts").expect("the watch lasts");
            if reply.canceled() || !reply.events().is_empty() {
                return reply.compact_revision();
            }
        }
    }

    /// A new client of the cluster's leader.
    pub async fn client(&self) -> Client {
        let endpoint = self.endpoints().swap_remove(self.leader().await);
        let mut options = self.transport();
        if let Some(password) = &self.options.password {
            options = options.with_user("root", password);
        }
        eventually_ok("a connection to etcd", || async {
            Client::connect([&endpoint], Some(options.clone())).await.map_err(|error| error.to_string())
        })
        .await
    }

    /// Waits for a node that says it leads the cluster.
    pub async fn leader(&self) -> usize {
        let ask = |(index, endpoint): (usize, String)| {
            let leads = async move {
                let status = Client::connect([endpoint], Some(self.transport())).await?.status().await?;
                Ok::<_, etcd_client::Error>(status.header().is_some_and(|it| it.member_id() == status.leader()))
            };
            Box::pin(async move { if matches!(leads.await, Ok(true)) { Ok(index) } else { Err(()) } })
        };
        eventually_ok("etcd to have a leader", || async {
            let leader = futures::future::select_ok(self.endpoints().into_iter().enumerate().map(ask)).await;
            leader.map(|(index, _)| index).map_err(|()| self.logs())
        })
        .await
    }

    /// Kills a node. It keeps its data and its ports.
    pub fn stop(&self, node: usize) {
        self.disturb(node).take();
    }

    /// Starts a node that is stopped. [`Self::leader`] waits until the cluster works.
    pub fn start(&self, index: usize) {
        let (node, endpoint) = (&self.nodes[index], &self.endpoints()[index]);
        let mut command = Command::new(program("etcd"));
        command.args(self.membership(node)).args(["--listen-peer-urls", &node.peer.url(), "--logger", "zap"]);
        command.args(["--listen-client-urls", endpoint, "--advertise-client-urls", endpoint]).args(&self.options.flags);
        if let Some(files) = &self.certificates {
            command.arg("--client-cert-auth").arg("--trusted-ca-file").arg(&files.ca);
            command.arg("--cert-file").arg(&files.server_cert).arg("--key-file").arg(&files.server_key);
        }
        if self.shared {
            command.env("ETCD_UNSAFE_NO_FSYNC", "true");
        }
        let log = self.path(&format!("{}.log", node.name));
        node.process.lock().unwrap().get_or_insert_with(|| Process::spawn(&mut command, &log));
    }

    pub async fn restart(&self, node: usize) {
        self.stop(node);
        self.start(node);
        self.leader().await;
    }

    pub fn pause(&self, node: usize) {
        self.disturb(node).iter().for_each(|process| process.signal(Signal::SIGSTOP));
    }

    pub fn resume(&self, node: usize) {
        self.disturb(node).iter().for_each(|process| process.signal(Signal::SIGCONT));
    }

    /// Takes a backup with `etcdctl snapshot save`.
    pub async fn snapshot(&self) -> PathBuf {
        let file = self.path(&format!("{}.snapshot", uuid::Uuid::new_v4()));
        let mut command = Command::new(program("etcdctl"));
        command.args(["--endpoints", &self.endpoints()[self.leader().await], "snapshot", "save"]).arg(&file);
        if let Some(files) = &self.certificates {
            command.arg("--cacert").arg(&files.ca).arg("--cert").arg(&files.client_cert);
            command.arg("--key").arg(&files.client_key);
        }
        command.args(self.options.password.iter().map(|password| format!("--user=root:{password}")));
        run_ok(command).await;
        file
    }

    /// Stops every node, replaces its data with a backup, and starts it at the same address.
    pub async fn restore(&self, snapshot: &Path) {
        // From 3.6 on, only etcdutl restores. 3.4 does not have it.
        let etcdutl = program("etcd").canonicalize().expect("etcd exists").with_file_name("etcdutl");
        let restorer = if etcdutl.exists() { etcdutl } else { program("etcdctl") };
        (0..self.nodes.len()).for_each(|node| self.stop(node));
        for node in &self.nodes {
            fs::remove_dir_all(self.path(&node.name)).expect("the node's data is removed");
            let mut command = Command::new(&restorer);
            command.args(["snapshot", "restore"]).arg(snapshot).args(self.membership(node));
            run_ok(command).await;
        }
        (0..self.nodes.len()).for_each(|node| self.start(node));
        self.leader().await;
    }

    /// Discards all history, so that no watch can resume from before now.
    pub async fn compact(&self) {
        assert!(!self.shared, "other tests use this etcd: take Etcd::private");
        let mut client = self.client().await;
        let written = client.put("/compacted", "", None).await.expect("etcd takes a write");
        client.compact(written.header().expect("a header").revision(), None).await.expect("etcd compacts");
    }

    pub async fn has_compacted(&self, revision: i64) -> bool {
        let options = etcd_client::GetOptions::new().with_revision(revision);
        self.client().await.get("/", Some(options)).await.is_err_and(|error| error.to_string().contains("compacted"))
    }

    fn membership(&self, node: &Node) -> [String; 4] {
        let peers: Vec<_> = self.nodes.iter().map(|node| format!("{}={}", node.name, node.peer.url())).collect();
        [
            format!("--name={}", node.name),
            format!("--data-dir={}", self.path(&node.name).display()),
            format!("--initial-cluster={}", peers.join(",")),
            format!("--initial-advertise-peer-urls={}", node.peer.url()),
        ]
    }

    fn transport(&self) -> ConnectOptions {
        crate::tls::install_provider();
        let limit = Duration::from_secs(10);
        let options = ConnectOptions::new().with_connect_timeout(limit).with_timeout(limit);
        let Some(files) = &self.certificates else { return options };
        let [ca, cert, key] =
            [&files.ca, &files.client_cert, &files.client_key].map(|path| fs::read(path).expect("our PEM file"));
        let identity = Identity::from_pem(cert, key);
        options.with_tls(TlsOptions::new().ca_certificate(Certificate::from_pem(ca)).identity(identity))
    }

    fn disturb(&self, node: usize) -> std::sync::MutexGuard<'_, Option<Process>> {
        assert!(!self.shared, "other tests use this etcd: take Etcd::private");
        self.nodes[node].process.lock().unwrap()
    }

    fn logs(&self) -> String {
        self.nodes.iter().filter_map(|node| node.process.lock().unwrap().as_ref().map(Process::log_tail)).collect()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
