"""The metadata of results: process conditions, part names and assumptions, their merging and their JSON form."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from meltpool_fast._utils.array_types import Int32Array
from meltpool_fast._utils.validation import validate_number
from meltpool_fast.exceptions import InputError
from meltpool_fast.materials import Material
from meltpool_fast.results.assumptions import AssumptionMerger
from meltpool_fast.scan.path import MAX_MM

METADATA_KEY = "meltpool_fast"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Conditions:
    """The process conditions of a layer that are not result columns.

    Attributes:
        material: The alloy.
        start_k: The layer's mean temperature before it is scanned, in K. `interlayer_temp_k` has the local values.
        layer_um: The median powder thickness in µm. The extra column `layer_um` has the local values.
        spot_um: The minimum and maximum D4-sigma spot diameter in µm.
        max_interlayer_temp_k: The layer's highest interlayer temperature in K if read from a file, and otherwise NaN.
    """

    material: Material
    start_k: float
    layer_um: float
    spot_um: tuple[float, float]
    max_interlayer_temp_k: float = field(default=np.nan, compare=False)


class RowSpan(NamedTuple):
    """Consecutive rows that share a layer number and conditions, which are None if unknown."""

    layer: int
    row_count: int
    conditions: Conditions | None


def summarize_spans(spans: Sequence[RowSpan]) -> tuple[dict[int, Conditions], tuple[RowSpan, ...]]:
    """Return the conditions by layer number, and also `spans` if the rows of any layer differ in conditions."""
    if len({span.layer for span in spans}) == len(spans):  # The usual case needs no hashing of conditions.
        return {span.layer: span.conditions for span in spans if span.conditions}, ()
    row_counts = defaultdict[int, Counter[Conditions | None]](Counter)
    for span in spans:
        row_counts[span.layer][span.conditions] += span.row_count
    by_layer = {layer: _merge_conditions(counts) for layer, counts in row_counts.items() if any(counts)}
    return by_layer, tuple(spans) if any(len(counts) > 1 for counts in row_counts.values()) else ()


def _merge_conditions(row_counts: Counter[Conditions | None]) -> Conditions:
    """Return the most common material and powder thickness, with the mean `start_k` and the whole range of spots."""
    ranked = [conditions for conditions, _ in row_counts.most_common() if conditions]
    if len(ranked) == 1:
        return ranked[0]
    weights = [row_counts[conditions] for conditions in ranked]
    start_k = float(np.average([conditions.start_k for conditions in ranked], weights=weights))
    spots_um = [*conditions.spot_um for conditions in ranked]
    return replace(ranked[0], start_k=start_k, spot_um=(min(spots_um), max(spots_um)))


@dataclass
class ResultMetadata:
    """The metadata of results that are being concatenated, in memory or in a file."""

    assumptions: AssumptionMerger = field(default_factory=AssumptionMerger)
    part_names: dict[int, str] = field(default_factory=dict)
    conditions: dict[int, Conditions] = field(default_factory=dict)  # For the layers that `spans` does not cover.
    spans: list[RowSpan] = field(default_factory=list)
    _new_part_numbers: dict[tuple[int, str | None], int] = field(default_factory=dict)
    _max_part: int = 0

    def add_parts(self, parts: Int32Array, names: Mapping[int, str]) -> Int32Array:
        """Record `names`, and return the column `parts` with a new number for each part whose number is taken."""
        self._max_part = max([self._max_part, int(parts.max(initial=0)), *names])
        if not self._new_part_numbers and all(self.part_names.get(part, name) == name for part, name in names.items()):
            self.part_names |= names
            return parts
        numbers, inverse = np.unique(parts, return_inverse=True)
        return np.array([self._assign_part(part, names.get(part)) for part in numbers.tolist()], np.int32)[inverse]

    def _assign_part(self, part: int, name: str | None) -> int:
        is_taken = part in self._new_part_numbers.values() or name not in (None, self.part_names.get(part, name))
        if is_taken and (part, name) not in self._new_part_numbers:
            self._new_part_numbers[part, name] = self._max_part = self._max_part + 1
        number = self._new_part_numbers.get((part, name), part)
        if name is not None:
            self.part_names[number] = name
        return number

    def merge_assumptions(self) -> tuple[str, ...]:
        renumbered = [
            f"Two different parts have the number {part}, so one is numbered {number}."
            for (part, _), number in self._new_part_numbers.items()
        ]
        return self.assumptions.merge_sentences() + tuple(renumbered)

    def to_json(self) -> str:
        by_layer, spans = summarize_spans(self.spans)
        layers: dict[Conditions, list[int]] = {span.conditions: [] for span in spans if span.conditions}
        for layer, conditions in (self.conditions | by_layer).items():
            layers.setdefault(conditions, []).append(layer)
        materials = list(dict.fromkeys(conditions.material for conditions in layers))
        document = {
            "version": FORMAT_VERSION,
            "assumptions": self.merge_assumptions(),
            "part_names": self.part_names,
            "materials": [material.to_mapping() for material in materials],
            "conditions": [
                {name: getattr(conditions, name) for name in ("start_k", "layer_um", "spot_um")}
                | {"material": materials.index(conditions.material), "layers": numbers}
                for conditions, numbers in layers.items()
            ],
        }
        if spans:
            indices: dict[Conditions | None, int] = {conditions: index for index, conditions in enumerate(layers)}
            document["spans"] = [span._asdict() | {"conditions": indices.get(span.conditions)} for span in spans]
        return json.dumps(document)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            document, metadata = json.loads(text), cls()
            if (version := document.get("version", 1)) > FORMAT_VERSION:
                raise InputError(f"it has format version {version}, and needs a newer meltpool_fast")
            materials = [Material.from_mapping(mapping) for mapping in document.get("materials", ())]
            by_index: dict[int | None, Conditions | None] = {None: None}
            for index, entry in enumerate(document.get("conditions", ())):
                material, (min_um, max_um) = materials[entry["material"]], map(float, entry["spot_um"])
                layer_um = validate_number("the powder thickness", entry["layer_um"], 0, 1e3 * MAX_MM)
                by_index[index] = conditions = Conditions(material, float(entry["start_k"]), layer_um, (min_um, max_um))
                metadata.conditions |= dict.fromkeys(map(int, entry["layers"]), conditions)
            for span in document.get("spans", ()):
                metadata.spans.append(RowSpan(int(span["layer"]), int(span["row_count"]), by_index[span["conditions"]]))
            metadata.part_names = {int(part): str(name) for part, name in document.get("part_names", {}).items()}
            metadata.assumptions = AssumptionMerger(map(str, document.get("assumptions", ())))
            return metadata
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"its metadata is corrupt: {error}") from None
