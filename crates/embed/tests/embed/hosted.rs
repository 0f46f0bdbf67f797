//! The queue and the hosted embedder, against a server that works.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use icesync_api::Reason;
use serde_json::json;
use tokio_rustls::{TlsAcceptor, rustls};

use crate::{
    load,
    server::{Request, Server, expected, texts, vector},
    vectors, wait,
};

#[tokio::test]
async fn vectors_follow_their_index_as_floats_or_base64() {
    let server = Server::start(|request| {
        request.answer_but(|data| {
            for (entry, text) in data.iter_mut().zip(&request.texts).step_by(2) {
                let bytes: Vec<_> = vector(text).iter().flat_map(|x| x.to_le_bytes()).collect();
                entry["embedding"] = BASE64_STANDARD.encode(bytes).into();
            }
            data.reverse();
        })
    })
    .await;
    assert_eq!(vectors(&server.embedder(json!({})).await, &texts(300)).await, expected(&texts(300)));
    assert_eq!(server.sizes().len(), 5);
}

#[tokio::test]
async fn sixteen_requests_are_under_way_at_once() {
    let server = Server::held(Request::answer).await;
    let tickets = server.embedder(json!({})).await.embed(&texts(3000));
    server.has_seen(16).await;
    assert_eq!(server.sizes(), [64; 16]);
    server.release();
    assert!(wait(&tickets).await.iter().all(|outcome| matches!(outcome, Ok(Ok(_)))));
}

#[tokio::test]
async fn a_small_call_overtakes_a_backfill_and_dropped_tickets_are_not_sent() {
    let server = Server::held(Request::answer).await;
    let embedder = server.embedder(json!({"concurrency": 1})).await;
    let all = texts(3310);
    let backfill: Vec<_> = all[..3000].chunks(300).flat_map(|call| embedder.embed(call)).collect();
    server.has_seen(1).await;
    drop(embedder.embed(&all[3000..3300]));
    let small = embedder.embed(&all[3300..]);
    server.release();
    tokio::join!(wait(&small), wait(&backfill));

    assert!(all[3300..].iter().all(|text| server.requests()[..3].iter().any(|request| request.has(text))));
    assert_eq!(server.sizes().iter().sum::<usize>(), 3010);
}

#[tokio::test]
async fn identical_texts_are_embedded_and_paid_for_once_while_a_ticket_lives() {
    let server = Server::start(Request::answer).await;
    let embedder = server.embedder(json!({})).await;
    let twice = [texts(5), texts(5)].concat();
    let mut tickets = embedder.embed(&twice);
    wait(&tickets).await;
    tickets.extend(embedder.embed(&twice));
    wait(&tickets).await;
    assert_eq!(server.sizes(), [5]);
    assert_eq!(tickets.iter().filter_map(|ticket| ticket.take_cost()).collect::<Vec<_>>(), [7; 5]);

    drop(tickets);
    vectors(&embedder, &twice).await;
    assert_eq!(server.sizes(), [5, 5]);
}

#[tokio::test]
async fn batches_keep_to_count_tokens_and_bytes() {
    let texts: Vec<Arc<str>> = (0..12).map(|n| format!("{n:040}").into()).collect();
    for (settings, sizes) in [
        (json!({"batch_size": 6}), vec![6; 2]),
        (json!({"batch_tokens": 45}), vec![4; 3]),
        (json!({"batch_bytes": 120}), vec![3; 4]),
        (json!({"batch_bytes": 1}), vec![1; 12]),
    ] {
        let server = Server::start(Request::answer).await;
        assert_eq!(vectors(&server.embedder(settings).await, &texts).await, expected(&texts));
        assert_eq!(server.sizes(), sizes);
    }
}

#[tokio::test]
async fn requests_and_tokens_keep_to_their_rates() {
    // The server counts 7 tokens a text, more than the estimate.
    for mut settings in [json!({"requests_per_minute": 600}), json!({"tokens_per_minute": 7 * 600})] {
        (settings["batch_size"], settings["concurrency"]) = (json!(1), json!(1));
        let server = Server::start(Request::answer).await;
        let embedder = server.embedder(settings).await;
        let start = Instant::now();
        vectors(&embedder, &texts(6)).await;
        assert!(server.requests()[5].at - start >= Duration::from_millis(499));
    }
}

#[tokio::test]
async fn the_request_has_the_prefixes_the_dimensions_and_the_key_of_the_moment() {
    let server = Server::start(Request::answer).await;
    let key = tempfile::NamedTempFile::new().unwrap();
    let settings = json!({"model": "intfloat/e5-small-v2", "dimensions": 3, "api_key_file": key.path()});
    let embedder = server.embedder(settings).await;
    assert!(server.requests().is_empty());
    std::fs::write(&key, "one\n").unwrap();
    vectors(&embedder, &["a".into()]).await;
    std::fs::write(&key, "two\n").unwrap();
    embedder.embed_query("a").await.unwrap();

    let requests = server.requests();
    assert_eq!(
        requests[0].body,
        json!({"model": "intfloat/e5-small-v2", "input": ["passage: a"], "encoding_format": "base64", "dimensions": 3})
    );
    assert_eq!(requests[1].texts, ["query: a"]);
    assert_eq!([0, 1].map(|n| requests[n].authorization.clone().unwrap()), ["Bearer one", "Bearer two"]);
    assert_eq!(embedder.identity(), r#"openai:intfloat/e5-small-v2 3d document="passage: " query="query: ""#);
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named() {
    let server = Server::start(Request::answer).await;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![issued.cert.der().clone()], key.into()).unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut outer) = tls.accept(socket).await {
                let mut inner = tokio::net::TcpStream::connect(server.address).await.unwrap();
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await.ok();
            }
        }
    });
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca, issued.cert.pem()).unwrap();

    let fault = server.embedder(json!({"url": url})).await.embed_query("a").await.unwrap_err();
    assert!(fault.reason() == Reason::InvalidConfig && fault.to_string().contains("ca_file"), "{fault}");
    server.embedder(json!({"url": url, "ca_file": ca.path()})).await.embed_query("a").await.unwrap();
}

#[tokio::test]
async fn without_a_tokenizer_the_window_is_kept_in_bytes() {
    let server = Server::start(Request::answer).await;
    let window = async |settings| {
        let embedder = server.embedder(settings).await;
        (embedder.window(), embedder.max_bytes())
    };
    assert_eq!(window(json!({"model": "text-embedding-3-small"})).await, (8187, Some(8187)));
    assert_eq!(window(json!({})).await, (508, Some(508)));
    assert_eq!(window(json!({"max_tokens": 100, "document_prefix": "doc: "})).await, (91, Some(91)));
    assert_eq!(window(json!({"tokenizer": "sentence-transformers/all-MiniLM-L6-v2"})).await, (254, None));
}

#[tokio::test]
async fn chromas_clients_get_a_function_only_if_it_gives_the_right_vector_and_holds_no_secret() {
    let function = async |extra: serde_json::Value| {
        let mut settings = json!({"provider": "openai", "model": "m", "url": "http://127.0.0.1:1/v1/embeddings"});
        settings.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        load(settings).await.unwrap().embedding_function()
    };
    assert_eq!(
        function(json!({"model": "text-embedding-3-small", "dimensions": 256, "api_key_env": "PATH"})).await,
        json!({"type": "known", "name": "openai", "config": {
            "model_name": "text-embedding-3-small", "api_base": "http://127.0.0.1:1/v1",
            "api_key_env_var": "PATH", "dimensions": 256
        }})
    );
    assert!(!function(json!({"api_key_env": "hunter2"})).await.to_string().contains("hunter2"));
    for extra in [
        json!({"query_prefix": "query: "}),
        json!({"dimensions": 256}),
        json!({"url": "http://user:hunter2@127.0.0.1:1/v1"}),
        json!({"url": "http://127.0.0.1:1/v1?key=hunter2"}),
    ] {
        let function = function(extra).await;
        assert!(function["name"] == "icesync_pass_query_embeddings" && !function.to_string().contains("hunter2"));
    }
}
