"""The options, exit codes and context accessors that several commands share."""

import getpass
import os
from contextlib import AbstractContextManager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from mfg_ops.context import PlantContext

JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print only CSV on stdout.")]
ReasonOption = Annotated[str, typer.Option(help="The reason, which is stored with your user name and the time.")]
GroupOption = Annotated[str | None, typer.Option(help="The filter group, if several groups have a unit of this name.")]
TableArgument = Annotated[str, typer.Argument(help="An entry under `tables` in the config.")]
ModelArgument = Annotated[str, typer.Argument(help="An entry under `models` in the config.")]
RegisteredModelArgument = Annotated[str, typer.Argument(help="An entry under `models` or `filters` in the config.")]


class ExitCode(IntEnum):
    """The exit codes of a command that did not succeed."""

    FAILURE = 1
    USAGE_ERROR = 2


def get_config_path(context: typer.Context) -> Path:
    """Return the absolute value of the global `--config` option."""
    return context.obj


def open_plant(context: typer.Context, is_config_required: bool = True) -> AbstractContextManager[PlantContext]:
    """Load the config. The embedded services start on first use, and are released when the block ends."""
    from mfg_ops import embedded

    return embedded.open_plant(get_config_path(context), is_config_required)


def get_user_name() -> str:
    """Return the name of the operating system user, which is stored with decisions and operator actions."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError:  # A container's user id may have no passwd entry.
        return f"user {os.getuid()}"
