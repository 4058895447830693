"""The store and the source behind PgBouncer."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG, execute_sql, require_executable, run_server, wait_until

from mfg_ops.embedded import StateDirectory
from mfg_ops.embedded.postgres_executables import get_unprivileged_options


@contextmanager
def run_pgbouncer(harness, database, pool_mode):
    """Serve `database` through PgBouncer on loopback, and yield its URL."""
    server = urlsplit(harness.services.get_url(database))
    port = StateDirectory(harness.directory / "pgbouncer").get_port(pool_mode)
    settings_path = harness.directory / "pgbouncer.ini"
    settings_path.write_text(
        f"[databases]\n{database} = host=127.0.0.1 port={server.port} user={database} password={server.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {pool_mode}\n"
    )
    settings_path.chmod(0o644)
    # PgBouncer refuses to run as root, and `nobody` cannot open pytest's directory except through an open descriptor.
    command = [require_executable("pgbouncer"), "--quiet", "/dev/stdin"]
    with (
        settings_path.open() as settings_file,
        run_server(command, stdin=settings_file, cwd="/", **get_unprivileged_options()) as process,
    ):
        wait_until(psutil.Process(process.pid).net_connections)
        yield f"postgresql://{database}@127.0.0.1:{port}/{database}"


@pytest.mark.parametrize(("pool_mode", "is_refused"), [("transaction", True), ("session", False)])
def test_check_refuses_a_store_only_behind_transaction_pooling(plant_harness, pool_mode, is_refused):
    plant_harness.load_frame("parts", make_parts_frame(20))
    with run_pgbouncer(plant_harness, "store", pool_mode) as url:
        plant_harness.write_config(tables=PARTS_CONFIG["tables"], store=url)
        result = plant_harness.run_cli("check", expected_exit_code=None)
    assert (result.exit_code != 0) == is_refused
    assert ("pool_mode" in result.stdout + result.stderr) == is_refused


def test_sync_leaves_no_setting_on_a_pooled_source(plant_harness):
    plant_harness.load_frame("parts", make_parts_frame(20))
    with run_pgbouncer(plant_harness, "source", "transaction") as url:
        plant_harness.write_config(tables=PARTS_CONFIG["tables"], source=url)
        plant_harness.run_cli("run")
        query = "SELECT name FROM pg_settings WHERE source = 'session' AND name = 'extra_float_digits'"
        assert execute_sql(url, query) == []
