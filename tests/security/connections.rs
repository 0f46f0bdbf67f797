//! TLS, certificates, passwords and tokens.

use std::time::Duration;

use icesync_testkit::{Certificates, Chroma, Database, Etcd, EtcdOptions, Proxy, World, eventually};
use serde_json::json;

use crate::faults::scene::{DOCS, Scene, docs};

/// An etcd that demands a certificate and a password. The replicas' user may touch only their prefix.
async fn guarded_etcd(nodes: usize) -> Scene {
    let (password, flags) = (Some("root's own".into()), vec!["--auth-token-ttl=2".into(), "--bcrypt-cost=4".into()]);
    let etcd = Etcd::with(EtcdOptions { nodes, tls: true, password, flags }).await;
    let mut scene = Scene::on(World::on(etcd, Chroma::shared().await).await).await;
    scene.etcd.add_user("icesync", "hunter2", &format!("{}/", scene.keys.prefix)).await;
    scene.env.extend([("RIGHT".into(), "hunter2".into()), ("WRONG".into(), "hunter3".into())]);
    scene.configure(json!({"etcd": {"username": "icesync", "password_file": null, "password_env": "RIGHT"}}));
    scene
}

#[tokio::test]
async fn etcd_with_tls_a_certificate_and_a_password_serves_on_after_tokens_expire() {
    let mut scene = guarded_etcd(3).await;
    // A token expires when it is not used, and this lease is renewed only once a minute.
    let replica = scene.replica_with(json!({"etcd": {"lease_ttl": "5m"}})).await;
    scene.publish(&docs(1..=3), &[]).await;
    let expiry = || tokio::time::sleep(Duration::from_secs(4));
    expiry().await;
    scene.publish(&docs([4]), &[1]).await;

    let embedding = scene.embedder.always().hold();
    let key = scene.change(&docs([5]), &[2]).await;
    embedding.hit().await;
    expiry().await;
    embedding.lift();
    scene.completed(&key).await;

    // The watch has to be opened anew, at another node.
    expiry().await;
    scene.etcd.stop(0);
    scene.publish(&docs([6]), &[3]).await;
    scene.assert_ends_equal().await;
    assert!(!replica.log().contains("hunter2"));
}

#[tokio::test]
async fn a_replica_without_the_right_credentials_for_etcd_says_why_and_does_nothing() {
    let mut scene = guarded_etcd(1).await;
    let key = scene.change(&docs(1..=3), &[]).await;
    let stranger = Certificates::generate();
    for (settings, words) in [
        (json!({"password_env": "WRONG"}), "refused access"),
        (json!({"password_env": "hunter2"}), "is not set"),
        (json!({"prefix": "/elsewhere"}), "may read and write /elsewhere/"),
        (json!({"ca_file": stranger.ca}), "certificate"),
        (json!({"cert_file": null, "key_file": null}), "cannot use etcd"),
    ] {
        let replica = scene.spawn_replica(json!({"etcd": settings}));
        eventually(words, || async { replica.log().contains(words) }).await;
        replica.kill();
        assert!(!replica.log().contains("hunter"), "{}", replica.log());
    }
    assert_eq!(scene.job(&key).await.0, json!({}));

    scene.replica().await;
    scene.assert_ends_equal().await;
}

#[tokio::test]
async fn chroma_is_reached_under_a_private_ca_with_its_tenant_database_and_the_token_of_the_moment() {
    let (mut world, certificates) = (World::new().await, Certificates::generate());
    let tenant;
    (tenant, world.database) = Database::with_tenant(&world.chroma).await;
    world.proxy = Proxy::start_tls(&world.chroma.url(), &certificates).await;
    let (url, database, file) = (world.proxy.url(), world.database.name.clone(), world.folder.path().join("token"));
    world.configure(json!({"chroma": {"url": url, "tenant": tenant, "database": database, "token_file": file}}));
    let mut scene = Scene::on(world).await;
    let demand = |scene: &Scene, token: &'static str| {
        let bearer = format!("Bearer {token}");
        scene.proxy.heal();
        let headers = ["x-chroma-token", "authorization"];
        scene.proxy.on(move |it| headers.map(|name| it.header(name)) != [Some(token), Some(&bearer)]).fail(401);
    };
    demand(&scene, "first");
    std::fs::write(&file, "first\r\n").unwrap();

    let distrustful = scene.replica().await;
    let key = scene.change(&docs(1..=3), &[]).await;
    scene.finished(&key).await.assert_failed("InvalidConfig", &["chroma.ca_file"]);
    assert!(scene.proxy.requests().is_empty());
    distrustful.terminate().await;

    scene.replica_with(json!({"chroma": {"ca_file": certificates.ca}})).await;
    scene.publish(&docs([4]), &[]).await;
    demand(&scene, "second");
    for (token, reason) in [("first", "Unauthorized"), ("sec\nond", "InvalidConfig")] {
        std::fs::write(&file, token).unwrap();
        let key = scene.change(&docs([5]), &[]).await;
        scene.finished(&key).await.assert_failed(reason, &["token"]);
        scene.assert_holds(DOCS, &docs(1..=4)).await;
    }

    std::fs::write(&file, "second").unwrap();
    scene.request("retry").await;
    scene.assert_ends_equal().await;
}
