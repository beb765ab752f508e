"""Reads a user's table of samples, and locates each one on the scan path of its case."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from meltpool_fast._utils.array_types import Float64Array, IndexArray, RecordArray
from meltpool_fast._utils.files import PathLike
from meltpool_fast._utils.validation import validate_number
from meltpool_fast.exceptions import FileError, MissingSettingError
from meltpool_fast.io.tables.delimited import Table, read_requested_columns
from meltpool_fast.io.tables.headers import TableOptions, TableRequest
from meltpool_fast.materials import Material
from meltpool_fast.scan.build import Build, to_layer_sequence
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.scan.points import Points
from meltpool_fast.surrogate.sizes import SIZE_COLUMNS, TEMPERATURE_COLUMN
from meltpool_fast.training.track_table import select_alloy_rows

# Reads a scan file, or the default scan for None, with keywords that override its power or speed.
type ScanReader = Callable[..., ScanPath | Build]
# Each sample's merged segment, and its fraction of the way along it.
type _Locations = tuple[IndexArray, Float64Array]
# The maximum distance of a sample from its track's center line.
_MAX_OFFSET_MM = 0.025
_TEXT_COLUMNS = ("case", "scan_file")
_POSITION_COLUMNS = ("x_mm", "y_mm", "t_s", "track", "distance_mm", "layer")
_PATH_SETTINGS, _CASE_SETTINGS = ("power_w", "speed_mm_s"), ("spot_um", "preheat_k")
# A sample's merged segment is searched for among those of this many nearest points, for a batch of samples at a time.
_NEIGHBOR_COUNT, _BATCH_SIZE = 24, 4096


def read_samples(file: PathLike, options: TableOptions, material: Material) -> tuple[Table, tuple[str, ...]]:
    """Return the validated rows of `material`, and the names of the size columns that have values."""
    names = (*SIZE_COLUMNS, TEMPERATURE_COLUMN, *_POSITION_COLUMNS, *_PATH_SETTINGS, *_CASE_SETTINGS, *_TEXT_COLUMNS)
    request = TableRequest((), [*names, "material"], [*_TEXT_COLUMNS, "material"], options)
    table = select_alloy_rows(read_requested_columns(file, request), material)
    size_columns = tuple(name for name in SIZE_COLUMNS if name in table and not np.isnan(table[name]).all())
    if not size_columns:
        raise FileError(f"{table.label}: has no column of sizes; it needs one of {', '.join(SIZE_COLUMNS)}")
    for name in size_columns:
        table.require_rows(~(table[name] < 0), f"{name} is negative")
        low, high = (1e-8, 1e2) if name == "volume_mm3" else (5, 1e5)
        if not low <= (maximum := np.nanmax(table[name])) <= high:
            raise FileError(f"{table.label}: the largest {name} is {maximum:g}, which looks like another unit")
    if TEMPERATURE_COLUMN in table:
        table.require_rows(~(table[TEMPERATURE_COLUMN] < 200), f"{TEMPERATURE_COLUMN} is below 200, so not in kelvin")
    position_columns = max(("x_mm", "y_mm"), ("track", "distance_mm"), key=lambda pair: len(table.keys() & pair))
    if missing := [name for name in position_columns if name not in table]:
        rule = "samples are located by x_mm and y_mm, or by track and distance_mm"
        raise FileError(f"{table.label}: has no column {', '.join(missing)}; {rule}")
    for name in position_columns:
        table.require_rows(~np.isnan(table[name]), f"{name} is blank")
    return table, size_columns


def get_case_setting(table: Table, name: str, user_value: float | None) -> float | None:
    """Return the one value of a column in a case's rows, or else `user_value`. The two must not conflict."""
    if name not in table or np.isnan(values := table[name]).all():
        return user_value
    table.require_rows(~np.isnan(values), f"{name} is blank")
    table.require_rows(values == values[0], f"{name} changes within a case: give each value its own case name")
    if user_value is not None:
        value = validate_number(name, user_value, 0, np.inf)
        table.require_rows(np.isclose(values, value), f"{name} is not the {value:g} that was given: omit `{name}`")
    return float(values[0])


def locate_samples(table: Table, points: Points) -> Float64Array:
    """Return each sample's `Points.path_coordinate`, clamped to the first and last point of its track."""
    table.require_rows(np.full(len(table.line_numbers), len(points) > 0), "is off the path, which has no marks")
    segments, has_xy = points.merged_segments, "x_mm" in table and "y_mm" in table
    index, fraction = _locate_by_position(table, points) if has_xy else _locate_by_track(table, segments)
    track = segments["track"][index]
    first, last = np.searchsorted(points.track, track), np.searchsorted(points.track, track, side="right") - 1
    coordinate: Float64Array = index + fraction
    return coordinate.clip(points.path_coordinate[first], points.path_coordinate[last])


def _locate_by_track(table: Table, segments: RecordArray) -> _Locations:
    track, distance_mm, tracks = table["track"], table["distance_mm"], segments["track"]
    table.require_rows(np.isin(track, tracks), f"is off the path, whose tracks are 0 to {tracks[-1]}")
    track_mm = segments["track_mm"][np.searchsorted(tracks, track)]
    is_on_track = (distance_mm >= -_MAX_OFFSET_MM) & (distance_mm <= track_mm + _MAX_OFFSET_MM)
    table.require_rows(is_on_track, "is off the path: distance_mm is past an end of its track")
    # Complex numbers sort by their real part, and then by their imaginary part.
    index = np.searchsorted(tracks + 1j * segments["to_mm"], track + 1j * np.minimum(distance_mm, track_mm))
    from_mm, to_mm = segments["from_mm"][index], segments["to_mm"][index]
    return index, np.clip((distance_mm - from_mm) / (to_mm - from_mm + 1e-12), 0, 1)


def _locate_by_position(table: Table, points: Points) -> _Locations:
    tree, row_count = KDTree(np.column_stack([points.x_mm, points.y_mm]), balanced_tree=False), len(table.line_numbers)
    point_segment = points.repeat_per_point(np.arange(len(points.merged_segments)))
    index, fraction = np.empty(row_count, np.intp), np.empty(row_count)
    for rows in np.split(np.arange(row_count), range(_BATCH_SIZE, row_count, _BATCH_SIZE)):
        batch, ranks = table.select(rows), np.arange(min(len(points), _NEIGHBOR_COUNT)) + 1
        neighbors = tree.query(np.column_stack([batch["x_mm"], batch["y_mm"]]), ranks)[1]
        index[rows], fraction[rows] = _find_closest_segments(batch, points.merged_segments, point_segment[neighbors])
    return index, fraction


def _find_closest_segments(table: Table, segments: RecordArray, candidates: IndexArray) -> _Locations:
    """`candidates` has one row of segment indices per sample."""
    x0, y0, x1, y1, track = (segments[name][candidates] for name in ("x0_mm", "y0_mm", "x1_mm", "y1_mm", "track"))
    dx, dy, px, py = x1 - x0, y1 - y0, table["x_mm"][:, None] - x0, table["y_mm"][:, None] - y0
    fraction = np.where((dx == 0) & (dy == 0), 0.5, np.clip((px * dx + py * dy) / (dx * dx + dy * dy + 1e-30), 0, 1))
    offset_mm = np.hypot(px - fraction * dx, py - fraction * dy)
    min_mm = offset_mm.min(axis=1)
    table.require_rows(min_mm <= _MAX_OFFSET_MM, f"is off the path: x_mm, y_mm is over {_MAX_OFFSET_MM} mm from it")
    # Where tracks cross or are scanned twice, the sample's time or track number identifies the pass.
    is_tied = offset_mm <= min_mm[:, None] + 1e-3
    t_s, sample_track = (table.get(name, np.full(len(track), np.nan))[:, None] for name in ("t_s", "track"))
    pass_s = segments["start_s"][candidates] * (1 - fraction) + segments["end_s"][candidates] * fraction
    mismatch = np.where(np.isnan(t_s), offset_mm + (track != sample_track), np.abs(pass_s - t_s))
    best = np.arange(len(track)), np.where(is_tied, mismatch, np.inf).argmin(axis=1)
    is_unique = ~(is_tied & (track != track[best][:, None])).any(axis=1)
    is_identified = is_unique | ~np.isnan(t_s[:, 0]) | (track[best] == sample_track[:, 0])
    table.require_rows(is_identified, "lies on more than one track: give its track, counted from 0, or its t_s")
    return candidates[best], fraction[best]


def iterate_cases(table: Table, read_scan: ScanReader) -> Iterator[tuple[Table, ScanPath]]:
    """Yield the rows and the path of each distinct combination of case, scan file and layer."""
    read_scan = lru_cache(4)(read_scan)
    blank = np.zeros(len(table.line_numbers))
    keys = [np.unique(table.get(name, blank), return_inverse=True)[1] for name in (*_TEXT_COLUMNS, "layer")]
    index = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()
    for case in map(table.select, np.split(np.argsort(index, kind="stable"), np.bincount(index).cumsum()[:-1])):
        yield case, _read_case_path(case, read_scan)


def _read_case_path(table: Table, read_scan: ScanReader) -> ScanPath:
    """A case's power or speed overrides the scan's, if it is one value that the scan does not have."""
    file = Path(table.label).parent / name if "scan_file" in table and (name := table["scan_file"][0]) else None
    constants = {name: float(table[name][0]) for name in _PATH_SETTINGS if name in table and np.ptp(table[name]) == 0}
    try:
        path = _select_layer(table, read_scan(file))
        overrides = {name: x for name, x in constants.items() if not np.isclose(getattr(path, name), x, 1e-3).any()}
    except MissingSettingError:
        if not (overrides := constants):
            raise
    return _select_layer(table, read_scan(file, **overrides)) if overrides else path


def _select_layer(table: Table, scan: ScanPath | Build) -> ScanPath:
    if isinstance(scan, Build) and "layer" in table and len(scan) > 1:
        table.require_rows(np.isin(table["layer"], scan.layer_numbers), f"{scan.name} has no such layer")
        return scan.load_layer(int(table["layer"][0]))
    if len(layers := to_layer_sequence(scan)) > 1:
        raise FileError(f"{table.label}: has no column layer, and the scan has {len(layers)} layers")
    return layers[0]
