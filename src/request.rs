//! Files requests for the holder of a collection's claim, and waits for what comes of them.

use anyhow::{Result, bail, ensure};
use icesync_api::{Action, CollectionName, Interval, Key, Request, State, to_json};
use icesync_store::{Transaction, View};
use serde::Serialize;

use crate::{
    Exit,
    context::{Context, is_served, spec_of},
    output::note,
    watch::{Watch, obstacle},
};

#[derive(clap::Args)]
pub struct Patience {
    /// File the request and return at once.
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long, with exit code 3. The request stays.
    #[arg(long, value_name = "DURATION", conflicts_with = "no_wait")]
    timeout: Option<Interval>,
}

/// What came of a request, in a sentence.
pub type Outcome = Result<String, String>;

#[derive(Serialize)]
struct Report<'a> {
    collection: &'a CollectionName,
    action: Action,
    result: &'static str,
    message: String,
    state: Option<State>,
}

/// Requests for one action, which are filed together.
pub struct Filing<'a> {
    context: &'a Context,
    collection: &'a CollectionName,
    action: Action,
    ids: Vec<String>,
    transaction: Transaction,
}

impl<'a> Filing<'a> {
    pub fn new(context: &'a Context, collection: &'a CollectionName, action: Action) -> Self {
        Self { context, collection, action, ids: Vec::new(), transaction: Transaction::default() }
    }

    pub fn with(mut self, request: &Request) -> Self {
        let id = uuid::Uuid::now_v7().to_string();
        self.transaction = self.transaction.put(Key::Request(self.collection.clone(), id.clone()), to_json(request));
        self.ids.push(id);
        self
    }

    /// Adds guards or writes that go with the requests.
    pub fn also(self, add: impl FnOnce(Transaction) -> Transaction) -> Self {
        Self { transaction: add(self.transaction), ..self }
    }

    /// Files the requests, waits until `judge` has an outcome, and prints that. It is told whether they are removed.
    pub async fn send(
        self,
        view: &View,
        patience: &Patience,
        judge: impl Fn(&View, bool) -> Option<Outcome>,
    ) -> Result<Exit> {
        let (store, collection) = (&self.context.store, self.collection);
        let Some(revision) = store.commit(&self.transaction).await? else {
            bail!("the spec of `{collection}` changed meanwhile; look at it, and run the command again");
        };
        if patience.no_wait {
            warn_if_unserved(view, collection);
            return self.report("filed", "the request is filed".into(), None).map(|()| Exit::Success);
        }
        let settled = |view: &View| {
            let open = view.requests.get(collection).is_some_and(|all| self.ids.iter().any(|id| all.contains_key(id)));
            Some((judge(view, !open)?, open, view.state(collection).map(|state| (**state).clone())))
        };
        let mut watch = Watch::start(store, revision, patience.timeout);
        let settled = watch.until(std::slice::from_ref(collection), settled).await;
        drop(watch);
        match settled {
            Some((Ok(message), _, state)) => self.report("done", message, state).map(|()| Exit::Success),
            Some((Err(message), open, state)) => {
                // A request that was reported as failed must not take effect later.
                for id in self.ids.iter().filter(|_| open) {
                    store.commit(&Transaction::default().delete(Key::Request(collection.clone(), id.clone()))).await?;
                }
                self.report("failed", message, state).map(|()| Exit::Failure)
            }
            None => self.report("timeout", "not done in time; the request stays".into(), None).map(|()| Exit::TimedOut),
        }
    }

    fn report(&self, result: &'static str, message: String, state: Option<State>) -> Result<()> {
        let report = Report { collection: self.collection, action: self.action, result, message, state };
        self.context.output.show(&report, |it, page| page.message(&format!("{}: {}", it.collection, it.message)))
    }
}

/// Refuses a request that the controller would drop, or hold for as long as a suspension lasts.
pub fn admit(view: &View, collection: &CollectionName, request: &Request) -> Result<()> {
    ensure!(
        !spec_of(view, collection)?.suspend,
        "`{collection}` is suspended; run `icesync resume {collection}` first"
    );
    match icesync_controller::objection(view, collection, request) {
        Some(why) => bail!("`{collection}`: {why}; see `icesync status {collection}`"),
        None => Ok(()),
    }
}

/// The state of a collection whose requests are removed, unless they were dropped rather than carried out.
pub fn carried_out<'a>(view: &'a View, collection: &CollectionName) -> Result<&'a State, String> {
    let state = view.spec(collection).and(view.state(collection)).ok_or("its spec or state was deleted meanwhile")?;
    match state.condition().filter(|_| state.is_stalled()) {
        Some(condition) => Err(format!("stalled ({}): {}", condition.reason, condition.message)),
        None => Ok(state),
    }
}

pub fn warn_if_unserved(view: &View, collection: &CollectionName) {
    if let Some(why) = obstacle(view, collection).filter(|_| !is_served(view, collection)) {
        note(&format!("note: {why}"));
    }
}
