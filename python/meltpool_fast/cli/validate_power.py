"""`meltpool validate-power`."""

from pathlib import Path

import click

from meltpool_fast.cli.options import HOLD, REFINEMENT, THREADS
from meltpool_fast.cli.parsing import INPUT, define_command
from meltpool_fast.cli.study import QUICK
from meltpool_fast.cli.terminal import print_message, show_progress
lazy from meltpool_fast.optimization.power.problem import resolve_hold_column
lazy from meltpool_fast.validation.power_optimization import list_cases, validate_optimizer


@define_command(click.Argument(["data"], type=INPUT, required=False), HOLD, QUICK, REFINEMENT, THREADS)
def validate_power(
    data: Path | None = None,
    hold: str = "depth",
    quick: bool = False,
    refinement: float = 1.0,
    threads: int | None = None,
) -> None:
    """Validate power optimization against the solver.

    DATA is the external data directory, whose scanfiles/ adds a real layer. --quick uses only the paper's settings.
    """
    cases = list_cases(resolve_hold_column(hold), refinement, is_paper_only=quick)
    with show_progress("Solving") as progress:
        text = validate_optimizer(cases, data, threads, progress)
    print_message(text)
