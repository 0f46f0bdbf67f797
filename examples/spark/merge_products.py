"""Merges a file of product changes into an Iceberg table, and registers the new snapshot with icesync.

Usage: spark-submit merge_products.py CHANGES.csv

The Iceberg catalog is `lake`, and spark.icesync.etcd is etcd's address. The driver needs no further library or
program, since etcd takes the job over HTTP.
"""

import json
import sys
from base64 import b64encode
from urllib.request import Request, urlopen

from pyspark.sql import SparkSession

TABLE = "shop.products"
COLUMNS = "sku string, name string, description string, price double"


def register(etcd: str, table: str, snapshot: int) -> None:
    """Puts a job. Its key says everything, and putting it twice does no harm."""
    key = f"/sync/jobs/{table}/{snapshot}"
    body = {"key": b64encode(key.encode()).decode(), "value": b64encode(b"{}").decode()}
    urlopen(Request(f"{etcd}/v3/kv/put", json.dumps(body).encode()), timeout=30).close()
    print(f"Registered {key}")


spark = SparkSession.builder.appName("merge_products").getOrCreate()
spark.read.csv(sys.argv[1], header=True, schema=f"{COLUMNS}, withdrawn boolean").createTempView("changes")

spark.sql("CREATE NAMESPACE IF NOT EXISTS lake.shop")
spark.sql(f"""
    CREATE TABLE IF NOT EXISTS lake.{TABLE} ({COLUMNS}) USING iceberg
    TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')
""")
spark.sql(f"""
    MERGE INTO lake.{TABLE} AS products USING changes ON products.sku = changes.sku
    WHEN MATCHED AND changes.withdrawn THEN DELETE
    WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED AND NOT changes.withdrawn THEN INSERT *
""")

# If another writer has committed since, its snapshot includes ours.
[head] = spark.sql(f"SELECT snapshot_id FROM lake.{TABLE}.refs WHERE name = 'main'").collect()
register(spark.sparkContext.getConf().get("spark.icesync.etcd", "http://127.0.0.1:2379"), TABLE, head.snapshot_id)
