"""`make bench`: prints each figure as it is measured. Name parts to run only those."""

import sys
from pathlib import Path

from against_peers import backfill, commits, local_model, slow_embedder
from growth import many_collections, many_rows
from report import chart
from width import shapes

CHARTED = [commits, backfill, slow_embedder, local_model]
PARTS = {part.__name__: part for part in [*CHARTED, many_rows, many_collections, shapes]}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    figures = []
    for name in names:
        for figure in PARTS[name]():
            figures.append(figure)
            print(figure.row(), flush=True)
    if all(part.__name__ in names for part in CHARTED):
        chart(figures, Path(__file__).parent.parent / "docs/images/performance.png")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PARTS))
