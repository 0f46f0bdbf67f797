import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from demo_stack import free_ports, running_stack


@pytest.fixture(scope="session")
def postgres():
    """The address of the catalog's database, which pyiceberg, Spark, Trino and icesync can all use."""
    [port] = free_ports(1)
    user = "nobody" if os.geteuid() == 0 else None  # Postgres does not run as root.
    with tempfile.TemporaryDirectory() as folder:

        def pg_ctl(*arguments):
            subprocess.run(["pg_ctl", "--silent", "-D", folder, *arguments], user=user, cwd=folder, check=True)

        shutil.chown(folder, user or os.geteuid())
        pg_ctl("initdb", "-o", "--username=lake --auth=trust --no-sync --no-locale --encoding=UTF8")
        pg_ctl("start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        yield f"127.0.0.1:{port}/postgres"
        pg_ctl("stop", "--mode=immediate")


@pytest.fixture(scope="session")
def stack(postgres, tmp_path_factory):
    """A controller, and an environment in which the examples find it and the catalog."""
    warehouse = tmp_path_factory.mktemp("warehouse").as_uri()
    catalog = {"name": "lake", "type": "sql", "uri": f"postgresql+psycopg2://lake@{postgres}", "warehouse": warehouse}
    with running_stack(Path(os.environ["ICESYNC"]), catalog) as stack:
        stack.catalog()  # The first writer makes the catalog's tables.
        stack.start_controller("replica")
        (stack.folder / "bin").mkdir()
        (stack.folder / "bin/icesync").symlink_to(stack.binary)
        others = ("PYICEBERG_", "AIRFLOW", "SPARK_", "PYSPARK_")
        stack.environment = {name: value for name, value in stack.environment.items() if not name.startswith(others)}
        stack.environment |= {
            f"PYICEBERG_CATALOG__LAKE__{name.upper()}": value for name, value in catalog.items() if name != "name"
        }
        stack.environment |= {
            "PYICEBERG_HOME": str(stack.folder),
            "ICESYNC_CONFIG": str(stack.config),
            "PATH": f"{stack.folder}/bin:{os.environ['PATH']}",
        }
        yield stack
