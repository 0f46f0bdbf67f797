//! Templates and chunks.

use super::*;

#[tokio::test]
async fn a_template_reaches_into_structs_lists_and_maps_and_null_is_empty() {
    let columns = "id long, title string, author struct<name string, email string>, \
                   reviews list<struct<note string, stars int>>, labels map<string,string>";
    let rows = json!([
        {"id": 1, "title": "A <b> & {{ c }}", "author": {"name": "Ann"}, "labels": {"team": "red"},
         "reviews": [{"note": "good", "stars": 5}, {"note": "poor", "stars": 1}]},
        {"id": 2, "title": "Bare"},
        {"id": 3},
    ]);
    let (world, table) = start(columns, rows).await;
    let template = "{{ title }} {{ author.name | upper }} {{ labels.team }}\
                    {% for r in reviews if r.stars > 3 %} ({{ r.note }}){% endfor %}";
    sync_as(&world, json!({"template": template})).await;
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": "A <b> & {{ c }} ANN red (good)", "2": "Bare"}));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;

    let unused = json!({"author": {"name": "Ann", "email": "ann@example.com"}});
    assert_eq!(world.sync(TABLE, table.update("id = 1", unused).await).await.count("rows_changed"), 0);
}

#[tokio::test]
async fn markdown_is_cut_at_headings_and_html_is_reduced_to_its_text() {
    let row = json!({
        "id": 1, "title": "T", "markdown": "# One\n\nFirst part.\n\n# Two\n\nSecond part.",
        "page": "<style>p {}</style><h1>Caf&eacute;</h1><script>track()</script><p>Open <b>daily</b>.",
    });
    let (world, _) = start("id long, title string, markdown string, page string", json!([row])).await;
    put_spec(&world, "pages", json!({"text": ["title", "page"], "chunking": {"format": "html"}})).await;
    let chunking = json!({"format": "markdown", "max_chars": 32, "prefix": "{{ title }}: "});
    sync_as(&world, json!({"text": ["markdown"], "chunking": chunking})).await;
    let sections = ["T: # One\n\nFirst part.", "T: # Two\n\nSecond part."];
    assert_eq!(documents(&world, COLLECTION).await, json!({"1": sections[0], "1#1": sections[1]}));
    assert_eq!(documents(&world, "pages").await, json!({"1": "T\n\nCafé\n\nOpen daily."}));
    assert_eq!(world.embedder.take_texts(), ["T\n\nCafé\n\nOpen daily.", sections[0], sections[1]]);
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION, "pages"]).await;
}

#[tokio::test]
async fn a_paragraph_added_to_a_long_document_embeds_only_the_chunks_that_changed() {
    let mut body = include_str!("../../LICENSE").to_owned();
    let (world, table) = start("id long, body string", json!([{"id": 1, "body": body}])).await;
    sync_as(&world, json!({"chunking": {"max_tokens": 100, "overlap": 10}})).await;
    let middle = body.find("4. Redistribution").unwrap();
    for (place, paragraph) in [(middle, "A new paragraph in the middle.\n\n"), (0, "A new first paragraph.\n\n")] {
        let before = world.database.records(COLLECTION).await;
        forget_work(&world);
        body.insert_str(place, &paragraph.repeat(12));
        world.sync(TABLE, table.update("id = 1", json!({"body": body})).await).await;
        world.assert_holds(COLLECTION, &table.rows().await).await;
        let embedded = world.embedder.take_texts();
        assert!(before.len() > 25 && (1..=5).contains(&embedded.len()), "{embedded:#?} of {}", before.len());
        assert!(before.values().all(|record| !embedded.contains(&record.document)));
    }
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}
