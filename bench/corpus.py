"""Real text of varied length: Debian's package descriptions, which belong to their packages' maintainers."""

import functools
import getpass
import random
import subprocess
from pathlib import Path

import pyarrow as pa

LISTS = Path(__file__).parent.parent / ".tools/descriptions"
# A few are longer. They would be chunked, and the peers do not chunk.
LONGEST = 8000
TOPICS = ["admin", "devel", "doc", "games", "libs", "net", "science", "text"]


@functools.cache
def descriptions() -> list[str]:
    """Distinct descriptions, in a fixed random order."""
    if not list(LISTS.glob("*Translation-en*")):
        (LISTS / "partial").mkdir(parents=True, exist_ok=True)
        options = [f"Dir::State::Lists={LISTS}", "Acquire::Languages=en", f"APT::Sandbox::User={getpass.getuser()}"]
        subprocess.run(["apt-get", "-qq", *(f"-o{option}" for option in options), "update"], check=True)
    largest = max(LISTS.glob("*Translation-en*"), key=lambda file: file.stat().st_size)
    listing = subprocess.check_output(["/usr/lib/apt/apt-helper", "cat-file", largest], text=True)
    entries = (entry.partition("Description-en: ")[2] for entry in listing.split("\n\n"))
    distinct = {" ".join(entry.replace("\n .", "").split()) for entry in entries}
    texts = sorted(text for text in distinct if 0 < len(text.encode()) <= LONGEST)
    random.Random(1).shuffle(texts)
    return texts


def text(row: int) -> str:
    """There are about 60,000 descriptions, so later rows repeat them with a number that keeps them distinct."""
    lap, index = divmod(row, len(descriptions()))
    return descriptions()[index] + (f" (edition {lap})" if lap else "")


def articles(start: int, stop: int) -> pa.Table:
    ids = range(start, stop)
    topics = [TOPICS[row % len(TOPICS)] for row in ids]
    return pa.table({"id": pa.array(ids, pa.int64()), "topic": topics, "body": [text(row) for row in ids]})


def edited(rows: pa.Table, column: str, every: int, suffix: str) -> pa.Table:
    values = [value + suffix if row % every == 0 else value for row, value in enumerate(rows[column].to_pylist())]
    return rows.set_column(rows.column_names.index(column), column, pa.array(values))
