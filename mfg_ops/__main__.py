"""The entry point of `python -m mfg_ops`."""

from mfg_ops.cli import main

main()
