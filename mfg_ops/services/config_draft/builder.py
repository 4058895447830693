"""Formatting of table profiles as the text of a commented plant.yaml."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from mfg_ops.limits import MAX_NAME_BYTES
from mfg_ops.services.config_draft.name_patterns import NamePattern
from mfg_ops.services.config_draft.table_profile import TableProfile, TagColumns
from mfg_ops.services.config_draft.tag_groups import infer_tag_groups
from mfg_ops.store.source.sampling import HistorianSample

SCHEMA_FILE_NAME = "plant.schema.json"
REQUIRED_MARKER = "# REQUIRED"
HEADER = f"""\
# yaml-language-server: $schema={SCHEMA_FILE_NAME}
# Values marked "inferred" come from the column names and a sample of rows. Review them, delete the entries that you
# do not need, and run `mfg-ops check`.
"""
FOOTER = """
alerts:
  to: []  # notification URLs, as in ["mailtos://USER:${MAIL_PASSWORD}@plant.example?to=ops@plant.example"]
"""
SENTINEL_COMMENT = "inferred: codes for a missing value"
LIMIT_LINE = f"  limit:  {REQUIRED_MARKER}: the signal value at which a filter must be replaced"
SCALAR_KEYS = ("key", "airflow")  # A list of one value is written as that value.
MAX_ENVIRONMENT_COLUMNS = 20
MAX_LISTED_TAGS = 12
MAX_LISTED_CLASSES = 7
NAME_SUFFIX_BYTES = 4  # This is reserved for a suffix such as "_123".
SIGNAL_RANGE_QUANTILES = (0.01, 0.999)


def build_config_text(
    profiles: Sequence[TableProfile], source_url: str | None, historians: Sequence[HistorianSample] = ()
) -> str:
    """Return a config with entries for `profiles` and `historians`. An entry that cannot work yet is commented out."""
    log_table_names = {
        profile.sample.name: _find_replacement_log(profile, profiles) for profile in profiles if profile.signal_column
    }
    builder = _SectionBuilder()
    for historian in historians:
        builder.add_historian(historian)
    for profile in profiles:
        if profile.is_lookup_table:
            continue
        if profile.tag_columns:
            builder.add_tag_table(profile, profile.tag_columns)
        elif profile.signal_column:
            builder.add_filter_group(profile, profile.signal_column, log_table_names[profile.sample.name])
        elif profile.sample.name not in log_table_names.values():
            builder.add_record_table(profile)

    lines = [HEADER]
    if source_url:
        lines.append(f"source: {_format_value(source_url)}")
    lines.append("timezone: UTC  # default: the zone of timestamps that have no UTC offset")
    lines.append('schedule: "0 4 * * *"  # 04:00 daily')
    for section, section_lines in builder.lines_by_section.items():
        if section_lines:
            lines += ["", f"{section}:", *_prefix_lines("  ", section_lines)]
    return "\n".join([*lines, FOOTER])


class _SectionBuilder:
    """An accumulator of the lines of the `tables`, `models` and `filters` sections, with unique entry names."""

    def __init__(self) -> None:
        self.lines_by_section: dict[str, list[str]] = {"tables": [], "models": [], "filters": []}
        self._used_names: set[str] = set()

    def add_record_table(self, profile: TableProfile) -> None:
        """Add an entry under `tables`, and one under `models` if the table has a key and a target."""
        sample = profile.sample
        name = self._allocate_name(sample.name)
        setting_lines = [
            *_format_setting("from", sample.name if sample.name != name else None),
            *_format_setting("key", profile.key_columns, "the primary key" if sample.primary_key else "inferred"),
            *_format_setting("time", profile.time_column, "inferred: when each row was recorded"),
            *_format_setting("categorical", profile.categorical_columns, "inferred: numeric columns of categories"),
            *_format_setting("ignore", profile.ignored_columns, "inferred: ids and free text"),
            *_format_setting("missing", profile.sentinels, SENTINEL_COMMENT),
        ]
        if not profile.key_columns:
            key_line = f"  key:  {REQUIRED_MARKER}: no unique column or pair of columns was found"
            self.lines_by_section["tables"] += _prefix_lines("# ", [f"{name}:", key_line, *setting_lines])
            return
        self.lines_by_section["tables"] += [f"{name}:", *setting_lines]
        if profile.target_column:
            self._add_classifier(profile, name, profile.target_column)

    def add_filter_group(self, profile: TableProfile, signal_column: str, log_table_name: str | None) -> None:
        """Add an entry under `filters` for a table with one row for each unit and time."""
        other_columns = [name for name in profile.measurement_columns if name != signal_column]
        airflow_candidates = NamePattern.AIRFLOW.select_names(other_columns)
        airflow_candidates += NamePattern.FLOW.select_names(other_columns)
        airflow_columns = airflow_candidates[:1]
        environment_columns = [name for name in other_columns if name not in airflow_columns]

        signal = profile.sample.rows[signal_column].astype(float)
        lower, upper = signal.mask(signal.isin(profile.sentinels)).quantile(list(SIGNAL_RANGE_QUANTILES))
        unit_count = profile.distinct_counts[profile.unit_column]
        self.lines_by_section["filters"] += [
            f"{self._allocate_name(profile.sample.name)}:",
            *_format_setting("table", profile.sample.name),
            *_format_setting("unit", profile.unit_column, f"inferred: {unit_count} units"),
            *_format_setting("time", profile.time_column, "inferred"),
            *_format_setting("signal", signal_column, "inferred: the measurement that indicates wear"),
            f"{LIMIT_LINE}. Readings range from {lower:.4g} to {upper:.4g}",
            *_format_setting("airflow", airflow_columns, "inferred: the fan speed or the airflow"),
            *_format_setting("environment", environment_columns[:MAX_ENVIRONMENT_COLUMNS], "inferred"),
            *_format_setting("missing", profile.sentinels, SENTINEL_COMMENT),
            *_format_setting("replacements", log_table_name, "inferred: the log of filter replacements"),
        ]

    def add_historian(self, sample: HistorianSample) -> None:
        """Add an entry under `filters` for each group of pressure drop tags, or else a commented-out one."""
        config = sample.config
        historian = config.kind.value
        if config.schema_:
            historian = f"{{kind: {historian}, schema: {_format_value(config.schema_)}}}"
        source_lines = [f"  historian: {historian}", *_format_setting("table", config.table)]
        groups = infer_tag_groups(sample.tags)
        if not groups:
            self._add_unmapped_tags(sample.name, sample.tags[:MAX_LISTED_TAGS], source_lines, [])
        for group in groups:
            units = _format_value(group.units[:MAX_LISTED_TAGS])
            self.lines_by_section["filters"] += [
                f"{self._allocate_name(sample.name if len(groups) == 1 else f'{sample.name}_{group.signal}')}:",
                *source_lines,
                "  tags:",
                f"    pattern: {_format_value(group.pattern)}  # inferred: {len(group.units)} unit(s), such as {units}",
                *_format_setting("signal", group.signal, "inferred: the measurement that indicates wear"),
                LIMIT_LINE,
                *_format_setting("airflow", group.airflow, "inferred: the fan speed or the airflow"),
            ]

    def add_tag_table(self, profile: TableProfile, columns: TagColumns) -> None:
        """Add a commented-out entry under `filters` for a table with one row for each tag and time."""
        source_lines = [
            *_format_setting("table", profile.sample.name),
            *_format_setting("time", profile.time_column, "inferred"),
        ]
        column_lines = [
            *_format_setting("tag", columns.tag, "inferred"),
            *_format_setting("value", columns.value, "inferred"),
        ]
        tags = profile.list_frequent_values(columns.tag, MAX_LISTED_TAGS)
        self._add_unmapped_tags(profile.sample.name, tags, source_lines, column_lines)

    def _add_unmapped_tags(self, name: str, tags: list[str], source_lines: list[str], column_lines: list[str]) -> None:
        """Add a commented-out entry under `filters`, in which the user must map `tags` to units."""
        tag_texts = [_format_value(tag) for tag in tags]
        example_tag = tag_texts[0] if tag_texts else "TAG"
        units_line = f"  units: {{UNIT: {{dp: {example_tag}}}}}  {REQUIRED_MARKER}: each unit's tag"
        entry_lines = [
            f"{self._allocate_name(name)}:  # inferred: a historian. Its tags include {', '.join(tag_texts)}",
            *source_lines,
            "  signal: dp",
            LIMIT_LINE,
            "  tags:",
            *_prefix_lines("  ", [*column_lines, units_line]),
        ]
        self.lines_by_section["filters"] += _prefix_lines("# ", entry_lines)

    def _add_classifier(self, profile: TableProfile, table_name: str, target_column: str) -> None:
        name = self._allocate_name(f"{table_name}_{target_column}")
        classes = ", ".join(map(_format_value, profile.list_frequent_values(target_column, MAX_LISTED_CLASSES)))
        self.lines_by_section["models"] += [
            f"{name}:",
            *_format_setting("table", table_name),
            *_format_setting("target", target_column, f"inferred: its classes include {classes}"),
            *_format_setting("group", profile.group_column, "inferred: related rows, which stay in the same split"),
            "  # ignore: []  # columns whose values are known only after the target",
        ]

    def _allocate_name(self, source_name: str) -> str:
        """Return a valid entry name that resembles `source_name` and is not in use, and mark it as used."""
        name_bytes = re.sub(r"[^\w-]+", "_", source_name).encode()
        base_name = name_bytes[: MAX_NAME_BYTES - NAME_SUFFIX_BYTES].decode(errors="ignore")
        name = base_name
        suffixes = count(2)
        while name in self._used_names or name.lower() == "null":
            name = f"{base_name}_{next(suffixes)}"
        self._used_names.add(name)
        return name


def _find_replacement_log(readings: TableProfile, profiles: Iterable[TableProfile]) -> str | None:
    """Return the first table that is named like a replacement log and has one time column and the unit column."""
    for profile in profiles:
        has_log_columns = len(profile.time_columns) == 1 and readings.unit_column in profile.sample.types
        if has_log_columns and NamePattern.REPLACEMENT_LOG_TABLE.matches_name(profile.sample.name):
            return profile.sample.name
    return None


def _format_setting(key: str, value: str | list[Any] | None, comment: str = "") -> list[str]:
    """Return the indented line that sets `key`, or no line if `value` is empty."""
    if not value:
        return []
    if key in SCALAR_KEYS and isinstance(value, list) and len(value) == 1:
        value = value[0]
    line = f"  {key}: {_format_value(value)}"
    return [f"{line}  # {comment}" if comment else line]


def _format_value(value: Any) -> str:
    """Return `value` in YAML flow style. A scalar that needs quotes is written as JSON, which is valid YAML."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    text = str(value)
    if re.fullmatch(r"\w[\w.-]*|-\d+", text) and text.lower() != "null":
        return text
    return json.dumps(value, ensure_ascii=not text.isprintable())


def _prefix_lines(prefix: str, lines: Iterable[str]) -> list[str]:
    return [prefix + line for line in lines]
