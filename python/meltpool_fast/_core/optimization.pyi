import numpy as np
from numpy.typing import NDArray

type _F32 = NDArray[np.float32]
type _F64 = NDArray[np.float64]
type _Index = NDArray[np.intp]

def apply_lag_transpose(values: _F32, position_mm: _F64, offsets: _Index, lag_mm: _F64) -> _F32: ...
def choose_breakpoints(
    position_mm: _F64,
    power_w: _F32,
    weight: _F32,
    vector_edges_mm: _F64,
    segment_edges_mm: _F64,
    has_ramps: bool,
    min_length_mm: _F64,
    tolerance: float,
) -> _F64: ...
def fit_knots(
    position_mm: _F64,
    power_w: _F32,
    weight: _F32,
    breakpoints_mm: _F64,
    first_knot: _Index,
    has_ramps: bool,
    knot_w: _F64,
) -> _F64: ...
def interpolate_knots(
    position_mm: _F64, breakpoints_mm: _F64, first_knot: _Index, has_ramps: bool, knot_w: _F64
) -> _F32: ...
def project_onto_rate_limit(values: _F64, weight: _F64, max_change: _F64) -> _F64: ...
def label_cells(cells: NDArray[np.int64], row_stride: int) -> NDArray[np.int32]: ...
