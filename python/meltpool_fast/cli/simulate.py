"""`meltpool simulate`."""

from pathlib import Path
from typing import Any

from meltpool_fast.cli.engine_job import EXTRA_COLUMNS, OUTPUT_OPTIONS, SHARED_SECTIONS, run_scan_file
from meltpool_fast.cli.options import MICRONS, NUMBER, REFINEMENT, SPACING
from meltpool_fast.cli.parsing import Flag, Option, define_command
from meltpool_fast.cli.scan_input import FILE
lazy from meltpool_fast.engines.finite_volume import FiniteVolumeEngine

_SOLVER_OPTIONS = (
    Option("--cell", "cell_um", MICRONS, "Size of the solver's finest cells in um.", default_text="from the pool size"),
    REFINEMENT,
    Flag("--loose-powder", "loose_powder", "Treat the powder as an insulator until it melts."),
    Option("--max-minutes", "max_minutes", NUMBER, "Reject a job estimated to take over this many minutes.", "N", 60),
)


@define_command(FILE, *OUTPUT_OPTIONS, EXTRA_COLUMNS, SPACING, *_SOLVER_OPTIONS, *SHARED_SECTIONS)
def simulate(file: Path, **settings: Any) -> None:
    """Run the reference solver on a scan file, at seconds per 100 mm of track."""
    run_scan_file(FiniteVolumeEngine.from_options, file, **settings)
