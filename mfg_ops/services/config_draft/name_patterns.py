"""Regular expressions for the words by which table and column names indicate their role."""

import re
from collections.abc import Iterable
from enum import Enum

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")


class NamePattern(Enum):
    """The words that suggest one role. They match whole words of snake_case and CamelCase names, in any case."""

    ID = r"id|no|nr|num|number|key|code|serial|uuid"
    MODIFICATION_TIME = r"updated|modified|edited|changed|due"
    TARGET = r"faults?|defect\w*|fail\w*|label|class|outcome|result|verdict|pass\w*|reject\w*|scrap|ok|ng"
    CATEGORY = r"id|no|nr|number|code|line|machine|press|tank|cavity|type|shift|station|mould|mold|operator|grade"
    BATCH = r"batch|lot|job|charge|order"
    UNIT = r"unit|filter|ahu|housing|asset|device|equipment|sensor"
    PRESSURE_DROP = r"dp|delta|drop|diff\w*"
    PRESSURE = r"pressure|pa|kpa|mbar"
    AIRFLOW = r"airflow|fan|cfm|m3h"
    FLOW = r"flow"
    READINGS_TABLE = r"filters?|readings?|sensors?|historian|trends?"
    REPLACEMENT_LOG_TABLE = r"changes?|replace\w*|swaps?"
    TAG = r"tag\w*|var ?name|point|variable|signal|parameter"
    TAG_VALUE = r"value|val|reading"

    def matches_name(self, name: str) -> bool:
        """Return whether `name` contains one of the words, as `fault_code` and `FaultCode` contain "fault"."""
        return re.search(rf"\b({self.value})\b", _WORD_BOUNDARY.sub(" ", name), re.IGNORECASE) is not None

    def select_names(self, names: Iterable[str]) -> list[str]:
        """Return the names that contain one of the words, in their original order."""
        return [name for name in names if self.matches_name(name)]
