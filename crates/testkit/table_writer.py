"""Serves the testkit's `PyTable`: one JSON request a line on stdin, one JSON reply a line on stdout."""

import datetime
import decimal
import functools
import itertools
import json
import math
import re
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyiceberg import types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.table import Table

Row = dict[str, Any]

FIELD_IDS = itertools.count(1)

# How JSON spells the values that it has no type for.
PARSERS: dict[type[types.IcebergType], Callable[[Any], object]] = {
    types.BinaryType: bytes.fromhex,
    types.DateType: datetime.date.fromisoformat,
    types.DecimalType: decimal.Decimal,
    types.DoubleType: float,
    types.FixedType: bytes.fromhex,
    types.FloatType: float,
    types.TimeType: datetime.time.fromisoformat,
    types.TimestampType: datetime.datetime.fromisoformat,
    types.TimestamptzType: datetime.datetime.fromisoformat,
    types.UUIDType: lambda text: uuid.UUID(text).bytes,
}


def split(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def parse_fields(text: str) -> list[types.NestedField]:
    return [
        types.NestedField(next(FIELD_IDS), name, parse_type(kind.removesuffix(" key")), required=kind.endswith(" key"))
        for name, kind in (column.split(" ", 1) for column in split(text))
    ]


def parse_type(text: str) -> types.IcebergType:
    nested = re.fullmatch(r"(\w+)<(.*)>", text)
    if nested is None:
        return types.IcebergType.model_validate(text)
    if nested[1] == "struct":
        return types.StructType(*parse_fields(nested[2]))
    inner = [parse_type(part) for part in split(nested[2])]
    if nested[1] == "list":
        return types.ListType(next(FIELD_IDS), inner[0], element_required=False)
    return types.MapType(next(FIELD_IDS), inner[0], next(FIELD_IDS), inner[1], value_required=False)


def from_json(value: Any, kind: types.IcebergType) -> object:
    if value is None:
        return None
    if isinstance(kind, types.StructType):
        fields = {field.name: field.field_type for field in kind.fields}
        return {name: from_json(item, fields[name]) for name, item in value.items()}
    if isinstance(kind, types.ListType):
        return [from_json(item, kind.element_type) for item in value]
    if isinstance(kind, types.MapType):
        return [(key, from_json(item, kind.value_type)) for key, item in value.items()]
    parse = PARSERS.get(type(kind))
    return parse(value) if parse else value


def to_json(value: object) -> Any:
    match value:
        case dict():
            return {name: to_json(item) for name, item in value.items()}
        case list():
            return [to_json(item) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case decimal.Decimal() | uuid.UUID():
            return str(value)
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return value


def to_arrow(table: Table, rows: list[Row]) -> pa.Table:
    schema = table.schema()
    return pa.Table.from_pylist([from_json(row, schema.as_struct()) for row in rows], schema.as_arrow())


def read(table: Table, snapshot: int | None, row_filter: str = "true") -> list[Row]:
    rows = table.scan(row_filter, snapshot_id=snapshot).to_arrow().to_pylist(maps_as_pydicts="strict")
    return [to_json(row) for row in rows]


@functools.lru_cache(maxsize=16)
def open_catalog(uri: str, warehouse: str) -> SqlCatalog:
    return SqlCatalog("default", uri=f"{uri}?timeout=60", warehouse=warehouse)


def serve(uri: str, warehouse: str, name: str, branch: str, action: str, argument: Any) -> object:
    catalog = open_catalog(uri, warehouse)
    if action == "create":
        fields = parse_fields(argument)
        schema = Schema(*fields, identifier_field_ids=[field.field_id for field in fields if field.required])
        catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
        catalog.create_table(name, schema)
        return None

    table = catalog.load_table(name)
    # A scan that names no snapshot is the only one that uses the current schema.
    at = None if branch == "main" else table.refs()[branch].snapshot_id
    match action:
        case "read":
            return read(table, argument or at)
        case "append":
            table.append(to_arrow(table, argument), branch=branch)
        case "overwrite":
            table.overwrite(to_arrow(table, argument), branch=branch)
        case "upsert":
            key = list(table.schema().identifier_field_names()) or ["id"]
            table.upsert(to_arrow(table, argument), join_cols=key, branch=branch)
        case "update":
            rows = [row | argument["values"] for row in read(table, at, argument["filter"])]
            table.overwrite(to_arrow(table, rows), argument["filter"], branch=branch)
        case "delete":
            table.delete(argument, branch=branch)
        case "add_columns":
            with table.update_schema() as update:
                for field in parse_fields(argument):
                    update.add_column(tuple(field.name.split(".")), field.field_type)
        case "python":
            exec(argument, {"table": table})  # noqa: S102 - the statements are the test's own
        case _:
            raise ValueError(f"unknown action {action}")
    head = table.snapshot_by_name(branch)
    return head.snapshot_id if head else None


def main() -> None:
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = {"result": serve(name=request.pop("table"), **request)}
        except Exception:  # noqa: BLE001 - the failure belongs to one test, and the others go on
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
