"""Formats columns as rows of text, for every writer of a text format. See cpp/io/printing.hpp."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from meltpool_fast import _core

# A resolution of 1 pm and 1 ns keeps connected vectors connected, and preserves times.
MM_DECIMALS = TIME_DECIMALS = 9
SETTING_DECIMALS = 6
# Values of `decimals` for the shortest text that parses back to the same number.
SHORTEST_FLOAT64, SHORTEST_FLOAT32 = -1, -2
# A spreadsheet executes a cell that starts with one of these, unless an apostrophe precedes it.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

type Text = str | bytes


class Cell(TypedDict):
    """Prints `prefix`, a row's value and `suffix`, or nothing in a row whose value is NaN."""

    prefix: Text
    values: ArrayLike
    decimals: int
    labels: Sequence[Text]  # If there are any, the values are indices into them.
    suffix: Text


class Block(TypedDict):
    """Rows that have the same cells."""

    sort_keys: ArrayLike  # Ascending; they interleave the rows with those of other blocks.
    cells: Sequence[Cell]


def make_cell(prefix: Text, values: ArrayLike | None = None, decimals: int = 0, suffix: Text = "") -> Cell:
    """Make a numeric cell or, without `values`, one that prints only `prefix`."""
    if values is None:
        return make_string_cell(prefix, 0, [""])
    return {"prefix": prefix, "values": values, "decimals": decimals, "labels": (), "suffix": suffix}


def make_string_cell(prefix: Text, indices: ArrayLike, labels: Sequence[Text], suffix: Text = "") -> Cell:
    return {"prefix": prefix, "values": indices, "decimals": 0, "labels": labels, "suffix": suffix}


def make_optional_cell(text: Text, condition: ArrayLike) -> Cell:
    return make_string_cell(text, mask_values(condition, 0), [""])


def mask_values(condition: ArrayLike, values: ArrayLike) -> np.ndarray:
    """Return `values` where `condition` holds, and NaN elsewhere."""
    return np.where(condition, values, np.nan)


def make_block(rows: int | np.ndarray, *cells: Cell) -> Block:
    """Make a block from a row count, or from the sort key of each row."""
    return {"sort_keys": np.arange(rows) if isinstance(rows, int) else rows, "cells": cells}


def format_blocks(*blocks: Block) -> bytes:
    return _core.io.format_blocks(blocks)
