"""The commands `init`, `check` and `schema`."""

import json
import stat
from types import SimpleNamespace

import jsonschema
import pandas as pd
import pytest
import yaml
from factories import make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, PARTS_CONFIG, REPOSITORY_ROOT, run_cli
from webhook_server import WebhookServer

from mfg_ops.config import load_config
from mfg_ops.config.loader import validate_config
from mfg_ops.demo.simulation import DEMO_CONFIG_PATH
from mfg_ops.errors import UsageError

PASSWORD = "hunter2"


def create_stopped_server():
    """Return a webhook server that has stopped, so that its port refuses connections."""
    with WebhookServer() as server:
        return server


class TestInit:
    @pytest.fixture(scope="class")
    @classmethod
    def draft(cls, class_plant_harness):
        """The results of `init` on an external source, and of `check` before and after the limit is set."""
        harness = class_plant_harness
        parts = make_parts_frame(200)
        parts["machine_no"] = parts["id"] % 4
        parts["batch"] = parts["id"] // 5
        parts["at"] = "2025-01-01 06:00"
        parts["power"] = parts["power"].mask(parts["id"] < 9, -9999)
        readings = make_filter_readings({"F1": 20, "F2": 60}, days=100).assign(fan_speed=1.0, dust=2.5)
        harness.load_frame("Lab: #1", parts)
        harness.load_frame("readings", readings)
        harness.load_frame("filter_changes", pd.DataFrame({"unit": ["F1"], "done": ["2025-03-01"]}))
        harness.load_frame("keyless", pd.DataFrame({"a": [1.5, 1.5], 'b"c': [2, 2]}))
        harness.query_source("CREATE VIEW broken AS SELECT 1 / (a - 1.5) AS x FROM keyless")

        # The query string distinguishes the URL from the embedded source's.
        init_result = harness.run_cli("init", harness.services.get_url("source") + "?application_name=lab")
        text = harness.config_path.read_text()
        initial_check = harness.run_cli("check", expected_exit_code=None)
        harness.config_path.write_text(text.replace("  limit:  #", "  limit: 500  #"))
        return SimpleNamespace(
            harness=harness,
            init_result=init_result,
            text=text,
            initial_check=initial_check,
            config=load_config(harness.config_path),
        )

    def test_init_prints_the_required_lines(self, draft):
        assert "limit:  # REQUIRED" in draft.init_result.stdout

    def test_init_reports_a_view_that_cannot_be_read(self, draft):
        assert "division by zero" in draft.init_result.stderr

    def test_init_writes_the_password_only_to_a_private_file(self, draft):
        password = draft.harness.services.postgres.get_password("source")
        env_path = draft.harness.directory / ".env"
        assert password not in draft.text
        assert password in env_path.read_text()
        assert stat.S_IMODE(env_path.stat().st_mode) == 0o600

    def test_init_refuses_to_overwrite_a_config(self, draft):
        assert "already exists" in draft.harness.run_cli("init", expected_exit_code=2).stderr

    def test_init_infers_the_record_table(self, draft):
        (table,) = (table for name, table in draft.config.tables.items() if name != "keyless")
        assert table.from_ == "Lab: #1"
        assert table.key == ("id",)
        assert table.time == "at"
        assert table.categorical == ("machine_no",)
        assert table.missing == ("-9999",)

    def test_init_uses_row_ids_as_the_last_key_candidate(self, draft):
        assert draft.config.tables["keyless"].key == ("_row_id",)

    def test_init_infers_the_classifier(self, draft):
        (model,) = draft.config.models.values()
        assert model.target == "result"
        assert model.group == "batch"

    def test_init_infers_the_filter_group(self, draft):
        (group,) = draft.config.filters.values()
        assert group.unit == "unit"
        assert group.measured_columns == ("dp", "fan_speed", "dust")
        assert group.replacements.table == "filter_changes"

    def test_init_writes_a_schema_that_accepts_the_draft(self, draft):
        schema = json.loads((draft.harness.directory / "plant.schema.json").read_text())
        jsonschema.validate(yaml.safe_load(draft.harness.config_path.read_text()), schema)

    def test_check_rejects_the_draft_without_a_limit(self, draft):
        assert draft.initial_check.exit_code == 2
        assert "filters.readings.limit: this key is required" in draft.initial_check.stdout

    def test_check_accepts_the_completed_draft(self, draft):
        assert "No problems" in draft.harness.run_cli("check").stdout


class TestCheck:
    @pytest.fixture(scope="class")
    @classmethod
    def check_result(cls, class_plant_harness):
        """The result of `check` on a config with a problem in every section."""
        harness = class_plant_harness
        harness.load_frame("parts", make_parts_frame())
        harness.load_frame("duplicated", pd.DataFrame({"id": [1, 1], "x": [2, 3]}))
        harness.load_frame("readings", make_filter_readings({"F1": 20}, days=30))
        stopped_server = create_stopped_server()
        invalid_tables = {"duplicated": {"key": "id"}, "absent": {"key": "id"}, "typo": {"kye": "id"}}
        harness.write_config(
            mlflow=f"http://127.0.0.1:{stopped_server.server_port}",
            tables=PARTS_CONFIG["tables"] | invalid_tables,
            models={
                "scrap": PARTS_CONFIG["models"]["scrap"] | {"positive": "bda"},
                "of_invalid_table": {"table": "typo", "target": "y"},
                "of_unknown_table": {"table": "part", "target": "y"},
            },
            filters={"air": FILTERS_CONFIG["filters"]["air"] | {"signal": "dP", "airflow": "fan"}},
            alerts={"to": [f"nonsense://{PASSWORD}@x", stopped_server.url], "heartbeat": "${NO_SUCH_VARIABLE}"},
            timzone="UTC",
        )
        return harness.run_cli("check", expected_exit_code=2)

    def test_check_lists_every_problem(self, check_result):
        problem_lines = check_result.stdout.partition("problem(s):\n")[2].splitlines()
        assert {line.split(":")[0].strip() for line in problem_lines} == {
            "mlflow",
            "tables.duplicated.key",
            "tables.absent",
            "tables.typo",
            "models.scrap.positive",
            "models.of_unknown_table.table",
            "filters.air.signal",
            "filters.air.airflow",
            "alerts.to.0",
            "alerts.to.1",
            "alerts.heartbeat",
            'unknown key "timzone". Did you mean "timezone"?',
        }

    def test_check_prints_no_secret(self, check_result):
        assert PASSWORD not in check_result.stdout + check_result.stderr


def test_check_exits_with_1_if_only_a_service_is_unreachable(plant_harness):
    plant_harness.write_config(alerts={"to": [create_stopped_server().url]})
    assert "1 problem(s)" in plant_harness.run_cli("check", expected_exit_code=1).stdout


def test_check_skips_the_tables_of_an_unreachable_source(plant_harness):
    source_url = f"postgresql://reader@127.0.0.1:{create_stopped_server().server_port}/plant"
    plant_harness.write_config(source=source_url, **PARTS_CONFIG)
    result = plant_harness.run_cli("check", expected_exit_code=1)
    assert [line.split() for line in result.stderr.splitlines()] == [["FAILED", "source"], ["ok", "store"]]


@pytest.mark.parametrize(
    "keys",
    [
        [f"mailtos://me:{PASSWORD}@host"],
        [f"me:{PASSWORD}@host"],
        ["json://me:a", PASSWORD, "b@host"],
        [PASSWORD * 6],
    ],
)
def test_unknown_key_error_omits_a_possible_secret(keys):
    with pytest.raises(UsageError, match=r"alerts: unknown key.* Known keys: to, ") as error_info:
        validate_config({"alerts": dict.fromkeys(keys)}, "plant.yaml")
    assert PASSWORD not in str(error_info.value)


class TestSchema:
    @pytest.fixture
    def committed_schema(self):
        return json.loads((REPOSITORY_ROOT / "plant.schema.json").read_text())

    def test_schema_equals_the_committed_file(self, committed_schema, tmp_path):
        assert run_cli(tmp_path / "plant.yaml", "schema").json == committed_schema

    def test_schema_accepts_the_shorthand_forms(self, committed_schema):
        alerts = {"to": ["a://b", {"url": "c://d", "severity": "critical"}], "remind": "3d"}
        jsonschema.validate(PARTS_CONFIG | FILTERS_CONFIG | {"alerts": alerts}, committed_schema)

    def test_schema_accepts_the_demo_config(self, committed_schema):
        jsonschema.validate(yaml.safe_load(DEMO_CONFIG_PATH.read_text()), committed_schema)

    def test_schema_rejects_an_unknown_key(self, committed_schema):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"tables": {"a": {"key": "id", "never_fil": "x"}}}, committed_schema)
