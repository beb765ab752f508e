"""`meltpool convert`."""

from pathlib import Path
from typing import Any

import click

from meltpool_fast.cli.options import ALLOW_TIMING_CHANGE, OUTPUT_FORMAT, create_output_option
from meltpool_fast.cli.parsing import OUTPUT, define_command
from meltpool_fast.cli.scan_input import FILE, READING, ScanInput
from meltpool_fast.cli.terminal import format_layer_count, print_message, replace_control_characters
from meltpool_fast.exceptions import InputError
lazy from meltpool_fast.io.scan.writing import resolve_output_format, write

_TARGET = click.Argument(["target"], type=OUTPUT, required=False)
_OUTPUT = create_output_option("Scan file to write, in place of TARGET.")


@define_command(FILE, _TARGET, _OUTPUT, OUTPUT_FORMAT, ALLOW_TIMING_CHANGE, *READING)
def convert(file: Path, target: Path | None = None, output: Path | None = None, **settings: Any) -> None:
    """Write a scan file in another format, and list any data that is lost.

    TARGET ends in .cli, .ilt, .ovf, .3mf, .scn, .xml, .txt (ORNL), .lsr, .csv or .tsv. For a dialect, give
    --to 3dthesis or --to ovf-extended.
    """
    if (target and output) or not (target := target or output):
        raise InputError("name one file to write, as in: meltpool convert part.cli part.ovf")
    format_name = resolve_output_format(target, settings.pop("to", None), keyword="to")
    keep_timing = not settings.pop("allow_timing_change", False)
    build = ScanInput(file, settings).read_build(needs_marks=False)
    warnings = write(build, target, format=format_name, keep_timing=keep_timing)
    print_message(f"Wrote {format_layer_count(len(build))} to {target}.")
    for line in (*build[0].assumptions, *warnings):
        print_message(replace_control_characters(line))
