"""The start times of vectors, for files and arrays that specify none."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, IndexArray, Int32Array
from meltpool_fast._utils.validation import convert_fields

# Two vectors are joined, with the laser on, if one starts within this distance and time of the other's end.
JOIN_MM = 1e-6
JOIN_S = 1e-6


class Timing(Protocol):
    """Computes start times at which no two vectors of one laser overlap. Its `str` states what it assumes."""

    def compute_start_times_s(
        self, xy_mm: Float64Array, duration_s: Float64Array, laser: Int32Array
    ) -> Float64Array: ...


@dataclass(frozen=True)
class JumpTiming:
    """The timing of a jump between two vectors that are not joined, which takes `delay_s + distance / speed_mm_s`.

    Attributes:
        speed_mm_s: The jump speed in mm/s.
        delay_s: The fixed delay of each jump in s.
    """

    speed_mm_s: float = 5000.0
    delay_s: float = 5e-4

    def __post_init__(self) -> None:
        convert_fields(self, {"speed_mm_s": (1e-3, np.inf), "delay_s": (0, 1e5)})

    def __str__(self) -> str:
        duration = f"{self.delay_s * 1e3:g} ms plus their length at {self.speed_mm_s:g} mm/s"
        return f"Jumps are assumed to take {duration} (set with `jumps`)."

    def compute_start_times_s(self, xy_mm: Float64Array, duration_s: Float64Array, laser: Int32Array) -> Float64Array:
        """Return when the vectors `xy_mm`, each lasting `duration_s`, start if each `laser` scans in order from 0 s."""
        return _core.scan.compute_start_times(
            xy_mm, duration_s, laser, jump_speed_mm_s=self.speed_mm_s, jump_delay_s=self.delay_s, join_mm=JOIN_MM
        )


def group_rows_by_laser(laser: Int32Array) -> list[slice] | list[IndexArray]:
    """Return an index of each laser's rows, in order of laser number."""
    if not len(laser) or not np.count_nonzero(laser != laser[0]):
        return [slice(None)] if len(laser) else []
    return [np.flatnonzero(laser == number) for number in np.unique(laser)]
