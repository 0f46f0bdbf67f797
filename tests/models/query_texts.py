"""Asks for each line of input with Chroma's Python client, and prints the nearest record's id and distance.

Arguments: Chroma's address, the database and the collection. A line that starts with `kept:` is asked of the handle
that the first look-up gave.
"""

import json
import sys


def allow_only_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        assert arguments[0] in ("127.0.0.1", b"127.0.0.1"), arguments
    elif event == "socket.connect":
        assert arguments[1][0] == "127.0.0.1", arguments


def main():
    sys.addaudithook(allow_only_loopback)
    import chromadb

    url, database, name = sys.argv[1:]
    client = chromadb.HttpClient(url, database=database, settings=chromadb.Settings(anonymized_telemetry=False))
    kept = client.get_collection(name)
    for line in sys.stdin:
        collection = kept if line.startswith("kept:") else client.get_collection(name)
        found = collection.query(query_texts=[line.removeprefix("kept:").strip()], n_results=1)
        print(json.dumps([found["ids"][0][0], found["distances"][0][0]]), flush=True)


main()
