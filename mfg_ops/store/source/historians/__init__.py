"""Reading of a historian's tables as one table of tags, times and values."""

from mfg_ops.store.source.historians.discovery import DiscoveredHistorian, discover_historians, open_historian
from mfg_ops.store.source.historians.table import HistorianTable

__all__ = ["DiscoveredHistorian", "HistorianTable", "discover_historians", "open_historian"]
