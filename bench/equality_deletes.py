"""Upserts as Flink makes them. pyiceberg writes no delete files, so its manifest writer is bent to list one."""

import uuid
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table import Table
from pyiceberg.typedef import Record


def upsert(table: Table, rows: pa.Table) -> None:
    key = table.schema().select("id")
    output = table.io.new_output(f"{table.location()}/data/deletes-{uuid.uuid4()}.parquet")
    with output.create() as file:
        pq.write_table(rows.select(["id"]).cast(schema_to_pyarrow(key)), file)
    deletes = DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES,
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=len(output),
        equality_ids=list(key.field_ids),
    )
    with (
        patch.object(ManifestWriterV2, "content", return_value=ManifestContent.DELETES),
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as commit,
    ):
        commit.append_data_file(deletes)
    table.append(rows)
