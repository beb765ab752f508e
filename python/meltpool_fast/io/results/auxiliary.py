"""The auxiliary quantities of a result in a Parquet file's metadata. See docs/reference/stored-formats.md."""

import json
from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from meltpool_fast.exceptions import InputError
from meltpool_fast.results.metadata import Conditions, ResultMetadata
from meltpool_fast.results.result import Columns, Result, find_runs
from meltpool_fast.results.schema import AUXILIARY_KEYS, INTERLAYER_COLUMN

AUXILIARY_METADATA_KEY = "meltpool_fast.auxiliary"
_MANTISSA_SCALE = 2.0**16  # Rounding merges the runs of a regular pulsed track, whose values differ by round-off.


@dataclass
class AuxiliaryMetadata:
    """The field names are stored keys. Each run is a start row, a stop row and a value."""

    row_count: int = 0
    runs: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)
    max_interlayer_temp_k: dict[int, float] = field(default_factory=dict)

    def add_result(self, result: Result) -> None:
        for name in sorted(result.auxiliary.keys() - {INTERLAYER_COLUMN}):
            values = result.get_auxiliary(name)
            if name == "mean_speed_mm_s":
                values = np.where(values == result["speed_mm_s"], np.nan, values)
            mantissas, exponents = np.frexp(np.nan_to_num(values, nan=-1))
            rounded = np.ldexp(np.rint(mantissas * _MANTISSA_SCALE) / _MANTISSA_SCALE, exponents)
            self.runs.setdefault(name, []).extend(
                (self.row_count + start, self.row_count + stop, float(rounded[start]))
                for start, stop in find_runs(rounded)
                if rounded[start] >= 0
            )
        for layer in result.iterate_layers():
            if np.isfinite(temp_k := layer.max_interlayer_temp_k):
                number = int(layer["layer"][0])
                self.max_interlayer_temp_k[number] = max(temp_k, self.max_interlayer_temp_k.get(number, 0))
        self.row_count += len(result)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        try:
            document = json.loads(text)
            runs = {
                name: [(int(start), int(stop), float(value)) for start, stop, value in document["runs"][name]]
                for name in AUXILIARY_KEYS
                if document["runs"].get(name)
            }
            maxima_k = {int(layer): float(temp_k) for layer, temp_k in document["max_interlayer_temp_k"].items()}
            return cls(int(document["row_count"]), runs, maxima_k)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"its metadata is corrupt: {error}") from None

    def update_conditions(self, metadata: ResultMetadata) -> None:
        """Set `max_interlayer_temp_k` in the conditions of `metadata`."""

        def with_maximum(layer: int, conditions: Conditions) -> Conditions:
            return replace(conditions, max_interlayer_temp_k=self.max_interlayer_temp_k.get(layer, np.nan))

        metadata.conditions = {layer: with_maximum(layer, item) for layer, item in metadata.conditions.items()}
        metadata.spans = [
            span._replace(conditions=span.conditions and with_maximum(span.layer, span.conditions))
            for span in metadata.spans
        ]

    def expand_runs(self, batches: Iterable[Columns]) -> Iterator[Columns]:
        """Yield `batches` with an array for each quantity that has runs, which is NaN outside them."""
        tables, offset = {name: np.array(runs).T for name, runs in self.runs.items()}, 0
        for batch in batches:
            rows = offset + np.arange(len(batch["layer"]) if tables else 0)
            for name, (starts, stops, values) in tables.items():
                indices = np.searchsorted(starts, rows, "right") - 1
                is_covered = (indices >= 0) & (rows < stops[indices])
                batch[AUXILIARY_KEYS[name]] = np.where(is_covered, values[indices], np.nan).astype(np.float32)
            offset += len(rows)
            yield batch
