//! Which requests a proxy interferes with, and how.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Proxy, Request};
use crate::eventually;

type Reading<T> = Box<dyn Fn(&Request) -> T + Send + Sync>;

pub(super) enum Action {
    Answer(Reading<Response>),
    HangUp,
    Before(Box<dyn Fn(Request) -> BoxFuture<'static, ()> + Send + Sync>),
    Hold,
    HoldReply,
    DropReply,
    CutReply,
    Rewrite(Box<dyn Fn(Bytes) -> Bytes + Send + Sync>),
}

/// A rule that still lacks its action.
#[must_use]
pub struct When<'a> {
    proxy: &'a Proxy,
    matches: Reading<bool>,
    skip: usize,
    times: usize,
}

impl<'a> When<'a> {
    pub(super) fn new(proxy: &'a Proxy, matches: Reading<bool>) -> Self {
        Self { proxy, matches, skip: 0, times: usize::MAX }
    }

    /// Lets this many matching requests pass first.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Takes only this many requests. The default is all, until the rule is lifted.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Answers with an error, without forwarding.
    pub fn fail(self, status: u16) -> Rule {
        self.answer(status, json!({"error": "InjectedFault", "message": "a fault that the test injected"}))
    }

    pub fn answer(self, status: u16, body: Value) -> Rule {
        let status = StatusCode::from_u16(status).expect("an HTTP status");
        self.answer_with(move |_| (status, Json(body.clone())))
    }

    /// Answers 429, with `Retry-After`.
    pub fn throttle(self, seconds: u64) -> Rule {
        self.answer_with(move |_| (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds.to_string())]))
    }

    pub fn answer_with<R: IntoResponse>(self, answer: impl Fn(&Request) -> R + Send + Sync + 'static) -> Rule {
        self.then(Action::Answer(Box::new(move |request| answer(request).into_response())))
    }

    /// Closes the connection without forwarding, like a server that is down.
    pub fn hang_up(self) -> Rule {
        self.then(Action::HangUp)
    }

    pub fn delay(self, delay: Duration) -> Rule {
        self.before(move |_| tokio::time::sleep(delay))
    }

    /// Runs a step of the test, then forwards.
    pub fn before<F>(self, step: impl Fn(Request) -> F + Send + Sync + 'static) -> Rule
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.then(Action::Before(Box::new(move |request| step(request).boxed())))
    }

    /// Forwards only once the rule is lifted, even if the sender is gone by then: a write that lands late.
    pub fn hold(self) -> Rule {
        self.then(Action::Hold)
    }

    /// Forwards at once, and passes the reply on once the rule is lifted.
    pub fn hold_reply(self) -> Rule {
        self.then(Action::HoldReply)
    }

    /// Forwards, then closes the connection: a write whose outcome the sender cannot know.
    pub fn drop_reply(self) -> Rule {
        self.then(Action::DropReply)
    }

    /// Closes the connection half-way through the reply's body.
    pub fn cut_reply(self) -> Rule {
        self.then(Action::CutReply)
    }

    /// Edits the server's JSON reply.
    pub fn rewrite(self, edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Rule {
        self.rewrite_bytes(move |body| {
            let mut reply = serde_json::from_slice(&body).unwrap_or_default();
            edit(&mut reply);
            reply.to_string().into()
        })
    }

    pub fn rewrite_bytes(self, edit: impl Fn(Bytes) -> Bytes + Send + Sync + 'static) -> Rule {
        self.then(Action::Rewrite(Box::new(edit)))
    }

    fn then(self, action: Action) -> Rule {
        let (matched, held, ended) = Default::default();
        let (matches, turns) = (self.matches, self.skip..self.skip.saturating_add(self.times));
        let rule = Rule(Arc::new(Inner { matches, turns, action, matched, held, ended, lifted: Default::default() }));
        self.proxy.shared.rules.lock().unwrap().push(rule.clone());
        rule
    }
}

/// A rule in force. Dropping this handle does not lift it.
#[derive(Clone)]
pub struct Rule(Arc<Inner>);

struct Inner {
    matches: Reading<bool>,
    /// Which of the matching requests, counted from 0, it takes.
    turns: std::ops::Range<usize>,
    action: Action,
    matched: AtomicUsize,
    held: AtomicUsize,
    ended: AtomicUsize,
    lifted: watch::Sender<bool>,
}

impl Rule {
    /// How many requests it has taken.
    pub fn hits(&self) -> usize {
        self.0.matched.load(SeqCst).min(self.0.turns.end).saturating_sub(self.0.turns.start)
    }

    /// Waits until a request is being held, or has been dealt with.
    pub async fn hit(&self) {
        let reached = || async { self.0.held.load(SeqCst) + self.0.ended.load(SeqCst) > 0 };
        eventually("a request to meet the proxy's rule", reached).await
    }

    /// Takes no more requests, and lets go of those that it holds.
    pub fn lift(&self) {
        self.0.lifted.send_replace(true);
    }

    /// Lifts the rule, and waits until the server has answered what it held.
    pub async fn release(&self) {
        self.lift();
        eventually("held requests to be answered", || async { self.0.ended.load(SeqCst) == self.hits() }).await
    }

    pub(super) fn takes(&self, request: &Request) -> bool {
        let rule = &self.0;
        !*rule.lifted.borrow() && (rule.matches)(request) && rule.turns.contains(&rule.matched.fetch_add(1, SeqCst))
    }

    pub(super) fn action(&self) -> &Action {
        &self.0.action
    }

    pub(super) fn visit(&self) -> Visit<'_> {
        Visit(&self.0)
    }
}

/// One request's time under a rule, which ends when this is dropped.
pub(super) struct Visit<'a>(&'a Inner);

impl Visit<'_> {
    pub(super) async fn stay_until_lifted(&self) {
        self.0.held.fetch_add(1, SeqCst);
        self.0.lifted.subscribe().wait_for(|lifted| *lifted).await.expect("the rule holds the sender");
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, SeqCst);
    }
}
