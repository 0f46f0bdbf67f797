//! Getting a batch through, and telling a bad text from a bad server.
//!
//! A refused text loses its records, so the blame must be sure: a broken server must never empty a collection.

use std::time::Duration;

use icesync_api::{Fault, Reason, Result};
use reqwest::StatusCode;
use tokio::time::sleep;

use super::{Hosted, answer::Answer, client::Trouble};
use crate::{queue::Backend, ticket::Item, tokens::estimate};

/// The waits between tries. They only bridge a hiccup: the caller sits out an outage.
const RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

/// Input that any working server takes.
const PROBE: &str = "icesync probe";

/// Why the server gave no vectors, where the input may be the cause.
enum Rejection {
    Status(StatusCode),
    Garbled(String),
}

impl Rejection {
    /// Whether the server decided against the input, rather than tripped over something.
    fn is_deliberate(&self) -> bool {
        matches!(self, Self::Status(status) if status.is_client_error())
    }
}

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(status) => status.fmt(f),
            Self::Garbled(what) => what.fmt(f),
        }
    }
}

/// The course of one batch. Its requests go one after another, in the batch's one slot.
pub struct Triage<'a> {
    hosted: &'a Hosted,
    /// The queue has taken the first request's turn.
    has_turn: bool,
    /// Whether the server has taken a probe since it first rejected this batch.
    is_searching: bool,
}

impl<'a> Triage<'a> {
    pub fn new(hosted: &'a Hosted) -> Self {
        Self { hosted, has_turn: true, is_searching: false }
    }

    /// Gives each wanted item a vector or a refusal, and says whether all got a vector.
    pub async fn settle(&mut self, mut items: Vec<&Item>) -> Result<bool> {
        if items.len() > self.hosted.limits().texts {
            return self.settle_halves(items).await;
        }
        let mut retries = RETRIES.iter();
        let rejection = loop {
            let Some(rejection) = self.try_items(&mut items).await? else { return Ok(true) };
            match retries.next().filter(|_| !rejection.is_deliberate() && !self.is_searching) {
                Some(wait) => sleep(*wait).await,
                None => break rejection,
            }
        };
        if let [item] = items[..] {
            return self.judge(item, rejection).await;
        }
        if !std::mem::replace(&mut self.is_searching, true) {
            self.probe().await?;
        }
        let count = items.len();
        let all_passed = self.settle_halves(items).await?;
        // With no text to blame, it was the size. Servers say that in too many ways to go by the answer.
        if all_passed {
            self.hosted.halve(count);
        }
        Ok(all_passed)
    }

    async fn settle_halves(&mut self, mut items: Vec<&Item>) -> Result<bool> {
        let rest = items.split_off(items.len().div_ceil(2));
        Ok(Box::pin(self.settle(items)).await? & Box::pin(self.settle(rest)).await?)
    }

    /// A text is refused only if it fails again between probes that all pass, so an outage that begins or ends
    /// meanwhile blames nothing. It has to fail twice in a row, since one of two servers behind an address may be
    /// broken, and more often where the failure may be chance.
    async fn judge(&mut self, item: &Item, mut rejection: Rejection) -> Result<bool> {
        let rounds = if rejection.is_deliberate() { 1 } else { 3 };
        self.probe().await?;
        for _ in 0..rounds {
            for _ in 0..2 {
                match self.try_items(&mut vec![item]).await? {
                    Some(again) => rejection = again,
                    // It passed alone, so size does not explain why its batch failed.
                    None => return Ok(false),
                }
            }
            self.probe().await?;
        }
        let hint =
            if rejection.is_deliberate() { "; if it is too long, lower the embedder's `max_tokens`" } else { "" };
        item.refuse(format!("the embedding server takes other texts, but answers this one with {rejection}{hint}"));
        Ok(false)
    }

    async fn probe(&mut self) -> Result<()> {
        let Err(rejection) = self.send(|| vec![PROBE]).await? else { return Ok(()) };
        let seen = format!("{} answers even a short test text with {rejection}", self.hosted.client);
        Err(match rejection {
            Rejection::Status(StatusCode::FORBIDDEN) => {
                Fault::stalled(Reason::Unauthorized, format!("{seen}; check that the key may use this model"))
            }
            Rejection::Status(status) if status.is_client_error() => Fault::stalled(
                Reason::EmbedderRefused,
                format!("{seen}; check `model`, `dimensions` and the server's log"),
            ),
            Rejection::Status(_) => Fault::outage(Reason::EmbedderUnavailable, seen),
            Rejection::Garbled(_) => Fault::failed(
                Reason::EmbedderUnavailable,
                format!("{seen}; check `url`, and that the server still runs the same model"),
            ),
        })
    }

    /// Sends the items that are still wanted, and settles them if the server takes them.
    async fn try_items(&mut self, items: &mut Vec<&Item>) -> Result<Option<Rejection>> {
        let wanted = || {
            items.retain(|item| item.is_wanted());
            items.iter().map(|item| &*item.input).collect()
        };
        let answer = match self.send(wanted).await? {
            Ok(answer) => answer,
            Err(rejection) => return Ok(Some(rejection)),
        };
        let weight = |item: &Item| item.tokens.max(1) as u64;
        let mut weights: u64 = items.iter().map(|item| weight(item)).sum();
        // A text cannot have many more tokens than bytes, and a wild count must not stop the queue.
        let most = items.iter().map(|item| 2 * item.input.len() as u64 + 1024).sum();
        let mut tokens = answer.tokens.map_or(weights, |tokens| tokens.min(most));
        self.hosted.pace.charge(tokens.saturating_sub(weights) as usize);
        // The server counts the whole request. Its count is shared out so that the shares add up to it.
        for (item, vector) in items.iter().zip(answer.vectors) {
            let share = tokens * weight(item) / weights;
            (tokens, weights) = (tokens - share, weights - weight(item));
            item.succeed(vector, share);
        }
        Ok(None)
    }

    /// One exchange with the server, through throttling and hiccups. `inputs` is asked again after each wait.
    async fn send<'t>(&mut self, mut inputs: impl FnMut() -> Vec<&'t str>) -> Result<Result<Answer, Rejection>> {
        let Hosted { client, pace, .. } = self.hosted;
        let mut retries = RETRIES.iter();
        loop {
            let turn = if std::mem::take(&mut self.has_turn) { None } else { Some(pace.turn().await?) };
            let inputs = inputs();
            if inputs.is_empty() {
                return Ok(Ok(Answer { vectors: Vec::new(), tokens: None }));
            }
            if let Some(turn) = turn {
                turn.spend(inputs.iter().map(|input| estimate(input)).sum());
            }
            let successes = client.successes();
            let (why, may_retry) = match client.post(&inputs).await {
                Ok(answer) => {
                    pace.served();
                    return Ok(Ok(answer));
                }
                Err(Trouble::Rejected(status)) => return Ok(Err(Rejection::Status(status))),
                Err(Trouble::Garbled(what)) => return Ok(Err(Rejection::Garbled(what))),
                Err(Trouble::Fatal(fault)) => return Err(fault),
                Err(Trouble::NeedsFloats) => continue,
                Err(Trouble::Throttled(pause)) => {
                    pace.pause(pause);
                    continue;
                }
                Err(Trouble::Unreachable(why)) => (format!("is not available: {why}"), true),
                Err(Trouble::TimedOut) => {
                    // A server that answered others meanwhile is not down, but has more than it can do in time.
                    let is_busy = client.successes() > successes;
                    if is_busy && inputs.len() > 1 {
                        self.hosted.halve(inputs.len());
                    }
                    let why = "did not answer in time; if it is only slow, raise `timeout` or lower `batch_size`";
                    (why.into(), is_busy)
                }
            };
            match retries.next().filter(|_| may_retry) {
                Some(wait) => sleep(*wait).await,
                None => return Err(Fault::outage(Reason::EmbedderUnavailable, format!("{client} {why}"))),
            }
        }
    }
}
