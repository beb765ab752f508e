"""Creating and saving Matplotlib figures."""

from typing import Any

lazy from matplotlib.figure import Figure

from meltpool_fast._utils.files import PathLike, to_path, write_atomically
from meltpool_fast.exceptions import InputError
lazy from meltpool_fast.visualization.notebook_figure import NotebookFigure

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def create_subplots(
    row_count: int, column_count: int, panel_width_in: float = 3.6, panel_height_in: float = 3.0, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes as [row, column]. `options` are those of `Figure.subplots`."""
    figure = NotebookFigure((panel_width_in * column_count, panel_height_in * row_count), dpi=90)
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def check_figure_suffix(file: PathLike) -> None:
    if to_path(file).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{file}: the name of a figure must end in one of {', '.join(_SUFFIXES)}")


def save_figure(figure: Figure, file: PathLike) -> None:
    check_figure_suffix(file)
    with write_atomically(file) as temporary_path:
        figure.savefig(temporary_path)
