"""Markdown pages, tables and escaping."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from meltpool_fast._utils.files import write_atomically
from meltpool_fast.visualization.figures import save_figure


def write_page(file: Path, sections: Iterable[str], figures: Mapping[str, Figure]) -> Path:
    """Write the nonempty `sections` to `file`, and `figures`, by file name, to its directory. Return `file`."""
    for name, figure in figures.items():
        save_figure(figure, file.with_name(name))
    with write_atomically(file) as temporary_path:
        temporary_path.write_text("\n\n".join(filter(None, sections)) + "\n", "utf-8")
    return file


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def format_percentages(values: ArrayLike, targets: ArrayLike = np.inf, sign: str = "") -> list[str]:
    """Format fractions as percentages, in bold where the magnitude exceeds the target."""
    pairs = np.broadcast(values, targets)
    return [f"{value:{sign}.1%}" if np.abs(value) <= target else f"**{value:{sign}.1%}**" for value, target in pairs]


def escape_markdown(text: str) -> str:
    """Return user-supplied `text` on one line, escaped so that Markdown shows it literally."""
    return re.sub(r"[\\`*\[\]<>|&$#!~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
