use icesync_testkit::{Chroma, Etcd, World, eventually};

#[tokio::test]
async fn every_member_is_ready_and_none_dies_with_etcd() {
    let world = World::on(Etcd::private(1).await, Chroma::shared().await).await;
    let replicas = [world.replica().await, world.replica().await];
    let all_answer = async |status| {
        for replica in &replicas {
            eventually(&format!("/readyz to give {status}"), || async { replica.get("/readyz").await.0 == status })
                .await;
            assert_eq!(replica.get("/healthz").await.0, 200);
            assert_eq!(replica.get("/metrics").await.0, 200);
        }
    };
    all_answer(200).await;

    world.etcd.stop(0);
    all_answer(503).await;
    assert!(replicas[0].get("/").await.1.contains("not connected to etcd"));

    world.etcd.start(0);
    all_answer(200).await;
}
