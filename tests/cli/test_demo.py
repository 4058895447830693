"""`demo --load-only`. The system tests run the complete demo."""

from harness import FILTERS_CONFIG

from mfg_ops.demo.simulation import DEMO_CONFIG_PATH


def test_load_only_refuses_another_config(plant_harness):
    plant_harness.write_config(**FILTERS_CONFIG)
    assert "would mix" in plant_harness.run_cli("demo", "--load-only", expected_exit_code=2).stderr


def test_load_only_loads_the_simulated_tables(plant_harness):
    plant_harness.config_path.write_text(DEMO_CONFIG_PATH.read_text())
    assert "moulding_cycles: 5,000 rows" in plant_harness.run_cli("demo", "--load-only").stderr
