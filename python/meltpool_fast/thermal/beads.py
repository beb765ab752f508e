"""The metal that one layer's scan path melts."""

from copy import replace

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import RecordArray
from meltpool_fast._utils.records import make_records
from meltpool_fast.scan.points import validate_spacing
from meltpool_fast.thermal.heat_source import estimate_pool_radius_mm
from meltpool_fast.thermal.layer_problem import LayerProblem

# In estimated pool radii: a track's half width, and the thickness that its energy melts over powder.
_HALF_WIDTH_RATIO, _MELT_DEPTH_RATIO = 0.8, 2.0
# A pool in hot metal is about one radius deep, plus this many standard deviations of its source's depth.
_KEYHOLE_SIGMAS = 1.2
_HALF_WIDTH_RANGE_MM = (0.025, 2.0)
# The powder thickness follows from the beads, so they use the absorptivity at this one unless `layer_um` is given.
_REFERENCE_LAYER_UM = 40.0


def make_beads(problem: LayerProblem) -> RecordArray:
    """Return the core's Bead record (cpp/geometry/region.hpp) of each merged segment."""
    segments, material = problem.path.merged_segments, problem.material
    # The cost of a raster grows with the path's length, so an oversized layer is rejected first.
    validate_spacing(segments, problem.spacing_mm)
    problem = replace(problem, local_layer_um=np.full(len(segments), _REFERENCE_LAYER_UM))
    sources, at_solidus = problem.endpoint_sources, (material.solidus_enthalpy_j_mm3, material.solidus_potential_w_mm)
    radius_mm = estimate_pool_radius_mm(np.add(*sources.absorbed_w) / 2, problem.speed_mm_s, *at_solidus)
    keyhole_mm = np.add(*(sources.depth_sigma_mm * (1 + sources.depth_temperature_coefficient))) / 2
    return make_records(
        _core.geometry.BEAD_DTYPE,
        len(segments),
        **{name: segments[name] for name in ("x0_mm", "y0_mm", "x1_mm", "y1_mm")},
        half_width_mm=np.clip(_HALF_WIDTH_RATIO * radius_mm, *_HALF_WIDTH_RANGE_MM),
        depth_mm=np.maximum(_MELT_DEPTH_RATIO * radius_mm, radius_mm + _KEYHOLE_SIGMAS * keyhole_mm),
    )
