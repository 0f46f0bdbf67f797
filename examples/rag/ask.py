"""Builds a prompt from the products that best match a question, with columns that only the table has.

Usage: ask.py QUESTION

Chroma finds the ids, and Trino reads their rows at the snapshot that the collection holds. At the table's head,
a hit could have lost its row, or describe something else by now.
"""

import os
import sys

import chromadb
import trino.dbapi

question = sys.argv[1]

chroma = chromadb.HttpClient(os.environ.get("CHROMA_URL", "http://127.0.0.1:8000"))
products = chroma.get_collection("products")
snapshot = int(products.metadata["icesync:snapshot"])
[hits] = products.query(query_texts=[question], n_results=2)["metadatas"] or [[]]
if not hits:
    sys.exit("The collection is empty.")

# Every chunk carries its row's key. `array_position` keeps Chroma's ranking.
skus = [hit["sku"] for hit in hits]
query = f"""
    SELECT name, description, price
    FROM lake.shop.products FOR VERSION AS OF {snapshot}
    WHERE sku IN ({", ".join("?" for _ in skus)})
    ORDER BY array_position(?, sku)
"""
with trino.dbapi.connect(os.environ.get("TRINO_URL", "http://127.0.0.1:8080"), user="rag") as connection:
    rows = connection.cursor().execute(query, [*skus, skus]).fetchall()

print("Answer the question from these products alone.\n")
for name, description, price in rows:
    print(f"- {name} (${price:.2f}): {description}")
print(f"\nQuestion: {question}")
