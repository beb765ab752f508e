"""The time between layers in a scan file: how it is read from the index, and how it is written."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.io.scan.raw_layer import LayerRecord, WaitStorage
from meltpool_fast.scan.layer_timing import (
    DEFAULT_RECOAT_S,
    MIN_INFERRED_WAIT_S,
    LayerWait,
    measure_clock_gaps_s,
    to_wait_s,
)

_WAITS_AS_PAUSES = "A machine adds its recoat to the {} file's pauses, so each is a wait less a recoat of {:g} s."
_ASSUMED_RECOAT = "The {} file times its layers, so a recoat of {:g} s is assumed; `settings` can give another."
_PAUSES_AS_WAITS = "The {} file has whole waits between layers, so each pause is written plus a recoat of {:g} s."


class FileWait(NamedTuple):
    """What a file's index says about the time before a layer.

    Attributes:
        wait_s: The whole time since the previous layer's scan, or None.
        pause_s: The time that earlier records add to the recoat.
        is_start_a_pause: Whether the start time of the layer's first vector is added to the recoat too.
    """

    wait_s: float | None
    pause_s: float
    is_start_a_pause: bool


class TimeSpanIndex:
    """Collects, chunk by chunk, the first start time and the last end time of the rows that have each key."""

    def __init__(self) -> None:
        self.spans_s: dict[float, tuple[float, float]] = {}

    def add_rows(self, keys: Float64Array, start_s: Float64Array, end_s: Float64Array) -> None:
        order = np.argsort(keys, kind="stable")
        unique_keys, first = np.unique(keys[order], return_index=True)
        bounds_s = np.minimum.reduceat(start_s[order], first), np.maximum.reduceat(end_s[order], first)
        for key, start, end in np.column_stack((unique_keys, *bounds_s)).tolist():
            known_start, known_end = self.spans_s.get(key, (start, end))
            self.spans_s[key] = min(known_start, start), max(known_end, end)


def find_file_waits(records: Sequence[LayerRecord]) -> dict[int, FileWait]:
    """Return the wait before each non-empty layer, by its number."""
    layers = defaultdict[int, list[LayerRecord]](list)
    for record in sorted(records, key=lambda record: record.number):
        layers[record.number].append(record)
    spans_s = {
        number: (min(start for start, _ in spans), max(end for _, end in spans))
        for number, layer in layers.items()
        if (spans := [record.time_span_s for record in layer if record.time_span_s])
    }
    # Where the clock restarts, it does so at the end of the previous layer.
    gaps_s = measure_clock_gaps_s(list(spans_s.values())) or [start for start, _ in spans_s.values()]
    gap_by_number, waits, idle_s = dict(zip(spans_s, gaps_s, strict=True)), {}, 0.0
    for number, layer in layers.items():
        layer_idle_s = min(record.idle_after_s for record in layer)
        if not any(record.load for record in layer):
            idle_s += layer_idle_s
            continue
        if stated_s := [record.wait_s for record in layer if record.wait_s is not None]:
            waits[number] = FileWait(min(stated_s), 0.0, is_start_a_pause=False)
        elif leading_s := [record.idle_before_s for record in layer if record.idle_before_s is not None]:
            waits[number] = FileWait(to_wait_s(idle_s + min(leading_s)), 0.0, is_start_a_pause=False)
        elif number in gap_by_number:
            waits[number] = FileWait(to_wait_s(gap_by_number[number]), 0.0, is_start_a_pause=False)
        else:
            waits[number] = FileWait(None, idle_s, is_start_a_pause=True)
        idle_s = layer_idle_s
    # The first layer's wait has no effect. It repeats the second's, so that both state the same assumption.
    for first, second in islice(pairwise(waits), 1):
        waits[first] = waits[first]._replace(wait_s=waits[second].wait_s)
    return waits


class StoredWait(NamedTuple):
    """How a writer stores the time before a layer.

    Attributes:
        start_s: The start time of the layer's first vector.
        wait_s: The value for a column of waits, or NaN to leave it blank.
        warning: What is lost or assumed, if anything.
    """

    start_s: float
    wait_s: float = np.nan
    warning: str = ""


def encode_wait(
    wait: LayerWait, start_s: float, storage: WaitStorage, title: str, is_round_trip: bool
) -> StoredWait | None:
    """Return None if the format cannot hold the wait.

    `start_s` is the start of the layer's first vector on the path's clock, and `title` names the format.
    """
    pause_s, is_assumed = wait.duration_s - wait.default_s, wait.is_recoat_assumed
    # A short time before the first vector is a jump, which is kept.
    jump_s = start_s if start_s < MIN_INFERRED_WAIT_S else 0.0
    if is_assumed and pause_s < MIN_INFERRED_WAIT_S:
        # A simulator runs such a file on one clock, so without the recoat it would not let a layer cool.
        if storage == WaitStorage.START_TIME and not is_round_trip:
            return StoredWait(wait.duration_s, wait.duration_s, _ASSUMED_RECOAT.format(title, DEFAULT_RECOAT_S))
        return StoredWait(jump_s, np.nan if jump_s == start_s else wait.duration_s)
    if storage == WaitStorage.PAUSE_AND_COLUMN:
        if is_assumed:
            return StoredWait(pause_s)
        if pause_s <= 0:
            return StoredWait(jump_s, wait.duration_s)
        return StoredWait(pause_s, wait.duration_s, _WAITS_AS_PAUSES.format(title, DEFAULT_RECOAT_S))
    if storage == WaitStorage.COLUMN or to_wait_s(wait.duration_s):
        warning = _PAUSES_AS_WAITS.format(title, DEFAULT_RECOAT_S) if is_assumed else ""
        return StoredWait(wait.duration_s, wait.duration_s, warning)
    return None
