//! Every Iceberg type, as key, text and metadata.

use super::*;

const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";

/// A type, a value as it is written to the table, that value as text, and as metadata.
fn primitives() -> Vec<(&'static str, Value, &'static str, Value)> {
    vec![
        ("boolean", json!(true), "true", json!(true)),
        ("int", json!(-7), "-7", json!(-7)),
        ("long", json!(9_007_199_254_740_993_i64), "9007199254740993", json!(9_007_199_254_740_993_i64)),
        ("float", json!(0.1), "0.1", json!(0.1)),
        ("double", json!(-2.5), "-2.5", json!(-2.5)),
        ("decimal(9,2)", json!("12.50"), "12.50", json!(12.5)),
        ("decimal(38,3)", json!("-0.001"), "-0.001", json!(-0.001)),
        ("date", json!("1969-12-31"), "1969-12-31", json!(-86_400)),
        ("time", json!("03:26:37.684283"), "03:26:37.684283", json!(12_397)),
        ("timestamp", json!("2024-03-23T03:26:37"), "2024-03-23T03:26:37", json!(1_711_164_397)),
        ("timestamptz", json!("2024-03-23T05:26:37.5+02:00"), "2024-03-23T03:26:37.500000+00:00", json!(1_711_164_397)),
        ("string", json!("Grüße 🚲"), "Grüße 🚲", json!("Grüße 🚲")),
        ("uuid", json!(UUID), UUID, json!(UUID)),
        ("fixed[2]", json!("00ff"), "00ff", json!("00ff")),
        ("binary", json!("c0ffee"), "c0ffee", json!("c0ffee")),
    ]
}

/// One row, with the column `c<n>` for each primitive.
async fn start_with_primitives() -> (World, Vec<String>) {
    let names: Vec<_> = (0..primitives().len()).map(|n| format!("c{n}")).collect();
    let columns: Vec<_> = names.iter().zip(primitives()).map(|(name, (kind, ..))| format!("{name} {kind}")).collect();
    let row: Value = names.iter().cloned().zip(primitives().into_iter().map(|(_, value, ..)| value)).collect();
    (start(&columns.join(", "), json!([row])).await.0, names)
}

#[tokio::test]
async fn every_primitive_can_be_key_text_and_metadata() {
    let (world, names) = start_with_primitives().await;
    put_spec(&world, "valued", json!({"key": ["c1"], "text": names, "metadata": names})).await;
    // In threes, since an id of all of them would be shortened.
    let keyed: Vec<_> = (0..5).map(|n| format!("keyed-{n}")).collect();
    for (collection, key) in keyed.iter().zip(names.chunks(3)) {
        put_spec(&world, collection, json!({"key": key, "text": ["c1"]})).await;
    }
    world.sync(TABLE, "main").await;

    let texts: Vec<_> = primitives().into_iter().map(|(_, _, text, _)| text).collect();
    let mut values: Value = names.iter().cloned().zip(primitives().into_iter().map(|(.., stored)| stored)).collect();
    assert_eq!(documents(&world, "valued").await, json!({"-7": texts.join("\n\n")}));
    assert_eq!(metadata(&world, "valued").await, json!({"-7": values}));
    (values["c5"], values["c6"]) = (json!("12.50"), json!("-0.001"));
    for ((collection, key), texts) in keyed.iter().zip(names.chunks(3)).zip(texts.chunks(3)) {
        let key: Value = key.iter().map(|name| (name, values[name].clone())).collect();
        assert_eq!(metadata(&world, collection).await, json!({texts.join("|"): key}));
    }
    let all: Vec<_> = keyed.iter().map(String::as_str).chain(["valued"]).collect();
    assert_a_full_pass_writes_nothing(&world, &all).await;
}

#[tokio::test]
async fn every_primitive_can_be_filtered_on() {
    let (world, names) = start_with_primitives().await;
    let equals = |(name, (kind, _, text, _)): (&String, (&str, Value, &str, Value))| match kind {
        "fixed[2]" | "binary" => format!("{name} = X'{text}'"),
        _ => format!("{name} = '{text}'"),
    };
    let all: Vec<_> = names.iter().zip(primitives()).map(equals).collect();
    put_spec(&world, "none", json!({"key": ["c1"], "filter": format!("NOT ({})", all.join(" AND "))})).await;
    sync_as(&world, json!({"key": ["c1"], "filter": all.join(" AND ")})).await;
    assert_eq!(world.database.ids(COLLECTION).await, ["-7"]);
    assert!(world.database.ids("none").await.is_empty());
}

#[tokio::test]
async fn lists_stay_lists_and_what_chroma_cannot_hold_is_left_out() {
    let columns = "id long, body string, score double, tags list<string>, days list<date>, flags list<boolean>, \
                   prices list<decimal(9,2)>, author struct<name string, ranks list<int>>";
    let rows = json!([
        {"id": 1, "body": "a", "score": 2.0, "tags": ["b", null, "a", "b"], "days": ["1970-01-02"], "flags": [false],
         "prices": ["1.00", "2.50"], "author": {"name": "", "ranks": [3, 1]}},
        {"id": 2, "body": "b", "score": "NaN", "tags": [], "days": [null]},
        {"id": 3, "body": "c", "score": "Infinity", "author": {}},
    ]);
    let (world, _) = start(columns, rows).await;
    let copied = ["score", "tags", "days", "flags", "prices", "author.name", "author.ranks"];
    sync_as(&world, json!({"metadata": copied})).await;
    let first = json!({
        "id": 1, "score": 2.0, "tags": ["b", "a", "b"], "days": [86_400], "flags": [false], "prices": [1.0, 2.5],
        "author.name": "", "author.ranks": [3, 1],
    });
    assert_eq!(metadata(&world, COLLECTION).await, json!({"1": first, "2": {"id": 2}, "3": {"id": 3}}));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}

#[tokio::test]
async fn doubles_that_chroma_rounds_are_not_written_again() {
    let row = |id: i32| {
        let score = f64::from(id).sin() * 10_f64.powi(id * 3 - 150);
        json!({"id": id, "body": "text", "score": score, "scores": [f64::from(id).cos(), -0.0]})
    };
    let (world, _) =
        start("id long, body string, score double, scores list<double>", (0..100).map(row).collect()).await;
    sync_as(&world, json!({"metadata": ["score", "scores"]})).await;
    assert_eq!(world.database.ids(COLLECTION).await.len(), 100);
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;
}

#[tokio::test]
async fn separators_in_a_key_are_encoded_and_a_long_id_is_shortened() {
    let rows = json!([
        {"site": "a|b", "path": "50%#1", "body": "One two. Three four."},
        {"site": "c", "path": "p".repeat(200), "body": "One two. Three four."},
    ]);
    let (world, table) = start("site string key, path string key, body string", rows).await;
    sync_as(&world, json!({"chunking": {"max_chars": 12}})).await;
    let ids = world.database.ids(COLLECTION).await;
    assert_eq!(ids[..2], ["a%7Cb|50%25%231", "a%7Cb|50%25%231#1"]);
    assert_eq!(ids[2..].iter().map(String::len).collect::<Vec<_>>(), [128, 128]);
    assert_eq!(metadata(&world, COLLECTION).await[&ids[3]]["path"], "p".repeat(200));
    assert_a_full_pass_writes_nothing(&world, &[COLLECTION]).await;

    world.sync(TABLE, table.delete("site = 'c'").await).await;
    assert_eq!(world.database.ids(COLLECTION).await, ids[..2]);
}
