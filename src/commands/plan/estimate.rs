//! Adds up the work that a survey found, and says how long it would take.

use std::{num::NonZeroU32, sync::Arc, time::Instant};

use anyhow::Result;
use icesync_api::{
    Reason,
    config::{EmbedderConfig, Provider},
};
use icesync_chroma::Operation;
use icesync_embed::Embedder;
use icesync_engine::Finding;
use serde::Serialize;

use crate::output::span;

/// What a single Chroma node takes to create, replace, update and delete a record of 384 dimensions.
const WRITE_SECONDS: [f64; 4] = [0.0014, 0.0055, 0.0002, 0.0005];
/// How many texts a local model is timed on.
const TIMED_TEXTS: usize = 64;

/// An embedder that a plan would use, and its settings.
type Model<'a> = Option<(&'a Embedder, &'a EmbedderConfig)>;

#[derive(Default, Serialize)]
pub struct Tally {
    /// The rows that the collection will have records of, and how many records that is.
    pub rows: u64,
    pub chunks: u64,
    pub set_aside: Vec<SetAside>,
    pub records_to_create: u64,
    pub records_to_replace: u64,
    pub records_to_update: u64,
    pub records_to_delete: u64,
    pub texts_to_embed: u64,
    pub tokens: u64,
    #[serde(skip)]
    timed: Vec<Arc<str>>,
}

/// The rows that are set aside for one reason, with the message of one of them.
#[derive(Serialize)]
pub struct SetAside {
    pub reason: Reason,
    pub rows: u64,
    pub message: String,
}

#[derive(Serialize)]
pub struct Time {
    seconds: f64,
    /// The slowest step. The steps overlap, so it sets the time.
    bound_by: Bound,
    /// A hosted model is not timed, since that would be paid for.
    pub is_model_timed: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Model,
    RateLimit,
    Chroma,
}

impl Tally {
    pub fn add(&mut self, found: &Finding, is_refused: bool, model: Model) {
        let diff = &found.diff;
        if is_refused {
            return self.put_aside(Reason::EmbedderRefused, "a service refused it; see its dead letter", 1);
        }
        if let Some(why) = &diff.set_aside {
            self.put_aside(why.reason, &why.message, diff.rows);
        }
        self.rows += u64::from(diff.wanted > 0);
        self.chunks += diff.wanted as u64;
        for change in &diff.changes {
            *match change.operation {
                Operation::Upsert if change.exists => &mut self.records_to_replace,
                Operation::Upsert => &mut self.records_to_create,
                Operation::Update => &mut self.records_to_update,
                Operation::Delete => &mut self.records_to_delete,
            } += 1;
        }
        let Some((embedder, _)) = model else { return };
        for text in diff.texts_to_embed().map(|change| &change.record.document) {
            self.texts_to_embed += 1;
            self.tokens += embedder.count_tokens(text) as u64;
            if self.timed.len() < TIMED_TEXTS {
                self.timed.push(text.clone());
            }
        }
    }

    fn put_aside(&mut self, reason: Reason, message: &str, rows: u64) {
        match self.set_aside.iter_mut().find(|known| known.reason == reason) {
            Some(known) => known.rows += rows,
            None => self.set_aside.push(SetAside { reason, rows, message: message.into() }),
        }
    }

    /// For a new collection, when the survey was of the one that its vectors are copied from.
    pub fn write_all_anew(&mut self) {
        self.records_to_create = self.chunks;
        (self.records_to_replace, self.records_to_update, self.records_to_delete) = (0, 0, 0);
    }

    pub async fn time(&self, model: Model<'_>) -> Result<Time> {
        let writes = [self.records_to_create, self.records_to_replace, self.records_to_update, self.records_to_delete];
        let writing = writes.iter().zip(WRITE_SECONDS).map(|(records, each)| *records as f64 * each).sum();
        let mut time = Time { seconds: writing, bound_by: Bound::Chroma, is_model_timed: true };
        let Some((embedder, config)) = model.filter(|_| self.texts_to_embed > 0) else { return Ok(time) };
        time.is_model_timed = config.provider == Provider::Local;
        let embedding = if time.is_model_timed { self.time_model(embedder).await? } else { 0.0 };

        let at_rate =
            |count: u64, limit: Option<NonZeroU32>| limit.map_or(0.0, |it| 60.0 * count as f64 / f64::from(it.get()));
        let requests = self.texts_to_embed.div_ceil(embedder.batch_size() as u64);
        let limited = at_rate(self.tokens, config.tokens_per_minute).max(at_rate(requests, config.requests_per_minute));
        for (seconds, bound_by) in [(embedding, Bound::Model), (limited, Bound::RateLimit)] {
            if seconds > time.seconds {
                time = Time { seconds, bound_by, ..time };
            }
        }
        Ok(time)
    }

    async fn time_model(&self, embedder: &Embedder) -> Result<f64> {
        // The first text pays for warming the model up.
        embedder.embed_query("icesync probe").await?;
        let started = Instant::now();
        for ticket in embedder.embed(&self.timed) {
            drop(ticket.wait().await?);
        }
        let seconds = started.elapsed().as_secs_f64();
        let tokens: usize = self.timed.iter().map(|text| embedder.count_tokens(text)).sum();
        Ok(seconds * self.tokens as f64 / tokens.max(1) as f64)
    }
}

impl Time {
    pub fn describe(&self) -> String {
        if self.seconds == 0.0 {
            return "none; there is nothing to do".into();
        }

        let bound = match self.bound_by {
            Bound::Model => "by the model's speed on this machine",
            Bound::RateLimit => "by the embedder's rate limits",
            Bound::Chroma => "by the usual speed of Chroma's writes",
        };
        let caveat = if self.is_model_timed { "" } else { "; longer if the hosted model is slower" };
        format!("about {}, {bound}{caveat}", span(self.seconds.ceil()))
    }
}
