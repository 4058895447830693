"""Drafting a plant's first config from samples of its source tables: the `init` command."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dotenv import set_key

from mfg_ops.config.json_schema import build_json_schema
from mfg_ops.config.yaml_file import ENV_FILE_NAME, read_env_file
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError
from mfg_ops.services.config_draft.builder import REQUIRED_MARKER, SCHEMA_FILE_NAME, build_config_text
from mfg_ops.services.config_draft.table_profile import TableProfile
from mfg_ops.store.source.sampling import HistorianSample, sample_source

SOURCE_URL_VARIABLE = "PLANT_DATABASE_URL"
OWNER_ONLY_MODE = 0o600


@dataclass(frozen=True)
class RequiredLine:
    """A line of the drafted config whose value the user must supply. Line numbers start at 1."""

    number: int
    text: str


def write_config_draft(
    plant: PlantContext, config_path: Path, report_progress: Callable[[str], None]
) -> list[RequiredLine]:
    """Write a commented config and its JSON Schema, and return the lines that the user must complete.

    The URL of an external source goes into a private `.env` file, so that the config contains no password.
    """
    profiles = []
    historians = []
    with plant.open_source() as source:
        for sample in sample_source(source, report_progress):
            if isinstance(sample, HistorianSample):
                report_progress(f"{sample.name}: a historian with {len(sample.tags):,} tag(s)")
                historians.append(sample)
                continue
            profile = TableProfile(sample)
            report_progress(f"{sample.name}: skipped: a lookup table" if profile.is_lookup_table else sample.name)
            profiles.append(profile)
    if not profiles and not historians:
        raise DataError(
            "The source database has no table that this role can read. "
            "Pass the URL of your database to `mfg-ops init`, or load a file with `mfg-ops load`."
        )

    source_url = plant.config.source
    config_text = build_config_text(profiles, f"${{{SOURCE_URL_VARIABLE}}}" if source_url else None, historians)
    if source_url:
        _save_source_url(config_path.with_name(ENV_FILE_NAME), source_url.get_secret_value())
    config_path.with_name(SCHEMA_FILE_NAME).write_text(json.dumps(build_json_schema(), indent=2) + "\n")
    config_path.write_text(config_text, encoding="utf-8")
    return [
        RequiredLine(number, line.strip())
        for number, line in enumerate(config_text.splitlines(), start=1)
        if REQUIRED_MARKER in line and not line.strip().startswith("#")
    ]


def _save_source_url(env_path: Path, url: str) -> None:
    env_path.touch(OWNER_ONLY_MODE)
    read_env_file(env_path)  # This raises a UsageError for a file that set_key cannot decode.
    set_key(env_path, SOURCE_URL_VARIABLE, url)
    env_path.chmod(OWNER_ONLY_MODE)
