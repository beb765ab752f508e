"""The options of the commands that read a user's table."""

import click

from meltpool_fast.cli.parsing import Option, Section
from meltpool_fast.exceptions import InputError


def _parse_columns(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if invalid := [text for text in texts if "=" not in text]:
        raise InputError(f"--column is {invalid[0]!r}, but must be NAME=HEADER, such as speed_mm_s=Feed")
    return dict(text.split("=", 1) for text in texts) or None


_COLUMN_HELP = "Header of an unrecognized column, as in speed_m_s=Feed, or NAME= to ignore it; may be repeated."
_COLUMN = Option("--column", "columns", str, _COLUMN_HELP, "NAME=HEADER", multiple=True, callback=_parse_columns)
_SHEET = Option("--sheet", "sheet", str, "Sheet of a workbook, if several have such a table.", "NAME")
TABLE = Section("Table", (_COLUMN, _SHEET))
