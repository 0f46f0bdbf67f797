//! Random conditions over random rows: SQLite says which rows match, and pruning must keep them all.

use icesync_lake::Bounds;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sqlx::{Connection, SqliteConnection};

use super::*;

const NUMBERS: [&str; 7] = ["NULL", "-1", "0", "1", "1.5", "2", "3"];
const STRINGS: [&str; 8] = ["NULL", "''", "'a'", "'A'", "'ab'", "' aba'", "'abab'", "'b'"];

fn pick<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

fn condition(rng: &mut StdRng, depth: usize) -> String {
    let (columns, literals): (&[_], &[_]) = if rng.random() {
        (&["id", "x", "id", "x", "length(title)", "coalesce(id, x, 0)"], &NUMBERS)
    } else {
        (&["title", "body", "title", "lower(title)", "upper(trim(body))", "coalesce(title, 'a')"], &STRINGS)
    };
    let subject = pick(rng, columns);
    let [a, b] = [0.85; 2].map(|share| {
        let choices = if rng.random_bool(share) { literals } else { columns };
        pick(rng, choices)
    });
    let not = pick(rng, &["", "NOT "]);
    let op = pick(rng, &["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]);
    match rng.random_range(0..if depth == 0 { 7 } else { 14 }) {
        0 => format!("({subject} {op} {a})"),
        1 => format!("({a} {op} {subject})"),
        2 => format!("{subject} {not}IN ({a}, {b})"),
        3 => format!("{subject} {not}BETWEEN {a} AND {b}"),
        4 => format!("{subject} IS {not}NULL"),
        5 => {
            let pattern: String = (0..rng.random_range(0..5)).map(|_| pick(rng, &["%", "%", "_", "a", "b"])).collect();
            format!("title {not}LIKE '{pattern}'")
        }
        6 => pick(rng, &["y", "NOT y", "y = FALSE", "TRUE", "NULL"]).to_owned(),
        7 => format!("({}) IS {not}{}", condition(rng, depth - 1), pick(rng, &["TRUE", "FALSE", "NULL"])),
        8 | 9 => format!("NOT ({})", condition(rng, depth - 1)),
        _ => format!("{} {} {}", condition(rng, depth - 1), pick(rng, &["AND", "OR"]), condition(rng, depth - 1)),
    }
}

/// As SQL, and as cells.
fn random_row(rng: &mut StdRng) -> (String, Vec<(i32, Value)>) {
    let written = [&["NULL", "-1", "0", "1", "2"][..], &STRINGS, &STRINGS, &NUMBERS, &["NULL", "TRUE", "FALSE"]];
    let written = written.map(|choices| pick(rng, choices));
    let value = |(id, sql): (i32, &str)| match id {
        _ if sql == "NULL" => (id, Value::Null),
        ID => (id, Value::Int(sql.parse().unwrap())),
        X => (id, Value::Double(sql.parse().unwrap())),
        Y => (id, Value::Bool(sql == "TRUE")),
        _ => (id, text(sql.trim_matches('\''))),
    };
    (written.join(", "), (ID..=Y).zip(written).map(value).collect())
}

/// True statistics, some of them unknown.
fn bounds(rng: &mut StdRng, values: Vec<&Value>) -> Bounds {
    let present: Vec<_> = values.iter().copied().filter(|value| **value != Value::Null).collect();
    let order = |a: &&&Value, b: &&&Value| crate::order::compare(a, b).unwrap();
    let mut known = || rng.random_bool(0.8);
    Bounds {
        lower: present.iter().min_by(order).map(|value| (*value).clone()).filter(|_| known()),
        upper: present.iter().max_by(order).map(|value| (*value).clone()).filter(|_| known()),
        has_null: known().then_some(present.len() < values.len()),
        all_null: known().then_some(present.is_empty()),
        has_nan: None,
    }
}

#[tokio::test]
async fn a_filter_keeps_the_rows_that_sqlite_selects_and_pruning_drops_none_of_them() {
    let rng = &mut StdRng::seed_from_u64(3);
    let rows: Vec<_> = (0..40).map(|_| random_row(rng)).collect();
    let values: Vec<_> = rows.iter().map(|(sql, _)| format!("({sql})")).collect();
    let setup = format!(
        "PRAGMA case_sensitive_like = ON; CREATE TABLE t (id, body, title, x, y); INSERT INTO t VALUES {}",
        values.join(", ")
    );
    let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
    sqlx::raw_sql(&setup).execute(&mut sqlite).await.unwrap();
    let (mut files, mut pruned) = (0, 0);
    for _ in 0..1500 {
        let sql = condition(rng, 3);
        let query = format!("SELECT CASE WHEN {sql} THEN 1 ELSE 0 END FROM t ORDER BY rowid");
        let expected: Vec<bool> = sqlx::query_scalar(&query).fetch_all(&mut sqlite).await.unwrap();
        let recipe = compile(json!({"filter": sql}), &schema(&[Kind::Double, Kind::Bool])).unwrap();
        let kept: Vec<_> = rows.iter().map(|(_, cells)| !contenders(&recipe, &[cells]).unwrap()[0].filtered).collect();
        assert_eq!(kept, expected, "{sql}");

        let (projection, size) = (recipe.projection(), rng.random_range(1..=4));
        for (file, matches) in rows.chunks(size).zip(expected.chunks(size)) {
            let file: Vec<_> = file.iter().map(|(_, cells)| row(&recipe, cells)).collect();
            let of_slot = |slot: usize| bounds(rng, file.iter().map(|row| &row.values[slot]).collect());
            let bounds: Vec<_> = (0..projection.columns.len()).map(of_slot).collect();
            let is_read = projection.prune.as_ref().unwrap()(&bounds);
            assert!(is_read || !matches.contains(&true), "{sql} pruned {file:?}");
            files += 1;
            pruned += usize::from(!is_read);
        }
    }
    assert!(pruned * 10 > files, "only {pruned} of {files} files were pruned");
}
