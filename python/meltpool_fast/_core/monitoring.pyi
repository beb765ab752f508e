import numpy as np
from numpy.typing import ArrayLike, NDArray

from meltpool_fast._utils.array_types import Float64Array, RecordArray

# One record per frame: BrightRegion in cpp/monitoring/regions.hpp.
def find_largest_regions(frames: ArrayLike, threshold: float, full_scale: float, thread_count: int) -> RecordArray: ...

# Records of (information_nat, pair_count), as [input][output][lag].
def estimate_information(
    inputs: ArrayLike,
    outputs: ArrayLike,
    track_starts: ArrayLike,
    lags: ArrayLike,
    neighbor_count: int,
    strides: ArrayLike,
    thread_count: int,
) -> RecordArray: ...

# The test statistic after shifting each block of `inputs`, as [row of `shifts`][input][output][lag].
def compute_shifted_dependence(
    inputs: NDArray[np.uint8],
    outputs: NDArray[np.uint8],
    track_starts: ArrayLike,
    lags: ArrayLike,
    block_starts: ArrayLike,
    shifts: ArrayLike,
    is_mirrored: bool,
    thread_count: int,
) -> Float64Array: ...
