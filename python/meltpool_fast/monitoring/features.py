"""Measures the melt pool's shape in each camera frame."""

import os

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import Float64Array, RecordArray
from meltpool_fast._utils.validation import validate_number, validate_threads
from meltpool_fast.exceptions import InputError, MissingSettingError
from meltpool_fast.monitoring.frames import FrameBatch, FrameSource, iterate_batches
from meltpool_fast.monitoring.tables import Columns

STATUSES = ("ok", "clipped", "saturated", "empty")
_THRESHOLD_FRACTION = 200 / 255  # The default threshold over the full scale.
_SCALE_KEYWORDS = "`full_scale` or `threshold`"


def pool_features(
    frames: FrameSource,
    *,
    pixel_um: float = 1.0,
    threshold: float | None = None,
    full_scale: float | None = None,
    scan_angle_deg: float = 0.0,
    threads: int | None = None,
) -> Columns:
    """Return a row of features for the largest bright region of each frame, with NaN if it is empty or saturated.

    Args:
        frames: An array, a .npy or TIFF stack, a directory of images, or an iterable of frames. It is read in batches.
        pixel_um: The size of a pixel on the plate, in µm.
        threshold: The gray level above which a pixel is in the pool. The default is 200/255 of `full_scale`.
        full_scale: The gray level of saturation. The default is 255, 65535 for 16 bits, and 1 for floats.
        scan_angle_deg: The scan direction in degrees: 0 is along a row, and 90 is down a column.
        threads: The number of threads. The default is OpenMP's setting.
    """
    pixel_um = validate_number("pixel_um", pixel_um, 1e-3, 1e4)
    scan_angle_rad = np.radians(validate_number("scan_angle_deg", scan_angle_deg, -360, 360))
    batch_regions, frame_areas, is_16_bit = [], [], True
    for batch in iterate_batches(frames, threads):
        batch_regions.append(_find_regions(batch, threshold, full_scale, validate_threads(threads)))
        frame_areas.append(np.full(len(batch), batch[0].size))
        is_16_bit &= batch.dtype.type is np.uint16
    if not batch_regions:
        raise InputError(f"{frames if isinstance(frames, str | os.PathLike) else '`frames`'} contains no frames")
    regions = np.concatenate(batch_regions)
    if threshold is None and full_scale is None and is_16_bit and 200 < (peak := regions["max_level"].max()) < 2**14:
        raise MissingSettingError(f"16-bit frames reach only {peak:g}, below the default threshold", _SCALE_KEYWORDS)
    return _compute_features(regions, regions["pixel_count"] / np.concatenate(frame_areas), pixel_um, scan_angle_rad)


def _find_regions(batch: FrameBatch, threshold: float | None, full_scale: float | None, threads: int) -> RecordArray:
    """Return each frame's largest bright region, with its centroid relative to the frame's center."""
    is_native = batch.dtype.type in (np.uint8, np.uint16)
    default_scale = 1 if batch.dtype.kind in "bf" else 65535 if batch.dtype.type is np.uint16 else 255
    scale = default_scale if full_scale is None else validate_number("full_scale", full_scale, 1e-9, 1e12)
    level = _THRESHOLD_FRACTION * scale if threshold is None else validate_number("threshold", threshold, 0, 1e12)
    if is_native and not level < scale <= default_scale:
        raise InputError(f"`threshold` ({level:g}) must be below `full_scale` ({scale:g}), at most {default_scale}")
    with np.errstate(over="ignore"):
        frames = np.ascontiguousarray(batch, batch.dtype.type if is_native else np.float32)
    level *= 1 + 1e-12  # 200/255 of 255 must not round to just below 200.
    regions = _core.monitoring.find_largest_regions(frames, threshold=level, full_scale=scale, thread_count=threads)
    if threshold is None and (peak := regions["max_level"].max()) > 2 * scale:
        raise MissingSettingError(f"the frames reach {peak:g}, over twice the full scale of {scale:g}", _SCALE_KEYWORDS)
    regions["x"] -= (batch.shape[2] - 1) / 2
    regions["y"] -= (batch.shape[1] - 1) / 2
    return regions


def _compute_features(regions: RecordArray, coverage: Float64Array, pixel_um: float, scan_angle_rad: float) -> Columns:
    """`coverage` is the fraction of each frame that its region covers."""
    pixel_count, is_clipped, outline = regions["pixel_count"], regions["touches_edge"], regions["outline"]
    status = np.select([pixel_count == 0, is_clipped & (coverage > 0.5), is_clipped], [3, 2, 1], 0)
    # The ellipse with the region's second moments has axes of 4 sqrt(eigenvalue).
    mean, radius = (regions["xx"] + regions["yy"]) / 2, np.hypot((regions["xx"] - regions["yy"]) / 2, regions["xy"])
    length, width = 4 * np.sqrt(mean + radius), 4 * np.sqrt(mean - radius)
    with np.errstate(divide="ignore", invalid="ignore"):
        features = {
            "area_um2": pixel_count * pixel_um**2,
            "aspect_ratio": length / width,
            "roundness": np.where(outline["perimeter"] > 0, 4 * np.pi * outline["area"] / outline["perimeter"] ** 2, 1),
            "convexity_defect": np.where(outline["hull_area"] > 0, 1 - outline["area"] / outline["hull_area"], 0),
            "offset_um": (regions["y"] * np.cos(scan_angle_rad) - regions["x"] * np.sin(scan_angle_rad)) * pixel_um,
            "pool_length_um": length * pixel_um,
            "pool_width_um": width * pixel_um,
            "saturated_share": regions["saturated_count"] / pixel_count,
        }
    columns: Columns = {"frame": np.arange(len(regions)), "status": np.array(STATUSES)[status]}
    columns |= {name: np.where(status < 2, values, np.nan) for name, values in features.items()}
    return columns | {"brightest": regions["max_level"].copy()}
