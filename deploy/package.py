"""Lays out a release: the binary, ONNX Runtime's library beside it, and every licence that the two bring.

Usage: package.py BINARY FOLDER
"""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ("license", "licence", "copying", "copyright", "notice", "unlicense")


def linked_crates() -> list[dict[str, Any]]:
    """The crates from outside the workspace that the binary depends on at run time."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked, waiting = set(), [metadata["resolve"]["root"]]
    while waiting:
        crate = waiting.pop()
        if crate not in linked:
            linked.add(crate)
            waiting += [each["pkg"] for each in dependencies[crate] if any(not k["kind"] for k in each["dep_kinds"])]
    return [crate for crate in metadata["packages"] if crate["id"] in linked and crate["source"]]


def crate_licenses() -> str:
    """Each crate's terms, then each distinct text once, under the crates that carry it."""
    terms, carriers = [], defaultdict[str, list[str]](list)
    for crate in linked_crates():
        name = f"{crate['name']} {crate['version']}"
        terms.append(f"{name}: {crate['license'] or 'see below'}")
        # At any depth, since some crates hold a C library with a licence of its own.
        for file in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
            if file.name.lower().startswith(NOTICES) and file.suffix != ".rs" and file.is_file():
                carriers[file.read_text(errors="replace").strip()].append(name)
    texts = [f"{'=' * 80}\n{', '.join(names)}\n{'=' * 80}\n{text}" for text, names in carriers.items()]
    return "\n\n".join(["\n".join(terms), *texts]) + "\n"


def package(binary: Path, folder: Path) -> None:
    wheel = Path(str(distribution("onnxruntime").locate_file("onnxruntime")))
    [library] = wheel.glob("capi/libonnxruntime.*")
    (folder / "licenses").mkdir(parents=True)
    shutil.copy(binary, folder / "icesync")
    shutil.copy(library, folder / ("libonnxruntime.dylib" if library.suffix == ".dylib" else "libonnxruntime.so"))
    shutil.copy(ROOT / "LICENSE", folder)
    shutil.copy(wheel / "LICENSE", folder / "licenses/onnxruntime.txt")
    shutil.copy(wheel / "ThirdPartyNotices.txt", folder / "licenses/onnxruntime-third-party.txt")
    (folder / "licenses/crates.txt").write_text(crate_licenses())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    package(Path(sys.argv[1]), Path(sys.argv[2]))
