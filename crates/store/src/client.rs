//! The connection to etcd, and plain reads and writes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, KeyValue, TlsOptions};
use icesync_api::{
    CollectionName, DeadLetter, Fault, Key, Layout, Reason, Result, Revision, RowId, causes,
    config::{EtcdConfig, read_file, read_secret},
};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tonic::Code;

use crate::{Transaction, View};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const KEYS_PER_PAGE: i64 = 1000;

/// A value, and when etcd saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry<T> {
    pub value: T,
    pub created: Revision,
    pub modified: Revision,
    /// How often the key was written since it was created.
    pub version: i64,
    /// The lease that it is bound to, or 0.
    pub lease: i64,
}

impl<T> Entry<T> {
    pub fn with<U>(&self, value: U) -> Entry<U> {
        Entry { value, created: self.created, modified: self.modified, version: self.version, lease: self.lease }
    }
}

impl<'a> From<&'a KeyValue> for Entry<&'a [u8]> {
    fn from(pair: &'a KeyValue) -> Self {
        let (created, modified) = (Revision(pair.create_revision()), Revision(pair.mod_revision()));
        Self { value: pair.value(), created, modified, version: pair.version(), lease: pair.lease() }
    }
}

/// Talks to one member at a time, and moves to the next when that one fails. Spreading requests over all members
/// would send a share of them to a dead one for as long as it is down.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    config: EtcdConfig,
    layout: Layout,
    connection: Mutex<Connection>,
}

#[derive(Default)]
struct Connection {
    client: Option<Client>,
    /// Counts failed connections, and so picks the endpoint.
    turn: usize,
}

impl Store {
    /// Connects on first use.
    pub fn new(config: &EtcdConfig) -> Self {
        Self(Arc::new(Shared {
            config: config.clone(),
            layout: Layout::new(&config.prefix),
            connection: Mutex::default(),
        }))
    }

    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Entry<Vec<u8>>>> {
        let path = &self.layout().path(key);
        let found = self.read(|mut client| async move { client.get(path.as_str(), None).await }).await?;
        Ok(found.kvs().first().map(|pair| Entry::from(pair).with(pair.value().to_vec())))
    }

    pub async fn put(&self, key: Key, value: String) -> Result<()> {
        self.commit(&Transaction::default().put(key, value)).await.map(drop)
    }

    /// Everything but dead letters, as of one revision.
    pub async fn view(&self) -> Result<View> {
        let (root, letters) = (self.layout().root(), self.layout().dead_letters(None));
        let mut view = View::default();
        let mut apply = |pair: &KeyValue| drop(view.apply(self.layout(), pair.key(), Some(pair.into())));
        let revision = self.list(root.into(), letters.clone().into(), Revision(0), &mut apply).await?;
        self.list(past(&letters), past(root), revision, &mut apply).await?;
        view.revision = revision;
        Ok(view)
    }

    pub async fn dead_letters(&self, collection: &CollectionName) -> Result<BTreeMap<RowId, DeadLetter>> {
        let start = self.layout().dead_letters(Some(collection));
        let mut letters = BTreeMap::new();
        let mut keep = |pair: &KeyValue| {
            let row = RowId::from_stored(&String::from_utf8_lossy(&pair.key()[start.len()..]));
            letters.extend(serde_json::from_slice(pair.value()).ok().map(|letter| (row, letter)));
        };
        self.list(start.clone().into(), past(&start), Revision(0), &mut keep).await?;
        Ok(letters)
    }

    pub async fn revision(&self) -> Result<Revision> {
        let path = &self.layout().path(&Key::Leader);
        let found = self.read(|mut client| async move { client.get(path.as_str(), None).await }).await?;
        Ok(Revision(found.header().map_or(0, |header| header.revision())))
    }

    /// Discards the whole cluster's history before `revision`, unless someone else already has.
    pub async fn compact(&self, revision: Revision) -> Result<()> {
        let compact = |mut client: Client| async move {
            match client.compact(revision.0, None).await {
                Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
                other => other.map(drop),
            }
        };
        self.call(REQUEST_TIMEOUT, compact).await
    }

    /// Visits a range in pages, all at one revision: `at`, or the newest if that is 0.
    async fn list(
        &self,
        mut from: Vec<u8>,
        to: Vec<u8>,
        mut at: Revision,
        visit: &mut impl FnMut(&KeyValue),
    ) -> Result<Revision> {
        loop {
            let options = &GetOptions::new().with_range(to.clone()).with_limit(KEYS_PER_PAGE).with_revision(at.0);
            let start = &from;
            let get = |client: Client| async move {
                client.kv_client().max_decoding_message_size(usize::MAX).get(start.clone(), Some(options.clone())).await
            };
            let page = self.read(get).await?;
            if at.0 == 0 {
                at = Revision(page.header().map_or(0, |header| header.revision()));
            }
            page.kvs().iter().for_each(&mut *visit);
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => from = [last.key(), &[0]].concat(),
                None => return Ok(at),
            }
        }
    }

    /// Makes a request that is safe to repeat, trying each member once.
    async fn read<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        for _ in 1..self.0.config.endpoints.len() {
            if let Ok(answer) = self.call(REQUEST_TIMEOUT, &request).await {
                return Ok(answer);
            }
        }
        self.call(REQUEST_TIMEOUT, &request).await
    }

    pub(crate) async fn write<T, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        self.call(REQUEST_TIMEOUT, request).await
    }

    /// Makes one request. After a failure the next one connects anew, which also reads rotated certificates and
    /// passwords and gets a fresh token.
    pub(crate) async fn call<T, F>(&self, timeout: Duration, request: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        // A client takes kilobytes, which would otherwise be part of every caller's future, several times over.
        let attempt = Box::pin(async {
            let (client, turn) = self.client(timeout).await?;
            Ok::<_, Fault>((self.within(timeout, turn, request(client)).await, turn))
        });
        let (answer, turn) = attempt.await?;
        if answer.is_err() {
            let mut connection = self.0.connection.lock().await;
            if connection.turn == turn {
                *connection = Connection { client: None, turn: turn + 1 };
            }
        }
        answer
    }

    async fn client(&self, timeout: Duration) -> Result<(Client, usize)> {
        let mut connection = self.0.connection.lock().await;
        let turn = connection.turn;
        if let Some(client) = &connection.client {
            return Ok((client.clone(), turn));
        }
        let endpoint = self.endpoint(turn);
        let connect = Client::connect([endpoint], Some(self.options(endpoint)?));
        let client = self.within(timeout, turn, connect).await.inspect_err(|_| connection.turn += 1)?;
        Ok((connection.client.insert(client).clone(), turn))
    }

    fn endpoint(&self, turn: usize) -> &str {
        self.0.config.endpoints[turn % self.0.config.endpoints.len()].trim()
    }

    fn options(&self, endpoint: &str) -> Result<ConnectOptions> {
        let config = &self.0.config;
        // A member that is cut off from its leader must fail us, not serve a watch that stays silent.
        let mut options = ConnectOptions::new().with_require_leader(true).with_connect_timeout(REQUEST_TIMEOUT);
        if let Some(user) = &config.username {
            let password =
                read_secret("etcd.password", config.password_env.as_deref(), config.password_file.as_deref())?;
            let unset = "`etcd.username` is set without a password; add `password_env` or `password_file`";
            let password = password.ok_or_else(|| Fault::stalled(Reason::InvalidConfig, unset))?;
            options = options.with_user(user, password.expose_secret()).with_auto_token_refresh(true);
        }
        if endpoint.starts_with("https://") || config.ca_file.is_some() || config.cert_file.is_some() {
            let mut tls = match &config.ca_file {
                Some(file) => TlsOptions::new().ca_certificate(Certificate::from_pem(read_file(file)?)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let (Some(certificate), Some(key)) = (&config.cert_file, &config.key_file) {
                tls = tls.identity(Identity::from_pem(read_file(certificate)?, read_file(key)?));
            }
            options = options.with_tls(tls);
        }
        Ok(options)
    }

    async fn within<T>(
        &self,
        timeout: Duration,
        turn: usize,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<T> {
        // What comes before an `@` would be a password.
        let endpoint = self.endpoint(turn).rsplit('@').next().unwrap_or_default();
        let why = match tokio::time::timeout(timeout, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(etcd_client::Error::GRpcStatus(status))) if is_refusal(&status) => {
                let message = format!(
                    "etcd at {endpoint} refused access: {}; check `etcd.username`, its password, and that its role \
                     may read and write {}",
                    status.message(),
                    self.layout().root()
                );
                return Err(Fault::stalled(Reason::Unauthorized, message));
            }
            Ok(Err(etcd_client::Error::GRpcStatus(status))) => match std::error::Error::source(&status) {
                Some(source) => causes(source),
                None => status.message().to_owned(),
            },
            Ok(Err(error)) => causes(&error),
            Err(_) => format!("no answer within {timeout:?}"),
        };
        Err(Fault::outage(Reason::EtcdUnavailable, format!("cannot use etcd at {endpoint}: {why}")))
    }
}

fn is_refusal(status: &tonic::Status) -> bool {
    status.code() == Code::PermissionDenied
        || ["authentication failed", "user name is empty"].iter().any(|said| status.message().contains(said))
}

/// The first key after all that start with `prefix`, which ends in a slash.
fn past(prefix: &str) -> Vec<u8> {
    format!("{}0", &prefix[..prefix.len() - 1]).into()
}
