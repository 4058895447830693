"""The commands `init`, `check` and `schema`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import ExitCode, get_config_path
from mfg_ops.cli.output import FAILED_LABEL, OK_LABEL, format_status_line, print_json, print_progress
from mfg_ops.errors import UsageError
from mfg_ops.text import strip_control_characters

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig


def draft_config(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Argument(help="The URL of the source database. The default is the embedded database.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an existing config.")] = False,
) -> None:
    """Draft a commented config from the database's tables."""
    from mfg_ops.context import PlantContext
    from mfg_ops.embedded import EmbeddedServices
    from mfg_ops.services.config_draft import write_config_draft

    config_path = get_config_path(context)
    if config_path.exists() and not force:
        raise UsageError(f"{config_path} already exists. Choose another path with --config, or add --force.")
    config = _create_source_config(url, config_path)
    with EmbeddedServices(config, config_path) as services:
        required_lines = write_config_draft(PlantContext(config, services), config_path, _print_table_progress)

    print(f"Wrote {config_path}. Review the inferred values{', and complete these lines:' if required_lines else '.'}")
    for line in required_lines:
        print(f"  line {line.number}: {line.text}")
    print("Then run `mfg-ops check`.")


def check_config(context: typer.Context) -> None:
    """Validate the config and its connections. List every problem."""
    from mfg_ops.config.loader import load_valid_sections
    from mfg_ops.context import PlantContext
    from mfg_ops.embedded import EmbeddedServices
    from mfg_ops.services.validation import ValidationReport, validate_plant

    config_path = get_config_path(context)
    config, file_problems = load_valid_sections(config_path)
    results = []
    if config is not None:
        with EmbeddedServices(config, config_path) as services:
            for result in validate_plant(PlantContext(config, services)):
                print_progress(format_status_line(FAILED_LABEL if result.error else OK_LABEL, result.config_key))
                for note in result.notes:
                    print(f"{result.config_key}: {strip_control_characters(note)}", flush=True)
                results.append(result)

    report = ValidationReport.from_results(file_problems, results)
    if not report.problems:
        print("No problems. `mfg-ops run` starts a nightly run.")
        return
    print(f"{len(report.problems)} problem(s):", *report.problems, sep="\n  ")
    raise typer.Exit(ExitCode.USAGE_ERROR if report.is_config_invalid else ExitCode.FAILURE)


def print_schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from mfg_ops.config.json_schema import build_json_schema

    print_json(build_json_schema())


def _create_source_config(url: str | None, config_path: Path) -> PlantConfig:
    """Return a config that sets only `source`, or the default config if `url` is None or the embedded source's."""
    from mfg_ops.config import PlantConfig
    from mfg_ops.config.loader import validate_config
    from mfg_ops.embedded import EmbeddedServices

    if url is None:
        return PlantConfig()
    services = EmbeddedServices(PlantConfig(), config_path)
    if services.home.path.exists() and url == services.postgres.get_url("source"):
        return PlantConfig()
    return validate_config({"source": url}, "The URL")


def _print_table_progress(message: str) -> None:
    print_progress(f"  {strip_control_characters(message)}")
