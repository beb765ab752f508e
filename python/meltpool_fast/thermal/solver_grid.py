"""The coordinate system of the finite-volume solver's grid, and the start temperatures in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import spatial

from meltpool_fast._core import finite_volume as core
from meltpool_fast._utils.array_types import RecordArray
from meltpool_fast._utils.records import make_records
from meltpool_fast.thermal.solver_curve import invert_potential_curve

# The distance between the samples of the start temperature, and between the nodes of its lattice.
START_SPACING_MM = 0.05
_MAX_NODE_COUNT = 1e6
# The lattice extends this far beyond the samples, which covers the melt pools.
_LATTICE_MARGIN_MM = 0.2
# Coordinates are rounded, so that the rounding errors of a rotation cannot move a track across a cell's face.
_DECIMALS = 9

# The state of the surface at a position, before the layer is scanned. Only loose powder counts in `powder_mm`.
START_SAMPLE_DTYPE = np.dtype([(name, np.float64) for name in ("x_mm", "y_mm", "normalized_temp", "powder_mm")])


@dataclass(frozen=True)
class GridFrame:
    """The origin in mm and the unit x axis of a grid on the plate, each as x + iy."""

    origin_mm: complex
    direction: complex

    @classmethod
    def from_sources(cls, sources: RecordArray) -> Self:
        """Align the grid with the first move, so that it is the same for any position and angle of `sources`."""
        ends_mm = np.column_stack([sources[f"x{end}_mm"] + 1j * sources[f"y{end}_mm"] for end in "01"]).ravel()
        offsets_mm = np.append(ends_mm - ends_mm[0], 1)
        first_mm = offsets_mm[np.argmax(np.abs(offsets_mm) > 1e-4)]
        return cls(ends_mm[0], first_mm / abs(first_mm))

    def to_record(self) -> RecordArray:
        position = {"x_mm": self.origin_mm.real, "y_mm": self.origin_mm.imag}
        return make_records(
            core.FRAME_DTYPE, **position, direction_x=self.direction.real, direction_y=self.direction.imag
        )

    def transform_records(self, records: RecordArray) -> RecordArray:
        """Return a copy of sources, points, probes or start samples, with positions and directions in this frame."""
        records = records.copy()
        for pattern in ("{}_mm", "{}0_mm", "{}1_mm", "direction_{}"):
            x, y = map(pattern.format, "xy")
            if x in (records.dtype.names or ()):
                origin = self.origin_mm if pattern.endswith("_mm") else 0
                values = np.round((records[x] + 1j * records[y] - origin) / self.direction, _DECIMALS)
                records[x], records[y] = values.real, values.imag
        return records


def make_start_field(samples: RecordArray, curve: RecordArray, base_temp: ArrayLike) -> tuple[RecordArray, RecordArray]:
    """Return the core's StartLattice, and for each node the StartState of the nearest of `samples`.

    `curve` starts at the normalized temperature `base_temp`.
    """
    potential = samples["normalized_temp"] - base_temp
    fields = {"enthalpy": invert_potential_curve(curve, potential), "potential": potential}
    states = make_records(core.START_STATE_DTYPE, len(samples), **fields, powder_mm=samples["powder_mm"])
    xy_mm = np.column_stack((samples["x_mm"], samples["y_mm"]))
    first_mm, size_mm = xy_mm.min(axis=0) - _LATTICE_MARGIN_MM, np.ptp(xy_mm, axis=0) + 2 * _LATTICE_MARGIN_MM
    is_uniform = (states == states[0]).all()
    spacing_mm = size_mm.max() if is_uniform else max(START_SPACING_MM, np.sqrt(size_mm.prod() / _MAX_NODE_COUNT))
    columns, rows = (np.arange(size // spacing_mm + 2) for size in size_mm)
    lattice = make_records(
        core.START_LATTICE_DTYPE,
        first_x_mm=first_mm[0],
        first_y_mm=first_mm[1],
        spacing_mm=spacing_mm,
        column_count=len(columns),
        row_count=len(rows),
    )
    nodes_mm = first_mm + spacing_mm * np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    return lattice, states[np.asarray(spatial.KDTree(xy_mm).query(nodes_mm)[1])]
