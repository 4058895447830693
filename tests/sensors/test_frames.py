import numpy as np
import pandas as pd
import pytest

from mfg_ops.config.sensors import SensorConfig
from mfg_ops.sensors.frames import compute_sensor_features

START = pd.Timestamp("2026-03-02")


def to_times(minutes):
    return START + pd.to_timedelta(np.asarray(minutes, dtype=float), unit="min")


def compute_features(record_minutes, reading_minutes, values, **settings):
    """Return the features of one series in a window of one hour, named by their statistic."""
    records = pd.DataFrame({"at": to_times(record_minutes)})
    readings = pd.DataFrame({"at": to_times(reading_minutes), "x": np.asarray(values, dtype=float)})
    config = SensorConfig(table="readings", time="at", windows="1h", **settings)
    features = compute_sensor_features(records, readings, config, "s", "at")
    return features.rename(columns=lambda name: name.removeprefix("s.x.").removesuffix("_1h"))


def compute_reference(seconds, values, start, end, max_gap):
    """Return the statistics of one window, from a grid of seconds on which each reading is held."""
    grid = np.arange(start, end)
    indices = np.searchsorted(seconds, grid, side="right") - 1
    indices = indices[(indices >= 0) & (grid - seconds[indices] < max_gap)]
    inside = values[(seconds > start) & (seconds <= end)]
    if len(indices) < len(grid) / 2:
        return [np.nan] * 8 + [len(inside)]
    held = values[indices]
    slope = np.polyfit(seconds[indices] / 3600, held, 1)[0]
    return [held.mean(), held.std(), inside.min(), inside.max(), *inside[[0, -1]], slope, inside.sum(), len(inside)]


@pytest.mark.parametrize("seed", range(3))
def test_compute_sensor_features_matches_reference_on_irregular_readings(seed):
    rng = np.random.default_rng(seed)
    seconds_by_line = {
        line: (1 + rng.exponential(150, 300) * rng.choice([1] * 30 + [20], 300)).astype(int).cumsum() for line in "ab"
    }
    readings = pd.concat(
        pd.DataFrame({"line": line, "second": seconds, "x": rng.normal(1000, 5, 300)})
        for line, seconds in seconds_by_line.items()
    )
    records = pd.DataFrame({"line": rng.choice(["a", "b"], 120), "second": rng.integers(0, 60_000, 120)})
    expected = []
    for line, second in records.itertuples(index=False):
        values = readings["x"][readings["line"] == line].to_numpy()
        end = second - 600
        expected.append(
            [
                value
                for hours in (1, 4)
                for value in compute_reference(seconds_by_line[line], values, end - 3600 * hours, end, 480)
            ]
        )

    for frame in (records, readings):
        frame["at"] = START + pd.to_timedelta(frame.pop("second"), unit="s")
    config = SensorConfig(table="r", time="at", join="line", windows=["1h", "4h"], delay="10m", max_gap="8m")
    features = compute_sensor_features(records, readings.sample(frac=1, random_state=seed), config, "s", "at")
    assert 0.2 < features["s.x.mean_1h"].notna().mean() < 0.95
    np.testing.assert_allclose(features, expected, rtol=1e-7)


def test_compute_sensor_features_ignores_readings_after_delay():
    minutes = np.arange(200)
    features = compute_features([150], minutes, np.where(minutes > 120, 1e6, minutes), delay="30m")
    truncated = compute_features([150], minutes[:121], minutes[:121], delay="30m")
    pd.testing.assert_frame_equal(features, truncated)
    assert features.loc[0, ["first", "last", "count"]].tolist() == [61, 120, 60]
    assert features.loc[0, "slope"] == pytest.approx(60)


def test_compute_sensor_features_weights_readings_by_time():
    features = compute_features([60], [0, *range(50, 60)], [10] + [70] * 10)
    assert features.loc[0, "mean"] == pytest.approx(20)


def test_compute_sensor_features_holds_value_that_is_written_on_change():
    features = compute_features([3000], [0, 1440, 2880], [1, 2, 3])
    assert features.loc[0, ["mean", "std", "last", "count"]].tolist() == [3, 0, 3, 0]


def test_compute_sensor_features_gives_only_count_for_mostly_empty_window():
    minutes = [*range(615), *range(700, 900)]
    features = compute_features([600, 660, 690], minutes, np.ones(len(minutes)))
    assert features["count"].tolist() == [60, 14, 0]
    assert features.drop(columns="count").isna().all(axis=1).tolist() == [False, True, True]


def test_compute_sensor_features_confines_outlier_to_its_windows():
    features = compute_features([60, 180], range(200), [0.1] * 5 + [1e30] + [0.1] * 194)
    assert features.loc[1, ["mean", "std", "slope"]].tolist() == [0.1, 0, 0]


def test_compute_sensor_features_drops_sentinels_and_impossible_values():
    features = compute_features(
        [60], range(61), [5] * 57 + [-200, 9999, np.inf, 5], missing="-200", bounds={"x": [None, 100]}
    )
    assert features.loc[0, ["min", "max", "count"]].tolist() == [5, 5, 57]


def test_compute_sensor_features_splits_batches_by_phase():
    readings = pd.DataFrame(
        {"batch": [7.0] * 4 + [8.0], "second": [0, 1, 2, 3, 0], "step": [1, 1, 2, 2, 1], "x": [1, 3, 10, 20, 5]}
    )
    config = SensorConfig(table="r", time="second", join="batch", phase="step", statistics=["mean", "slope"])
    features = compute_sensor_features(pd.DataFrame({"batch": [8, 7, None]}), readings, config, "s")
    assert list(features) == ["s.x.mean_step_1", "s.x.slope_step_1", "s.x.mean_step_2", "s.x.slope_step_2"]
    np.testing.assert_allclose(features, [[5, 0, np.nan, np.nan], [2, 2, 15, 10], [np.nan] * 4])


def test_compute_sensor_features_reads_join_values_from_tags_and_starts_from_records():
    records = pd.DataFrame({"line": ["a", "b"], "begin": to_times([10, 20]), "at": to_times([30, 30])})
    readings = pd.DataFrame(
        [(f"{line}/flow", time, value) for line, value in (("a", 1), ("b", 2)) for time in to_times(range(40))],
        columns=["tag", "at", "value"],
    )
    tags = {"pattern": "{line}/{name}"}
    config = SensorConfig(table="r", time="at", join="line", start="begin", tags=tags, statistics="sum")
    assert compute_sensor_features(records, readings, config, "s", "at")["s.flow.sum"].tolist() == [20, 20]


@pytest.mark.parametrize(("time_column", "expected_hours"), [("at", 2), (None, 3)])
def test_compute_sensor_features_ends_duration_at_record_or_last_reading(time_column, expected_hours):
    records = pd.DataFrame({"batch": ["a"], "at": to_times([150])})
    readings = pd.DataFrame({"batch": "a", "at": to_times([30, 60, 210]), "x": 1})
    features = compute_sensor_features(
        records, readings, SensorConfig(table="r", time="at", join="batch"), "s", time_column
    )
    assert features.loc[0, "s.x.duration"] == expected_hours


def test_compute_sensor_features_shortens_long_names_without_collisions():
    readings = pd.DataFrame({"batch": ["a"], **{f"{'온도' * 9}{index}{'온도' * 9}": [1] for index in range(2)}})
    features = compute_sensor_features(readings[["batch"]], readings, SensorConfig(table="r", join="batch"), "s")
    assert features.shape == (1, 12)
    assert max(len(name.encode()) for name in features) <= 63
