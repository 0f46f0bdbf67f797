"""Writes spark-histories.tar.gz: tables that Spark and Iceberg's Java library write and read back.

Usage: python spark_histories.py ICEBERG_SPARK_RUNTIME_JAR [HISTORY...]
"""

import datetime
import decimal
import json
import math
import os
import shutil
import sys
import tarfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.sql import Row, SparkSession

FOLDER = Path("/tmp/iceberg-fixtures")
MERGE_ON_READ = ", ".join(f"'write.{verb}.mode'='merge-on-read'" for verb in ("delete", "update", "merge"))


def plain(value: object) -> object:
    """A value as the other fixtures spell it."""
    match value:
        case Row():
            return {name: plain(field) for name, field in value.asDict().items()}
        case dict():
            return [[plain(key), plain(item)] for key, item in value.items()]
        case list():
            return [plain(item) for item in value]
        case float() if not math.isfinite(value):
            return None
        case decimal.Decimal():
            return f"{value:f}"
        case datetime.datetime():
            return value.isoformat() + "+00:00"
        case datetime.date():
            return value.isoformat()
        case bytearray():
            return value.hex()
    return value


class History:
    """A table, and its rows after each step."""

    def __init__(self, spark: Any, name: str) -> None:
        self.spark, self.name, self.folder = spark, name, FOLDER / name
        self.iceberg = spark._jvm.org.apache.iceberg
        self.states: list[dict[str, object]] = []
        shutil.rmtree(self.folder, ignore_errors=True)

    def table(self) -> Any:
        return self.iceberg.spark.Spark3Util.loadIcebergTable(self.spark._jsparkSession, f"lake.{self.name}")

    def head(self) -> int:
        return int(self.table().currentSnapshot().snapshotId())

    def run(self, statement: str) -> None:
        self.spark.sql(statement.replace("$t", f"lake.{self.name}").replace("$n", f"'lake.{self.name}'"))

    def step(self, note: str, *statements: str) -> None:
        for statement in statements:
            self.run(statement)
        table = self.table()
        snapshot, metadata = table.currentSnapshot(), table.operations().current().metadataFileLocation()
        rows = [plain(row) for row in self.spark.table(f"lake.{self.name}").collect()]
        ids = {"snapshot_id": snapshot.snapshotId(), "parent_id": snapshot.parentId()}
        self.states.append({**ids, "metadata": metadata, "operation": snapshot.operation(), "note": note, "rows": rows})

    def record(self, struct: Any, values: dict[str, Any]) -> Any:
        record = self.iceberg.data.GenericRecord.create(struct)
        for name, value in values.items():
            inner = self.record(struct.field(name).type(), value) if isinstance(value, dict) else value
            record.setField(name, inner)
        return record

    def array(self, kind: Any, items: list[Any]) -> Any:
        array = self.spark.sparkContext._gateway.new_array(kind, len(items))
        for index, item in enumerate(items):
            array[index] = item
        return array

    def equality_file(self, columns: list[str], rows: list[dict[str, Any]], spec_id: int, **partition: object) -> Any:
        table = self.table()
        spec, schema = table.specs()[spec_id], table.schema().select(columns)
        ids = self.array(self.spark._jvm.int, [schema.findField(column).fieldId() for column in columns])
        factory = self.iceberg.data.GenericAppenderFactory(table.schema(), spec, ids, schema, None)
        file = table.io().newOutputFile(f"{table.location()}/data/{uuid.uuid4()}.parquet")
        output = self.iceberg.encryption.EncryptedFiles.plainAsEncryptedOutput(file)
        place = self.record(spec.partitionType(), partition) if partition else None
        writer = factory.newEqDeleteWriter(output, self.iceberg.FileFormat.PARQUET, place)
        for row in rows:
            writer.write(self.record(schema.asStruct(), row))
        writer.close()
        return writer.toDeleteFile()

    def delete_equal(self, columns: list[str], rows: list[dict[str, Any]], spec_id: int, **partition: object) -> None:
        self.table().newRowDelta().addDeletes(self.equality_file(columns, rows, spec_id, **partition)).commit()

    def save(self) -> None:
        last = self.states[-1]["metadata"]
        expected = {"table": self.name, "key": ["id"], "metadata": last, "snapshots": self.states}
        (self.folder / "expected.json").write_text(json.dumps(expected))


def numbered(start: int, end: int, more: str = "") -> str:
    return f"SELECT int(id) id, concat('text ', id) body {more} FROM range({start}, {end}, 1, 1)"


def s_upgraded(t: History) -> None:
    """From format version 1 to 3, with gzipped metadata and merged manifests."""
    t.step(
        "version 1",
        """CREATE TABLE $t (id int, body string, part int) PARTITIONED BY (part) TBLPROPERTIES ('format-version'='1',
        'write.metadata.compression-codec'='gzip', 'write.avro.compression-codec'='snappy',
        'commit.manifest.min-count-to-merge'='2', 'write.delete.granularity'='partition')""",
        f"INSERT INTO $t {numbered(0, 12, ', int(id % 2)')}",
        f"INSERT INTO $t {numbered(12, 24, ', int(id % 2)')}",
    )
    t.step(
        "a void partition field",
        "ALTER TABLE $t DROP PARTITION FIELD part",
        f"INSERT INTO $t {numbered(24, 30, ', int(id % 2)')}",
    )
    t.step(
        "version 2: position deletes that span files",
        f"ALTER TABLE $t SET TBLPROPERTIES ('format-version'='2', {MERGE_ON_READ})",
        "DELETE FROM $t WHERE id IN (0, 1, 12, 13, 25)",
    )
    t.step("an update", "UPDATE $t SET body = 'new' WHERE id IN (2, 14, 26)")
    t.step("rewritten deletes", "CALL system.rewrite_position_delete_files($n, map('rewrite-all', 'true'))")
    t.step(
        "version 3: a vector for one of the files that a delete file spans",
        "ALTER TABLE $t SET TBLPROPERTIES ('format-version'='3')",
        "DELETE FROM $t WHERE id IN (4, 27)",
    )
    t.step("a vector replaces a vector", "UPDATE $t SET body = 'newer' WHERE id IN (2, 6)")
    t.step("rewritten manifests", "CALL system.rewrite_manifests($n)")
    t.step("all deletes as vectors", "CALL system.rewrite_position_delete_files($n, map('rewrite-all', 'true'))")
    t.step("compaction", "CALL system.rewrite_data_files(table => $n, options => map('rewrite-all', 'true'))")


def s_eq_scopes(t: History) -> None:
    """Which rows an equality delete reaches."""
    more = ", IF(id % 3 = 0, NULL, concat('t', id % 3)), IF(id % 4 = 0, NULL, struct(concat('a', id % 5)))"
    t.step(
        "unpartitioned rows",
        "CREATE TABLE $t (id int, body string, tenant string, author struct<name: string>)",
        f"INSERT INTO $t {numbered(0, 10, more)}",
    )
    t.step("partitioned rows", "ALTER TABLE $t ADD PARTITION FIELD tenant", f"INSERT INTO $t {numbered(10, 30, more)}")
    t.delete_equal(["id"], [{"id": 1}, {"id": 10}, {"id": 11}], 1, tenant="t1")
    t.step("a delete spares other partitions and other specs")
    t.delete_equal(["id"], [{"id": 12}, {"id": 13}], 1, tenant=None)
    t.step("a delete in the NULL partition")
    t.step("deleted keys come back", f"INSERT INTO $t {numbered(10, 13, more)}")

    start, table = t.head(), t.table()
    t.delete_equal(["id"], [{"id": 14}, {"id": 3}], 0)
    t.step("a delete during a compaction")
    [old] = [task.file() for task in table.newScan().planFiles().iterator() if task.file().specId() == 0]
    copy = f"{t.folder}/data/{uuid.uuid4()}.parquet"
    shutil.copy(old.location(), copy)
    new = t.iceberg.DataFiles.builder(table.specs()[0]).copy(old).withPath(copy).build()
    table.newRewrite().validateFromSnapshot(start).deleteFile(old).addFile(new).dataSequenceNumber(1).commit()
    t.step("the compaction keeps its old sequence number")
    t.step("position deletes too", f"ALTER TABLE $t SET TBLPROPERTIES ({MERGE_ON_READ})", "DELETE FROM $t WHERE id = 5")
    t.delete_equal(["author.name"], [{"author": {"name": "a2"}}], 0)
    t.step("a global delete on a nested field")
    options = "map('rewrite-all', 'true', 'remove-dangling-deletes', 'true')"
    t.step("compaction", f"CALL system.rewrite_data_files(table => $n, options => {options})")


def s_partitions(t: History) -> None:
    """Deletes find their files under partition values of every type, also after promotions."""
    more = """, id % 2 = 0, float(IF(id % 2 = 0, 'NaN', '0.1')), id % 2 - 0.25, date'1969-12-31' + int(id % 2),
        timestamp'1969-12-31 23:59:59.5', IF(id % 2 = 0, X'00ff', NULL), IF(id % 2 = 0, 'a/b %2F+é', '')"""
    t.step(
        "Parquet version 2 pages",
        f"""CREATE TABLE $t (id int, body string, flag boolean, ratio float, price decimal(5,2), day date,
        at timestamp, hash binary, `odd name` string)
        PARTITIONED BY (flag, ratio, price, day, hours(at), hash, `odd name`, truncate(100, id), bucket(1, body))
        TBLPROPERTIES ({MERGE_ON_READ}, 'write.delete.granularity'='partition', 'write.avro.compression-codec'='zstd',
        'write.parquet.compression-codec'='lz4', 'write.parquet.page-row-limit'='2',
        'write.parquet.page-version'='v2', 'write.parquet.bloom-filter-enabled.column.id'='true')""",
        f"INSERT INTO $t {numbered(0, 8, more)}",
        f"INSERT INTO $t {numbered(8, 16, more)}",
    )
    t.step("deletes", "DELETE FROM $t WHERE id IN (0, 1, 8, 9)")
    promotions = {"id": "long", "ratio": "double", "price": "decimal(30,2)"}
    t.step("promotions", *(f"ALTER TABLE $t ALTER COLUMN {name} TYPE {to}" for name, to in promotions.items()))
    t.step("an update", "UPDATE $t SET body = 'new' WHERE id IN (2, 3, 10, 11)")
    t.step("rewritten manifests", "CALL system.rewrite_manifests($n)")


def s_imported(t: History) -> None:
    """Plain Spark files in Hive's layout, with INT96, legacy lists and text that is not UTF-8."""
    more = """, timestamp'2024-03-23 03:26:37.684283' at, array(string(id), NULL) tags, array(struct(id n), NULL) items,
        map('k', 1.5) prices, tinyint(id) small, IF(id % 2 = 0, NULL, date'2024-03-23') day"""
    rows = numbered(0, 8, more).replace("'text ', id", "'text ', id, IF(id = 4, string(X'ff'), '')")
    t.spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
    t.spark.sql(rows).write.partitionBy("day").parquet(f"{t.folder}/hive")
    t.step(
        "add_files",
        f"""CREATE TABLE $t (id int, body string, at timestamp, tags array<string>, items array<struct<n: long>>,
        prices map<string, decimal(2,1)>, small int, day date) PARTITIONED BY (day) TBLPROPERTIES ({MERGE_ON_READ})""",
        f"CALL system.add_files($n, '`parquet`.`{t.folder}/hive`')",
    )
    t.step("a rename and an update", "ALTER TABLE $t RENAME COLUMN at TO seen", "UPDATE $t SET small = 9 WHERE id < 2")
    t.step("compaction", "CALL system.rewrite_data_files(table => $n, options => map('rewrite-all', 'true'))")


def s_replaced(t: History) -> None:
    """A cherry-pick, and statements that replace all rows or the table itself."""
    t.step("rows", f"CREATE TABLE $t AS {numbered(0, 6, ', id * 1.5 price')}")
    first = t.head()
    t.step("more rows", f"INSERT INTO $t {numbered(6, 9, ', 1')}")
    picked = t.head()
    t.step("a rollback", f"CALL system.rollback_to_snapshot($n, {first})", "DELETE FROM $t WHERE id = 1")
    t.step("a cherry-pick adds the same file again", f"CALL system.cherrypick_snapshot($n, {picked})")
    t.step("an overwrite", f"INSERT OVERWRITE $t {numbered(4, 10, ', id * 1.5')}")
    t.step("no rows", "TRUNCATE TABLE $t")
    t.step("a new table under the old uuid", f"REPLACE TABLE $t AS {numbered(3, 7, ', id * 1.5 price, 1 extra')}")


def s_retyped(t: History) -> None:
    """A replacement in which a column keeps its id and changes its type."""
    t.step("text", f"CREATE TABLE $t AS {numbered(0, 4, ', string(id) views')}")
    t.step("numbers", f"REPLACE TABLE $t AS {numbered(1, 5, ', id views')}")


HISTORIES: list[Callable[[History], None]] = [s_upgraded, s_eq_scopes, s_partitions, s_imported, s_replaced, s_retyped]


def main() -> None:
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.driver.extraClassPath": sys.argv[1],
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.iceberg.vectorization.enabled": "false",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "lake",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(FOLDER),
        "spark.sql.catalog.lake.cache-enabled": "false",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    for write in HISTORIES:
        if write.__name__ in sys.argv[2:] or not sys.argv[2:]:
            history = History(spark, write.__name__)
            write(history)
            history.save()
    with tarfile.open(Path(__file__).with_name("spark-histories.tar.gz"), "w:gz") as archive:
        for file in sorted(file for write in HISTORIES for file in (FOLDER / write.__name__).rglob("[!._]*")):
            archive.add(file, file.relative_to(FOLDER.parent), recursive=False)


if __name__ == "__main__":
    main()
