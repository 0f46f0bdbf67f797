"""Loads an export of help articles into an Iceberg table, and returns once the table is searchable.

Usage: load_articles.py EXPORT.csv
"""

import subprocess
import sys

import pyarrow.csv
from pyiceberg.catalog import load_catalog

TABLE = "help.articles"

articles = pyarrow.csv.read_csv(sys.argv[1])

catalog = load_catalog("lake")
catalog.create_namespace_if_not_exists("help")
table = catalog.create_table_if_not_exists(TABLE, articles.schema)

# The pipeline need not know what changed: icesync embeds only the texts that differ.
table.overwrite(articles)

snapshot = table.metadata.current_snapshot_id
subprocess.run(["icesync", "submit", TABLE, str(snapshot), "--wait"], check=True)
