"""The simulated plant with which each release in tests/stored was recorded. A recorded plant must never change."""

from dataclasses import dataclass

import pandas as pd
from factories import format_day_offset, make_filter_readings, make_parts_frame, make_sample_frame
from harness import FILTERS_CONFIG

CLASSIFIER_NAMES = ("smts", "lightgbm", "forest", "svm", "mlp")
FILTER_GROUP_NAMES = ("wear", "paper")
RECORDING_DAY = 400


@dataclass(frozen=True)
class ReleasedPlant:
    """The inputs of a recording, and the outputs that later releases must reproduce."""

    config: dict
    tables: dict[str, pd.DataFrame]
    model_inputs: dict[str, pd.DataFrame]  # The input of version 1 of each model, by model name.
    operator_commands: tuple[str, ...]  # They follow the nightly run.
    json_commands: tuple[str, ...]
    csv_commands: tuple[str, ...]
    public_relations: tuple[str, ...]  # The documented relations of the store.


CLASSIFIER_INPUT = make_parts_frame(4, seed=9, missing_fraction=0.2).drop(columns=["id", "result"])
FILTER_INPUT = make_filter_readings({"F9": 60}, days=50)
SAMPLE_INPUT = make_sample_frame(4, RECORDING_DAY + 2, seed=9).drop(columns=["id", "strength"])

PLANT_0_1_0 = ReleasedPlant(
    config={
        "tables": {"parts": {"key": "id"}},
        "models": {
            name: {"table": "parts", "target": "result", "methods": name, "budget": 3} for name in CLASSIFIER_NAMES
        },
        "filters": {name: FILTERS_CONFIG["filters"]["air"] | {"method": name} for name in FILTER_GROUP_NAMES},
    },
    tables={
        "parts": make_parts_frame(120, missing_fraction=0.02),
        "readings": make_filter_readings({"F1": 29, "F2": 69}, days=450),
    },
    model_inputs=dict.fromkeys(CLASSIFIER_NAMES, CLASSIFIER_INPUT) | dict.fromkeys(FILTER_GROUP_NAMES, FILTER_INPUT),
    operator_commands=(),
    json_commands=("filters", "alerts", "alerts --history", "decisions forest", "models"),
    csv_commands=("export parts", "training-set forest 1"),
    public_relations=(
        "mfg_ops.alert_history",
        "mfg_ops.filled_cells",
        "mfg_ops.forecasts",
        "mfg_ops.latest_predictions",
        "mfg_ops_filled.parts",
    ),
)

PLANNING_SETTINGS = {
    "lead_time_days": 14,
    "planned_stops": [format_day_offset(day)[:10] for day in (410, 440, 470)],
    "costs": {"replacement": 60, "energy_per_kwh": 0.25, "airflow_m3_per_s": 1, "fan_efficiency": 0.6},
    "units": {"F1": {"area": "paint", "asset_id": "4711"}},
}
REGRESSION_SETTINGS = {"kind": "regression", "table": "samples", "target": "strength", "label_delay": "1d", "budget": 1}

PLANT_0_2_0 = ReleasedPlant(
    config={
        "tables": PLANT_0_1_0.config["tables"] | {"samples": {"key": "id", "time": "time"}},
        "models": PLANT_0_1_0.config["models"]
        | {
            "logistic": PLANT_0_1_0.config["models"]["smts"] | {"methods": "logistic"},
            "strength": REGRESSION_SETTINGS | {"spec": {"min": 37}},
            "process": {"kind": "anomaly", "table": "samples"},
        },
        "filters": {name: group | PLANNING_SETTINGS for name, group in PLANT_0_1_0.config["filters"].items()},
    },
    tables=PLANT_0_1_0.tables | {"samples": make_sample_frame(400, RECORDING_DAY, seed=0)},
    model_inputs=PLANT_0_1_0.model_inputs
    | {"logistic": CLASSIFIER_INPUT, "strength": SAMPLE_INPUT, "process": SAMPLE_INPUT},
    operator_commands=("retire F2 --group paper",),
    json_commands=(*PLANT_0_1_0.json_commands, "plan", "retired", "predictions forest", "predictions strength"),
    csv_commands=PLANT_0_1_0.csv_commands,
    public_relations=(
        *PLANT_0_1_0.public_relations,
        "mfg_ops.latest_forecasts",
        "mfg_ops.latest_runs",
        "mfg_ops.open_alerts",
        "mfg_ops.run_history",
        "mfg_ops.run_step_history",
        "mfg_ops_predictions.forest",
        "mfg_ops_predictions.process",
        "mfg_ops_predictions.strength",
    ),
)

PLANTS_BY_RELEASE = {"0.1.0": PLANT_0_1_0, "0.2.0": PLANT_0_2_0}
