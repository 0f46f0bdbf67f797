//! Where log lines go, and what they look like.
//!
//! The fields of the enclosing spans stand beside a line's own, so that one filter on `job` or `collection` finds
//! every line about it. The stock formats nest them, and repeat a field each time it is set.

use std::{
    fmt::Debug,
    io::{IsTerminal, Write, stderr},
};

use icesync_api::config::LogFormat;
use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{EnvFilter, Layer, layer::Context, prelude::*, registry::LookupSpan};

/// The fields that begin each line.
const HEAD: [&str; 3] = ["timestamp", "level", "message"];

pub fn start(format: LogFormat) {
    // Libraries stay off unless asked for: their lines can hold addresses with credentials.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "icesync=info".into());
    let as_json = format == LogFormat::Json || (format == LogFormat::Auto && !stderr().is_terminal());
    tracing_subscriber::registry().with(filter).with(Lines { as_json }).init();
    if as_json {
        std::panic::set_hook(Box::new(|panic| tracing::error!(error = %panic, "panicked")));
    }
}

struct Lines {
    as_json: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let head = [format!("{:.3}", Timestamp::now()), event.metadata().level().to_string(), String::new()];
        let mut line = Fields(HEAD.into_iter().map(String::from).zip(head.map(Value::from)).collect());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            line.0.extend(span.extensions().get::<Fields>().into_iter().flat_map(|fields| fields.0.clone()));
        }
        event.record(&mut line);
        let line = if self.as_json { Value::Object(line.0).to_string() } else { line.text() };
        // A closed pipe is no reason to stop syncing.
        drop(stderr().write_all((line + "\n").as_bytes()));
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }

    /// Values are quoted as in JSON, so that none can break the line or steer a terminal.
    fn text(&self) -> String {
        let [timestamp, level, message] = HEAD.map(|name| self.0[name].as_str().unwrap_or_default());
        let rest = self.0.iter().skip(HEAD.len()).map(|(name, value)| format!(" {name}={value}"));
        format!("{timestamp} {level:>5} {message}{}", rest.collect::<String>())
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field, format!("{value:?}"));
    }

    /// An empty text unsets a span's field, as when a worker has finished its jobs and goes on to other work.
    fn record_str(&mut self, field: &Field, value: &str) {
        if value.is_empty() && !HEAD.contains(&field.name()) {
            self.0.shift_remove(field.name());
        } else {
            self.set(field, value);
        }
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }
}
