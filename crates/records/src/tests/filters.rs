//! Types, spellings and refusals. The logic is checked against SQLite.

use super::*;

fn compiled(sql: &str, kinds: &[Kind]) -> Result<Recipe> {
    compile(json!({"filter": sql}), &schema(kinds))
}

#[track_caller]
fn assert_all_hold(kinds: &[Kind], cells: Cells, conditions: &[&str]) {
    for sql in conditions {
        let keeps = |sql: &str| !contenders(&compiled(sql, kinds).unwrap(), &[cells]).unwrap()[0].filtered;
        assert!(keeps(sql) && !keeps(&format!("NOT ({sql}\n)")), "{sql}");
    }
}

#[test]
fn dates_and_timestamps_are_read_as_people_write_them() {
    let instants = [
        "x = '2024-03-23 03:26:37.684283'",
        "x = '2024-03-23T03:26:37.684283Z'",
        "x = TIMESTAMP '2024-03-23 05:26:37.684283 +02:00'",
        "x = TIMESTAMP '2024-03-23 03:26:37.684283 UTC'",
        "x = CAST('2024-03-22T22:26:37.684283-05' AS timestamp(6) with time zone)",
        "x BETWEEN '2024-03-23 03:26' AND DATE '2024-03-24'",
        "x < '9999-12-31 23:59:59' AND x > '0001-01-01'::date",
        "date(x) = '2024-03-23' AND CAST(x AS DATE) = y AND x > y",
        "y IN ('2024-03-23', DATE '2020-01-01') AND y < '2024-03-23 00:00:01'",
    ];
    assert_all_hold(
        &[Kind::Timestamp { zoned: true }, Kind::Date],
        &[(X, timestamp(true)), (Y, Value::Date(19_805))],
        &instants,
    );
    assert_all_hold(&[Kind::Time], &[(X, Value::Time(52_200_000_000))], &["x = '14:30'", "x < TIME '14:30:00.5'"]);
}

#[test]
fn numbers_compare_exactly() {
    let cells = [(X, Value::Int(9_007_199_254_740_993)), (Y, Value::Double(9_007_199_254_740_992.0))];
    let integers =
        ["x > 9007199254740992", "x < 9007199254740993.5", "x > y", "y < x", "x = '9007199254740993'", "x < 1e30"];
    assert_all_hold(&[Kind::Int, Kind::Double], &cells, &integers);
    let cells = [(X, decimal(10_i128.pow(37) + 1, 2)), (Y, Value::Float(0.1))];
    let decimals = ["x > 1e35", "x > 0.00000000000000000001", "x > -.5", "x <> id", "y = 0.1", "y IN (0.1, 3)"];
    assert_all_hold(&[Kind::Decimal { scale: 2 }, Kind::Float], &cells, &decimals);
}

#[test]
fn nan_compares_as_unknown_but_is_not_null() {
    let conditions = ["(x > 0) IS NULL", "(x <> 0) IS NULL", "(x IN (1)) IS NULL", "x IS NOT NULL", "x <=> x"];
    assert_all_hold(&[Kind::Double], &[(X, Value::Double(f64::NAN))], &conditions);
}

#[test]
fn uuids_bytes_lists_and_maps_can_be_tested() {
    let cells = [(X, Value::Uuid(uuid::Uuid::from_u128(0xab))), (Y, Value::Bytes(vec![0, 255]))];
    let conditions = [
        "x = '00000000-0000-0000-0000-0000000000AB'",
        "x > UUID '00000000-0000-0000-0000-000000000001'",
        "y = X'00FF'",
    ];
    assert_all_hold(&[Kind::Uuid, Kind::Bytes], &cells, &conditions);
    let kinds = [list_of(Kind::Text), Kind::Map(Box::new(Kind::Text), Box::new(Kind::Int))];
    let cells = [(X, texts(&["a", "b"])), (Y, Value::Map(vec![(text("k"), Value::Int(1))]))];
    let conditions =
        ["array_contains(x, 'b')", "NOT contains(x, 'c')", "cardinality(x) = 2", "y['k'] = 1", "y['z'] IS NULL"];
    assert_all_hold(&kinds, &cells, &conditions);
}

#[test]
fn strings_match_by_character() {
    let conditions = [
        "title ILIKE 'ÉT_ 5%'",
        "title NOT LIKE 'ét%'",
        r"title LIKE '%0\%' ESCAPE '\'",
        "length(title) = 7",
        "starts_with(title, 'Ét') AND ends_with(title, '%')",
        r#""title" == `title` AND TITLE != '' -- a remark"#,
    ];
    assert_all_hold(&[], &[(TITLE, text("Été 50%"))], &conditions);
}

#[test]
fn columns_may_be_called_like_keywords() {
    for name in ["user", "date", "timestamp", "key", "value", "order", "position", "language", "group", "year"] {
        let schema = table(vec![column(ID, "id", Kind::Int), column(X, name, Kind::Text)]);
        let recipe = compile(json!({"filter": format!("{name} = 'a' AND {name} IN ('a')")}), &schema).unwrap();
        assert_eq!(documents(&recipe, &[(X, text("a"))]), ["a"]);
    }
}

#[test]
fn anything_else_is_refused_by_name() {
    for (sql, words) in [
        ("x > now() - interval '1' day", "`now`, whose value changes"),
        ("x >= CURRENT_DATE", "`current_date`, whose value changes"),
        ("id % 2 = 0", "the operator `%`"),
        ("md5(title) = 'a'", "calls `md5`"),
        ("id IN (SELECT 1)", "SELECT"),
        ("CASE WHEN id = 1 THEN true END", "CASE"),
        ("id = 1 id = 2", "goes on with `id`"),
        ("id = 1; id = 2", "goes on with `;`"),
        ("WHERE id = 1", "write only the condition"),
        (" ", "is empty"),
        ("title = 'a", "is not SQL"),
        ("title = \"live\"", "use single quotes"),
        ("title = 5", "single quotes"),
        ("title", "compare it with something"),
        ("title = id", "type string is needed"),
        ("y = 'a'", "array_contains(y"),
        ("lower(title, title) = 'a'", "takes one string"),
        ("x > '2024-02-30'", "'2024-03-23'"),
        ("x > 20240101", "'2024-03-23'"),
        (r"title LIKE 'a\_%'", "add ESCAPE"),
    ] {
        assert_refused(compiled(sql, &[Kind::Date, list_of(Kind::Text)]), words);
    }
}

#[test]
fn size_and_nesting_have_limits_above_real_use() {
    let chain = (0..600).map(|n| format!("id = {n}")).collect::<Vec<_>>().join(" OR ");
    let list = format!("id IN ({})", (0..9000).map(|n| n.to_string()).collect::<Vec<_>>().join(", "));
    assert_all_hold(&[], &[], &[&chain, &list]);
    assert_refused(compiled(&format!("title = '{}'", "a".repeat(65_536)), &[]), "the limit is 65536");
    assert_refused(compiled(&format!("{}true", "true OR ".repeat(8000)), &[]), "more than 2000");
    for open in
        ["(", "NOT ", "lower(", "cast(", "trim(", "- ", "case when ", "position(", "array[", "interval ", "ceil("]
    {
        assert_refused(compiled(&format!("{}id", open.repeat(900)), &[]), "`filter`");
        assert!(compiled(&format!("{}id id", open.repeat(30)), &[]).is_err());
    }
    for link in ["+1", " IS NULL", "::int"] {
        assert_refused(compiled(&format!("id{}", link.repeat(990)), &[]), "nested");
    }
}
