"""Trino, the engine inside Athena, reads the Glue entries that landfall wrote and runs the SQL that it sends."""

import os
import subprocess
from pathlib import Path

import pytest
from athena_on_trino import trino
from stacks import ATLASMART, GMV, Stack, eventually

from infra.emulator import emulator, free_port, server

pytestmark = pytest.mark.trino

PORT = free_port()
URL = f"http://127.0.0.1:{PORT}"


def settings(folder, aws):
    endpoint = aws.env["AWS_ENDPOINT_URL"]
    lake = {
        "hive.metastore": "glue",
        "hive.metastore.glue.region": "us-east-1",
        "hive.metastore.glue.endpoint-url": endpoint,
        "hive.metastore.glue.aws-access-key": "test",
        "hive.metastore.glue.aws-secret-key": "test",
        "hive.s3.endpoint": endpoint,
        "hive.s3.region": "us-east-1",
        "hive.s3.path-style-access": "true",
        "hive.s3.aws-access-key": "test",
        "hive.s3.aws-secret-key": "test",
    }
    # Athena has one catalog for both kinds of table, and writes external ones.
    hive = {"hive.delta-lake-catalog-name": "delta", "hive.non-managed-table-writes-enabled": "true"}
    plugins = [folder / "plugin" / name for name in ["hive", "delta-lake"]]
    return plugins, {
        "node.properties": {
            "node.environment": "test",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
        },
        "config.properties": {
            "coordinator": "true",
            "http-server.log.enabled": "false",
            "http-server.http.port": PORT,
            "discovery.uri": URL,
        },
        "catalog/delta.properties": {"connector.name": "delta_lake"} | lake,
        "catalog/awsdatacatalog.properties": {"connector.name": "hive"} | hive | lake,
    }


def is_ready():
    try:
        return trino(URL, "SHOW SCHEMAS") != []
    except (OSError, RuntimeError):
        return False


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("trino"), Path(os.environ["LANDFALL_TRINO"], "opt/trino-server")
    adapter = {"module": "athena_on_trino", "PYTHONPATH": str(Path(__file__).parent), "TRINO_URL": URL}
    with emulator(folder, tls=True, SFN_WAIT_SCALE="0.1", **adapter) as running:
        plugins, files = settings(folder, running)
        for name, values in files.items():
            (folder / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "etc" / name).write_text("".join(f"{key}={value}\n" for key, value in values.items()))
        (folder / "plugin").mkdir()
        for plugin in plugins:
            plugin.symlink_to(home / "plugin" / plugin.name)
        trust = ["-importcert", "-noprompt", "-storepass", "changeit", "-keystore", folder / "trust"]
        subprocess.run(["keytool", *trust, "-file", running.certificate], check=True)
        node = [f"-D{key}={value}" for key, value in files["node.properties"].items()]
        places = [
            f"-Dconfig={folder}/etc/config.properties",
            f"-Dcatalog.config-dir={folder}/etc/catalog",
            f"-Dplugin.dir={folder}/plugin",
        ]
        options = ["-Xmx3G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true", *node, *places]
        options += [f"-Djavax.net.ssl.trustStore={folder}/trust", "-Djavax.net.ssl.trustStorePassword=changeit"]
        command = ["java", "-cp", f"{home}/lib/*", *options, "io.trino.server.TrinoServer"]
        with server(command, PORT, running.env, folder / "trino.log"):
            eventually(is_ready, True)
            yield running


def test_trino_reads_a_mart_through_its_glue_entry(aws, built, tmp_path):
    stack = Stack(aws, "shop", tmp_path)
    stack.use_atlasmart()
    stack.deploy(built)
    stack.copy_in(ATLASMART / "landing")
    eventually(lambda: stack.value(GMV), "690")
    stack.settle()
    assert trino(URL, GMV.replace("marts.", "shop_marts.")) == [[690]]
    daily = "SELECT order_date, gmv FROM {}.daily_sales ORDER BY 1"
    assert trino(URL, daily.format("shop_marts")) == stack.rows(daily.format("marts"))


def test_a_model_on_athena_equals_the_same_model_on_datafusion(aws, built, tmp_path):
    stack = Stack(aws, "large", tmp_path)
    stack.write("landfall.yml", "sources:\n  t: {primary_key: id, revision: rev}\n")
    sql = """SELECT day, city, count(*) AS n, sum(amount) AS total, max(seen) AS last_seen, bool_or(paid) AS any_paid
             FROM {{ ref('t') }} GROUP BY day, city"""
    stack.write("models/there.sql", "{{ config(engine='athena') }}\n" + sql)
    stack.write("models/here.sql", sql)
    stack.write("models/after.sql", "SELECT sum(n) AS n FROM {{ ref('there') }}")
    stack.write("tests/positive.sql", "SELECT * FROM {{ ref('there') }} WHERE total < 0")
    stack.deploy(built)

    def land(name, revision, keys, sign=""):
        rows = (
            f"{n},{revision},2026-03-{n % 9 + 1:02},{['Zürich', 'Oslo', ''][n % 4 % 3]},{sign}{n}.{revision}5,"
            f"2026-03-02T10:{n % 60:02}:07.123Z,{str(n % 50 == 0).lower()}\n"
            for n in keys
        )
        stack.put(f"t/{name}.csv", "id,rev,day,city,amount,seen,paid\n" + "".join(rows))
        stack.settle()

    # The second file masks rows of the first, and Athena must not see those.
    land("first", 1, range(3000))
    stack.landfall("run")
    land("second", 2, range(2900, 3100))
    rows = stack.rows("SELECT * FROM marts.there ORDER BY 1, 2")
    assert len(rows) == 27 and rows == stack.rows("SELECT * FROM marts.here ORDER BY 1, 2")
    assert (stack.value("SELECT n FROM marts.after"), stack.failures()) == ("3100", [])
    history = aws.client("stepfunctions").get_execution_history
    assert any("Start the query" in str(history(executionArn=each["executionArn"])) for each in stack.executions())

    land("negative", 3, range(3100), sign="-")
    assert stack.rows("SELECT * FROM marts.there ORDER BY 1, 2") == rows, "its tests hold the release back"
    stack.write("models/there.sql", "{{ config(engine='athena') }}\n" + sql.replace("bool_or", "no_such_function"))
    stack.landfall("deploy")
    assert "no_such_function" in stack.landfall("run", status=1).stderr
    stack.settle()
    assert aws.client("glue").get_tables(DatabaseName="large_athena")["TableList"] == []
