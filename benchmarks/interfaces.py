"""The run time of every command, DAG and page, on a simulated plant with all four model kinds.

    python benchmarks/interfaces.py [--sizes 1 10] [--budget SECONDS] [--skip compare-samplers ...]

Postgres and MLflow are running throughout, and Airflow from `up` on. CPU seconds exclude servers and worker processes.
A page's time is the median after the first request. night.py times `mfg-ops demo`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd
from common import open_temporary_plant, print_table, run_command, time_call
from pages import measure_pages
from plant_data import AS_OF, PlantData, run_dag, simulate_plant

from mfg_ops.cli import COMMANDS
from mfg_ops.config import PlantConfig, get_config_path
from mfg_ops.demo.webhook import WebhookReceiver
from mfg_ops.enums import DagName

# The runs replay the last two weeks, so that each has new rows. An age is counted back from AS_OF.
FULL_RUN_AGE_DAYS = 14
FREQUENT_RUN_AGE_DAYS = 13
INCREMENTAL_RUN_AGE_DAYS = 7
FREQUENT_DAG_AGE_DAYS = 6


@dataclass
class CommandTimer:
    """Runs commands in `directory`, and records their times by label."""

    directory: Path
    skipped_commands: list[str]
    records: dict[str, dict[str, float]] = field(default_factory=dict)

    def time_command(self, *arguments: object, label: str = "", **variables: str) -> None:
        """Run a command with the additional environment `variables`. A failure is printed and its exit code kept."""
        if arguments[0] in self.skipped_commands:
            return
        label = label or " ".join(map(str, arguments))
        command = [sys.executable, "-m", "mfg_ops", *map(str, arguments)]
        with TemporaryFile("w+") as log:
            start_time = time.perf_counter()
            options = {"cwd": self.directory, "env": os.environ | variables, "stdout": subprocess.DEVNULL}
            with subprocess.Popen(command, stderr=log, **options) as process:
                _, wait_status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(wait_status)
            seconds = time.perf_counter() - start_time
            log.seek(0)
            print(f"{label}: {seconds:.1f} s", log.read() if process.returncode else "", file=sys.stderr, flush=True)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        self.records[label] = {"seconds": seconds, "CPU seconds": cpu_seconds, "exit code": process.returncode}


def get_past_time(age_days: int) -> pd.Timestamp:
    return AS_OF - pd.Timedelta(days=age_days)


def time_setup_commands(timer: CommandTimer, data: PlantData) -> None:
    for table_name, frame in data.tables.items():
        frame.to_csv(timer.directory / f"{table_name}.csv", index=False)
        timer.time_command("load", f"{table_name}.csv", "--table", table_name, label=f"load {table_name}")
    timer.time_command("init", MFG_OPS_CONFIG=str(timer.directory / "draft.yaml"))
    for command_name in ("check", "schema", "env", "test-alert"):
        timer.time_command(command_name)


def time_runs(timer: CommandTimer) -> None:
    for command_name, age_days, label in [
        ("run", FULL_RUN_AGE_DAYS, "run (full)"),
        ("watch", FREQUENT_RUN_AGE_DAYS, "watch"),
        ("score", FREQUENT_RUN_AGE_DAYS, "score"),
        ("run", INCREMENTAL_RUN_AGE_DAYS, "run (a week of new rows)"),
        ("run", INCREMENTAL_RUN_AGE_DAYS, "run (nothing new)"),
    ]:
        timer.time_command(command_name, "--as-of", get_past_time(age_days).isoformat(), label=label)


def time_table_commands(timer: CommandTimer, config: PlantConfig) -> None:
    timer.time_command("status")
    for table_name in config.tables:
        timer.time_command("export", table_name)
    timer.time_command("confirm", "moulding_cycles")
    timer.time_command("compare-imputers", "cement_lab")


def time_model_commands(timer: CommandTimer, config: PlantConfig) -> None:
    timer.time_command("models")
    for model_name in config.models:
        timer.time_command("predictions", model_name)
        timer.time_command("training-set", model_name)
    timer.time_command("compare-samplers", "moulding_defects")
    for status in json.loads(run_command("models", "--json")):
        name = status["name"]
        timer.time_command("predict", name, f"{config.get_model_entry(name).table}.csv", label=f"predict {name}")
        if status["challenger"]:
            timer.time_command("reject", name)
        timer.time_command("promote", name, status["latest"], "--force", label=f"promote {name}")
        if status["latest"] > 1:
            timer.time_command("rollback", name)
        timer.time_command("decisions", name)


def time_filter_commands(timer: CommandTimer, config: PlantConfig) -> None:
    for command_name in ("filters", "plan", "alerts"):
        timer.time_command(command_name)
    for group_name in config.filters:
        timer.time_command("backtest", group_name)
        timer.time_command("forecast-accuracy", group_name)
    urgent_unit, *_, old_unit, new_unit = (
        forecast["unit"] for forecast in json.loads(run_command("filters", "--json"))
    )
    for command_name, *arguments in [
        ("ack", urgent_unit),
        ("silence", urgent_unit, "--for", "1d"),
        ("replaced", urgent_unit, "--at", get_past_time(INCREMENTAL_RUN_AGE_DAYS).isoformat()),
        ("retire", urgent_unit),
        ("reinstate", urgent_unit),  # Its page may be among those that are timed.
        ("merge", old_unit, new_unit),
        ("retired",),
        ("reinstate", old_unit),
    ]:
        timer.time_command(command_name, *arguments, label=command_name)


def measure_plant(scale_factor: float, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return the times of all commands, DAGs and pages on the simulated plant of size `scale_factor`."""
    data = simulate_plant(scale_factor, arguments.budget)
    with WebhookReceiver() as webhook, open_temporary_plant(**data.config, alerts={"to": [webhook.url]}) as plant:
        timer = CommandTimer(get_config_path().parent, arguments.skip)
        try:
            plant.services.acquire(plant.services.mlflow)
            time_setup_commands(timer, data)
            time_runs(timer)
            time_table_commands(timer, plant.config)
            time_model_commands(timer, plant.config)
            time_filter_commands(timer, plant.config)
            timer.time_command("backup", "plant.backup", label="backup")
            restored_home = str(timer.directory / "restored")
            timer.time_command("restore", "plant.backup", label="restore", MFG_OPS_HOME=restored_home)

            timer.time_command("up")
            plant.services.acquire(plant.services.airflow)
            client = plant.services.airflow.create_client()
            dag_ages = {
                DagName.MONITORING: FREQUENT_DAG_AGE_DAYS,
                DagName.SCORING: FREQUENT_DAG_AGE_DAYS,
                DagName.NIGHTLY: 0,
            }
            for dag_name, age_days in dag_ages.items():
                _, seconds = time_call(run_dag, client, dag_name, get_past_time(age_days))
                timer.records[f"DAG {dag_name}"] = {"seconds": seconds}
            for path, milliseconds in measure_pages(plant.services.airflow)["median"].items():
                timer.records[f"page {path}"] = {"seconds": milliseconds / 1000}
            timer.time_command("down")
        finally:
            plant.services.stop_all()  # After `up`, the services would outlive the temporary home.
    untimed_commands = COMMANDS.keys() - {label.split()[0] for label in timer.records}
    print(f"Commands that were not timed: {', '.join(sorted(untimed_commands))}")
    return pd.DataFrame(timer.records).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=float, default=[1, 10], help="The scale factors of the plant.")
    parser.add_argument("--budget", type=float, help="Seconds for each model search. The default is that of mfg-ops.")
    parser.add_argument("--skip", nargs="+", default=[], choices=list(COMMANDS), metavar="COMMAND")
    arguments = parser.parse_args()
    for scale_factor in arguments.sizes:
        print_table(f"Simulated plant of size {scale_factor:g}", measure_plant(scale_factor, arguments), 2)


if __name__ == "__main__":
    main()
