"""What the result formats share: their interface, and the conversion of stored columns to the schema's types."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meltpool_fast._utils.validation import validate_array
from meltpool_fast.exceptions import InputError
from meltpool_fast.results.metadata import ResultMetadata
from meltpool_fast.results.result import KIND_NAMES, Columns, Result
from meltpool_fast.results.schema import COLUMNS
from meltpool_fast.scan.path import MAX_MM

type AppendResults = Callable[[list[Result]], None]

LABEL_CODES = frozendict(
    kind={name: code for code, name in enumerate(KIND_NAMES.tolist())}, in_range={"false": 0, "true": 1, "0": 0, "1": 1}
)


class ResultFile(NamedTuple):
    """An open file, whose batches of rows have not been validated."""

    column_names: Sequence[str]
    batches: Iterator[Columns]
    metadata: ResultMetadata


def encode_labels(name: str, labels: list[Any]) -> NDArray[np.uint8]:
    codes = {label: LABEL_CODES[name].get(str(label).strip().lower()) for label in set(labels)}
    if unknown := [label for label, code in codes.items() if code is None]:
        raise InputError(f"{name} is {unknown[0]!r}, but must be one of {', '.join(LABEL_CODES[name])}")
    return np.fromiter(map(codes.__getitem__, labels), np.uint8, len(labels))


def convert_column(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Validate a column of the schema and return it in its declared type. Any other column is returned unchanged."""
    if not (spec := COLUMNS.get(name)):
        return values
    if name in LABEL_CODES and values.dtype == object:
        values = encode_labels(name, values.tolist())
    if values.dtype.kind not in "biuf":
        raise InputError(f"the column {name} must be numeric")
    if spec.dtype is np.float64:
        limit = MAX_MM if spec.unit == "mm" else 1e12
        validate_array(f"the column {name}", values, -limit, limit)
    elif issubclass(spec.dtype, np.integer) and (values.dtype != np.int32 or name == "kind"):
        maximum = len(KIND_NAMES) - 1 if name == "kind" else 2**31 - 1
        if (validate_array(f"the column {name}", values, 0, maximum) % 1).any():
            raise InputError(f"the column {name} must hold whole numbers")
    with np.errstate(over="ignore"):
        return values.astype(spec.dtype, copy=False)
