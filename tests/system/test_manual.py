"""The manual's examples run, and its commands, config keys, links and error messages exist."""

import ast
import re
import shlex
import sys

import pytest
import typer
from factories import format_day_offset, make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, REPOSITORY_ROOT, run_command
from webhook_server import SIGNING_SECRET

from mfg_ops.cli import app
from mfg_ops.config import AlertsConfig, PlantConfig, TableConfig, load_config
from mfg_ops.kinds import get_kind

PAGE_PATTERNS = ("README.md", "docs/*.md", "benchmarks/*.md")
PAGE_PATHS = {path.name: path for pattern in PAGE_PATTERNS for path in sorted(REPOSITORY_ROOT.glob(pattern))}
PAGES = {name: path.read_text() for name, path in PAGE_PATHS.items()}
COMMANDS = typer.main.get_command(app).commands
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PLACEHOLDER = "…"
# The examples of this page register a model kind, so they run in a subprocess.
MODEL_KIND_PAGE = "model-kinds.md"


def get_code_blocks(page, *languages):
    return [code for language, code in CODE_BLOCK_PATTERN.findall(PAGES[page]) if language in languages]


def list_options(command_name):
    return {
        option for parameter in COMMANDS[command_name].params for option in parameter.opts if option.startswith("--")
    }


def list_command_mentions(page):
    """Return the name and the arguments of each `mfg-ops` command in the page's inline code and shell examples."""
    prose = CODE_BLOCK_PATTERN.sub("", PAGES[page])
    shell_code = "".join(get_code_blocks(page, "sh", "console"))
    inline_mentions = re.findall(r"`mfg-ops\s+([a-z][a-z-]*)([^`]*)", prose)
    return inline_mentions + re.findall(r"^(?:\$ )?mfg-ops ([a-z][a-z-]*)([^#\n]*)", shell_code, re.MULTILINE)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}


def list_source_strings():
    """Return the package's string literals. In an f-string, each replacement field becomes `PLACEHOLDER`."""
    strings = []
    for path in REPOSITORY_ROOT.glob("mfg_ops/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Constant(value=str(text)):
                    strings.append(text)
                case ast.JoinedStr(values=parts):
                    strings.append(
                        "".join(part.value if isinstance(part, ast.Constant) else PLACEHOLDER for part in parts)
                    )
    return strings


def iter_shell_commands(page, **variables):
    """Yield the arguments of each `mfg-ops` command in the page's `sh` blocks, with `variables` expanded."""
    for line in "".join(get_code_blocks(page, "sh")).splitlines():
        if line.startswith("mfg-ops "):
            arguments = shlex.split(line, comments=True)[1:]
            yield [variables.get(argument.removeprefix("$"), argument) for argument in arguments]


@pytest.mark.parametrize("page", PAGES)
def test_page_mentions_only_existing_commands_and_options(page):
    for command_name, arguments in list_command_mentions(page):
        assert command_name in COMMANDS
        secondary_options = {
            option for parameter in COMMANDS[command_name].params for option in parameter.secondary_opts
        }
        assert set(re.findall(r"--[a-z-]+", arguments)) <= list_options(command_name) | secondary_options | {"--help"}


@pytest.mark.parametrize("page", PAGES)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", CODE_BLOCK_PATTERN.sub("", PAGES[page])):
        path = PAGE_PATHS[page].parent / (target or page)
        assert path.exists()
        assert not anchor or anchor in list_anchors(path), f"{path.name} has no heading for #{anchor}"


def test_commands_page_lists_every_command():
    assert [name for name in COMMANDS if not re.search(f"`{name}[` ]", PAGES["commands.md"])] == []


def test_manual_lists_every_option():
    documented_options = set(re.findall(r"--[a-z-]+", PAGES["commands.md"] + PAGES["files.md"]))
    assert {option for name in COMMANDS for option in list_options(name)} - documented_options == set()


def test_config_page_lists_every_key():
    kind_sections = [
        get_kind(name).config_class for name in ("classification", "regression", "anomaly", "remaining_life")
    ]
    sections = [PlantConfig, TableConfig, AlertsConfig, *kind_sections]
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    assert [key for key in keys if not re.search(f"`{key}`|## {key}", PAGES["config.md"])] == []


def test_troubleshooting_page_quotes_existing_messages():
    _, message_tables = PAGES["troubleshooting.md"].split("\n## ", maxsplit=1)
    quoted_messages = re.findall(r"^\| `([^`]+)`", message_tables, re.MULTILINE)
    source_text = "\n".join(list_source_strings())
    # One placeholder in the manual may stand for several adjacent replacement fields and the text between them.
    patterns = {
        message: re.escape(message.strip(PLACEHOLDER)).replace(PLACEHOLDER, ".+") for message in quoted_messages
    }
    assert patterns
    assert [message for message, pattern in patterns.items() if not re.search(pattern, source_text)] == []


@pytest.mark.parametrize(
    "config_text",
    [
        pytest.param(code, id=f"{page}-{index}")
        for page in PAGES
        if page != MODEL_KIND_PAGE
        for index, code in enumerate(get_code_blocks(page, "yaml"))
    ],
)
def test_yaml_example_is_a_valid_config(tmp_path, config_text):
    variable_names = re.findall(r"\$\{(\w+)", config_text)
    values_by_suffix = {"PASSWORD": "secret", "SECRET": SIGNING_SECRET}
    variable_lines = [
        f"{name}={values_by_suffix.get(name.rpartition('_')[2], 'https://host')}\n" for name in variable_names
    ]
    (tmp_path / ".env").write_text("".join(variable_lines))
    (tmp_path / "plant.yaml").write_text(config_text)
    assert load_config(tmp_path / "plant.yaml").model_dump(exclude_defaults=True)


@pytest.mark.parametrize(
    "page", ["api.md", "classifiers.md", "filter-life.md", "gap-filling.md", "predictions.md", "smts.md"]
)
def test_python_examples_run(page):
    examples = get_code_blocks(page, "python")
    assert examples
    for code in examples:
        exec(code.replace("budget=60", "budget=1"), {})  # The shorter search keeps the test fast.


def test_model_kind_example_accepts_its_config(tmp_path):
    (config_text,) = get_code_blocks(MODEL_KIND_PAGE, "yaml")
    (tmp_path / "plant.yaml").write_text(config_text)
    script = "\n".join(get_code_blocks(MODEL_KIND_PAGE, "python"))
    script += "\nimport pathlib, mfg_ops.config\nmfg_ops.config.load_config(pathlib.Path('plant.yaml'))"
    run_command(tmp_path, "-c", script, launcher=(sys.executable,))


def test_your_plant_examples_forecast_a_filter(plant_harness, monkeypatch):
    monkeypatch.chdir(plant_harness.directory)
    plant_harness.load_frame("readings", make_filter_readings({"F1": 20}, days=60))
    config_path = plant_harness.config_path
    for arguments in iter_shell_commands("your-plant.md", DATABASE_URL=plant_harness.services.get_url("source")):
        plant_harness.run_cli(*arguments)
        if arguments[0] == "init":
            config_path.write_text(config_path.read_text().replace("limit:  #", "limit: 500  #"))
    assert len(plant_harness.get_json("filters")) == 1


class TestTrainedPlantExamples:
    """The examples that need a champion, a better challenger and an open filter alert."""

    @pytest.fixture(scope="class")
    @classmethod
    def trained_plant(cls, class_plant_harness):
        harness = class_plant_harness
        harness.load_frame("plates", make_parts_frame(1000))
        harness.load_frame("readings", make_filter_readings({"AHU-03": 95}, days=95))
        make_parts_frame(5).to_csv(harness.directory / "new_plates.csv", index=False)
        model = {"table": "plates", "target": "result", "methods": "lightgbm", "budget": 0.1}
        for model_overrides in ({"ignore": ["speed", "power"]}, {}):
            models = {"plate_faults": model | model_overrides}
            harness.write_config(tables={"plates": {"key": "id"}}, models=models, **FILTERS_CONFIG)
            harness.run_cli("run", "--as-of", format_day_offset(95))
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(harness.directory)
            for name, value in harness.get_json("env").items():
                if name.startswith("MLFLOW_"):
                    monkeypatch.setenv(name, value)
            yield harness

    @pytest.mark.parametrize(("page", "expected_command"), [("review.md", "rollback"), ("alerts.md", "silence")])
    def test_shell_examples_succeed(self, trained_plant, page, expected_command):
        commands = list(iter_shell_commands(page))
        assert expected_command in [arguments[0] for arguments in commands]
        for arguments in commands:
            trained_plant.run_cli(*arguments)

    @pytest.mark.usefixtures("trained_plant")
    def test_mlflow_example_runs(self):
        examples = get_code_blocks("review.md", "python")
        assert examples
        for code in examples:
            exec(code, {})

    def test_store_examples_run(self, trained_plant):
        examples = get_code_blocks("store.md", "sql")
        assert examples
        for statement in examples:
            trained_plant.query_store(statement)

    def test_store_page_names_existing_relations_and_functions(self, trained_plant):
        documented_names = set(re.findall(r"\bmfg_ops\.(\w+)", PAGES["store.md"]))
        documented_names.discard("fingerprint")  # This is an MLflow tag.
        rows = trained_plant.query_store(
            """SELECT relname FROM pg_class WHERE relnamespace = 'mfg_ops'::regnamespace
               UNION SELECT proname FROM pg_proc WHERE pronamespace = 'mfg_ops'::regnamespace"""
        )
        assert documented_names
        assert documented_names <= {name for (name,) in rows}
