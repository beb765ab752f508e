"""Decides whether a format gets a path's scanner settings, or else the segments and times that they cause."""

from collections.abc import Callable
from copy import replace

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, IndexArray
from meltpool_fast.io.scan import commands, scanner
from meltpool_fast.io.scan.columns import has_any, roll_rows
from meltpool_fast.io.scan.laser_delays import LASER_DELAY_COLUMNS, compute_net_delays_s
from meltpool_fast.io.scan.point_exposure import POINT_COLUMNS
from meltpool_fast.io.scan.raw_layer import Capabilities, GeometryType, RawLayer, RowOrigin
from meltpool_fast.io.scan.scanner import SKYWRITING_COLUMNS
from meltpool_fast.io.scan.timing import fit_jump_parameters, measure_export_gaps_s
from meltpool_fast.scan.path import Kind, ScanPath
from meltpool_fast.scan.timing import JOIN_S, group_rows_by_laser

SCANNER_COLUMNS = (*LASER_DELAY_COLUMNS, *SKYWRITING_COLUMNS, *POINT_COLUMNS)


def get_source_layer(path: ScanPath) -> RawLayer | None:
    has_source_rows = path.source_row is not None and len(path.source_row) == len(path)
    return path.source if has_source_rows and isinstance(path.source, RawLayer) else None


def select_source_rows(path: ScanPath) -> RawLayer:
    """Return the source file's values for each row of `path`, or the defaults if it has no source."""
    source = get_source_layer(path)
    return source.select(path.source_row) if source and path.source_row is not None else RawLayer(path.xy_mm)


def select_timed_rows(path: ScanPath) -> RawLayer:
    """Like `select_source_rows`, with the path's geometry and times, and the jumps and joints that those imply."""
    raw = select_source_rows(path)
    raw = raw.with_fields(xy_mm=path.xy_mm, laser=path.laser, start_s=path.start_s, exposure_s=path.duration_s)
    gap_s, is_piece = measure_export_gaps_s(raw), _mark_later_pieces(path, raw)
    if scanner.has_scanner_gaps(raw):
        # A vector that has been split gets no polygon delay inside it, nor at its end if nothing joins it there.
        is_inner = roll_rows(is_piece, -1)
        is_unused = is_piece & ~roll_rows(scanner.mark_joints(raw, scanner.find_previous_rows(path.laser)), -1)
        raw = raw.with_fields(polygon_delay_s=raw.polygon_delay_s * ~(is_inner | is_unused))
        gap_s = gap_s - scanner.compute_scanner_gaps_s(raw.with_fields(follows_jump=False))
    return raw.with_fields(follows_jump=np.logical_and(raw.follows_jump, ~is_piece) | (gap_s > JOIN_S))


def _mark_later_pieces(path: ScanPath, raw: RawLayer) -> BoolArray:
    """Mark each row that is part of the same listed vector as the row before it."""
    rows = np.arange(len(path)) if path.source_row is None else path.source_row
    is_piece: BoolArray = (np.diff(rows, prepend=-1) == 0) | (raw.origin == RowOrigin.CONTINUATION)
    return is_piece


def adapt_scanner_settings(
    path: ScanPath, capabilities: Capabilities, warn_data_loss: Callable[[str], None]
) -> tuple[ScanPath, RawLayer]:
    """Return the rows to write, as a path and as `select_timed_rows` with the settings that still apply to them."""
    source = get_source_layer(path) or RawLayer(path.xy_mm)
    has_delays = any(has_any(abs(getattr(source, name)) > 0) for name in LASER_DELAY_COLUMNS)
    has_skywriting, has_points = has_any(source.skywriting_mode), has_any(scanner.mark_point_exposures(source))
    if not (has_delays or has_skywriting or has_points):
        return path, _select_export_rows(path, capabilities)
    vectors = commands.restore_point_series(path) if capabilities.has_point_exposure or not has_points else None
    if is_expanded := vectors is None:
        warn_data_loss("this point exposure: each spot is written")
    path = commands.drop_point_series(path) if vectors is None else vectors
    keeps_skywriting = capabilities.has_skywriting and not is_expanded
    # Without the skywriting, the delays that it suspends would take effect.
    keeps_delays = capabilities.has_laser_delays and not is_expanded and (keeps_skywriting or not has_skywriting)
    written = commands.restore_commanded_vectors(path) if keeps_delays else path
    raw = _select_export_rows(written, capabilities)
    if _has_delayed_breaks(written, raw if keeps_delays else _clear_columns(raw, LASER_DELAY_COLUMNS), capabilities):
        keeps_delays, keeps_skywriting, written = False, False, path
    source = get_source_layer(written) or source
    if not keeps_delays:
        source = _clear_columns(source, LASER_DELAY_COLUMNS, capabilities.has_laser_delays)
    if not keeps_skywriting:
        source = _clear_columns(source, SKYWRITING_COLUMNS, capabilities.has_skywriting)
    if is_expanded:
        source = _clear_columns(source, POINT_COLUMNS, capabilities.has_point_exposure)
    if has_delays and not keeps_delays:
        warn_data_loss("these laser and polygon delays: the vectors and times that they cause are written")
    if has_skywriting and not keeps_skywriting:
        warn_data_loss("this skywriting: its time is added to the jumps")
    return written, _select_export_rows(replace(written, source=source), capabilities)


def _clear_columns(raw: RawLayer, names: tuple[str, ...], is_stored: bool = False) -> RawLayer:
    """A format that stores these columns gets zeros, because it may otherwise keep an earlier value."""
    return raw.with_fields(**{name: getattr(raw, name) * 0 if is_stored else getattr(RawLayer, name) for name in names})


def mark_track_breaks(path: ScanPath, raw: RawLayer, capabilities: Capabilities) -> BoolArray:
    """Mark each row at whose start, or inside which, a format with independent hatches would interrupt a track."""
    previous = scanner.find_previous_rows(path.laser)
    is_joint = scanner.mark_joints(raw, previous) & (path.speed_mm_s > 0)
    is_stepped_ramp: BoolArray = (path.power_w != path.end_power_w) & (not capabilities.has_ramps)
    if not is_joint.any():
        return is_stepped_ramp
    is_polyline = np.less(raw.geometry, GeometryType.HATCHES) | (path.kind == Kind.CONTOUR)
    is_power_held = (path.power_w == path.end_power_w[previous]) | (is_polyline & capabilities.has_polyline_steps)
    is_smooth = is_power_held & (path.speed_mm_s == path.speed_mm_s[previous])
    is_one_vector = is_polyline | _mark_straight_ramps(raw, previous, capabilities)
    is_break: BoolArray = is_stepped_ramp | (is_joint & ~(is_smooth & is_one_vector))
    return is_break


def _mark_straight_ramps(raw: RawLayer, previous: IndexArray, capabilities: Capabilities) -> BoolArray:
    """Mark each row that one hatch with a varying power could hold together with its `previous` row."""
    return (scanner.measure_turns_deg(raw, previous) < scanner.ANGLE_TOLERANCE_DEG) & capabilities.has_ramps


def _select_export_rows(path: ScanPath, capabilities: Capabilities) -> RawLayer:
    """Like `select_timed_rows`. Joined hatches become polylines if the format would otherwise jump between them."""
    raw = select_timed_rows(path)
    if not capabilities.has_independent_hatches or raw.get_array("follows_jump")[1:].all():
        return raw
    previous = scanner.find_previous_rows(path.laser)
    is_joint = scanner.mark_joints(raw, previous)
    is_hatch = (raw.geometry == GeometryType.HATCHES) & (path.kind != Kind.CONTOUR) & (path.speed_mm_s > 0)
    is_smooth = (path.power_w == path.end_power_w[previous]) & (path.speed_mm_s == path.speed_mm_s[previous])
    is_vertex = is_joint & is_hatch & is_smooth & (capabilities.has_ramps | (path.power_w == path.end_power_w))
    is_vertex &= ~_mark_straight_ramps(raw, previous, capabilities) & ~_mark_later_pieces(path, raw)
    track = np.cumsum(~is_joint)
    is_polyline = is_hatch & np.isin(track, track[is_vertex])
    return raw.with_fields(geometry=np.where(is_polyline, GeometryType.OPEN, raw.geometry))


def _has_delayed_breaks(path: ScanPath, raw: RawLayer, capabilities: Capabilities) -> bool:
    """Return whether the format would split a track where the settings of `raw` would then change its heat."""
    is_break, is_piece = mark_track_breaks(path, raw, capabilities), _mark_later_pieces(path, raw)
    is_skywritten, is_cut = np.greater(raw.skywriting_mode, 0), is_piece & np.logical_not(raw.follows_jump)
    if not capabilities.has_independent_hatches:
        return has_any(is_skywritten & (is_cut | (path.power_w != path.end_power_w)))
    is_polyline_cut = is_cut & np.less(raw.geometry, GeometryType.HATCHES)
    has_polygon_delay = roll_rows(raw.get_array("polygon_delay_s"), 1) > 0
    is_delayed = is_skywritten | has_polygon_delay | (compute_net_delays_s(raw) != 0)
    return has_any((is_break & is_delayed) | (is_polyline_cut & is_skywritten))


def insert_jumps(path: ScanPath, is_cut: BoolArray) -> ScanPath:
    """Return `path` as a format with independent hatches runs it, if each row that `is_cut` starts a new hatch."""
    vectors = commands.restore_commanded_vectors(path)
    jumps = fit_jump_parameters(raw := select_timed_rows(vectors)).fill_defaults()
    delay_s = np.broadcast_to(jumps.jump_delay_s + jumps.mark_delay_s, len(raw))
    if scanner.has_scanner_gaps(raw):
        delay_s = delay_s + scanner.compute_skywriting_s(raw, np.arange(len(raw)))
    assert path.source_row is not None
    assert vectors.source_row is not None
    delay_by_source_s = np.zeros(path.source_row.max() + 1)
    delay_by_source_s[vectors.source_row] = delay_s
    shift_s = is_cut * delay_by_source_s[path.source_row]
    for rows in group_rows_by_laser(path.laser):
        shift_s[rows] = shift_s[rows].cumsum()
    path = replace(path, start_s=path.start_s + shift_s)
    if path.commands is not None and (has_any(scanner.mark_point_exposures(raw)) or not shift_s.any()):
        return path
    vectors = commands.restore_commanded_vectors(path)
    return commands.execute_commands(vectors, select_timed_rows(vectors))
