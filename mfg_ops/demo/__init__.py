"""A simulated plant, for trying mfg-ops without real data."""
