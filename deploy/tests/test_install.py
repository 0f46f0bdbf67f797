"""Each way to install icesync runs the demo, far from the checkout. `make test-dist` names the files."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from demo import demo
from demo_stack import running_stack


@pytest.fixture
def unpacked(tmp_path):
    with tarfile.open(os.environ["ARCHIVE"]) as archive:
        archive.extractall(tmp_path, filter="data")
    [folder] = tmp_path.iterdir()
    return folder


def libraries_used_in_demo(binary):
    """The copies of ONNX Runtime that the surviving replica has loaded."""
    with running_stack(binary) as stack:
        stack.environment.pop("ORT_DYLIB_PATH", None)
        demo(stack)
        survivor = stack.processes[stack.get("/sync/leader")["node"]]
        return {Path(word) for word in Path(f"/proc/{survivor.pid}/maps").read_text().split() if "onnxruntime" in word}


def test_the_archive_has_the_licences_of_all_that_it_holds(unpacked):
    assert "Apache License" in (unpacked / "LICENSE").read_text()
    assert "Microsoft" in (unpacked / "licenses/onnxruntime.txt").read_text()
    assert (unpacked / "licenses/onnxruntime-third-party.txt").stat().st_size
    assert "Tokio Contributors" in (unpacked / "licenses/crates.txt").read_text()


def test_the_archives_binary_syncs_with_the_library_beside_it(unpacked):
    assert libraries_used_in_demo(unpacked / "icesync") == {unpacked / "libonnxruntime.so"}


def test_the_binary_from_cargo_install_syncs_with_no_library(tmp_path):
    assert libraries_used_in_demo(Path(shutil.copy(os.environ["INSTALLED"], tmp_path))) == set()
