"""Prepares the barriers between lasers for a format that stores them."""

import numpy as np

from meltpool_fast.io.scan.columns import has_any, mark_changes
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.io.scan.timing import accumulate_starts_s, apply_barriers
lazy from meltpool_fast.io.scan.export import ExportContext

MAX_BARRIER_LASER = 52  # A barrier is a bit mask that may be stored in a float.
_TOLERANCE_S = 1e-6


def restore_barriers(context: ExportContext, raw: RawLayer, source_pause_s: np.ndarray) -> RawLayer:
    """Return the layer with its barriers, and without the part of each pause that a barrier causes.

    Args:
        context: Gets a warning if the barriers would change the layer's start times, and are therefore removed.
        raw: A layer whose jump parameters and `pause_s` reproduce its start times without barriers.
        source_pause_s: The pauses that the source has in addition to its barriers.
    """
    if not has_any(raw.barrier):
        return raw
    barrier = raw.barrier * mark_changes(raw.get_array("record"))
    start_s, duration_s, laser, pause_s = map(raw.get_array, ("start_s", "exposure_s", "laser", "pause_s"))
    barrier_wait_s = (barrier > 0) * (pause_s - source_pause_s).clip(0)
    zeros = np.zeros(len(raw))
    for removed_s in (barrier_wait_s, zeros):
        early_s = start_s - accumulate_starts_s(removed_s, zeros, laser)
        if np.allclose(apply_barriers(early_s, duration_s, laser, barrier), start_s, rtol=0, atol=_TOLERANCE_S):
            return raw.with_fields(barrier=barrier, pause_s=pause_s - removed_s)
    context.add_warning("The barriers between lasers no longer agree with the start times, so they are left out.")
    return raw.with_fields(barrier=0)


def remove_barriers(context: ExportContext, raw: RawLayer) -> RawLayer:
    if has_any(raw.barrier):
        context.warn_data_loss("barriers between lasers: they are written as the dwells that they cause")
    return raw.with_fields(barrier=0)


def list_barrier_lasers(mask: int) -> list[int]:
    return [laser for laser in range(mask.bit_length()) if mask >> laser & 1]
