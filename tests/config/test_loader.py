"""Reading plant.yaml: its value conversion, its error messages, and the secrets that they must omit."""

from itertools import pairwise

import pytest

from mfg_ops.config import load_config
from mfg_ops.config.loader import load_valid_sections
from mfg_ops.errors import UsageError

FILTER_KEYS = "table: r, unit: u, time: t, signal: s, limit: 600"
TABLES = "tables: {a: {key: id}}\n"
# Each list has ten aliases of the previous one, so the document expands to ten million values.
EXPONENTIAL_ALIASES = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{previous_name}'] * 10)}]\n" for previous_name, name in pairwise("abcdefg")
)
EXPECTED_ERRORS = {
    "tabels: {}": 'unknown key "tabels". Did you mean "tables"?',
    "tables: {a: {key: id, never_fil: x}}": 'tables.a: unknown key "never_fil". Did you mean "never_fill"?',
    "tables: {a: {time: t}}": "tables.a.key: this key is required",
    "tables: {a: {key: id, from: b, query: SELECT 1}}": '"from" and "query"',
    "tables: {a b: {key: id}}": "a name can contain letters",
    "tables: {a: {key: id}, a: {key: id}}": 'duplicate key "a"',
    "tables: {lab: {key: id}}\nmodels: {m: {table: labs, target: y}}": 'Did you mean "lab"?',
    TABLES + "models: {m: {table: a, target: id}}": "Give it one role",
    TABLES + "models: {m: {table: a}}": "models.m.target: this key is required",
    TABLES + "models: {m: a}": "models.m: expected indented keys",
    TABLES + "models: {m: {table: a, target: y, budgte: 5}}": 'models.m: unknown key "budgte". Did you mean "budget"?',
    TABLES + "models: {m: {kind: clasification, table: a, target: y}}": 'Did you mean "classification"?',
    TABLES + "models: {m: {kind: remaining_life, table: a}}": 'belongs under "filters"',
    f"filters: {{f: {{{FILTER_KEYS}, warn_days: 5}}}}": "critical_days (7) is above warn_days (5)",
    f"filters: {{f: {{{FILTER_KEYS}, environment: s}}}}": "must name different columns",
    "timezone: Europe/Berln": 'Did you mean "Europe/Berlin"?',
    "schedule: nightly": "not a cron expression",
    "schedule: 0 4 31 2 *": "matches no date",
    "schedule: 0 4 31 4,6 *": "matches no date",
    "source: ${NO_SUCH_VARIABLE}": "NO_SUCH_VARIABLE is not set",
    "source: postgresql://me:hunter2@@#@host/db": "percent-encoded",
    'source: "postgresql://me:hunter2@host/db': "not valid YAML",
    "- tables": "must contain keys",
    "a: " + "[" * 20 + "]" * 20: "nested more than 8 deep",
    EXPONENTIAL_ALIASES: "500,000",
}

URL = "json://me:hunter2@host/path"
MISPLACED_SECRETS = {
    "channel key": (f"alerts:\n  to:\n    - {URL}: critical", "line 3"),
    "flow mapping key": (f"alerts: {{to: [{{{URL}, severity: critical}}]}}", "which is a URL"),
    "column key": (f"tables: {{a: {{key: id, bounds: {{{URL}: [0, 1]}}}}}}", "which is a URL"),
    "duplicate key": ("me:hunter2@host: a\nme:hunter2@host: b", 'duplicate key "***"'),
    "validation location": ("tables: {me:hunter2@host: {key: id}}", "tables.***: a name can contain"),
    "unset variable": ("tables:\n  me:hunter2@host: ${NO_SUCH_VARIABLE}", "tables.***: the variable"),
    "alias": ("source: *hunter2", "undefined alias. Quote"),
    "tag": ("source: !hunter2 x", "for the tag. Quote"),
    "tag handle": ("source: !hunter2!x y", "tag handle. Quote"),
    "integer tag": ("source: !!int hunter2", "Remove the tag"),
    "boolean tag": ("source: !!bool hunter2", "Remove the tag"),
    "duration value": (f"alerts:\n  remind: {URL}", '"***" is not a valid duration'),
    "timezone value": (f"timezone: {URL}", '"***" is not a time zone'),
    "schedule value": (f"schedule: {URL}", '"***" is not a cron expression'),
    "kind value": (f"models:\n  m:\n    kind: {URL}", 'no model kind "***"'),
}


def load_config_text(directory, text):
    (directory / "plant.yaml").write_text(text)
    return load_config(directory / "plant.yaml")


@pytest.mark.parametrize(("text", "expected"), EXPECTED_ERRORS.items(), ids=EXPECTED_ERRORS.values())
def test_load_config_explains_invalid_config(tmp_path, text, expected):
    with pytest.raises(UsageError) as error:
        load_config_text(tmp_path, text)
    assert expected in str(error.value)
    assert "hunter2" not in str(error.value)


def test_load_config_keeps_boolean_and_octal_literals_as_text(tmp_path):
    config = load_config_text(tmp_path, "tables: {a: {key: no}}\nmodels: {m: {table: a, target: on, positive: 007}}")
    assert config.tables["a"].key == ("no",)
    assert config.models["m"].target == "on"
    assert config.models["m"].positive == "007"


def test_load_config_does_not_parse_variable_as_yaml(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "a: [b")
    assert load_config_text(tmp_path, 'tables: {t: {key: "${KEY}"}}').tables["t"].key == ("a: [b",)


def test_load_config_accepts_leap_day_schedule(tmp_path):
    assert load_config_text(tmp_path, "schedule: 0 4 29 2 *").schedule == "0 4 29 2 *"


def test_model_dump_omits_default_kind(tmp_path):
    """Fingerprints hash the dump, so a new key in it would retrain every model after an upgrade."""
    config = load_config_text(tmp_path, TABLES + "models: {m: {kind: classification, table: a, target: y}}")
    assert "kind" not in config.models["m"].model_dump()


@pytest.mark.parametrize(("text", "expected"), MISPLACED_SECRETS.values(), ids=MISPLACED_SECRETS)
def test_config_errors_omit_misplaced_secret(tmp_path, text, expected):
    with pytest.raises(UsageError) as load_error:
        load_config_text(tmp_path, text)
    try:
        _, check_problems = load_valid_sections(tmp_path / "plant.yaml")
    except UsageError as error:
        check_problems = [str(error)]
    for output in (str(load_error.value), "\n".join(check_problems)):
        assert expected in output
        assert "hunter2" not in output


def test_check_omits_url_given_as_column(plant_harness):
    plant_harness.query_source("CREATE TABLE parts (id int)")
    plant_harness.write_config(tables={"parts": {"key": "id", "time": URL}})
    result = plant_harness.run_cli("check", expected_exit_code=2)
    assert 'no column "***"' in result.stdout
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_load_config_reads_env_file_as_utf8(tmp_path, encoding):
    (tmp_path / ".env").write_text("KEY_COLUMN=Größe\r\n", encoding=encoding)
    assert load_config_text(tmp_path, 'tables: {t: {key: "${KEY_COLUMN}"}}').tables["t"].key == ("Größe",)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_load_config_rejects_env_file_in_other_encoding(tmp_path, encoding):
    (tmp_path / ".env").write_text("KEY_COLUMN=Größe\r\n", encoding=encoding)
    with pytest.raises(UsageError, match=r"\.env is not UTF-8 text\. Save it as UTF-8"):
        load_config_text(tmp_path, "tables: {}")
