"""Benchmarks of the whole nightly run.

    python benchmarks/night.py [NAME ...] [--no-reference] [--budget SECONDS] [--reference-budget SECONDS]

public, simulated-1, simulated-10   A full run against reference_pipeline.py, with scores on the same holdout rows.
incremental                         A run with 1% new rows and a run with none, on the public plant.
startup                             Commands that only read MLflow while its server is stopped, against import time.
dag, demo, parsing                  The public plant under Airflow, `mfg-ops demo`, and the parsing of a large config.

With no name, all of them run.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from io import StringIO
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from common import SHARED_DIRECTORY, open_temporary_plant, print_table, run_command, time_call
from plant_data import AS_OF, REPORTED_SEED, load_public_plant, load_tables, run_dag, simulate_plant
from sklearn.metrics import f1_score, mean_absolute_error

from mfg_ops.cli import GC_ALLOCATION_THRESHOLD
from mfg_ops.config import get_config_path
from mfg_ops.enums import DagName
from mfg_ops.store.repositories.validation_predictions import load_validation_predictions

CLI_COMMAND = [sys.executable, "-m", "mfg_ops"]
MEMORY_SAMPLING_INTERVAL_SECONDS = 0.2
BYTES_PER_GIB = 2**30
IDLE_SECONDS = 60
RESAMPLE_COUNT = 200
STARTUP_REPEAT_COUNT = 3

# The third-party modules that each command cannot work without.
CLI_MODULES = ["typer", "pydantic", "yaml", "psycopg2"]
ESTIMATOR_MODULES = ["pandas", "sklearn"]
REGISTRY_MODULES = ["mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store"]


def measure_nightly_run(as_of):
    """Run `mfg-ops run`, and return its elapsed seconds and the peak resident memory of its largest process."""
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([*CLI_COMMAND, "run", "--as-of", as_of.isoformat()])
    # Joining a waiting thread detects the exit immediately, so the sampling interval adds no time.
    wait_thread = threading.Thread(target=process.wait)
    wait_thread.start()
    while wait_thread.is_alive():
        with suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                peak_bytes = max(peak_bytes, member.memory_info().rss)
        wait_thread.join(MEMORY_SAMPLING_INTERVAL_SECONDS)
    assert process.returncode == 0
    return {"seconds": time.perf_counter() - start_time, "GB": peak_bytes / BYTES_PER_GIB}


def load_holdout_predictions(plant):
    """Return each supervised model's predictions for its last validation period, by key."""
    holdout_predictions = {}
    with plant.open_store() as store:
        for row in store.fetch_all("SELECT model, fingerprint FROM validation_predictions"):
            predictions = load_validation_predictions(store, row.model, row.fingerprint)
            if "period" in predictions:
                is_last_period = predictions["period"] == predictions["period"].max()
                holdout_predictions[row.model] = predictions.loc[is_last_period, "prediction"]
            else:  # A regression model has two periods of equal length. Its fallback is the last known label.
                last_period = predictions.iloc[len(predictions) // 2 :]
                holdout_predictions[row.model] = last_period["prediction"].fillna(last_period["last_label"])
    return holdout_predictions


def load_unsupervised_predictions(data):
    """Return the flags of each anomaly model by key, and the RUL of each filter group's units."""
    forecasts = pd.DataFrame(json.loads(run_command("filters", "--json")))
    predictions = {name: rows.set_index("unit")["rul_days"] for name, rows in forecasts.groupby("group")}
    for model_name, model_config in data.config["models"].items():
        if model_config.get("kind") == "anomaly":
            csv_path = get_config_path().with_name("rows.csv")
            data.tables[model_config["table"]].to_csv(csv_path, index=False)
            rows = pd.read_csv(StringIO(run_command("predict", model_name, csv_path)))
            keys = rows[data.config["tables"][model_config["table"]]["key"]].astype(str)
            predictions[model_name] = rows["flagged"].eq(True).set_axis(keys)
    return predictions


def run_reference_pipeline(plant, data, holdout_predictions, budget_seconds):
    """Return the predictions and the elapsed seconds of the reference pipeline."""
    job = {
        "config": data.config,
        "holdout_keys": {name: values.index.tolist() for name, values in holdout_predictions.items()},
        "budget_seconds": {name: budget_seconds or plant.config.models[name].budget for name in holdout_predictions},
    }
    command = [sys.executable, Path(__file__).with_name("reference_pipeline.py")]
    environment = os.environ | plant.services.get_connection_variables() | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    output, seconds = time_call(
        partial(subprocess.check_output, command, input=json.dumps(job), env=environment, text=True)
    )
    return {name: pd.Series(values) for name, values in json.loads(output.splitlines()[-1]).items()}, seconds


def get_scoring_task(data, name, holdout_keys):
    """Return the metric's name, its function, and the true values of the model or filter group `name`."""
    if name in data.config["filters"]:
        return "MAE", mean_absolute_error, data.true_values[name]
    model_config = data.config["models"][name]
    if model_config.get("kind") == "anomaly":
        return "F1", f1_score, data.true_values[name]
    frame = data.tables[model_config["table"]]
    keys = frame[data.config["tables"][model_config["table"]]["key"]].astype(str)
    labels = frame[model_config["target"]].set_axis(keys)
    if model_config.get("kind") == "regression":
        return "MAE", mean_absolute_error, labels[holdout_keys]
    class_counts = labels.astype(str).value_counts()
    positive_label = str(model_config.get("positive", class_counts.idxmin()))
    scored_classes = list(class_counts.index) if len(class_counts) > 2 else [positive_label]

    def compute_f1(y_true, y_pred):
        # A row without a prediction has the text "nan" or "None", which is no class.
        return f1_score(y_true.astype(str), y_pred.astype(str), labels=scored_classes, average="macro", zero_division=0)

    return "F1", compute_f1, labels[holdout_keys]


def compare_predictions(data, predictions_by_pipeline):
    """Return each model's scores. With two pipelines, add a 90% interval of the difference from resampled rows."""
    rng = np.random.default_rng(REPORTED_SEED)
    records = {}
    for name, mfg_ops_predictions in predictions_by_pipeline["mfg-ops"].items():
        metric_name, compute_score, y_true = get_scoring_task(data, name, mfg_ops_predictions.index)
        columns = {pipeline: values[name][y_true.index] for pipeline, values in predictions_by_pipeline.items()}
        arrays = {pipeline: column.to_numpy() for pipeline, column in columns.items()}
        y_true = y_true.to_numpy()
        record = {"metric": metric_name, "rows": len(y_true)}
        record |= {pipeline: compute_score(y_true, y_pred) for pipeline, y_pred in arrays.items()}
        if "reference" in arrays:
            differences = [
                compute_score(y_true[indices], arrays["mfg-ops"][indices])
                - compute_score(y_true[indices], arrays["reference"][indices])
                for indices in rng.integers(len(y_true), size=(RESAMPLE_COUNT, len(y_true)))
            ]
            record["difference, 5%"], record["difference, 95%"] = np.quantile(differences, [0.05, 0.95])
        records[name] = record
    return pd.DataFrame.from_dict(records, orient="index")


def compare_full_runs(title, data, arguments):
    """Time a full run and the reference pipeline, with Postgres and MLflow already running, and score both."""
    with open_temporary_plant(**data.config) as plant:
        plant.services.acquire(plant.services.mlflow)
        load_tables(plant, data.tables)
        measurements = {"full run": measure_nightly_run(AS_OF), "nothing new": measure_nightly_run(AS_OF)}
        holdout_predictions = load_holdout_predictions(plant)
        predictions = {"mfg-ops": holdout_predictions | load_unsupervised_predictions(data)}
        if arguments.reference:
            predictions["reference"], seconds = run_reference_pipeline(
                plant, data, holdout_predictions, arguments.reference_budget
            )
            ratio = seconds / measurements["full run"]["seconds"]
            measurements["reference pipeline"] = {"seconds": seconds, "ratio to the full run": ratio}
    print_table(title, pd.DataFrame(measurements).T, 2)
    print_table("Scores on the same holdout rows", compare_predictions(data, predictions), 3)


def run_public_plant_benchmark(arguments):
    compare_full_runs("Public plant", load_public_plant(arguments.budget), arguments)


def run_simulated_plant_benchmark(scale_factor, arguments):
    data = simulate_plant(scale_factor, arguments.budget, arguments.seed)
    compare_full_runs(f"Simulated plant of size {scale_factor}", data, arguments)


def measure_run_sequence(plant, tables, measure_run):
    """Call `measure_run(as_of)` for a first run, a run with 1% new data, and a run with no new data.

    The new data is every hundredth row of each table of records, and the last twelve days of readings.
    """
    initial_records = {name: tables[name][tables[name].index % 100 != 99] for name in plant.config.tables}
    load_tables(plant, tables | initial_records)
    measurements = {"first run": measure_run(AS_OF - pd.Timedelta(days=12))}
    load_tables(plant, tables)
    measurements["1% new"] = measure_run(AS_OF)
    measurements["nothing new"] = measure_run(AS_OF)
    return measurements


def run_incremental_benchmark(arguments):
    data = load_public_plant(arguments.budget)
    with open_temporary_plant(**data.config) as plant:
        plant.services.acquire(plant.services.mlflow)
        measurements = measure_run_sequence(plant, data.tables, measure_nightly_run)
    print_table("Public plant, incremental runs", pd.DataFrame(measurements).T, 2)


def measure_import_seconds(module_names):
    """Time a process that imports `module_names`, with the garbage collection threshold of the command line."""
    script = f"import gc; gc.set_threshold({GC_ALLOCATION_THRESHOLD}); import {', '.join(module_names)}"
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    return time_call(partial(subprocess.run, [sys.executable, "-c", script], env=environment, check=True))[1]


def run_startup_benchmark(arguments):
    """Time the commands that only read MLflow, with Postgres running and MLflow stopped. Each time is a minimum."""
    data = load_public_plant(arguments.budget)
    run_arguments = ["run", "--as-of", AS_OF.isoformat()]
    predict_arguments = ["predict", "plate_faults", SHARED_DIRECTORY / "plant/plate_inspections.csv"]
    cases = {
        "models": (["models"], REGISTRY_MODULES),
        "predict": (predict_arguments, [*ESTIMATOR_MODULES, "lightgbm", *REGISTRY_MODULES]),
        "run with nothing new": (run_arguments, ESTIMATOR_MODULES + REGISTRY_MODULES),
    }
    records = []
    with open_temporary_plant(**data.config) as plant:
        load_tables(plant, data.tables)
        _, first_run_seconds = time_call(run_command, *run_arguments)
        assert not plant.services.mlflow.is_running()
        for _ in range(arguments.repeat):
            for name, (command_arguments, module_names) in cases.items():
                seconds = time_call(run_command, *command_arguments)[1]
                import_seconds = measure_import_seconds(CLI_MODULES + module_names)
                records.append({"command": name, "seconds": seconds, "import seconds": import_seconds})
        main_import_seconds = min(
            measure_import_seconds(["pandas", "sklearn", "mlflow"]) for _ in range(arguments.repeat)
        )
    results = pd.DataFrame(records).groupby("command").min()
    results["ratio"] = results["seconds"] / results["import seconds"]
    results["ratio to pandas, sklearn and mlflow"] = results["seconds"] / main_import_seconds
    print_table(f"MLflow stopped; the full run took {first_run_seconds:.1f} s", results, 2)


def get_machine_cpu_seconds():
    times = psutil.cpu_times()
    return times.user + times.system


def run_airflow_benchmark(arguments):
    """Time the public plant's runs under the embedded scheduler. Core-seconds are those of the whole machine."""

    def measure_dag_run(as_of, dag_name=DagName.NIGHTLY):
        start_cpu_seconds = get_machine_cpu_seconds()
        run_path, seconds = time_call(run_dag, client, dag_name, as_of)
        cpu_seconds = get_machine_cpu_seconds() - start_cpu_seconds
        task_instances = client.send_request("GET", f"{run_path}/taskInstances")["task_instances"]
        run_key = "last_run" if dag_name == DagName.NIGHTLY else "last_watch"
        steps = json.loads(run_command("status", "--json"))[run_key]["steps"]
        return {
            "seconds": seconds,
            "core-seconds": cpu_seconds,
            "tasks": sum(1 for task in task_instances if task["duration"]),
            "seconds in steps": sum(step["seconds"] for step in steps),
        }

    data = load_public_plant(arguments.budget)
    with open_temporary_plant(**data.config) as plant:
        plant.services.acquire(*plant.services.list_servers())
        client = plant.services.airflow.create_client()
        measurements = measure_run_sequence(plant, data.tables, measure_dag_run)
        measurements["monitoring run"] = measure_dag_run(AS_OF, DagName.MONITORING)
        idle_start_cpu_seconds = get_machine_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        idle_cpu_seconds = get_machine_cpu_seconds() - idle_start_cpu_seconds
        measurements["idle"] = {"seconds": IDLE_SECONDS, "core-seconds": idle_cpu_seconds}
    print_table("Public plant under Airflow", pd.DataFrame(measurements).T, 1)


def run_demo_benchmark(_arguments):
    """Time `mfg-ops demo` until it prints the URL of the web UI, which follows its results."""
    with TemporaryDirectory() as directory:
        environment = os.environ | {"MFG_OPS_HOME": directory}
        start_time = time.perf_counter()
        with subprocess.Popen([*CLI_COMMAND, "demo", "--no-serve"], stdout=PIPE, env=environment) as process:
            next(line for line in process.stdout if b"/plant/" in line and b"http://" in line)
            print(f"The demo printed its results after {time.perf_counter() - start_time:.0f} s")
            process.communicate()


def run_parsing_benchmark(_arguments):
    """Time DAG parsing for 100 tables, 100 models and 50 filter groups. The number of filters does not affect it."""
    group_config = {"table": "readings", "unit": "unit", "time": "time", "signal": "signal", "limit": 1}
    config = {
        "tables": {f"table_{index}": {"key": "id"} for index in range(100)},
        "models": {f"model_{index}": {"table": f"table_{index}", "target": "y"} for index in range(100)},
        "filters": {f"group_{index}": dict(group_config) for index in range(50)},
    }
    with open_temporary_plant(**config):
        os.environ["AIRFLOW_HOME"] = str(get_config_path().parent)
        import airflow.sdk  # noqa: F401  # It is excluded from the timing, because the DAG processor preloads it.

        start_time = time.perf_counter()
        from mfg_ops.orchestration import build_dags

        task_count = sum(len(dag.tasks) for dag in build_dags().values())
        print(f"Parsed {task_count} tasks in {time.perf_counter() - start_time:.2f} s, including imports of mfg-ops")


def main():
    benchmarks = {
        "public": run_public_plant_benchmark,
        "simulated-1": partial(run_simulated_plant_benchmark, 1),
        "simulated-10": partial(run_simulated_plant_benchmark, 10),
        "incremental": run_incremental_benchmark,
        "startup": run_startup_benchmark,
        "dag": run_airflow_benchmark,
        "demo": run_demo_benchmark,
        "parsing": run_parsing_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    parser.add_argument("--no-reference", dest="reference", action="store_false", help="Skip the reference pipeline.")
    parser.add_argument("--budget", type=float, help="Seconds for each model search. The default is that of mfg-ops.")
    parser.add_argument("--reference-budget", type=float, help="A different budget for the reference pipeline.")
    parser.add_argument("--seed", type=int, default=REPORTED_SEED, help="The seed of the simulated plants.")
    parser.add_argument("--repeat", type=int, default=STARTUP_REPEAT_COUNT, help="The repetitions of `startup`.")
    arguments = parser.parse_args()
    for name in arguments.names or benchmarks:
        benchmarks[name](arguments)


if __name__ == "__main__":
    main()
