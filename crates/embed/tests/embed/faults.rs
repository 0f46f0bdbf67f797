//! The hosted embedder, against a server that misbehaves.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use futures::future::join_all;
use icesync_api::{Fault, Reason};
use icesync_embed::Embedder;
use serde_json::{Value, json};

use crate::{
    server::{Request, Server, expected, texts, vector},
    vectors, wait,
};

type Rule = fn(&Request) -> Response;

const POISON: &str = "secret 5";

const BAD_ANSWERS: [Rule; 10] = [
    |request| request.answer_but(|data| drop(data.pop())),
    |request| request.answer_but(|data| data.push(data[0].clone())),
    |request| request.answer_but(|data| data[0]["index"] = json!(1)),
    |request| spoil_first(request, json!([0, 0, 0])),
    |request| spoil_first(request, json!([1, 2])),
    |request| spoil_first(request, json!([1, null, 2])),
    |request| spoil_first(request, json!([1, 1e60, 2])),
    // Three NaNs.
    |request| spoil_first(request, json!("AADAfwAAwH8AAMB/")),
    |_| r#"{"data": [{"index": 0, "embedding": [NaN, 1, 2]}]}"#.into_response(),
    |request| format!("<html>{:?}</html>", request.texts).into_response(),
];

fn spoil_first(request: &Request, embedding: Value) -> Response {
    request.answer_but(|data| data[0]["embedding"] = embedding)
}

/// The fault that every one of many texts ends in.
async fn fault_of(embedder: &Embedder) -> Fault {
    let mut faults: Vec<_> = wait(&embedder.embed(&texts(500))).await.into_iter().map(Result::unwrap_err).collect();
    faults.dedup();
    assert!(faults.len() == 1 && !faults[0].to_string().contains("secret"), "{faults:?}");
    faults.remove(0)
}

#[tokio::test]
async fn a_bad_answer_is_asked_for_again() {
    join_all(BAD_ANSWERS.map(async |bad| {
        let server = Server::start(move |it| if it.number == 0 { bad(it) } else { it.answer() }).await;
        assert_eq!(vectors(&server.embedder(json!({})).await, &texts(8)).await, expected(&texts(8)));
        assert_eq!(server.sizes(), [8, 8]);
    }))
    .await;
}

#[tokio::test]
async fn bad_answers_to_everything_give_no_vector_and_blame_no_text() {
    join_all(BAD_ANSWERS.map(async |bad| {
        let embedder = Server::start(bad).await.embedder(json!({"dimensions": 3})).await;
        assert!(matches!(fault_of(&embedder).await, Fault::Failed { .. }));
    }))
    .await;
}

#[tokio::test]
async fn vectors_must_keep_the_length_that_they_had() {
    let short: Rule = |it| it.answer_but(|data| data.iter_mut().for_each(|entry| entry["embedding"] = json!([1, 2])));
    let server = Server::start(move |it| if it.number == 0 { it.answer() } else { short(it) }).await;
    let embedder = server.embedder(json!({})).await;
    embedder.embed_query("a").await.unwrap();
    assert!(fault_of(&embedder).await.to_string().contains("2 dimensions, not 3"));

    let restarted = server.embedder(json!({})).await;
    restarted.expect_dimension(3);
    assert!(fault_of(&restarted).await.to_string().contains("2 dimensions, not 3"));
}

#[tokio::test]
async fn one_bad_text_is_refused_and_its_batch_mates_succeed() {
    let rules: [Rule; 5] =
        [|it| it.refuse(400), |it| it.refuse(403), |it| it.refuse(413), |it| it.refuse(500), BAD_ANSWERS[7]];
    join_all(rules.map(async |bad| {
        let server = Server::start(move |it| if it.has(POISON) { bad(it) } else { it.answer() }).await;
        let embedder = server.embedder(json!({})).await;
        for (text, outcome) in texts(64).iter().zip(wait(&embedder.embed(&texts(64))).await) {
            match outcome.unwrap() {
                Ok(got) => assert!(&**text != POISON && *got == vector(text)),
                Err(refusal) => assert!(&**text == POISON && !refusal.message.contains("secret")),
            }
        }
        vectors(&embedder, &texts(128)[64..]).await;
        assert_eq!(server.sizes().last(), Some(&64), "a bad text says nothing about the size of batches");
        assert!(embedder.embed(&[POISON.into()])[0].wait().await.unwrap().is_err(), "with no batch mates too");
    }))
    .await;
}

#[tokio::test]
async fn a_server_that_takes_nothing_is_a_fault_after_few_requests() {
    let stalled = |reason| (reason, true);
    let outage = (Reason::EmbedderUnavailable, false);
    let cases = [
        (400, stalled(Reason::EmbedderRefused)),
        (402, stalled(Reason::EmbedderRefused)),
        (413, stalled(Reason::EmbedderRefused)),
        (401, stalled(Reason::Unauthorized)),
        (403, stalled(Reason::Unauthorized)),
        (404, stalled(Reason::InvalidConfig)),
        (500, outage),
        (502, outage),
        (503, outage),
    ];
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "secret-key").unwrap();
    join_all(cases.map(async |(status, (reason, is_stalled))| {
        let server = Server::start(move |request| request.refuse(status)).await;
        let fault = fault_of(&server.embedder(json!({"concurrency": 1, "api_key_file": key.path()})).await).await;
        assert_eq!(fault.reason(), reason, "{fault}");
        assert!(if is_stalled {
            matches!(fault, Fault::Stalled { .. })
        } else {
            matches!(fault, Fault::Outage { .. })
        });
        assert!(server.sizes().len() <= 4, "{status}: {:?}", server.sizes());
    }))
    .await;
}

#[tokio::test]
async fn a_server_that_is_silent_or_gone_is_an_outage() {
    let server = Server::held(Request::answer).await;
    let silent = fault_of(&server.embedder(json!({"timeout": "200ms"})).await).await;
    assert!(matches!(silent, Fault::Outage { .. }) && silent.to_string().contains("in time"));

    // Bound but not listening, so that nobody else can get the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://user:secret@{}/v1?key=secret", socket.local_addr().unwrap());
    assert!(matches!(fault_of(&server.embedder(json!({"url": url})).await).await, Fault::Outage { .. }));
}

#[tokio::test]
async fn an_outage_at_any_step_of_the_search_for_a_bad_text_blames_no_other() {
    for status in [400, 500] {
        let outages = (0..20).flat_map(|start| [1, 2, 3, 5, usize::MAX - start].map(|length| start..start + length));
        join_all(outages.map(async |outage| {
            let is_down = outage.clone();
            let fails = move |it: &Request| it.has(POISON) || is_down.contains(&it.number);
            let server = Server::start(move |it| if fails(it) { it.refuse(status) } else { it.answer() }).await;
            let outcomes = wait(&server.embedder(json!({})).await.embed(&texts(8))).await;
            for (text, outcome) in texts(8).iter().zip(outcomes) {
                assert!(&**text == POISON || !matches!(outcome, Ok(Err(_))), "{status} during {outage:?}: {text}");
            }
        }))
        .await;
    }
}

#[tokio::test]
async fn a_server_that_fails_every_other_request_blames_no_text() {
    for status in [400, 500] {
        let server = Server::start(move |it| if it.number % 2 == 0 { it.refuse(status) } else { it.answer() }).await;
        let embedder = server.embedder(json!({"concurrency": 1, "batch_size": 1})).await;
        assert_eq!(vectors(&embedder, &texts(4)).await, expected(&texts(4)));
    }
}

#[tokio::test]
async fn a_text_whose_ticket_ended_in_a_fault_is_tried_anew() {
    let server = Server::start(|it| if it.number == 0 { it.refuse(401) } else { it.answer() }).await;
    let embedder = server.embedder(json!({})).await;
    let first = embedder.embed(&texts(1));
    assert!(first[0].wait().await.is_err() && first[0].take_cost().is_none());
    assert_eq!(vectors(&embedder, &texts(1)).await, expected(&texts(1)));
}

#[tokio::test]
async fn a_batch_that_is_too_large_is_halved_and_the_size_remembered() {
    join_all([400, 413, 500].map(async |status| {
        let server = Server::start(move |it| if it.texts.len() > 10 { it.refuse(status) } else { it.answer() }).await;
        let embedder = server.embedder(json!({})).await;
        assert_eq!(vectors(&embedder, &texts(64)).await, expected(&texts(64)));
        let before = server.sizes().len();
        vectors(&embedder, &texts(64)).await;
        assert_eq!(server.sizes()[before..], [8; 8]);
    }))
    .await;
}

fn throttle(retry_after: &str) -> Response {
    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", retry_after)]).into_response()
}

#[tokio::test]
async fn a_short_retry_after_is_waited_out_in_the_queue() {
    let server = Server::start(|it| if it.number == 0 { throttle("1") } else { it.answer() }).await;
    assert_eq!(vectors(&server.embedder(json!({})).await, &texts(3)).await, expected(&texts(3)));
    let requests = server.requests();
    assert!(requests.len() == 2 && requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_long_retry_after_is_reported_and_holds_back_later_calls() {
    let in_half_an_hour = jiff::Timestamp::now() + Duration::from_secs(1800);
    for header in ["1800".into(), in_half_an_hour.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()] {
        let server = Server::start(move |_| throttle(&header)).await;
        let embedder = server.embedder(json!({})).await;
        for _ in 0..2 {
            let fault = embedder.embed_query("a").await.unwrap_err();
            assert!(matches!(fault, Fault::Throttled { after, .. } if (1500..=1800).contains(&after.as_secs())));
        }
        assert_eq!(server.sizes(), [1]);
    }
}

#[tokio::test]
async fn an_empty_account_stalls_instead_of_throttling_for_ever() {
    let body = r#"{"error": {"code": "insufficient_quota"}}"#;
    let server = Server::start(move |_| (StatusCode::TOO_MANY_REQUESTS, body).into_response()).await;
    assert!(fault_of(&server.embedder(json!({})).await).await.to_string().contains("out of credit"));
}

#[tokio::test]
async fn a_server_that_does_not_know_base64_is_asked_for_floats() {
    let refusals = AtomicUsize::new(0);
    let server = Server::start(move |request| match request.body.get("encoding_format") {
        Some(_) if refusals.fetch_add(1, Relaxed) == 0 => {
            (StatusCode::BAD_REQUEST, "unknown field `encoding_format`").into_response()
        }
        Some(_) => request.refuse(401),
        None => request.answer(),
    })
    .await;
    let embedder = server.embedder(json!({"concurrency": 1})).await;
    assert_eq!(vectors(&embedder, &texts(100)).await, expected(&texts(100)));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start(Request::answer).await;
    let url = format!("http://{}/v1/embeddings", elsewhere.address);
    let server = Server::start(move |_| Redirect::temporary(&url).into_response()).await;
    assert_eq!(fault_of(&server.embedder(json!({})).await).await.reason(), Reason::InvalidConfig);
    assert!(elsewhere.requests().is_empty());
}
