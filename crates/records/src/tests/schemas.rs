//! Names, renames, inference and fingerprints.

use icesync_api::Reason;

use super::*;
use crate::infer::infer;

fn again(fields: serde_json::Value, schema: &Schema, before: &Recipe) -> Result<Recipe> {
    Recipe::for_schema(&spec(fields), schema, before.field_ids(), Some(window(254)))
}

fn strings(names: &[&str]) -> Schema {
    table(names.iter().zip(1..).map(|(name, id)| column(id, name, Kind::Text)).collect())
}

fn nested([id, body, author, name, reviews, note]: [&str; 6]) -> Schema {
    let person = Kind::Struct(vec![column(4, name, Kind::Text), column(5, "email", Kind::Text)]);
    let review = Kind::Struct(vec![column(7, note, Kind::Text)]);
    let columns = vec![
        column(ID, id, Kind::Int),
        column(BODY, body, Kind::Text),
        column(3, author, person),
        column(6, reviews, list_of(review)),
    ];
    Schema { identifiers: columns[..1].to_vec(), ..table(columns) }
}

const NAMES: [&str; 6] = ["id", "body", "author", "name", "reviews", "note"];

#[test]
fn renaming_every_column_changes_nothing() {
    let templated = json!({
        "template": "{{ body }} by {{ author.name }}{% for r in reviews %}: {{ r.note }}{% endfor %}",
        "metadata": ["author.name"], "filter": "author.name <> '' AND ID > 0", "latest_by": "body",
    });
    let review = Value::Struct(vec![text("good")]);
    let cells = [(BODY, text("Text")), (4, text("Ann")), (6, Value::List(vec![review]))];
    for (fields, document) in [(templated, "Text by Ann: good"), (json!({}), "Text")] {
        let mut last = compile(fields.clone(), &nested(NAMES)).unwrap();
        let (fingerprint, expected) = (last.fingerprint(), records(&last, &cells).unwrap());
        assert_eq!(&*expected[0].document, document);
        for names in [["a", "b", "c", "d", "e", "f"], ["g", "h", "i", "j", "k", "l"]] {
            last = again(fields.clone(), &nested(names), &last).unwrap();
            assert_eq!((last.fingerprint(), &records(&last, &cells).unwrap()), (fingerprint, &expected));
        }
    }
}

#[test]
fn a_name_that_another_column_took_means_that_column() {
    let before = compile(json!({"text": ["a"]}), &strings(&["id", "a", "b"])).unwrap();
    let after = again(json!({"text": ["a"]}), &strings(&["id", "b", "a"]), &before).unwrap();
    assert_eq!(documents(&after, &[(2, text("old")), (3, text("new"))]), ["new"]);
    assert_ne!(after.fingerprint(), before.fingerprint());
}

#[test]
fn a_missing_column_is_named_with_the_nearest_and_the_others() {
    for fields in [
        json!({"text": ["author.nmae"]}),
        json!({"template": "{{ author.nmae }}"}),
        json!({"filter": "author.nmae = ''"}),
    ] {
        let fault = compile(fields, &nested(NAMES)).err().unwrap();
        assert_eq!(fault.reason(), Reason::MissingColumn);
        assert!(fault.to_string().contains("`author.nmae`, which db.t does not have; did you mean `author.name`?"));
        assert!(fault.to_string().ends_with("id, body, author, reviews, author.name, author.email"));
    }
}

#[test]
fn dropping_the_inferred_text_does_not_publish_another_column() {
    let mut schema = strings(&["id", "email", "body"]);
    let before = compile(json!({}), &schema).unwrap();
    schema.columns.pop();
    assert_refused(again(json!({}), &schema, &before), "needs the column `body`");
}

#[test]
fn only_the_struct_fields_in_use_are_read() {
    let recipe = compile(json!({"template": "{{ author.name }}{{ author['name'] }}"}), &nested(NAMES)).unwrap();
    let read: Vec<_> = recipe.projection().columns.iter().map(|column| column.name.as_str()).collect();
    assert_eq!(read, ["id", "author.name"]);
}

#[test]
fn a_column_of_the_wrong_type_is_refused_with_the_cure() {
    for (fields, cure) in [
        (json!({"metadata": ["author"]}), "such as `author.name`"),
        (json!({"metadata": ["reviews"]}), "only primitives and lists of them"),
        (json!({"text": ["reviews"]}), "use `template`"),
        (json!({"key": ["reviews"]}), "holds one value"),
        (json!({"latest_by": "reviews"}), "holds one value"),
        (json!({"vector": "body"}), "list of floats"),
        (json!({"key": ["id", "id"]}), "twice"),
    ] {
        assert_refused(compile(fields, &nested(NAMES)), cure);
    }
}

#[test]
fn an_identifier_field_with_a_reserved_name_is_refused() {
    assert_refused(compile(json!({}), &nested(["chroma:document", "body", "a", "b", "c", "d"])), "reserved");
}

#[test]
fn the_text_is_the_column_with_a_usual_name_or_else_the_only_string() {
    assert_eq!(infer(&strings(&["id", "title", "Content"])).unwrap().text, ["Content"]);
    assert_eq!(infer(&strings(&["id", "title"])).unwrap(), spec(json!({"key": ["id"], "text": ["title"]})));
    assert_eq!(infer(&nested(["sku", "name", "a", "b", "c", "d"])).unwrap().key, ["sku"]);
}

#[test]
fn an_unclear_table_gets_its_columns_listed_and_a_spec_that_works() {
    for schema in [strings(&["id", "title", "email"]), strings(&["sku", "title"])] {
        let fault = infer(&schema).unwrap_err();
        let message = fault.to_string();
        assert!(fault.reason() == Reason::MissingSpec && message.contains("title (string)"));
        let start = serde_json::from_str(&message[message.find('{').unwrap()..]).unwrap();
        assert!(compile(start, &schema).is_ok());
    }
}

#[test]
fn the_fingerprint_follows_exactly_what_decides_records() {
    let schema = schema(&[list_of(Kind::Float)]);
    let of = |fields| compile(fields, &schema).unwrap();
    let plain = of(json!({}));
    let operational = json!({"follow": "5s", "suspend": true, "group": "g", "embedder": "e", "branch": "b"});
    assert_eq!(of(operational).fingerprint(), plain.fingerprint());
    let edited = [
        json!({"text": ["title"]}),
        json!({"template": "{{ body }}"}),
        json!({"template": "{{ body }}!"}),
        json!({"metadata": ["title"]}),
        json!({"access": ["title"]}),
        json!({"filter": "id > 1"}),
        json!({"filter": "id > 2"}),
        json!({"latest_by": "title"}),
        json!({"vector": "x"}),
        json!({"chunking": {"max_tokens": 9}}),
        json!({"chunking": {"max_chars": 9}}),
        json!({"chunking": {"overlap": 9}}),
        json!({"chunking": {"format": "html"}}),
        json!({"chunking": {"prefix": "p"}}),
    ]
    .map(of);
    let wider = Recipe::for_schema(&spec(json!({})), &schema, &BTreeMap::new(), Some(window(510))).unwrap();
    let all: Vec<_> = edited.iter().chain([&plain, &wider]).collect();
    let distinct: std::collections::BTreeSet<_> = all.iter().map(|recipe| recipe.fingerprint()).collect();
    assert_eq!(distinct.len(), all.len());
    assert!(all.iter().all(|recipe| recipe.key_fingerprint() == plain.key_fingerprint()));
    assert_ne!(of(json!({"key": ["id", "title"]})).key_fingerprint(), plain.key_fingerprint());
}
