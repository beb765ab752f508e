"""The `meltpool` command: its entry point, which turns every expected failure into one line."""

import io
import sys
import warnings
from typing import NoReturn

import click

from meltpool_fast.cli.option_names import substitute_options
from meltpool_fast.cli.terminal import print_warning, replace_control_characters
from meltpool_fast.exceptions import MeltpoolError

# Loading the core can fail, as for an unknown MELTPOOL_ISA, so it must happen inside the error handler.
lazy from meltpool_fast.cli.root import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal's encoding may not cover a part's name.
    contexts: list[click.Context] = []
    try:
        with warnings.catch_warnings():
            warnings.showwarning = print_warning
            app.main(prog_name="meltpool", standalone_mode=False, obj=contexts)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        _report_failure(error.format_message() + hint, error.exit_code)
    except click.Abort, KeyboardInterrupt:
        _report_failure("interrupted", 130)
    except (MeltpoolError, OSError) as error:
        _report_failure(substitute_options(str(error), contexts[-1] if contexts else None))
    except MemoryError:
        _report_failure("there is not enough memory for this job")


def _report_failure(message: str, exit_status: int = 1) -> NoReturn:
    click.echo(f"meltpool: {replace_control_characters(message)}", err=True)
    sys.exit(exit_status)
