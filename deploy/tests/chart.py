"""Runs helm on the chart."""

import json
import subprocess
from pathlib import Path

import yaml

DEPLOY = Path(__file__).resolve().parent.parent
CHART = DEPLOY / "helm/icesync"
PRODUCTION = yaml.safe_load((DEPLOY / "helm/values-production.yaml").read_text())
CATALOG = {"uri": "https://catalog.example.com"}
TRIAL = {"etcd": {"enabled": True}, "chroma": {"enabled": True}, "config": {"catalog": CATALOG}}


class Refused(Exception):
    """What helm printed when it failed."""


def helm(*arguments, values=None):
    from_stdin = [] if values is None else ["--values=-"]
    command = ["helm", *arguments, *from_stdin]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    if result.returncode:
        raise Refused(result.stderr + result.stdout)
    return result


def render(values):
    """The manifests of a release called icesync, by kind and name."""
    manifests = yaml.safe_load_all(helm("template", "icesync", CHART, "--namespace=search", values=values).stdout)
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests if each}
