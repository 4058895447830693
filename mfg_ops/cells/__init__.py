"""The grammar of lab and historian values: censored results, status words, units and durations."""
