"""Reads NIST AMMT XYPT command files: x, y, power and a camera trigger, every 10 microseconds."""

from functools import partial

import numpy as np

from meltpool_fast._utils.indexing import enumerate_groups
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.scan.columns import mark_changes
from meltpool_fast.io.scan.numeric_rows import find_numeric_body
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.raw_layer import GeometryType, LayerRecord, RawLayer, ScanFile
from meltpool_fast.io.scan.rows import RowFile, Rows
from meltpool_fast.scan.path import MAX_MM, compute_lengths_mm
from meltpool_fast.scan.timing import JOIN_MM

STEP_S = 1e-5
# Up to this many steps of equal power become one vector, if that moves no sample by more than this distance.
_MAX_MERGED_STEPS, _MAX_MERGE_ERROR_MM = 16, 5e-4
_MAX_STEP_MM = 0.2  # 20 m/s
_NOT_XYPT = "so this is not an XYPT file; a table of vectors needs the header x0_mm, y0_mm, x1_mm, y1_mm"
_ASSUMPTION = "The file is assumed to be NIST XYPT: mm and W, with a row every 10 microseconds."


def read_xypt(source: ByteSource, options: ReadOptions) -> ScanFile:
    file, _ = find_numeric_body(source)
    if file is None or file.column_count != 4:
        raise source.make_error("has no rows of 'x, y, power, trigger'")
    is_powered = any(_validate_rows(file, rows).any() for rows in file.iterate_chunks())
    record = LayerRecord(0, 0.0, partial(_load_layer, file) if is_powered else None)
    return ScanFile(source.label, [record], assumptions=(_ASSUMPTION,), has_heights=False)


def _validate_rows(file: RowFile, rows: Rows) -> np.ndarray:
    """Return the power of each step. A row's power applies until the next row."""
    x_mm, y_mm, power_w, trigger = rows.values.T
    file.require_rows(rows, np.maximum(abs(x_mm), abs(y_mm)) <= MAX_MM, f"x or y is beyond {MAX_MM:g} mm")
    file.require_rows(rows, trigger == np.round(trigger), f"the trigger is not an integer, {_NOT_XYPT}")
    file.require_rows(rows, power_w >= 0, "the power is negative")
    is_too_fast = (np.hypot(np.diff(x_mm), np.diff(y_mm)) > _MAX_STEP_MM) & (power_w[:-1] > 0)
    file.require_rows(rows, ~is_too_fast, f"the beam would mark at over 20 m/s, {_NOT_XYPT}")
    return rows.values[:-1, 2]


def _load_layer(file: RowFile) -> RawLayer:
    rows = file.read()
    points_mm, power_w = rows.values[:, :2], _validate_rows(file, rows)
    _, index = enumerate_groups(np.diff(np.flatnonzero(mark_changes(power_w)), append=len(power_w)))
    is_first = index % _MAX_MERGED_STEPS == 0
    first = np.flatnonzero(is_first)
    counts = np.diff(first, append=len(power_w))
    group, step = enumerate_groups(counts)
    start_mm, end_mm = points_mm[first][group], points_mm[first + counts][group]
    error_mm = abs(start_mm + (end_mm - start_mm) * (step / counts[group])[:, None] - points_mm[:-1]).max(axis=1)
    first = np.flatnonzero(is_first | (np.maximum.reduceat(error_mm, first) > _MAX_MERGE_ERROR_MM)[group])
    first, counts = first[power_w[first] > 0], np.diff(first, append=len(power_w))[power_w[first] > 0]
    xy_mm = np.hstack([points_mm[first], points_mm[first + counts]])
    length_mm = compute_lengths_mm(xy_mm)
    is_spot = length_mm <= JOIN_MM
    xy_mm[is_spot, 2:] = xy_mm[is_spot, :2]
    return RawLayer(
        xy_mm,
        power_w=power_w[first],
        speed_mm_s=np.where(is_spot, np.nan, length_mm / (counts * STEP_S)),
        exposure_s=is_spot * counts * STEP_S,
        start_s=first * STEP_S,
        geometry=np.where(is_spot, GeometryType.SPOTS, GeometryType.HATCHES),
    )
