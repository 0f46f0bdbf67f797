//! The status page: the overview as one HTML document that needs nothing else.

use std::sync::{Arc, LazyLock};

use axum::{
    extract::{Query, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use jiff::Timestamp;
use minijinja::{Environment, HtmlEscape, Value, value::Serde};
use serde::{Deserialize, Serialize};

use crate::{CollectionSummary, Health, Overview, lookout, replica::Replica};

/// The most urgent come first, so the rest are seldom wanted, and a browser is slow to lay out thousands of rows.
const SHOWN: usize = 100;

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    // The name's ending turns escaping on.
    templates.add_template("page.html", include_str!("page.html")).expect("the template is valid");
    templates.add_global("style", Value::from_safe_string(include_str!("page.css").into()));
    templates.add_global("script", Value::from_safe_string(include_str!("page.js").into()));
    templates.add_filter("span", span);
    templates.add_filter("since", |then: &str, now: &str| between(then, now).map(span));
    templates.add_filter("prose", prose);
    templates.add_filter("figure", figure);
    templates.add_filter("percent", |ratio: f64| (ratio * 100.0) as u8);
    templates
});

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// Part of a name, a table or a health.
    q: String,
    all: Option<String>,
}

#[derive(Serialize)]
struct Page<'a> {
    #[serde(flatten)]
    overview: Overview,
    totals: Totals,
    /// The collections that the search finds, shown or not.
    found: usize,
    search: Search,
    node: &'a str,
    is_current: bool,
    nonce: &'a str,
}

/// Over all collections, whatever is searched for.
#[derive(Serialize)]
struct Totals {
    collections: usize,
    healths: Vec<(Health, usize)>,
    oldest_seconds: Option<f64>,
    rows_set_aside: u64,
}

pub(crate) async fn show(State(replica): State<Arc<Replica>>, Query(search): Query<Search>) -> Response {
    lookout::refresh_for_page(replica.clone()).await;
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; form-action 'self'; base-uri 'none'"
    );
    // Rendering every row takes long enough to delay the renewal of a lease.
    match tokio::task::spawn_blocking(move || render(&replica, search, &nonce)).await {
        Ok(html) => {
            let headers = [(header::CONTENT_SECURITY_POLICY, policy), (header::CACHE_CONTROL, "no-store".into())];
            (headers, Html(html)).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn render(replica: &Replica, search: Search, nonce: &str) -> String {
    let (mut overview, is_current) = {
        let view = replica.mirror.view();
        (Overview::new(&view, &replica.lookout.seen(), Timestamp::now()), view.is_current)
    };
    let (totals, wanted) = (Totals::new(&overview.collections), search.q.trim().to_lowercase());
    let has_it = |text: &str| text.to_lowercase().contains(&wanted);
    overview.collections.retain(|it| has_it(it.name.as_str()) || has_it(&it.table) || has_it(&it.health.to_string()));
    let found = overview.collections.len();
    if search.all.is_none() {
        overview.collections.truncate(SHOWN);
    }
    let page = Page { overview, totals, found, search, node: &replica.node, is_current, nonce };
    TEMPLATES.get_template("page.html").and_then(|it| it.render(Serde(&page))).expect("the template fits the overview")
}

impl Totals {
    /// `collections` are in the overview's order.
    fn new(collections: &[CollectionSummary]) -> Self {
        let active = collections.iter().filter(|it| !it.suspended);
        Self {
            collections: collections.len(),
            healths: collections.chunk_by(|a, b| a.health == b.health).map(|run| (run[0].health, run.len())).collect(),
            oldest_seconds: active.filter_map(|it| it.lag.as_ref()?.age_seconds).reduce(f64::max),
            rows_set_aside: collections.iter().map(|it| it.rows_set_aside).sum(),
        }
    }
}

fn between(then: &str, now: &str) -> Option<f64> {
    Some(now.parse::<Timestamp>().ok()?.duration_since(then.parse().ok()?).as_secs_f64())
}

/// A duration in its largest unit and the next.
fn span(seconds: f64) -> String {
    match seconds as u64 {
        0 if seconds > 0.0 => format!("{} ms", (seconds * 1000.0) as u64),
        whole @ ..60 => format!("{whole} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{} h {} min", whole / 3600, whole / 60 % 60),
        whole => format!("{} d {} h", whole / 86_400, whole / 3600 % 24),
    }
}

/// A message as HTML, with what it puts in backticks as code.
fn prose(message: &str) -> Value {
    let part = |(index, text)| match index % 2 {
        0 => HtmlEscape(text).to_string(),
        _ => format!("<code>{}</code>", HtmlEscape(text)),
    };
    Value::from_safe_string(message.split('`').enumerate().map(part).collect())
}

fn figure(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", figure(number / 1000), number % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_numbers_read_at_a_glance() {
        assert_eq!(
            [-3.0, 0.25, 59.9, 61.0, 7260.0, 90_000.0].map(span),
            ["0 s", "250 ms", "59 s", "1 min 1 s", "2 h 1 min", "1 d 1 h"]
        );
        assert_eq!([0, 999, 1000, 12_003_045].map(figure), ["0", "999", "1,000", "12,003,045"]);
    }
}
