"""Reads saved results, whole or one layer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow

from meltpool_fast._utils.files import PathLike, to_path
from meltpool_fast.exceptions import FileError, InputError, MeltpoolError
from meltpool_fast.io.results.columns import ResultFile, convert_column
from meltpool_fast.io.results.parquet import open_parquet
from meltpool_fast.results.metadata import ResultMetadata, RowSpan
from meltpool_fast.results.result import Columns, Result, concatenate_tables, find_runs
from meltpool_fast.results.schema import REQUIRED_COLUMNS
lazy from meltpool_fast.io.results.csv import open_csv


def read_results(file: PathLike) -> Result:
    """Read a whole result, with every column that its file has.

    Args:
        file: A .parquet or .csv file that `write_results` or a command wrote.
    """
    with _open_file(file) as (names, batches, metadata):
        tables = [*batches] or [{name: convert_column(name, np.empty(0)) for name in names}]
        return _make_result(tables, metadata, metadata.spans)


def read_result_layers(file: PathLike) -> Iterator[Result]:
    """Yield one result for each layer that has points, so that only one layer is in memory.

    Args:
        file: A .parquet or .csv file that `write_results` or a command wrote.
    """
    with _open_file(file) as (_, batches, metadata):
        pieces = (
            {name: values[start:stop] for name, values in batch.items()}
            for batch in batches
            for start, stop in find_runs(batch["layer"])
        )
        span_groups = (list(group) for _, group in groupby(metadata.spans, attrgetter("layer")))
        for layer, group in groupby(pieces, lambda piece: int(piece["layer"][0])):
            conditions = {layer: metadata.conditions[layer]} if layer in metadata.conditions else {}
            yield _make_result([*group], replace(metadata, conditions=conditions), next(span_groups, []))


def read_layer_numbers(file: PathLike) -> list[int]:
    """Return the layer numbers of a saved result in ascending order."""
    with _open_file(file, "layer") as opened:
        return sorted({*np.unique(batch["layer"]).tolist() for batch in opened.batches})


def is_result_file(file: Path) -> bool:
    """Return whether `file` is a saved result, as opposed to a table of scan vectors."""
    try:
        with _open_file(file, "prescan_temp_k"):
            return True
    except MeltpoolError:
        return False


@contextmanager
def _open_file(file: PathLike, only_column: str | None = None) -> Iterator[ResultFile]:
    """Yield the file with validated batches. An error in the block becomes a FileError that names the file."""
    path, required = to_path(file), [only_column] if only_column else [spec.name for spec in REQUIRED_COLUMNS]
    try:
        if (suffix := path.suffix.lower()) not in (".parquet", ".csv"):
            raise InputError("it is neither .parquet nor .csv")
        opened = (open_csv if suffix == ".csv" else open_parquet)(path, required, include_others=not only_column)
        batches = ({name: convert_column(name, batch[name]) for name in batch} for batch in opened.batches)
        yield opened._replace(batches=batches)
    except (OSError, InputError, pyarrow.ArrowException) as error:
        raise FileError(f"{file}: cannot be read as a result: {' '.join(str(error).split())}") from None


def _make_result(tables: list[Columns], metadata: ResultMetadata, spans: list[RowSpan]) -> Result:
    """`spans` are those of `metadata.spans` that must cover the rows of `tables`."""
    if metadata.spans:
        layers = np.concatenate([table["layer"] for table in tables])
        counts = [max(span.row_count, 0) for span in spans]
        if sum(counts) != len(layers) or (np.repeat([span.layer for span in spans], counts) != layers).any():
            raise InputError("its rows were filtered or reordered, so its metadata no longer gives their conditions")
    return concatenate_tables(tables, replace(metadata, spans=spans))
