"""Tests of starting and stopping the embedded services, and of how their secrets are stored."""

import json
import stat
import subprocess

import yaml
from factories import make_parts_frame
from harness import execute_sql, find_processes_using, run_command, wait_until


def get_source_url(directory):
    return run_command(directory, "env", "--json").json["MFG_OPS_SOURCE_URL"]


def load_parts(directory):
    make_parts_frame(5).to_csv(directory / "parts.csv", index=False)
    run_command(directory, "load", "parts.csv", "--table", "parts")


def read_secrets(services):
    return json.loads((services.home.path / "secrets.json").read_text())


def test_command_stops_the_services_that_it_started(project_directory):
    load_parts(project_directory)
    assert find_processes_using(project_directory) == []


def test_up_keeps_postgres_running_until_down(project_directory):
    run_command(project_directory, "up", "--db-only")
    load_parts(project_directory)
    assert execute_sql(get_source_url(project_directory), "SELECT count(*) FROM parts") == [(5,)]
    assert {process.name() for process in find_processes_using(project_directory)} == {"postgres"}
    assert run_command(project_directory, "down").stdout.startswith("Stopped postgres in ")
    assert find_processes_using(project_directory) == []
    assert run_command(project_directory, "down").stdout.startswith("No services were running in ")


def test_up_recovers_from_a_crash_without_signaling_a_reused_pid(project_directory):
    run_command(project_directory, "up", "--db-only")
    execute_sql(get_source_url(project_directory), "CREATE TABLE samples AS SELECT 1")
    for process in find_processes_using(project_directory):
        process.kill()
    wait_until(lambda: not find_processes_using(project_directory))

    with subprocess.Popen(["sleep", "60"]) as unrelated_process:
        postmaster_path = project_directory / ".mfg-ops/postgres/data/postmaster.pid"
        remaining_lines = postmaster_path.read_text().partition("\n")[2]
        postmaster_path.write_text(f"{unrelated_process.pid}\n{remaining_lines}")
        (project_directory / ".mfg-ops/run/postgres.pid").write_text(str(unrelated_process.pid))

        run_command(project_directory, "up", "--db-only")
        assert execute_sql(get_source_url(project_directory), "TABLE samples") == [(1,)]
        run_command(project_directory, "down")
        assert unrelated_process.poll() is None
        unrelated_process.kill()


def test_secrets_are_stored_only_in_private_files(plant_harness):
    plant_harness.mlflow_client.search_experiments()
    secrets = read_secrets(plant_harness.services)
    assert {"postgres store", "mlflow admin"} <= secrets.keys()
    # Postgres's data directory holds only password hashes, and is large.
    home_path = plant_harness.services.home.path
    paths = [path for path in home_path.rglob("*") if path.is_file() and "postgres/data" not in str(path)]
    secret_paths = [path for path in paths if any(value.encode() in path.read_bytes() for value in secrets.values())]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secret_paths} == {0o600}
    assert {path.name for path in secret_paths} <= {"secrets.json", "passwords.json"}


def test_secrets_appear_on_no_command_line(embedded_services):
    processes = find_processes_using(embedded_services.home.path)
    command_lines = "\n".join(" ".join(process.cmdline()) for process in processes)
    assert "mlflow server" in command_lines
    assert [name for name, value in read_secrets(embedded_services).items() if value in command_lines] == []


def test_run_starts_no_service_when_all_are_external(plant_harness, project_directory):
    plant_harness.load_frame("parts", make_parts_frame())
    config = {name: plant_harness.services.get_url(name) for name in ("source", "store", "mlflow")}
    config["tables"] = {"parts": {"key": "id"}}
    config["models"] = {"scrap": {"table": "parts", "target": "result", "budget": 1}}
    (project_directory / "plant.yaml").write_text(yaml.safe_dump(config))
    run_command(project_directory, "run")
    assert len(plant_harness.mlflow_client.search_model_versions()) == 1
    assert not (project_directory / ".mfg-ops/postgres").exists()
