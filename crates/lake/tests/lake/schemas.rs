//! Types, evolution and foreign files, written by pyiceberg and pyarrow.

use std::io::Write;

use icesync_api::{Reason, SnapshotId};
use icesync_lake::{Place, Selection};
use icesync_testkit::{PyTable, SqlCatalog, rows};
use serde_json::{Value as Json, json};

use crate::view::{View, catalog, keys};

async fn view(sql: &SqlCatalog, key: &str) -> View {
    View::new(catalog(sql.config()).load("db.t").await.unwrap(), &[key])
}

/// For what pyiceberg cannot write itself.
async fn edit_metadata(sql: &SqlCatalog, edit: impl FnOnce(&mut Json)) {
    let path = sql.metadata_location("db.t").await.replace("file://", "");
    let mut metadata = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    edit(&mut metadata);
    let path = format!("{path}.gz");
    let mut zipped = flate2::write::GzEncoder::new(std::fs::File::create(&path).unwrap(), Default::default());
    zipped.write_all(metadata.to_string().as_bytes()).unwrap();
    zipped.finish().unwrap();
    sql.set("db.t", &path).await;
}

#[tokio::test]
async fn every_primitive_type_is_a_value_and_a_key() {
    let sql = SqlCatalog::new().await;
    let columns = "b boolean, i int, l long, f float, d double, small decimal(9,2), big decimal(38,10), day date, t time, \
                   ts timestamp, tz timestamptz, s string, u uuid, x fixed[2], bin binary";
    let table = PyTable::create(&sql, "db.t", columns).await;
    let written = rows(json!([{}, {
        "b": true, "i": -5, "l": i64::MAX, "f": 1.5, "d": -0.25, "small": "-0.05", "big": "1234567890123456789.0123456789",
        "day": "1969-12-31", "t": "03:26:37.684283", "ts": "0001-01-01T00:00:00", "tz": "9999-03-23T03:26:37.000001+00:00",
        "s": "a|b#c", "u": "f79c3e09-677c-4bbd-a479-3f349cb785e7", "x": "00ff", "bin": "0a0b0c",
    }]));
    let head = table.append(&written).await;
    for key in written[1].keys() {
        view(&sql, key).await.assert_holds(head, &written, key).await;
    }
}

#[tokio::test]
async fn nested_fields_follow_their_ids_through_renames_drops_and_promotions() {
    let sql = SqlCatalog::new().await;
    let columns = "id int, a struct<x int, y string>, only struct<old string>, l list<struct<p float, q string>>, \
                   m map<string, struct<v int>>";
    let table = PyTable::create(&sql, "db.t", columns).await;
    let row = json!({"id": 1, "a": {"x": 7, "y": "why"}, "only": {"old": "gone"}, "l": [{"p": 0.5, "q": "q"}, null], "m": {"k": {"v": 3}}});
    let head = table.append(json!([row, {"id": 2, "l": [], "m": {}}])).await;
    table
        .python(
            "from pyiceberg.types import *
table.update_schema().rename_column('a.x', 'z').update_column('id', LongType()).commit()
table.update_schema().rename_column('a.y', 'x').update_column('a.z', LongType()).commit()
table.update_schema().add_column(('only', 'new'), StringType()).delete_column('only.old').commit()
table.update_schema().update_column('l.element.p', DoubleType()).delete_column('l.element.q').commit()
table.update_schema().add_column(('m', 'value', 'w'), StringType()).commit()",
        )
        .await;
    let view = view(&sql, "id").await;
    let row = json!({"id": 1, "a": {"z": 7, "x": "why"}, "only": {"new": null}, "l": [{"p": 0.5}, null], "m": [["k", {"v": 3, "w": null}]]});
    view.assert_holds(head, &rows(json!([row, {"id": 2, "l": [], "m": []}])), "whole columns").await;
    let dotted = View::of(view.table, &["a.z", "only.new", "a.x"], 1);
    let expected = json!({"%null": [null], "7": [{"a.z": 7, "only.new": null, "a.x": "why"}]});
    assert_eq!(json!(dotted.read(head, Selection::All).await.unwrap()), expected);
}

#[tokio::test]
async fn rows_older_than_a_column_have_its_initial_default() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long, a struct<x int>").await;
    table.append(json!([{"id": 1, "a": {"x": 1}}, {"id": 2}])).await;
    table.add_columns("lang string, a.y date").await;
    let head = table.append(json!([{"id": 3}])).await;
    edit_metadata(&sql, |metadata| {
        metadata["schemas"][1]["identifier-field-ids"] = Json::Null;
        let fields = &mut metadata["schemas"][1]["fields"];
        fields[2]["initial-default"] = "en".into();
        fields[1]["type"]["fields"][1]["initial-default"] = "2024-03-23".into();
        fields.as_array_mut().unwrap().push(json!({"id": 99, "name": "v", "type": "variant", "required": false}));
    })
    .await;
    let expected =
        json!([{"id": 1, "lang": "en", "a": {"x": 1, "y": "2024-03-23"}}, {"id": 2, "lang": "en"}, {"id": 3}]);
    view(&sql, "id").await.assert_holds(head, &rows(expected), "the table").await;
}

#[tokio::test]
async fn defaults_are_read_as_pyiceberg_writes_them() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long").await;
    let head = table.append(json!([{"id": 1}])).await;
    table
        .python(
            "import uuid
from decimal import Decimal
from pyiceberg.types import *
with table.update_schema() as schema:
    for name, kind, value in [
        ('b', BooleanType(), False), ('f', FloatType(), 0.5), ('price', DecimalType(9, 2), Decimal('-12.50')),
        ('zero', DecimalType(38, 10), Decimal('0E-10')), ('tiny', DecimalType(38, 10), Decimal('-1.5E-9')),
        ('day', DateType(), '1969-12-31'), ('t', TimeType(), '03:26:00'), ('ts', TimestampType(), '2024-03-23T03:26:37'),
        ('tz', TimestamptzType(), '2024-03-23T03:26:37.5+01:00'), ('u', UUIDType(), uuid.UUID(int=255)),
        ('bin', BinaryType(), bytes([0, 171])),
    ]:
        schema.add_column(name, kind, default_value=value)",
        )
        .await;
    let expected = json!([{
        "id": 1, "b": false, "f": 0.5, "price": "-12.50", "zero": "0.0000000000", "tiny": "-0.0000000015",
        "day": "1969-12-31", "t": "03:26:00", "ts": "2024-03-23T03:26:37", "tz": "2024-03-23T02:26:37.500000+00:00",
        "u": "00000000-0000-0000-0000-0000000000ff", "bin": "00ab",
    }]);
    view(&sql, "id").await.assert_holds(head, &rows(expected), "the table").await;
}

#[tokio::test]
async fn a_file_that_is_overwritten_and_imported_again_selects_all_keys() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long").await;
    let import = async |ids: &str| {
        let statements = format!(
            "import pyarrow as pa, pyarrow.parquet as pq
path = table.location().removeprefix('file://') + '/export.parquet'
table.delete()
pq.write_table(pa.table({{'id': {ids}}}), path)
table.add_files([path])"
        );
        table.python(&statements).await;
        table.head().await
    };
    let (first, second) = (import("[1, 2]").await, import("[3, 4, 5]").await);
    assert_eq!(view(&sql, "id").await.changes(Some(first), second).await.keys.count(), None);
}

#[tokio::test]
async fn an_imported_hive_file_gets_its_names_mapped_its_partition_filled_in_and_its_int96_read() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long, at timestamp, m map<string, list<int>>, region string").await;
    table
        .python(
            "import datetime, os, pyarrow as pa, pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
table.update_spec().add_identity('region').commit()
path = table.location().removeprefix('file://') + '/region=a%2Fb.parquet'
m = pa.array([[('k', [1, 2])], None], pa.map_(pa.string(), pa.list_(pa.int16())))
pq.write_table(pa.table({'m': m, 'at': [datetime.datetime(9999, 12, 31), None], 'id': [1, 2]}), path, use_deprecated_int96_timestamps=True)
with table.transaction() as change, change.update_snapshot().fast_append() as append:
    file = DataFile.from_args(content=DataFileContent.DATA, file_path=path, file_format=FileFormat.PARQUET,
        partition=Record('a/b'), record_count=2, file_size_in_bytes=os.path.getsize(path))
    file.spec_id = 1
    append.append_data_file(file)",
        )
        .await;
    let head = table.head().await;
    let fault = view(&sql, "id").await.read(head, Selection::All).await.unwrap_err();
    assert!(fault.reason() == Reason::UnreadableTable && fault.to_string().contains("name-mapping"), "{fault}");

    let mapping = "{'schema.name-mapping.default': table.schema().name_mapping.model_dump_json()}";
    table.python(&format!("table.transaction().set_properties({mapping}).commit_transaction()")).await;
    table.rename_column("at", "seen").await;
    let expected = json!([{"id": 1, "seen": "9999-12-31T00:00:00", "m": [["k", [1, 2]]], "region": "a/b"}, {"id": 2, "region": "a/b"}]);
    view(&sql, "region").await.assert_holds(head, &rows(expected), "the table").await;
}

#[tokio::test]
async fn snapshots_behind_an_expired_one_are_gone_and_not_staged() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long").await;
    assert_eq!(view(&sql, "id").await.table.lineage("main").unwrap().head(), None);
    let mut ids = Vec::new();
    for id in 0..3 {
        ids.push(table.append(json!([{"id": id}])).await);
    }
    table.tag("kept", ids[0]).await;
    table.expire(&ids[1..2]).await;
    let table = view(&sql, "id").await.table;
    assert_eq!(table.reference("kept"), Some(SnapshotId(ids[0])));
    let main = table.lineage("main").unwrap();
    assert_eq!([ids[0], ids[2]].map(|id| main.place(SnapshotId(id))), [Place::Gone, Place::Ancestor { depth: 0 }]);
}

#[tokio::test]
async fn a_missing_table_names_the_likely_mistake() {
    let sql = SqlCatalog::new().await;
    sql.set("docs.articles", "unread").await;
    let refusal = async |config, name| catalog(config).load(name).await.unwrap_err().to_string();
    for name in ["docs.article", "articles", "default.docs.articles"] {
        assert!(refusal(sql.config(), name).await.contains("did you mean `docs.articles`"), "{name}");
    }
    assert!(refusal(sql.config(), "x.' OR ''='").await.contains("has no table"));
    let renamed = json!({"uri": sql.uri(), "name": "prod"});
    assert!(refusal(renamed, "docs.articles").await.contains("set `catalog.name` to `default`"));
    assert!(refusal(json!({}), "docs.articles").await.contains("set `catalog.uri`"));
    let absent = sql.folder().join("absent.db");
    assert!(
        refusal(json!({"uri": format!("sqlite:///{}", absent.display())}), "a.b")
            .await
            .contains("must name a database")
    );
    assert!(!absent.exists());
}

#[tokio::test]
async fn single_rows_are_found_in_any_encoding_and_page_layout() {
    let sql = SqlCatalog::new().await;
    let table = PyTable::create(&sql, "db.t", "id long, body string, tags list<string>").await;
    let layouts = "[
    dict(compression='gzip', write_page_index=True),
    dict(compression='lz4', data_page_version='2.0'),
    dict(compression='brotli', data_page_version='2.0', write_page_index=True, use_dictionary=False,
        column_encoding={'id': 'DELTA_BINARY_PACKED', 'body': 'DELTA_BYTE_ARRAY', 'tags.list.element': 'DELTA_BYTE_ARRAY'}),
    dict(compression='none', use_dictionary=False, column_encoding={'id': 'BYTE_STREAM_SPLIT', 'body': 'DELTA_LENGTH_BYTE_ARRAY'}),
    dict(compression='zstd', version='1.0', dictionary_pagesize_limit=500),
]";
    let row = |id: usize| {
        let body = (!id.is_multiple_of(7)).then(|| format!("a text too long to be inlined, number {id}"));
        json!({"id": id, "body": body, "tags": (!id.is_multiple_of(5)).then(|| vec![id.to_string(); id % 4])})
    };
    let written = rows((0..2500).map(row).collect::<Vec<_>>());
    table.append(&written).await;
    let import = format!(
        "import pyarrow as pa, pyarrow.parquet as pq
rows = pa.Table.from_pylist(table.scan().to_arrow().to_pylist())
table.delete()
for n, layout in enumerate({layouts}):
    path = table.location().removeprefix('file://') + f'/{{n}}.parquet'
    pq.write_table(rows.slice(500 * n, 500), path, row_group_size=200, data_page_size=300, write_batch_size=16, **layout)
    table.add_files([path])"
    );
    table.python(&import).await;
    let (head, view) = (table.head().await, view(&sql, "id").await);
    for stride in [97, 3, 1] {
        let wanted = view.expect(&written.iter().step_by(stride).cloned().collect::<Vec<_>>());
        assert!(view.read(head, keys(wanted.keys())).await.unwrap() == wanted, "one row in {stride}");
    }
}
