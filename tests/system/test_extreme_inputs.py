"""Valid source data at the limits of its SQL types."""

import numpy as np
import pytest
from factories import format_day_offset, make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, PARTS_CONFIG


@pytest.mark.parametrize("first_value", [1_700_000_000_000_000_000, 2**63 - 41, -(2**63)])
def test_imputed_view_casts_large_bigints(plant_harness, first_value):
    plant_harness.write_config(tables={"events": {"key": "id", "impute": "median"}})
    plant_harness.query_source("CREATE TABLE events (id int, counter bigint)")
    plant_harness.query_source(
        "INSERT INTO events SELECT id, %s + nullif(id, 7) FROM generate_series(1, 40) AS id", first_value
    )
    plant_harness.run_cli("run")
    rows = plant_harness.query_store("SELECT counter FROM mfg_ops_filled.events WHERE id = 7")
    assert rows == [(pytest.approx(first_value),)]


def test_imputed_view_casts_bigints_with_fractional_bounds(plant_harness):
    plant_harness.write_config(tables={"events": {"key": "id", "impute": "median", "bounds": {"counter": [0.6, 0.9]}}})
    plant_harness.query_source(
        "CREATE TABLE events AS SELECT id, nullif(id, 7) AS counter FROM generate_series(1, 40) AS id"
    )
    plant_harness.run_cli("run")
    assert plant_harness.query_store("SELECT counter FROM mfg_ops_filled.events WHERE id = 7") == [(1,)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_run_succeeds_with_values_near_the_float_limit(plant_harness):
    plant_harness.write_config(tables={"parts": {"key": "id"}}, models=PARTS_CONFIG["models"], **FILTERS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame(missing_fraction=0.05))
    plant_harness.load_frame("readings", make_filter_readings({"F1": 29, "F2": 69}))
    plant_harness.query_source(
        """ALTER TABLE parts ALTER heat TYPE float8;
           ALTER TABLE readings ALTER dp TYPE float8;
           UPDATE parts SET heat = 1e308 WHERE id = 3;
           UPDATE parts SET heat = -1e308 WHERE id = 4;
           UPDATE readings SET dp = 1e308 WHERE unit = 'F1' AND at = %s""",
        format_day_offset(390),
    )
    plant_harness.run_cli("run", "--as-of", format_day_offset(400))
    imputed_values = plant_harness.query_store("""SELECT value::float8 FROM filled_cells WHERE "column" = 'heat'""")
    assert imputed_values
    assert np.ravel(imputed_values) == pytest.approx(200, abs=40)
    placeholder_query = "SELECT title FROM imputation_charts WHERE position('could not be drawn' IN svg) > 0"
    assert plant_harness.query_store(placeholder_query) == []
