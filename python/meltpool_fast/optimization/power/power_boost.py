"""More power for tracks that are not optimized, such as contours, where they would otherwise lose fusion."""

from copy import replace

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, Int32Array
from meltpool_fast.optimization.power.control_segments import ControlSegments
from meltpool_fast.optimization.power.problem import ControlSpec, round_power_w
from meltpool_fast.scan.path import ScanPath

_STEP_FACTOR = 1.06


class PowerBoost:
    """Such a track fuses only with the heat of overheated layers below, which the optimization has removed.

    Attributes:
        row_factor: The factor on the power of each of the path's rows, or None while no track has been raised.
    """

    def __init__(self, spec: ControlSpec, segments: ControlSegments) -> None:
        self._spec, self._segments = spec, segments
        self.row_factor: Float64Array | None = None
        self._failed_tracks: Int32Array = np.empty(0, np.int32)

    @property
    def raised_track_count(self) -> int:
        if self.row_factor is None:
            return 0
        return len(np.unique(self._segments.track[self.row_factor[self._segments.marking_rows] > 1]))

    def raise_tracks(self, tracks: Int32Array) -> bool:
        """Raise the uncontrolled vectors of `tracks` by one step, and return whether any power has changed.

        A track that would exceed the maximum power returns to its nominal power. A step could violate a rate limit, so
        with one, nothing changes.
        """
        if not len(tracks) or self._spec.max_rate_w_s is not None:
            return False
        segments, path = self._segments, self._segments.path
        is_raised = np.isin(segments.track, np.setdiff1d(tracks, self._failed_tracks)) & ~segments.is_controlled
        if not is_raised.any():
            return False
        self.row_factor = np.ones(len(path)) if self.row_factor is None else self.row_factor
        rows, track = segments.marking_rows[is_raised], segments.track[is_raised]
        self.row_factor[rows] *= _STEP_FACTOR
        peak_w = np.maximum(path.power_w[rows], path.end_power_w[rows])
        failed = track[round_power_w(self.row_factor[rows] * peak_w) > self._spec.compute_power_range_w(peak_w)[1]]
        self.row_factor[rows[np.isin(track, failed)]] = 1
        self._failed_tracks = np.union1d(self._failed_tracks, failed)
        return True


def scale_powers(path: ScanPath, row_factor: Float64Array | None) -> ScanPath:
    """Return `path` with the `row_factor` of a `PowerBoost`."""
    if row_factor is None:
        return path
    power_w = np.array((path.power_w, path.end_power_w))
    start_w, end_w = np.where(row_factor > 1, round_power_w(row_factor * power_w), power_w)
    return replace(path, power_w=start_w, end_power_w=end_w)
