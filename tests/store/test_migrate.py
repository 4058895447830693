"""Opening a store whose revision is unknown."""


def test_open_store_refuses_a_store_of_a_later_release(plant_harness):
    plant_harness.write_config()
    plant_harness.run_cli("status", expected_exit_code=None)
    plant_harness.query_store("UPDATE alembic_version SET version_num = '9999'")
    assert "later release" in plant_harness.run_cli("status", expected_exit_code=1).stderr
