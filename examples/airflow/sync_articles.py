"""An Airflow DAG that submits a snapshot, and holds the tasks after it until that snapshot is searchable.

The workers need the `icesync` binary, and its etcd settings in ICESYNC_* variables.
"""

import subprocess

from airflow.sdk import PokeReturnValue, dag, task
from airflow.sdk.exceptions import AirflowFailException
from pyiceberg.catalog import load_catalog

TABLE = "help.articles"
COLLECTION = "articles"
TIMED_OUT = 3  # an exit code of `icesync wait`


@task
def submit() -> str:
    # A string, since snapshot ids are too large for the numbers of Airflow's web pages.
    snapshot = str(load_catalog("lake").load_table(TABLE).metadata.current_snapshot_id)
    subprocess.run(["icesync", "submit", TABLE, snapshot], check=True)
    return snapshot


# Between tries the sensor gives up its worker slot, so a backfill of hours holds none.
@task.sensor(mode="reschedule", poke_interval=60, timeout=6 * 3600)
def wait(snapshot: str) -> PokeReturnValue:
    command = ["icesync", "wait", COLLECTION, snapshot, "--timeout", "30s", "--max-set-aside", "0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode not in (0, TIMED_OUT):
        raise AirflowFailException(result.stdout + result.stderr)
    return PokeReturnValue(is_done=result.returncode == 0, xcom_value=snapshot)


@task
def announce(snapshot: str) -> None:
    print(f"{COLLECTION} is searchable at {snapshot}")


@dag(schedule="@hourly")
def sync_articles() -> None:
    announce(wait(submit()))


sync_articles()
