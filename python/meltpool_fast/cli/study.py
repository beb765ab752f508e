"""`meltpool study`."""

from pathlib import Path

from meltpool_fast._utils.files import make_directory
from meltpool_fast.cli import options
from meltpool_fast.cli.parsing import Flag, define_command
from meltpool_fast.cli.terminal import print_message, show_progress
lazy from meltpool_fast.validation.paper import StudySize, run_study
lazy from meltpool_fast.validation.paper_report import write_study_report

QUICK = Flag("--quick", "quick", "Run a reduced version, which takes a fraction of the time.")


@define_command(options.create_directory_option("meltpool-study"), QUICK, options.THREADS)
def study(output: Path, quick: bool = False, threads: int | None = None) -> None:
    """Reproduce the experiments of Ren, Wang and Michaleris (2021).

    It writes their tables and figures. With --quick, the tracks are 2 mm long and the solver's grid is coarse.
    """
    make_directory(output)
    with show_progress("Study") as progress:
        results = run_study(StudySize(2, 0.15, 0.6) if quick else StudySize(), threads, progress)
    page = write_study_report(results, output)
    print_message(f"{page.read_text('utf-8')}\nWrote tables.md and the figures to {output}")
