//! `dev` starts its own servers, and takes them with it.

use std::net::TcpStream;

use icesync_testkit::{Output, Port, Process, Signal, World, articles, eventually, program};
use serde_json::json;

use super::{assert_says, run, write};

#[tokio::test]
async fn it_serves_the_other_commands_keeps_its_data_and_leaves_no_server_behind() {
    let (mut world, ports) = (World::new().await, [(); 3].map(|()| Port::reserve()));
    world.articles("db.articles").await.append(articles(1..=5)).await;
    let [etcd, chroma, page] = &ports;
    let servers = json!({"etcd": {"endpoints": [etcd.url()]}, "chroma": {"url": chroma.url(), "database": null}});
    world.configure(servers);
    world.configure(json!({"listen": page.address}));
    let path = format!("{}:{}", program("etcd").parent().unwrap().display(), std::env::var("PATH").unwrap());
    world.env.push(("PATH".into(), path));
    let start = async |log: &str| {
        let dev = Process::spawn(&mut world.command(&["dev"], json!({})), &world.folder.path().join(log));
        eventually("dev to start", || async {
            dev.assert_running();
            dev.log().contains("Ctrl-C")
        })
        .await;
        dev
    };
    let are_gone = || ports.iter().all(|port| TcpStream::connect(port.address).is_err());

    let dev = start("first.log").await;
    write(&world, "a.yaml", "collection: articles\ntable: db.articles\ntext: [body]");
    run(&world, "apply a.yaml --wait", 0).await;
    assert_says(&run(&world, "dev", 2).await.stderr, &["give `etcd.endpoints` another port"]);
    dev.signal(Signal::SIGINT);
    assert!(dev.exited().await.success() && are_gone(), "{}", dev.log());

    let dev = start("second.log").await;
    assert_says(&run(&world, "verify articles", 0).await.stdout, &["5 rows in 5 records"]);
    if cfg!(target_os = "linux") {
        dev.kill();
    } else {
        dev.signal(Signal::SIGTERM);
    }
    eventually("its servers to end", || async { are_gone() }).await;
}

#[tokio::test]
async fn it_says_what_it_lacks() {
    let (mut world, ports) = (World::new().await, [(); 2].map(|()| Port::reserve()));
    world.configure(json!({"etcd": {"endpoints": [ports[0].url()]}, "chroma": {"url": ports[1].url()}}));
    world.env.push(("PATH".into(), world.folder.path().display().to_string()));
    for (change, said) in [
        (json!({}), "`etcd` is not on the PATH"),
        (json!({"catalog": null}), "catalog.uri"),
        (json!({"chroma": {"url": format!("https://{}", ports[1].address)}}), "run `icesync controller`"),
    ] {
        assert_says(&Output::of(world.command(&["dev"], change)).await.exits(2).stderr, &[said]);
    }
}
