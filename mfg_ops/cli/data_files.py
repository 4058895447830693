"""The commands that read or write data files: `load`, `predict`, `export` and `training-set`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import available_timezones

import typer

from mfg_ops.cli.common import ModelArgument, RegisteredModelArgument, TableArgument, open_plant
from mfg_ops.cli.output import print_progress
from mfg_ops.enums import DateOrder, DecimalMark, Quoting
from mfg_ops.errors import UsageError
from mfg_ops.text import strip_control_characters

if TYPE_CHECKING:
    from mfg_ops.files import ReadOptions

PREVIEW_ROW_COUNT = 5

FileArgument = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, Excel or Parquet file. A CSV file may be gzipped.")
]
SheetOption = Annotated[str | None, typer.Option(help="The sheet to read, if the workbook has several.")]
AllSheetsOption = Annotated[
    bool, typer.Option("--all-sheets", help="Read every visible sheet, with its name in the column `sheet`.")
]
EncodingOption = Annotated[str | None, typer.Option(help="The encoding, such as cp1252, if the file is not Unicode.")]
QuotesOption = Annotated[Quoting | None, typer.Option(help="Whether double quotes enclose fields.")]
HeaderLineOption = Annotated[int | None, typer.Option(min=1, help="The number of the line with the column names.")]
FooterLinesOption = Annotated[int | None, typer.Option(min=0, help="The number of lines to skip at the end.")]
SkipRowsOption = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="Skip the rows whose first filled cell is LABEL.")
]
KeepRowsOption = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="Read the rows whose first filled cell is LABEL as data.")
]
MissingOption = Annotated[list[str] | None, typer.Option(metavar="WORD", help="Another word for a missing value.")]
DecimalMarkOption = Annotated[DecimalMark | None, typer.Option(help="The decimal mark, if the file is ambiguous.")]
DateOrderOption = Annotated[
    DateOrder | None, typer.Option(help="The order in a date such as 01/02/2026, if the file is ambiguous.")
]
TimeFormatOption = Annotated[str | None, typer.Option(help='The strptime format of times, such as "%d%m%Y %H%M".')]
AbbreviationZoneOption = Annotated[
    str | None, typer.Option(help="The region that defines an ambiguous abbreviation such as CST.")
]


def load_file(
    context: typer.Context,
    file: FileArgument,
    table: Annotated[str, typer.Option(help="The destination table. It is created if it does not exist.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the table's rows, columns and read options first.")
    ] = False,
    append: Annotated[bool, typer.Option("--append", help="Add every row to a table without a key.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the file is read, and change nothing.")] = False,
    key: Annotated[
        list[str] | None, typer.Option(help="A key column. The default is the config's key, or else the stored one.")
    ] = None,
    sheet: SheetOption = None,
    all_sheets: AllSheetsOption = False,
    encoding: EncodingOption = None,
    quotes: QuotesOption = None,
    header_line: HeaderLineOption = None,
    footer_lines: FooterLinesOption = None,
    skip_rows: SkipRowsOption = None,
    keep_rows: KeepRowsOption = None,
    missing: MissingOption = None,
    decimal: DecimalMarkOption = None,
    dates: DateOrderOption = None,
    time_format: TimeFormatOption = None,
    abbreviation_zone: AbbreviationZoneOption = None,
) -> None:
    """Load a file into the embedded source database. A row that the table already has is updated."""
    from mfg_ops.services import loading

    options = _build_read_options(context)
    with open_plant(context, is_config_required=False) as plant:
        result = loading.load_file(plant, file, table, options, key or (), replace, append, dry_run)
    counts = (
        f"{result.added_count:,} rows added, {result.updated_count:,} updated, {result.unchanged_count:,} unchanged"
    )
    if not dry_run:
        _print_notes([*result.rows.describe_formats(), *result.notes])
        print(f"{table}: {counts}")
        return
    for line in [*result.rows.describe_formats(max_names=None), *result.notes]:
        print(strip_control_characters(line))
    preview = result.rows.cells.head(PREVIEW_ROW_COUNT).fillna("").map(strip_control_characters)
    print(f"\n{preview.rename(columns=strip_control_characters).to_string(index=False)}\n")
    print(f"{table}: dry run, nothing was changed. The load would have {counts}")


def predict_file(
    context: typer.Context,
    name: RegisteredModelArgument,
    file: FileArgument,
    readings: Annotated[
        list[str] | None, typer.Option(metavar="SENSOR=FILE", help="The raw readings of one of the table's sensors.")
    ] = None,
    sheet: SheetOption = None,
    all_sheets: AllSheetsOption = False,
    encoding: EncodingOption = None,
    quotes: QuotesOption = None,
    header_line: HeaderLineOption = None,
    footer_lines: FooterLinesOption = None,
    skip_rows: SkipRowsOption = None,
    keep_rows: KeepRowsOption = None,
    missing: MissingOption = None,
    decimal: DecimalMarkOption = None,
    dates: DateOrderOption = None,
    time_format: TimeFormatOption = None,
    abbreviation_zone: AbbreviationZoneOption = None,
) -> None:
    """Print the champion's predictions for a file as CSV."""
    from mfg_ops.files import write_csv
    from mfg_ops.services import prediction
    from mfg_ops.services.model_inputs import ModelInputs

    reading_paths = dict(map(_parse_readings_option, readings or ()))
    options = _build_read_options(context)
    with open_plant(context) as plant:
        predictor = prediction.load_champion_predictor(plant, name)
        options = prediction.apply_table_options(plant, name, options)
        inputs = ModelInputs.load(plant, name, reading_paths, options)
    result = prediction.predict_file(predictor, file, options, inputs)
    _print_notes(result.notes)
    write_csv(result.predictions, sys.stdout.buffer)


def export_table(context: typer.Context, table: TableArgument) -> None:
    """Print a table with its imputed values as CSV."""
    from mfg_ops.services import tables

    with open_plant(context) as plant:
        tables.export_table(plant, table, sys.stdout.buffer)


def export_training_set(
    context: typer.Context,
    model: ModelArgument,
    version: Annotated[int | None, typer.Argument(help="The version. The default is the latest.")] = None,
    oversampled: Annotated[
        bool, typer.Option("--oversampled", help="Include the best sampler's rows, even if the model did not use them.")
    ] = False,
) -> None:
    """Print a model version's training rows as CSV. The column `origin` marks synthetic rows."""
    from mfg_ops.services import models

    with open_plant(context) as plant:
        models.export_training_set(plant, model, version, oversampled, sys.stdout.buffer)


def _build_read_options(context: typer.Context) -> ReadOptions:
    """Return the values of the options that `load` and `predict` share."""
    from mfg_ops.files import ReadOptions

    parameters = context.params
    zone_name = parameters["abbreviation_zone"]
    if zone_name and zone_name not in available_timezones():
        raise UsageError(f'--abbreviation-zone must be a region such as America/Chicago; got "{zone_name}".')
    if parameters["sheet"] and parameters["all_sheets"]:
        raise UsageError("--sheet and --all-sheets both select sheets. Pass one of them.")
    return ReadOptions(
        sheet=parameters["sheet"],
        all_sheets=parameters["all_sheets"],
        encoding=parameters["encoding"],
        quoting=parameters["quotes"] and Quoting(parameters["quotes"]),
        header_line=parameters["header_line"],
        footer_lines=parameters["footer_lines"],
        decimal_mark=parameters["decimal"] and DecimalMark(parameters["decimal"]),
        date_order=parameters["dates"] and DateOrder(parameters["dates"]),
        time_format=parameters["time_format"],
        abbreviation_zone=zone_name,
        missing_words=frozenset(parameters["missing"] or ()),
        skipped_labels=frozenset(parameters["skip_rows"] or ()),
        kept_labels=frozenset(parameters["keep_rows"] or ()),
    )


def _parse_readings_option(option: str) -> tuple[str, Path]:
    sensor_name, _, path = option.partition("=")
    if not Path(path).expanduser().is_file():
        raise UsageError(f'--readings must be SENSOR=FILE, with a file that exists; got "{option}".')
    return sensor_name, Path(path).expanduser()


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print_progress(strip_control_characters(note))
