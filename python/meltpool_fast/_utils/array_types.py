"""Type aliases for NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type Int64Array = NDArray[np.int64]
type Int32Array = NDArray[np.int32]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
# With NDArray's shape of Any, mypy tries every overload of an index or an operator, which takes five times as long.
type RecordArray = np.ndarray[tuple[int, ...], np.dtype[np.void]]
