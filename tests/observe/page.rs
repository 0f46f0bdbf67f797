use icesync_testkit::{Replica, World, articles, eventually_ok};
use serde_json::json;

use super::{many_collections, three_articles};

/// The rows of one of the page's tables, as the text that a person sees.
pub fn rows(html: &str, section: &str) -> Vec<String> {
    let (_, rest) = html.split_once(&format!("<section id=\"{section}\">")).expect("the page has the section");
    let rows = rest.split_once("</section>").unwrap().0.split("<tr>").filter(|row| row.contains("<td"));
    let text = |row: &str| {
        let pieces = row.split_once("</tr>").unwrap().0.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
        pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ").replace("&#x2f;", "/")
    };
    rows.map(text).collect()
}

/// Waits for a page whose collections start with these texts, in this order.
pub async fn page_with(replica: &Replica, starts: &[&str]) -> String {
    eventually_ok("the page", || async {
        let (_, html) = replica.get("/").await;
        let rows = rows(&html, "collections");
        let fits = rows.len() == starts.len() && rows.iter().zip(starts).all(|(row, start)| row.starts_with(start));
        if fits { Ok(html) } else { Err(format!("{rows:#?}")) }
    })
    .await
}

#[tokio::test]
async fn a_replica_that_does_not_lead_shows_freshness_jobs_errors_and_replicas() {
    let world = World::new().await;
    let (table, first) = three_articles(&world, json!({})).await;
    world.replica().await;
    world.leader().await;
    let second = world.replica().await;
    world.sync("db.articles", first).await;
    let head = table.append(articles([4])).await;
    for (name, text) in [("current", "body"), ("wrong", "bodies")] {
        world.spec(name, json!({"table": "db.articles", "text": [text]})).await;
        world.attempt("db.articles", format!("{head}/{name}")).await;
    }
    world.spec("unused", json!({"table": "db.articles"})).await;

    let order = [
        "wrong db.articles Stalled",
        "articles db.articles Behind",
        "unused db.articles New",
        "current db.articles Ready up to date",
    ];
    let html = page_with(&second, &order).await;
    let [collections, jobs, errors, replicas] = ["collections", "jobs", "errors", "replicas"].map(|it| rows(&html, it));
    assert!(collections[0].contains("MissingColumn") && collections[0].contains("bodies"), "{collections:#?}");
    assert!(collections[1].contains(" 1 commit ") && collections[1].contains(&first.to_string()), "{collections:#?}");
    assert!(jobs[0].starts_with(&format!("db.articles/{head}/wrong Failed")), "{jobs:#?}");
    assert!(jobs[1].starts_with(&format!("db.articles/{head}/current Completed 4 4 ")), "{jobs:#?}");
    assert!(errors.len() == 1 && errors[0].contains("bodies"), "{errors:#?}");
    assert!(replicas[0].starts_with("replica-1 leader default") && replicas[1].starts_with("replica-2 default"));
}

#[tokio::test]
async fn what_users_wrote_stays_text_and_nothing_can_be_changed() {
    let world = World::new().await;
    let replica = world.replica_with(json!({"node": "<u>node"})).await;
    assert!(replica.get("/").await.1.contains("There are none yet"));
    world.spec("table", json!({"table": "db.<u>table", "branch": "<u>branch", "group": "<u>group"})).await;
    world.spec("field", json!({"table": "db.t", "<u>field": 1})).await;
    world.keys.put("state/damaged", "<u>").await;
    world.finished(&world.submit_with("db.t", "<u>tag", "<u>").await).await;

    let html = page_with(&replica, &["", "", ""]).await;
    for word in ["node", "table", "branch", "field", "tag"] {
        assert!(html.contains(&format!("&lt;u&gt;{word}")), "{word} is not in {html}");
    }
    for html in [html, replica.get("/?q=%22%3E%3Cu%3E").await.1] {
        assert!(!html.contains("<u>"), "{html}");
    }
    let post = icesync_testkit::http_client().post(replica.url()).send().await.unwrap();
    assert_eq!(post.status(), 405);
}

#[tokio::test]
async fn of_a_thousand_collections_the_most_urgent_come_first_and_any_can_be_found() {
    let world = World::new().await;
    many_collections(&world, 1000).await;
    world.spec("many-0700", json!({"table": "db.many", "nonsense": 1})).await;
    let replica = world.replica().await;

    let mut first = vec![""; 100];
    first[0] = "many-0700 db.many Stalled";
    let html = page_with(&replica, &first).await;
    assert!(html.contains("999 New") && html.contains("most urgent of 1,000") && html.len() < 100_000);
    for (search, found) in [("q=MANY-099", 10), ("q=stalled", 1), ("q=nothing", 0), ("all=1", 1000)] {
        assert_eq!(rows(&replica.get(&format!("/?{search}")).await.1, "collections").len(), found, "{search}");
    }
}
