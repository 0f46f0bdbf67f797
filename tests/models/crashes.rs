//! `kill -9` at each call to Chroma.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;

use super::*;

/// Each case spends most of its time waiting for a lease to run out.
const CASES_AT_ONCE: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    /// The build and the switch, the second for this collection, so that it also drops a retired one.
    Migration,
    Rollback,
    /// Reverting the edit, once the rebuild is built.
    Cancellation,
}

/// The replica dies at the `nth` call of a kind, with Chroma having carried it out or not.
#[derive(Clone, Debug)]
struct Point {
    kind: String,
    nth: usize,
    has_landed: bool,
}

fn kind_of(request: &Request) -> String {
    match (request.method.as_str(), request.route()) {
        _ if takes_the_name(request) => "second rename",
        _ if renames(request) => "first rename",
        ("GET", "count") => "count",
        ("GET", _) => "look-up",
        ("PUT", _) => "stamp",
        ("DELETE", _) => "drop",
        (_, "collections") => "create",
        (_, route) => route,
    }
    .into()
}

/// Its leases are short. The recheck that follows a switch is put off, so that it cannot mend what a crash left.
async fn mortal_world() -> World {
    let mut world = World::new().await;
    world.configure(json!({"etcd": {"lease_ttl": "3s"}, "settle_time": "1h"}));
    world
}

impl Change {
    async fn prepare(self) -> Scene {
        let scene = Scene::on(mortal_world().await, 5).await;
        if self == Self::Cancellation {
            scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
            scene.rebuild_is("Ready").await;
        } else {
            scene.migrate().await;
        }
        come_to_rest(&scene).await;
        scene.proxy.take_requests();
        scene
    }

    async fn start(self, scene: &Scene) {
        match self {
            Self::Migration => scene.edit(json!({"embedder": "third"})).await,
            Self::Rollback => drop(scene.file(json!({"action": "rollback"})).await),
            Self::Cancellation => scene.edit(json!({"embedder": null})).await,
        }
    }

    /// The models that are live one after the other.
    fn models(self) -> &'static [&'static str] {
        match self {
            Self::Migration => &[OLD, NEW, "third-16"],
            Self::Rollback => &[OLD, NEW, OLD],
            Self::Cancellation => &[OLD],
        }
    }

    async fn finish(self, scene: &Scene) -> Value {
        let state = scene.live_is(self.models().last().unwrap()).await;
        come_to_rest(scene).await;
        state
    }

    /// Each call of an undisturbed run, and each write once more.
    async fn points(self) -> Vec<Point> {
        let scene = self.prepare().await;
        self.start(&scene).await;
        self.finish(&scene).await;
        let (mut points, mut seen) = (Vec::new(), BTreeMap::new());
        for request in scene.proxy.requests() {
            let kind = kind_of(&request);
            let nth = *seen.entry(kind.clone()).and_modify(|nth| *nth += 1).or_insert(0);
            points.extend(request.writes().then(|| Point { kind: kind.clone(), nth, has_landed: true }));
            points.push(Point { kind, nth, has_landed: false });
        }
        points
    }

    /// It says whether the run came to the point: the number of look-ups varies a little.
    async fn crash_at(self, point: &Point) -> bool {
        let mut scene = self.prepare().await;
        let (doomed, kind) = (scene.leader().await, point.kind.clone());
        let call = scene.proxy.on(move |request| kind_of(request) == kind).skip(point.nth).times(1);
        let call = if point.has_landed { call.hold_reply() } else { call.hold() };
        self.start(&scene).await;
        tokio::select! {
            () = call.hit() => doomed.kill(),
            _ = self.finish(&scene) => return false,
        }

        let snapshot = scene.commit(&[1], articles([6])).await;
        let job = scene.submit(TABLE, snapshot).await;
        scene.replica_with(json!({"etcd": {"lease_ttl": "10s"}})).await;
        scene.completed(&job).await;
        self.finish(&scene).await;
        self.assert_done(&scene).await;

        // Hanging up does not cancel a write, so the dead replica's may land after all.
        if !point.has_landed {
            call.release().await;
            end_the_settling_time(&scene).await;
            come_to_rest(&scene).await;
            self.assert_done(&scene).await;
        }
        true
    }

    async fn assert_done(self, scene: &Scene) {
        let (state, models) = (scene.state(NAME).await, self.models());
        let history = scene.live_history().await;
        assert_eq!(history.iter().map(|(_, model)| model).collect::<Vec<_>>(), models);
        scene.assert_no_strays().await;
        scene.assert_equal(NAME, models[models.len() - 1]).await;
        match self {
            Self::Cancellation => assert!(state["retired"].is_null()),
            _ => scene.assert_equal(&name_of(&state["retired"]), NEW).await,
        }
        if self == Self::Rollback {
            assert_eq!(history[0], history[2]);
            assert!(scene.stored_spec().await["embedder"].is_null());
            assert!(scene.embedder.texts().iter().all(|text| text == "Body 6."));
        }
    }

    /// `writes` are the kinds of call that must be among those at which it was killed.
    async fn survives_every_crash(self, writes: &[&str]) {
        let cases = futures::stream::iter(self.points().await).map(|point| async move {
            eprintln!("starting {point:?}");
            let reached = self.crash_at(&point).await;
            eprintln!("passed {point:?}");
            reached.then_some((point.kind, point.has_landed))
        });
        let reached: BTreeSet<_> = cases.buffer_unordered(CASES_AT_ONCE).filter_map(std::future::ready).collect().await;
        for (kind, has_landed) in writes.iter().flat_map(|kind| [(*kind, false), (*kind, true)]) {
            assert!(reached.contains(&(kind.into(), has_landed)), "no crash at {kind}: {reached:?}");
        }
    }
}

/// Runs the rechecks that the controller has filed for later.
async fn end_the_settling_time(scene: &Scene) {
    for (id, mut request) in scene.keys.list("requests/").await {
        request["again_at"] = "2000-01-01T00:00:00Z".into();
        scene.keys.put(&format!("requests/{id}"), request).await;
        scene.keys.wait_absent(&format!("requests/{id}")).await;
    }
}

/// Waits until every collection is synced under the stored spec, and nothing is claimed.
async fn come_to_rest(scene: &Scene) {
    let edited = scene.spec_revision().await;
    eventually_ok("the work to end", || async {
        let keys = scene.keys.list("").await;
        let state = &keys[&format!("state/{NAME}")];
        let is_level = state["retired"].is_null() || state["retired"]["snapshot"] == state["snapshot"];
        let is_claimed = keys.keys().any(|key| key.starts_with("claims/"));
        if state["spec_revision"] == edited && is_level && !is_claimed { Ok(()) } else { Err(format!("{keys:#?}")) }
    })
    .await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_build_and_switch_ends_with_the_new_collection_live() {
    let writes = ["create", "upsert", "stamp", "drop", "first rename", "second rename"];
    Change::Migration.survives_every_crash(&writes).await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_rollback_ends_with_the_old_collection_live() {
    Change::Rollback.survives_every_crash(&["first rename", "second rename"]).await;
}

#[tokio::test]
async fn a_kill_at_any_step_of_a_cancellation_leaves_only_the_live_collection() {
    Change::Cancellation.survives_every_crash(&["drop"]).await;
}

#[tokio::test]
async fn the_successor_of_a_killed_builder_embeds_only_what_is_missing() {
    let mut world = mortal_world().await;
    world.configure(json!({"embedders": {"other": {"batch_size": 10, "concurrency": 1}}}));
    let scene = Scene::on(world, 50).await;
    let stuck = scene.embedder.on(asks_for(NEW)).skip(2).times(1).hold();
    let written = scene.proxy.on(Request::writes_vectors).times(1).hold_reply();
    scene.edit(json!({"embedder": "other"})).await;
    tokio::join!(stuck.hit(), written.hit());
    scene.leader().await.kill();
    let kept = scene.database.records(&name_of(&scene.state(NAME).await["rebuild"])).await;
    assert!((1..=20).contains(&kept.len()));
    scene.embedder.take_texts();

    scene.replica().await;
    scene.live_is(NEW).await;
    scene.assert_equal(NAME, NEW).await;
    assert_eq!(scene.embedder.texts().len(), 50 - kept.len());
}

#[tokio::test]
async fn a_dead_builders_late_write_is_mended_while_the_rebuild_waits_for_promotion() {
    let mut scene = Scene::on(mortal_world().await, 5).await;
    let late = scene.proxy.on(Request::writes_vectors).times(1).hold();
    scene.edit(json!({"embedder": "other", "promote": "manual"})).await;
    late.hit().await;
    scene.leader().await.kill();
    scene.replica().await;
    let name = name_of(&scene.rebuild_is("Ready").await);
    scene.publish(&[1, 2, 3, 4, 5], articles([6])).await;
    come_to_rest(&scene).await;
    late.release().await;
    assert_ne!(scene.database.ids(&name).await, ["6"]);

    end_the_settling_time(&scene).await;
    scene.assert_equal(&name, NEW).await;
}
