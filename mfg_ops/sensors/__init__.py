"""Window features: statistics of the sensor readings that belong to each record.

The sync and `mfg-ops predict` convert their readings to `readings.ReadingGroup`s, and share all code from there on.
"""
