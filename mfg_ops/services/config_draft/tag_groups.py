"""Inference of filter groups from the names of a historian's tags."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mfg_ops.services.config_draft.name_patterns import NamePattern


@dataclass(frozen=True)
class TagGroup:
    """The units whose pressure drop tags match one pattern."""

    pattern: str
    units: list[str]
    signal: str
    airflow: str | None


class _TagParts(NamedTuple):
    """A tag, split into the path of its unit, a separator, and the name of the measurement."""

    path: str
    separator: str
    name: str


def infer_tag_groups(tags: Sequence[str]) -> list[TagGroup]:
    """Return a group for each name that ends a tag and suggests a pressure drop, as in "b1/ahu1/dp"."""
    candidates = [splits for splits in map(_list_signal_splits, tags) if splits]
    suffix_counts = Counter(parts[1:] for splits in candidates for parts in splits)
    paths_by_suffix = defaultdict(list)
    for splits in candidates:
        # "b1/ahu1_dp" can end in "/ahu1_dp" or in "_dp". The suffix that most tags share excludes the unit.
        parts = max(splits, key=lambda parts: suffix_counts[parts[1:]])
        paths_by_suffix[parts.separator, parts.name].append(parts.path)
    return [_build_group(paths, separator, name, tags) for (separator, name), paths in paths_by_suffix.items()]


def _list_signal_splits(tag: str) -> list[_TagParts]:
    """Return the splits of `tag` whose name suggests a pressure drop: at the last slash, and before such a word."""
    path, slash, last_segment = tag.rpartition("/")
    splits = []
    if slash and NamePattern.PRESSURE_DROP.matches_name(last_segment):
        splits.append(_TagParts(path, slash, last_segment))
    words = rf"(?:pressure[_. -])?(?:{NamePattern.PRESSURE_DROP.value})(?:[_. -][^/]*)?"
    match = re.fullmatch(rf"(.+?)([_. -])({words})", tag, re.IGNORECASE)
    if match:
        splits.append(_TagParts(*match.groups()))
    return splits


def _build_group(paths: list[str], separator: str, signal: str, tags: Sequence[str]) -> TagGroup:
    """Return the group of the tags `path + separator + signal`. The directories that all paths share are no unit's."""
    prefix = ""
    for directory in re.findall(r"[^/.]*[/.]", paths[0]):
        if not all(path.startswith(prefix + directory) for path in paths):
            break
        prefix += directory
    path_set = set(paths)
    sibling_counts: Counter[str] = Counter()
    for tag in tags:
        for match in re.finditer(re.escape(separator), tag):
            if tag[: match.start()] in path_set:
                sibling_counts[tag[match.end() :]] += 1
    common_names = [name for name, count in sibling_counts.items() if 2 * count >= len(paths) and name != signal]
    airflow_names = NamePattern.AIRFLOW.select_names(common_names) + NamePattern.FLOW.select_names(common_names)
    return TagGroup(
        pattern=f"{prefix}{{unit}}{separator}{{name}}",
        units=[path.removeprefix(prefix) for path in paths],
        signal=signal,
        airflow=next(iter(airflow_names), None),
    )
