"""Appends a batch of document events to an Iceberg table, as a Flink or Kafka Connect sink would.

Usage: land_events.py EVENTS.jsonl

It knows nothing of icesync, which follows the table. Events may come late or twice.
"""

import sys

import pyarrow as pa
import pyarrow.json
from pyiceberg.catalog import load_catalog

SCHEMA = pa.schema({"document_id": pa.string(), "version": pa.int64(), "action": pa.string(), "body": pa.string()})

events = pyarrow.json.read_json(sys.argv[1], parse_options=pyarrow.json.ParseOptions(explicit_schema=SCHEMA))

catalog = load_catalog("lake")
catalog.create_namespace_if_not_exists("wiki")
catalog.create_table_if_not_exists("wiki.document_events", SCHEMA).append(events)
