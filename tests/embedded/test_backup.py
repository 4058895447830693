"""Tests of `mfg-ops backup` and `mfg-ops restore`, including backups during concurrent writes."""

import itertools
import os
import stat
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG, execute_sql, find_processes_using, run_command, wait_until

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.embedded import backup, open_plant
from mfg_ops.embedded.postgres import DATABASE_NAMES


class TestTrainedPlantBackup:
    @pytest.fixture(scope="class")
    @classmethod
    def backup_path(cls, class_plant_harness):
        class_plant_harness.write_config(**PARTS_CONFIG)
        class_plant_harness.load_frame("parts", make_parts_frame(missing_fraction=0.03))
        class_plant_harness.run_cli("run")
        path = class_plant_harness.directory / "plant.tgz"
        class_plant_harness.run_cli("backup", path)
        return path

    def test_backup_is_readable_only_by_its_owner(self, backup_path):
        assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600

    def test_backup_does_not_overwrite_a_file(self, class_plant_harness, backup_path):
        assert "never overwrites" in class_plant_harness.run_cli("backup", backup_path, expected_exit_code=2).stderr

    def test_restore_rejects_a_home_with_a_database(self, class_plant_harness, backup_path):
        result = class_plant_harness.run_cli("restore", backup_path, expected_exit_code=2)
        assert "already has a database" in result.stderr

    def test_restore_rejects_a_truncated_file(self, backup_path, project_directory):
        (project_directory / "truncated.tgz").write_bytes(backup_path.read_bytes()[:50_000])
        result = run_command(project_directory, "restore", "truncated.tgz", expected_exit_code=1)
        assert "not a complete mfg-ops backup" in result.stderr
        assert [path.name for path in (project_directory / ".mfg-ops").iterdir()] == [".gitignore"]

    def test_restore_recovers_tables_models_and_decisions(
        self, class_plant_harness, backup_path, project_directory, monkeypatch
    ):
        def get_outputs():
            csv_path = class_plant_harness.directory / "rows.csv"
            commands = [("export", "parts"), ("decisions", "scrap", "--json"), ("predict", "scrap", csv_path)]
            return [class_plant_harness.run_cli(*arguments).stdout for arguments in commands]

        expected_outputs = get_outputs()
        run_command(project_directory, "restore", backup_path)
        assert find_processes_using(project_directory) == []
        monkeypatch.setenv("MFG_OPS_HOME", str(project_directory / ".mfg-ops"))
        with open_plant(class_plant_harness.config_path) as plant:
            plant.services.acquire(plant.services.mlflow)  # Otherwise each command would start the services again.
            reader_url = plant.services.postgres.get_reader_url()
            for view in ("mfg_ops.latest_predictions", "mfg_ops_filled.parts"):
                assert execute_sql(reader_url, f"SELECT count(*) FROM {view}") == [(240,)]
            assert get_outputs() == expected_outputs


def run_before_first_dump(monkeypatch, database_name, action):
    """Call `action` once, when the backup is about to start pg_dump on `database_name`."""
    run_client = backup._run_client
    pending_actions = [action]

    def run_action_and_client(postgres, executable_name, client_database_name, *arguments):
        if executable_name == "pg_dump" and client_database_name == database_name and pending_actions:
            pending_actions.pop()()
        run_client(postgres, executable_name, client_database_name, *arguments)

    monkeypatch.setattr(backup, "_run_client", run_action_and_client)


def read_dumped_values(services, backup_path, database_name, table_name):
    """Return the backed-up values of a table with one integer column."""
    with tarfile.open(backup_path) as archive:
        dump = archive.extractfile(f"{database_name}.dump").read()
    command = [services.postgres.get_bin_directory() / "pg_restore", "--data-only", f"--table={table_name}", "--file=-"]
    return [int(line) for line in subprocess.check_output(command, input=dump).splitlines() if line.isdigit()]


@pytest.mark.slow
def test_backup_excludes_a_concurrent_registration_promotion_and_deletion(
    plant_harness, project_directory, monkeypatch
):
    original_plant = PlantContext(PlantConfig(), plant_harness.services)

    def write_model_config(**settings):
        model = {"table": "parts", "target": "result", "methods": "lightgbm", "oversampling": "none", "budget": 0.1}
        plant_harness.write_config(tables=PARTS_CONFIG["tables"], models={"scrap": model | settings})

    def read_state(plant):
        model = plant_harness.get_json("models")[0]
        with plant.open_registry() as registry:
            archive = registry.download_archive(registry.require_version("scrap", 1))
        return model["champion"], model["latest"], plant_harness.get_json("decisions", "scrap"), archive

    def replace_champion():
        write_model_config()
        # This runs in a thread of the backup, where the CLI cannot set signal handlers, so it uses subprocesses.
        for arguments in (["run"], ["promote", "scrap"]):
            run_command(plant_harness.directory, *arguments, MFG_OPS_HOME=os.environ["MFG_OPS_HOME"])
        with original_plant.open_registry() as registry:
            version = registry.require_version("scrap", 1)
            registry.delete_version(version)
            registry.delete_runs("scrap", lambda run: run.id == version.run_id)

    plant_harness.load_frame("parts", make_parts_frame(1000))
    write_model_config(ignore=["speed", "power"])
    plant_harness.run_cli("run")
    expected_state = read_state(original_plant)
    run_before_first_dump(monkeypatch, "store", replace_champion)
    backup.create_backup(plant_harness.services, project_directory / "plant.tgz")
    assert plant_harness.get_json("models")[0]["champion"] == 2

    run_command(project_directory, "restore", "plant.tgz")
    monkeypatch.setenv("MFG_OPS_HOME", str(project_directory / ".mfg-ops"))
    with open_plant(plant_harness.config_path) as restored_plant:
        restored_plant.services.acquire(restored_plant.services.mlflow)
        assert read_state(restored_plant) == expected_state


def test_backup_captures_one_instant_under_continuous_writes(embedded_services, tmp_path):
    """A counter is written to each database and then to an artifact, so the copies never differ by more than 1."""
    counter_path = embedded_services.mlflow.directory / "artifacts/counter"
    counter_path.parent.mkdir(exist_ok=True)
    backup_path = tmp_path / "plant.tgz"
    stop_event = threading.Event()

    def execute_in_each_database(statement, *parameters):
        for database_name in DATABASE_NAMES:
            execute_sql(embedded_services.postgres.get_url(database_name), statement, *parameters)

    def write_counters():
        for value in itertools.takewhile(lambda _: not stop_event.is_set(), itertools.count(1)):
            execute_in_each_database("UPDATE public.counter SET value = %s", value)
            (tmp_path / "counter").write_text(str(value))
            (tmp_path / "counter").replace(counter_path)
            # The backup needs an interval without writes. A growing pause provides one even on a loaded machine.
            stop_event.wait(0.005 * value)

    execute_in_each_database("CREATE TABLE public.counter AS SELECT 0 AS value")
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_counters)
        try:
            wait_until(counter_path.exists)
            backup.create_backup(embedded_services, backup_path)
        finally:
            stop_event.set()
            writer.result()
            counter_path.unlink()
            execute_in_each_database("DROP TABLE public.counter")

    values = [read_dumped_values(embedded_services, backup_path, name, "counter")[0] for name in DATABASE_NAMES]
    with tarfile.open(backup_path) as archive:
        values.append(int(archive.extractfile("mlflow/artifacts/counter").read()))
    assert values == sorted(values, reverse=True)
    assert values[0] - values[-1] <= 1


def test_backup_retries_when_a_truncate_blocks_the_dump(plant_harness, tmp_path, monkeypatch):
    """An older snapshot sees a truncated and reloaded table as empty, which it never was."""
    query_source = plant_harness.query_source
    query_source("CREATE TABLE reloaded AS SELECT 1 AS value")
    monkeypatch.setattr(backup, "DUMP_LOCK_TIMEOUT_MILLISECONDS", 500)
    with ThreadPoolExecutor(1) as pool:

        def start_reload():
            future = pool.submit(query_source, "TRUNCATE reloaded; INSERT INTO reloaded VALUES (2)")
            wait_until(lambda: future.done() or query_source("SELECT 1 FROM pg_locks WHERE NOT granted"))

        run_before_first_dump(monkeypatch, "source", start_reload)
        backup.create_backup(plant_harness.services, tmp_path / "plant.tgz")
    assert read_dumped_values(plant_harness.services, tmp_path / "plant.tgz", "source", "reloaded") == [2]
