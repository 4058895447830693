"""The monitoring run's forecasts equal those from the whole history, and read only the readings after a cutoff."""

from contextlib import ExitStack
from datetime import UTC, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME, make_filter_readings
from harness import FILTERS_CONFIG
from psycopg2.sql import Identifier

from mfg_ops import serialization
from mfg_ops.embedded import open_plant
from mfg_ops.enums import DagName, FilterCondition
from mfg_ops.kinds.remaining_life import dataset, history_cutoffs
from mfg_ops.kinds.remaining_life.forecast import compute_forecasts, run_forecast_step
from mfg_ops.kinds.remaining_life.sync import sync_readings
from mfg_ops.pipeline import PARTITION_COUNT_METRIC, StepContext
from mfg_ops.rul import FilterLifeModel
from mfg_ops.store.database import connect
from mfg_ops.store.repositories.forecasts import list_latest_forecasts
from mfg_ops.store.repositories.history_cutoffs import load_cutoffs
from mfg_ops.store.repositories.retired_units import RetiredUnit, save_retired_unit
from mfg_ops.store.repositories.runs import create_run
from mfg_ops.store.repositories.versions import ChampionCopy, save_champion

NIGHT_DAY = 1500
LAST_DAY = NIGHT_DAY + 10
# A filter of 100 days needs its own readings, those of three earlier filters, and four weeks before them.
MAX_READ_DAYS = 430
COSTS = {"replacement": 100, "energy_per_kwh": 0.2, "airflow_m3_per_s": 1, "fan_efficiency": 0.6}


def get_time(day):
    return (START_TIME + timedelta(days=day)).to_pydatetime().replace(tzinfo=UTC)


def make_readings(unit="F1", age=50, lifetime_days=100):
    """Simulate a unit whose filter is `age` days old on `NIGHT_DAY`. The index is the day."""
    return make_filter_readings({unit: age + LAST_DAY - NIGHT_DAY}, LAST_DAY, lifetime_days)


@cache
def serialize_model(lifetime_days):
    readings = make_filter_readings({"F1": 20, "F2": 50}, lifetime_days=lifetime_days)
    return serialization.dumps(FilterLifeModel(500, "unit", "at", "dp").fit(readings))


class MonitoredPlant:
    """Runs the sync and forecast steps of the group "air". `read_counts` has the rows that the last forecast read."""

    def __init__(self, harness, plant, store, monkeypatch):
        self.harness = harness
        self.plant = plant
        self.store = store
        self.read_counts = []
        read_readings = dataset.read_readings

        def count_and_read(*arguments):
            frame = read_readings(*arguments)
            self.read_counts.append(len(frame))
            return frame

        monkeypatch.setattr(dataset, "read_readings", count_and_read)

    def run_steps(self, day, dag_name=DagName.MONITORING):
        """Return the forecasts by unit, after asserting that they equal those from the whole history."""
        run = create_run(self.store, dag_name, f"day {day}", get_time(day), [], is_full_run=False)
        context = StepContext(self.plant, self.store, "air", run.as_of, run)
        self.sync_metrics = sync_readings(context).metrics
        previous_forecasts = {forecast.unit: forecast for forecast in list_latest_forecasts(self.store, ["air"])}
        self.read_counts.clear()
        run_forecast_step(context)
        self.read_count = sum(self.read_counts)

        forecasts = {forecast.unit: forecast for forecast in list_latest_forecasts(self.store, ["air"])}
        data = dataset.FilterGroupData.from_context(context)
        readings = data.load_readings(list(data.reading_counts))
        model, version = data.load_active_model()
        expected = compute_forecasts(
            context, model, version, readings, previous_forecasts, data.replacements, data.cleanings
        )
        assert forecasts == {forecast.unit: forecast for forecast in expected}
        return forecasts


@pytest.fixture
def start_plant(plant_harness, monkeypatch):
    """A function that loads readings, saves a champion and completes a nightly run on `NIGHT_DAY`."""
    with ExitStack() as stack:

        def start(readings, **group_keys):
            group = FILTERS_CONFIG["filters"]["air"] | {"replacements": "replacements", "cleanings": "cleanings"}
            plant_harness.write_config(filters={"air": group | group_keys})
            with connect(plant_harness.services.get_url("source"), "source") as source:
                source.execute(
                    """CREATE TABLE readings (unit text, at timestamp, dp float8);
                       CREATE TABLE replacements (unit text, at timestamptz);
                       CREATE TABLE cleanings (LIKE replacements)"""
                )
                source.copy_frame(Identifier("readings"), readings)
            plant = stack.enter_context(open_plant(plant_harness.config_path))
            monitored_plant = MonitoredPlant(plant_harness, plant, stack.enter_context(plant.open_store()), monkeypatch)
            save_champion(monitored_plant.store, "air", ChampionCopy(1, "first", serialize_model(100)))
            monitored_plant.run_steps(NIGHT_DAY, DagName.NIGHTLY)
            return monitored_plant

        yield start


def test_forecast_step_skips_the_old_readings_and_counts_their_replacements(start_plant):
    plant = start_plant(pd.concat([make_readings("F1"), make_readings("F2", age=20)]), readings_per_task=1000)
    forecasts = plant.run_steps(NIGHT_DAY + 1)
    assert plant.read_count < 2 * MAX_READ_DAYS
    assert (forecasts["F1"].replacements, forecasts["F1"].age_days) == (15, 51)
    assert plant.sync_metrics[PARTITION_COUNT_METRIC] == 0


def test_forecast_step_reads_the_lives_that_the_economic_date_needs(start_plant):
    plant = start_plant(make_readings(), costs=COSTS)
    assert plant.run_steps(NIGHT_DAY + 1)["F1"].present_age_days == pytest.approx(100, abs=3)
    assert plant.read_count < MAX_READ_DAYS + 200


@pytest.mark.parametrize(("age", "lifetime_days"), [(600, 700), (1400, 2000)])
def test_forecast_step_keeps_the_age_of_an_old_filter(start_plant, age, lifetime_days):
    plant = start_plant(make_readings(age=age, lifetime_days=lifetime_days))
    assert plant.run_steps(NIGHT_DAY + 1)["F1"].age_days == age + 1


def test_forecast_step_equals_the_whole_history_with_events_around_the_cutoff(start_plant):
    """Each unit has one fault or cleaning regime. The cutoff of a unit without one is on day 1122."""
    names = ["zero", "frozen", "offset", "leak", "gap", "cleaned", "long fault"]
    frames = {name: make_readings(name) for name in names}
    days = slice(1110, 1160)
    frames["zero"].loc[days, "dp"] = 0
    frames["frozen"].loc[days, "dp"] = 200
    frames["offset"].loc[days, "dp"] += 120
    frames["leak"].loc[1120:1149, "dp"] *= 0.6
    frames["gap"].loc[days, "dp"] = np.nan
    frames["cleaned"]["dp"] = 100 + 0.6 * (frames["cleaned"]["dp"] - 100) + 20 * (frames["cleaned"].index % 7)
    frames["long fault"].loc[1000:, "dp"] = 0
    plant = start_plant(pd.concat(frames.values()))
    forecasts = plant.run_steps(NIGHT_DAY + 1)
    assert forecasts["long fault"].condition == FilterCondition.SENSOR_FAULT
    assert forecasts["cleaned"].cleanings > 0
    cutoffs = load_cutoffs(plant.store, "air")
    assert all(cutoffs[name].start_day for name in ("zero", "frozen", "leak", "gap", "long fault"))


def test_forecast_step_reads_the_whole_history_once_after_a_new_event(start_plant, monkeypatch):
    monkeypatch.setattr(history_cutoffs, "MAX_CUTOFF_AGE", timedelta.max)
    failed_readings = make_readings("failed")
    failed_readings.loc[NIGHT_DAY + 1 :, "dp"] = 0
    plant = start_plant(pd.concat([make_readings("replaced", age=97), failed_readings]))
    read_counts = []
    for day in range(NIGHT_DAY + 1, NIGHT_DAY + 8):
        forecasts = plant.run_steps(day)
        read_counts.append(plant.read_count)
    assert (forecasts["replaced"].age_days, forecasts["failed"].condition) == (4, FilterCondition.SENSOR_FAULT)
    assert max(read_counts) > NIGHT_DAY
    assert read_counts[-1] < NIGHT_DAY


def test_forecast_step_renews_the_cutoff_after_each_change_of_its_inputs(start_plant):
    readings = make_readings()
    earlier_name_readings = readings.loc[:299].assign(unit="old name")
    plant = start_plant(pd.concat([earlier_name_readings, readings.loc[300:].drop(range(500, 700))]))
    query_source = plant.harness.query_source
    late_rows = ", ".join(f"('F1', '{row.at}', {row.dp})" for row in readings.loc[500:699].itertuples())
    merge = RetiredUnit("air", "old name", "F1", get_time(NIGHT_DAY), "operator", "", [])
    changes = {
        "merge": lambda: save_retired_unit(plant.store, merge),
        "late readings": lambda: query_source(f"INSERT INTO readings VALUES {late_rows}"),
        "correction": lambda: query_source("UPDATE readings SET dp = 100 WHERE at < '2025-06-01'"),
        "deletion": lambda: query_source("DELETE FROM readings WHERE at = '2026-06-01'"),
        "replacement log": lambda: query_source("INSERT INTO replacements VALUES ('F1', %s)", get_time(80)),
        "champion": lambda: save_champion(plant.store, "air", ChampionCopy(2, "second", serialize_model(80))),
        "cleaning log": lambda: query_source("INSERT INTO cleanings VALUES ('F1', %s)", get_time(420)),
    }
    for index, (name, apply_change) in enumerate(changes.items(), start=1):
        assert load_cutoffs(plant.store, "air")["F1"].start_day, name
        apply_change()
        plant.run_steps(NIGHT_DAY + index / 10)
        assert plant.read_count > NIGHT_DAY / 2, name


def test_forecast_step_keeps_the_cutoff_after_recent_corrections_and_retention(start_plant):
    plant = start_plant(
        pd.concat([make_readings(), make_readings().assign(at=lambda frame: frame["at"] + timedelta(hours=1))])
    )
    plant.harness.query_source(
        "UPDATE readings SET dp = dp + 3 WHERE at > %s; DELETE FROM readings WHERE at <= %s",
        get_time(NIGHT_DAY - 5),
        get_time(NIGHT_DAY - 90),
    )
    plant.run_steps(NIGHT_DAY + 1)
    assert plant.read_count < 2 * MAX_READ_DAYS


def test_forecast_step_renews_an_expired_cutoff(start_plant):
    plant = start_plant(make_readings())
    plant.run_steps(NIGHT_DAY + 2)
    assert plant.read_count > NIGHT_DAY
    plant.run_steps(NIGHT_DAY + 3)
    assert plant.read_count < MAX_READ_DAYS


def test_forecast_step_finds_a_shared_fall_across_batches(start_plant, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_TRAINING_READINGS", 100)
    readings = pd.concat(make_readings(f"F{age}", age) for age in (70, 75, 80))
    readings.loc[readings.index > NIGHT_DAY - 6, "dp"] = 0
    forecasts = start_plant(readings).run_steps(NIGHT_DAY + 1)
    assert {forecast.condition for forecast in forecasts.values()} == {FilterCondition.STOPPED}
