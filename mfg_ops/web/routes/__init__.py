"""The routes of the web UI, with one module for each entry of its navigation."""
