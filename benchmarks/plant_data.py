"""The configs and tables of the public and the simulated plant, for the benchmarks that run the whole pipeline."""

import time
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import yaml
from common import SHARED_DIRECTORY, read_shared_csv

from mfg_ops.config import get_config_path
from mfg_ops.context import PlantContext
from mfg_ops.demo import compressor, filters, records
from mfg_ops.demo.simulation import DEMO_CONFIG_PATH
from mfg_ops.embedded.airflow_client import AirflowClient
from mfg_ops.enums import DagName
from mfg_ops.services.loading import load_file
from mfg_ops.steps.plan import get_dag_id

AS_OF = pd.Timestamp("2026-12-01 06:00")
REPORTED_SEED = 101
DAG_POLL_INTERVAL_SECONDS = 0.5
FILTER_HISTORY_DAYS = 730
FILTER_FUTURE_DAYS = 365  # Every installed filter reaches its limit within this period after AS_OF.
COMPRESSOR_DAYS = 30
COMPRESSOR_HOLDOUT_PERIOD = pd.Timedelta(days=10)  # It contains both simulated faults.


@dataclass(frozen=True)
class PlantData:
    """A config with its source tables, and the true values that the tables do not contain.

    `true_values` has each unit's remaining useful life in days for a filter group, and each holdout row's fault
    indicator for an anomaly model.
    """

    config: dict
    tables: dict[str, pd.DataFrame]
    true_values: dict[str, pd.Series] = field(default_factory=dict)


def load_tables(plant: PlantContext, tables: dict[str, pd.DataFrame]) -> None:
    """Load each frame of `tables` into the source table of the same name."""
    csv_path = get_config_path().with_name("rows.csv")
    for table_name, frame in tables.items():
        frame.to_csv(csv_path, index=False)
        load_file(plant, csv_path, table_name)


def run_dag(client: AirflowClient, dag_name: DagName, as_of: pd.Timestamp) -> str:
    """Trigger a DAG, wait until it has succeeded, and return the API path of its run."""
    run_path = client.trigger_dag(get_dag_id(dag_name), as_of=as_of.isoformat())
    while not (state := client.get_final_state(run_path)):
        time.sleep(DAG_POLL_INTERVAL_SECONDS)
    assert state == "success", f"{run_path} ended with the state {state}."
    return run_path


def set_budgets(config: dict, budget_seconds: float | None) -> None:
    """Set the `budget` of every supervised model in `config`. None selects the default of mfg-ops."""
    for model_config in config["models"].values():
        model_config.pop("budget", None)
        if budget_seconds and "target" in model_config:
            model_config["budget"] = budget_seconds


def load_public_plant(budget_seconds: float | None = None) -> PlantData:
    """Return the public plant, without its notification channels."""
    config = yaml.safe_load((SHARED_DIRECTORY / "plant/plant.yaml").read_text())
    del config["alerts"]
    set_budgets(config, budget_seconds)
    tables = {path.stem: pd.read_csv(path) for path in sorted(SHARED_DIRECTORY.glob("plant/*.csv"))}
    true_rul_days = read_shared_csv("data/plant_filter_truth.csv").set_index("filter_id")["true_rul_days"]
    return PlantData(config, tables, {"dust": true_rul_days})


def simulate_plant(scale_factor: float, budget_seconds: float | None = None, seed: int = REPORTED_SEED) -> PlantData:
    """Simulate the demo's plant. With a `scale_factor` of 1, it is about as large as the public plant."""
    rng = np.random.default_rng(seed)
    readings, true_rul_days = _simulate_fleets(rng, max(round(scale_factor), 1))
    samples = compressor.simulate_compressor_samples(rng, AS_OF, max(round(COMPRESSOR_DAYS * scale_factor), 20))
    tables = {
        "cement_lab": records.simulate_cement_lab(rng, AS_OF, round(1_000 * scale_factor)),
        "plate_inspections": records.simulate_plate_inspections(rng, AS_OF, round(2_000 * scale_factor)),
        "moulding_cycles": records.simulate_molding_cycles(rng, AS_OF, round(10_000 * scale_factor)),
        "compressor_samples": samples,
        "filter_readings": readings,
    }
    config = yaml.safe_load(DEMO_CONFIG_PATH.read_text())
    set_budgets(config, budget_seconds)
    baseline_end = AS_OF - COMPRESSOR_HOLDOUT_PERIOD
    config["models"]["compressor"]["baseline"] = {"end": baseline_end.isoformat()}
    is_faulty = pd.Series(False, samples["sample_id"].astype(str))
    is_faulty.iloc[compressor.FROZEN_ROWS] = True
    is_faulty.iloc[-compressor.BEARING_FAULT_ROW_COUNT :] = True
    is_holdout = (samples["measured_at"] > baseline_end).to_numpy()
    return PlantData(config, tables, {"air_filters": true_rul_days, "compressor": is_faulty[is_holdout]})


def _simulate_fleets(rng: np.random.Generator, fleet_count: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return the readings up to AS_OF, and the days from then until each unit's filter reaches its limit."""
    fleets = []
    for fleet_index in range(fleet_count):
        end_time = AS_OF + pd.Timedelta(days=FILTER_FUTURE_DAYS)
        fleet = filters.simulate_filter_readings(rng, end_time, FILTER_HISTORY_DAYS + FILTER_FUTURE_DAYS)
        fleets.append(fleet.assign(filter_id=fleet["filter_id"] + f"-{fleet_index}"))
    readings = pd.concat(fleets, ignore_index=True)
    is_future = readings["measured_at"] > AS_OF
    # The simulator replaces a filter when it reaches the limit.
    is_replacement = readings.groupby("filter_id")["pressure_drop_pa"].diff() < -filters.PRESSURE_DROP_LIMIT_PA / 2
    replacement_times = readings[is_future & is_replacement].groupby("filter_id")["measured_at"].min()
    return readings[~is_future], (replacement_times - AS_OF) / pd.Timedelta(days=1)
