//! Documents, metadata, vectors and twins.

use icesync_api::Reason;

use super::*;
use crate::same_value;

fn metadata(field: &str, kind: Kind, value: Value) -> Result<serde_json::Value, Reason> {
    let recipe = compile(json!({field: ["x"]}), &schema(&[kind])).unwrap();
    let records = records(&recipe, &[(BODY, text("a")), (X, value)]).map_err(|aside| aside.reason)?;
    Ok(records[0].metadata.get("x").cloned().unwrap_or_default())
}

fn winners(recipe: &Recipe, rows: &[Cells]) -> Vec<usize> {
    contenders(recipe, rows).unwrap().iter().map(|contender| contender.row).collect()
}

#[test]
fn text_is_the_values_that_are_not_blank_joined_by_a_blank_line() {
    let recipe =
        compile(json!({"text": ["title", "x", "y", "body"]}), &schema(&[Kind::Text, list_of(Kind::Text)])).unwrap();
    let cells = [(TITLE, text(" A\0B")), (X, text(" \n")), (Y, texts(&["p", "q"])), (BODY, text("end\n"))];
    assert_eq!(documents(&recipe, &cells), ["AB\n\np, q\n\nend"]);
    assert_eq!(records(&recipe, &[(TITLE, text("\0 ")), (Y, texts(&[]))]), Ok(Vec::new()));
}

#[test]
fn no_column_reaches_metadata_unasked() {
    let recipe = compile(json!({"filter": "title <> ''"}), &schema(&[])).unwrap();
    let record = records(&recipe, &[(BODY, text("abc")), (TITLE, text("private"))]).unwrap().remove(0);
    assert_eq!((record.id.as_str(), json!(record.metadata)), ("7", json!({"id": 7})));
    assert_eq!(record.hash.to_string(), "ba7816bf8f01cfea414140de5dae2223");
}

#[test]
fn every_type_becomes_metadata_that_chroma_can_filter() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    for (kind, value, expected) in [
        (Kind::Bool, Value::Bool(false), json!(false)),
        (Kind::Int, Value::Int(i64::MIN), json!(i64::MIN)),
        (Kind::Float, Value::Float(0.1), json!(0.1)),
        (Kind::Double, Value::Double(2.0), json!(2.0)),
        (Kind::Double, Value::Double(f64::NAN), json!(null)),
        (Kind::Float, Value::Float(f32::INFINITY), json!(null)),
        (Kind::Decimal { scale: 2 }, decimal(-1999, 2), json!(-19.99)),
        (Kind::Date, Value::Date(-1), json!(-86_400)),
        (Kind::Time, Value::Time(3_661_500_000), json!(3661)),
        (Kind::Timestamp { zoned: true }, timestamp(true), json!(1_711_164_397)),
        (Kind::Timestamp { zoned: false }, Value::Timestamp { nanos: -1, zoned: false }, json!(-1)),
        (Kind::Text, text(""), json!("")),
        (Kind::Text, Value::Null, json!(null)),
        (Kind::Uuid, Value::Uuid(uuid.parse().unwrap()), json!(uuid)),
        (Kind::Bytes, Value::Bytes(vec![0, 255]), json!("00ff")),
        (list_of(Kind::Date), Value::List(vec![Value::Date(1), Value::Null]), json!([86_400])),
        (list_of(Kind::Text), Value::List(vec![Value::Null]), json!(null)),
    ] {
        assert_eq!(metadata("metadata", kind, value), Ok(expected));
    }
    assert_eq!(metadata("key", Kind::Decimal { scale: 2 }, decimal(1250, 2)), Ok(json!("12.50")));
}

#[test]
fn an_access_value_is_never_rounded() {
    let large = decimal(9_007_199_254_740_993, 0);
    assert_eq!(metadata("access", Kind::Decimal { scale: 0 }, large), Ok(json!("9007199254740993")));
    let unzoned = Kind::Timestamp { zoned: false };
    assert_eq!(metadata("access", unzoned, timestamp(false)), Ok(json!("2024-03-23T03:26:37.684283")));
    assert_eq!(metadata("access", Kind::Text, text(" a\0b")), Ok(json!(" a\0b")));
    assert_refused(compile(json!({"access": ["x"]}), &schema(&[list_of(Kind::Double)])), "use a string or an integer");
}

#[test]
fn a_row_without_access_is_set_aside_unless_the_filter_drops_it() {
    for (kind, value) in [(Kind::Int, Value::Null), (Kind::Text, text("")), (list_of(Kind::Text), texts(&[""]))] {
        assert_eq!(metadata("access", kind, value), Err(Reason::MissingAccess));
    }
    let recipe = compile(json!({"access": ["title"], "filter": "id > 7"}), &schema(&[])).unwrap();
    let dropped = Contender { row: 0, records: Ok(Vec::new()), filtered: true };
    assert_eq!(contenders(&recipe, &[&[(BODY, text("a"))]]), Ok(vec![dropped]));
}

#[test]
fn a_float_that_chroma_read_back_a_step_away_is_the_same() {
    // Sent to Chroma 1.5.9, and read back.
    assert!(same_value(&json!(0.9452706955539223), &json!(0.9452706955539224)));
    assert!(same_value(&json!([4.953940497109196e-16, -0.0]), &json!([4.953940497109198e-16, 0.0])));
    assert!(!same_value(&json!(0.5), &json!(0.500000000000001)));
    assert!(!same_value(&json!(i64::MAX), &json!(i64::MAX - 1)));
    assert!(!same_value(&json!(1), &json!(1.0)));
    assert!(!same_value(&json!([1]), &json!([1, 2])));
}

#[test]
fn latest_by_leaves_the_rows_tied_for_the_greatest_value_with_null_lowest() {
    let recipe = compile(json!({"latest_by": "x"}), &schema(&[Kind::Double])).unwrap();
    let at = |x| [(X, Value::Double(x))];
    assert_eq!(winners(&recipe, &[&[], &at(-1.0), &at(f64::NAN), &at(-2.0), &at(-1.0)]), [1, 4]);
    assert_eq!(winners(&recipe, &[&[], &[]]), [0, 1]);
    assert!(winners(&recipe, &[]).is_empty());
}

#[test]
fn an_older_twin_does_not_stand_in_for_one_that_is_filtered_out() {
    let recipe = compile(json!({"latest_by": "x", "filter": "title = 'live'"}), &schema(&[Kind::Int])).unwrap();
    let version = |x, title| [(X, Value::Int(x)), (TITLE, text(title)), (BODY, text("a"))];
    let rendered = contenders(&recipe, &[&version(1, "live"), &version(2, "deleted")]);
    assert_eq!(rendered, Ok(vec![Contender { row: 1, records: Ok(Vec::new()), filtered: true }]));
}

#[test]
fn twins_that_differ_in_access_are_set_aside_unless_latest_by_decides() {
    let recipe =
        compile(json!({"access": ["x"], "latest_by": "y"}), &schema(&[list_of(Kind::Text), Kind::Int])).unwrap();
    let twin = |readers, y| [(X, texts(readers)), (Y, Value::Int(y))];
    let aside = contenders(&recipe, &[&twin(&["ann"], 1), &twin(&["ann", "bo"], 1)]).unwrap_err();
    assert_eq!(aside.reason, Reason::AmbiguousAccess);
    assert!(!aside.message.contains("ann"));
    assert_eq!(winners(&recipe, &[&twin(&["ann"], 1), &twin(&["bo"], 2)]), [1]);
    assert_eq!(winners(&recipe, &[&twin(&["ann", "bo"], 1), &twin(&["bo", "ann"], 1)]), [0, 1]);
}

#[test]
fn an_invalid_key_is_set_aside() {
    let group = Group { id: RowId::from_parts([None::<&str>]), rows: Vec::new(), invalid: 2 };
    assert_eq!(compile(json!({}), &schema(&[])).unwrap().render(&group).unwrap_err().reason, Reason::InvalidKey);
}

#[test]
fn a_ready_vector_gives_one_record_whose_hash_follows_the_vector() {
    let recipe = compile(json!({"vector": "x"}), &schema(&[list_of(Kind::Double)])).unwrap();
    let long = "word ".repeat(5000);
    let with = |vector| records(&recipe, &[(BODY, text(&long)), (X, vector)]);
    let pair = |second| Value::List(vec![Value::Double(0.5), second]);
    let (one, other) = (with(pair(Value::Double(1.0))).unwrap(), with(pair(Value::Double(2.0))).unwrap());
    assert_eq!((one.len(), &*one[0].document, one[0].vector.as_deref()), (1, long.trim(), Some(&[0.5, 1.0][..])));
    assert_ne!(one[0].hash, other[0].hash);
    let bad_items = [Value::Null, Value::Double(f64::NAN), Value::Double(1e300)].map(pair);
    for bad in [Value::Null, Value::List(Vec::new())].into_iter().chain(bad_items) {
        assert_eq!(with(bad).unwrap_err().reason, Reason::InvalidRow);
    }
}

#[test]
fn a_row_past_a_limit_is_set_aside_without_its_values() {
    let recipe = compile(json!({"metadata": ["title"], "chunking": {"max_tokens": 1}}), &schema(&[])).unwrap();
    for (words, title_bytes, limit) in
        [(1_200_000, 0, "8388608"), (10_001, 0, "10000"), (1, 1 << 20, "1048576"), (100, 1_000_000, "67108864")]
    {
        let cells = [(BODY, text(&"secret ".repeat(words))), (TITLE, text(&"t".repeat(title_bytes)))];
        let aside = records(&recipe, &cells).unwrap_err();
        assert_eq!(aside.reason, Reason::RowTooLarge);
        assert!(aside.message.contains(limit) && !aside.message.contains("secret"), "{}", aside.message);
    }
}
