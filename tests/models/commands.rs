//! The steps of docs/changing-models.md, through the command line.

use super::*;

#[tokio::test]
async fn a_model_is_priced_built_promoted_rolled_back_and_purged() {
    let mut world = World::new().await;
    world.configure(json!({"embedders": {"other": {"price_per_million_tokens": 2}}}));
    let scene = Scene::on(world, 5).await;
    let plans = scene.cli(&["plan", NAME, "--embedder", "other", "--json"]).await.exits(0).json();
    assert_eq!([&plans[0]["texts_to_embed"], &plans[1]["texts_to_embed"]], [0, 5], "{plans:#}");
    assert!(plans[1]["generation"] == "rebuild" && plans[1]["price"].as_f64().unwrap() > 0.0, "{plans:#}");

    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    scene.rebuild_is("Ready").await;
    let status = scene.cli(&["status", NAME]).await;
    assert!(status.stdout.contains(NEW) && status.stdout.contains("icesync promote articles"), "{status:#?}");
    scene.cli(&["promote", NAME]).await.exits(0);
    scene.assert_equal(NAME, NEW).await;
    scene.cli(&["verify", NAME]).await.exits(0);

    scene.cli(&["rollback", NAME, "--force"]).await.exits(0);
    scene.assert_equal(NAME, OLD).await;
    scene.cli(&["verify", NAME]).await.exits(0);

    scene.cli(&["delete", NAME, "--purge"]).await.exits(0);
    assert_eq!(scene.database.collection_names().await, [""; 0]);
}
