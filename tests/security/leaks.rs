//! Secrets and row text reach no log, etcd value, metric or page, even from servers that echo what they refuse.

use icesync_testkit::{ObjectStore, Proxy, Request, Rule, World};
use reqwest::StatusCode;
use serde_json::json;

use crate::faults::scene::{DOCS, Scene, TABLE, doc, edition};

/// In every secret, every text and every value outside the key.
const MARK: &str = "qzcanary";

fn echo(proxy: &Proxy, status: u16, matches: fn(&Request) -> bool) -> Rule {
    proxy.on(matches).answer_with(move |request| {
        let all = format!("{} {:?} {}", request.path, request.headers, String::from_utf8_lossy(&request.body));
        let body = json!({"error": {"message": all}, "message": all, "detail": all});
        (StatusCode::from_u16(status).unwrap(), body.to_string())
    })
}

#[tokio::test]
async fn nothing_that_icesync_shows_or_stores_holds_a_secret_or_a_rows_text() {
    let mut world = World::new().await;
    let store = ObjectStore::start(&mut world).await;
    let (key_file, audit) = (world.folder.path().join("key"), world.folder.path().join("audit.jsonl"));
    std::fs::write(&key_file, format!("{MARK}-key")).unwrap();
    world.env.extend([("TOKEN".into(), format!("{MARK}-token")), ("RUST_LOG".into(), "icesync=trace".into())]);
    let with_password = |url: String| url.replace("://", &format!("://user:{MARK}@"));
    let embedder = format!("{}/v1?api-key={MARK}", with_password(world.embedder.url()));
    world.configure(json!({
        "chroma": {"url": with_password(world.proxy.url()), "token_env": "TOKEN"},
        "embedders": {"default": {"url": embedder, "api_key_file": key_file}},
        "catalog": {"s3.access-key-id": MARK, "s3.secret-access-key": MARK, "s3.session-token": MARK},
        "audit_log": audit,
    }));
    let mut scene = Scene::on(world).await;
    let replica = scene.replica().await;
    let row = |id: i64| doc(id, &format!("The {MARK} text of row {id}."), MARK);
    scene.publish(&[row(1)], &[]).await;
    for sent in [scene.proxy.requests(), scene.embedder.requests(), store.requests()] {
        assert!(format!("{:?}", sent[0].headers).contains(MARK), "the secrets are not in use");
    }

    let mut ids = 2..;
    for service in ["Chroma", "the embedder", "the store"] {
        // 0 stands for no answer at all.
        for status in [0, 200, 400, 401, 500] {
            let (proxy, matches): (&Proxy, fn(&Request) -> bool) = match service {
                "Chroma" => (&scene.proxy, Request::writes_vectors),
                "the embedder" => (&scene.embedder, |_| true),
                _ => (&store, |_| true),
            };
            // Chroma's answer to a write is not read, so any JSON would pass for a success.
            let rule = match (service, status) {
                ("Chroma", 200) => proxy.on(matches).answer_with(|request| format!("<{:?}", request.body)),
                (_, 0) => proxy.on(matches).hang_up(),
                _ => echo(proxy, status, matches),
            };
            let key = scene.change(&[row(ids.next().unwrap())], &[]).await;
            scene.job_when(&key, |job| !job.error().is_empty()).await;
            rule.lift();
            scene.finished(&key).await;
        }
    }

    // Rows that are set aside: by the embedder, by Chroma, for their access, and by a template.
    echo(&scene.embedder, 400, |request| request.contains("banned"));
    echo(&scene.proxy, 422, |request| request.contains("unwelcome"));
    let bad = [edition(&format!("{MARK} banned"), [7]), edition(&format!("{MARK} unwelcome"), [8])].concat();
    let job = scene.publish(&[bad, vec![doc(9, MARK, ""), row(20)]].concat(), &[]).await;
    assert_eq!(job.count("rows_set_aside"), 3);
    scene.spec("numbers", json!({"table": TABLE, "template": "{{ body | float }}"})).await;
    scene.attempt(TABLE, "main/numbers").await;
    assert!(!scene.keys.list("deadletters/numbers/").await.is_empty());

    let mut shown = vec![
        ("the log", replica.log()),
        ("etcd", format!("{:#?}", scene.keys.history().await)),
        ("the audit log", std::fs::read_to_string(&audit).unwrap()),
        ("the collection's description", scene.database.collection(DOCS).await.unwrap().to_string()),
    ];
    for path in ["/metrics", "/", "/readyz"] {
        shown.push((path, replica.get(path).await.1));
    }
    for (place, text) in shown {
        assert_eq!(text.lines().find(|line| line.contains(MARK)), None, "in {place}");
    }
    let mut kept = scene.rows();
    kept.retain(|row| !(7..=9).contains(&row["id"].as_i64().unwrap()));
    scene.settle().await;
    scene.assert_holds(DOCS, &kept).await;
}
