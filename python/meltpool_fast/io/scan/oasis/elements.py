"""Formats the elements of America Makes (OASIS) XML that repeat for each path or segment."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from meltpool_fast.io.scan.columns import find_groups, mark_changes, roll_rows
from meltpool_fast.io.tables import formatting
from meltpool_fast.io.tables.formatting import Cell, format_blocks, make_block, make_cell, make_string_cell


def make_element(name: str, values: ArrayLike, decimals: int = formatting.SETTING_DECIMALS) -> Cell:
    return make_cell(f"<{name}>", values, decimals, f"</{name}>")


def make_text_element(name: str, indices: ArrayLike, strings: Sequence[str | bytes]) -> Cell:
    return make_string_cell(f"<{name}>", indices, strings, f"</{name}>")


def make_point_cells(name: str, points_mm: np.ndarray, suffix: str) -> tuple[Cell, Cell]:
    x_cell = make_cell(f"<{name}><X>", points_mm[:, 0], formatting.MM_DECIMALS, "</X>")
    return x_cell, make_cell("<Y>", points_mm[:, 1], formatting.MM_DECIMALS, f"</Y></{name}>{suffix}")


def format_trajectories(
    segment_path: np.ndarray,
    segment_cells: Sequence[Cell],
    path_trajectory: np.ndarray,
    path_cells: Sequence[Cell],
    start_cells: Sequence[Cell],
) -> bytes:
    """Each path prints `path_cells` before its segment count, and `start_cells` after it."""
    (first, last), is_first_path = find_groups(mark_changes(segment_path)), mark_changes(path_trajectory)
    opening = formatting.make_optional_cell("<Trajectory>", is_first_path)
    closing = formatting.make_optional_cell("</Trajectory>\n", roll_rows(is_first_path, -1))
    return format_blocks(
        make_block(first, opening, *path_cells, make_element("NumSegments", last - first + 1, 0), *start_cells),
        make_block(len(segment_path), make_cell("<Segment>"), *segment_cells),
        make_block(last, make_cell("</Path>\n"), closing),
    )
