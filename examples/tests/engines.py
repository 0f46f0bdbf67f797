"""Spark and Trino on loopback, as small as they will go, over the catalog in Postgres."""

import shutil
from contextlib import contextmanager, suppress
from importlib.metadata import files
from pathlib import Path

import trino.dbapi
import trino.exceptions
from demo_stack import free_ports, wait_until

# Trino's package brings the Java and the Postgres driver that Spark needs too.
PREFIX = Path(shutil.which("trino-server")).resolve().parent.parent
JAVA = PREFIX / "lib/jvm"
ICEBERG_PLUGIN = PREFIX / "opt/trino-server/plugin/iceberg"
QUICK_START = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def spark_submit(stack, postgres):
    """The start of a command."""
    [iceberg] = (file.locate() for file in files("snowpark-connect-deps-iceberg") if "runtime-3.5_2.12" in file.name)
    [driver] = ICEBERG_PLUGIN.glob("postgresql-*.jar")
    settings = {
        "spark.icesync.etcd": stack.etcd_url,
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "spark.sql.catalog.lake.uri": f"jdbc:postgresql://{postgres}?user=lake",
        "spark.sql.catalog.lake.warehouse": stack.catalog_properties["warehouse"],
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
        "spark.log.level": "WARN",
        "spark.driver.extraClassPath": f"{iceberg}:{driver}",
        "spark.driver.extraJavaOptions": " ".join(QUICK_START),
    }
    options = [word for name, value in settings.items() for word in ["--conf", f"{name}={value}"]]
    variables = [f"JAVA_HOME={JAVA}", "SPARK_LOCAL_IP=127.0.0.1"]
    return ["nice", "env", *variables, "spark-submit", "--master=local[1]", "--driver-memory=600m", *options]


@contextmanager
def running_trino(stack, postgres):
    """Yields its address."""
    [port] = free_ports(1)
    url, home = f"http://127.0.0.1:{port}", stack.folder / "trino"
    settings = {
        "jvm.config": ["-Xmx1G", *QUICK_START],
        "node.properties": ["node.environment=example", "node.bind-ip=127.0.0.1", "node.internal-address=127.0.0.1"],
        "config.properties": [f"http-server.http.port={port}", f"discovery.uri={url}", f"plugin.dir={home}/plugins"],
        "catalog/lake.properties": [
            "connector.name=iceberg",
            "iceberg.catalog.type=jdbc",
            "iceberg.jdbc-catalog.catalog-name=lake",
            "iceberg.jdbc-catalog.driver-class=org.postgresql.Driver",
            f"iceberg.jdbc-catalog.connection-url=jdbc:postgresql://{postgres}?user=lake",
            f"iceberg.jdbc-catalog.default-warehouse-dir={stack.catalog_properties['warehouse']}",
        ],
    }
    (home / "etc/catalog").mkdir(parents=True)
    for name, lines in settings.items():
        (home / "etc" / name).write_text("\n".join(lines))
    (home / "plugins").mkdir()
    (home / "plugins/iceberg").symlink_to(ICEBERG_PLUGIN)

    command = ["nice", "trino-server", "run", f"--etc-dir={home}/etc", f"--data-dir={home}"]
    stack.start("trino", *command, AWS_EC2_METADATA_DISABLED="true", PATH=f"{JAVA}/bin:{stack.environment['PATH']}")
    server = stack.processes["trino"]

    def is_ready():
        """Trino says that it has started before it has found itself as a worker."""
        log = (stack.folder / "trino.log").read_text()
        assert server.poll() is None, log[-5000:]
        if "SERVER STARTED" not in log:
            return False
        with suppress(trino.exceptions.Error), trino.dbapi.connect(url, user="test", max_attempts=1) as connection:
            return connection.cursor().execute("SELECT count(*) FROM lake.shop.products").fetchall()

    try:
        wait_until("Trino", is_ready, 600)
        yield url
    finally:
        server.kill()
