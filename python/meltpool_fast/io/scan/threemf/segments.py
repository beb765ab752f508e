"""Formats a layer as 3MF <segment> elements."""

import re
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, IndexArray
from meltpool_fast._utils.indexing import find_unique_rows, sum_preceding
from meltpool_fast.io.scan import export
from meltpool_fast.io.scan.barriers import restore_barriers
from meltpool_fast.io.scan.columns import find_groups, has_any, mark_changes, roll_rows
from meltpool_fast.io.scan.export import ExportContext
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, RowOrigin
from meltpool_fast.io.scan.threemf import scanlab
from meltpool_fast.io.scan.threemf.model import ModelContent
from meltpool_fast.io.scan.threemf.package import Toolpath
from meltpool_fast.io.scan.threemf.profiles import VALUE_NAMES, ModifierRange, ModifierType, ProfileTable
from meltpool_fast.io.scan.timing import TIME_TOLERANCE_S, fit_jump_parameters, measure_export_gaps_s
from meltpool_fast.io.tables import formatting
from meltpool_fast.io.tables.formatting import Block, Cell, make_block, make_cell, make_string_cell, mask_values
from meltpool_fast.scan.path import compute_lengths_mm

_FACTOR_DECIMALS = 10
_COLLINEAR_MM = 1e-7
# With more distinct powers or dwells in a layer, a modifier replaces the separate profiles.
_MAX_DISTINCT_VALUES = 16
_PROFILE_COLUMNS = ("speed_mm_s", "jump_speed_mm_s", "focus_mm", "spot_um", *scanlab.COLUMN_DEFAULTS)
_RUN_TIMES = ("run_in_s", "run_out_s")
_TIME_ESTIMATES = re.compile(rb"""\s(time|jump)prediction\s*=\s*("[^"]*"|'[^']*')""")


class _Factors(NamedTuple):
    """Each row's modifier factors, or NaN if its profile has no such modifier."""

    start_power: np.ndarray
    end_power: np.ndarray
    wait: np.ndarray


def format_segments(
    context: ExportContext, raw: RawLayer, is_round_trip: bool, mm_per_unit: float, content: ModelContent
) -> tuple[bytes, list[str]]:
    """Return the <segment> elements, whose partid is `raw.part + 1`, and the UUID of each profileid."""
    table, source_pause_s = content.profiles, raw.get_array("pause_s")
    raw = restore_barriers(context, _fit_timing(raw, table.source), source_pause_s)
    wait_us = (raw.get_array("pause_s") * 1e6).round(3)
    is_first = export.mark_record_starts(raw, *_PROFILE_COLUMNS) | (wait_us > 0) | (raw.barrier > 0)
    (first, last), segment = find_groups(is_first), np.cumsum(is_first) - 1
    heads, is_sub = raw.select(first), (raw.origin == RowOrigin.CONTINUATION) & ~is_first
    is_unchanged = (
        is_round_trip
        and np.array_equal(is_first, mark_changes(raw.get_array("record")))
        and np.allclose(source_pause_s, raw.pause_s, rtol=0, atol=1e-7)
    )
    # The source's waits before and after its segments stay valid if the segments and their timing are unchanged.
    keeps_waits = is_unchanged and not raw.has_end_pause and not _has_wait_modifier(table.source)
    power_type = _select_power_modifiers(raw, first, segment, is_sub)
    has_wait_modifier = (wait_us[first] > 0) & (not keeps_waits and len(np.unique(wait_us)) > _MAX_DISTINCT_VALUES)
    factors = _Factors(
        *_compute_factors(table.power_range, power_type[segment] > 0, *map(raw.get_array, ("power_w", "end_power_w"))),
        *_compute_factors(table.wait_range, is_first & has_wait_modifier[segment], wait_us),
    )
    waits_us = (np.nan, np.nan) if keeps_waits else (mask_values(~has_wait_modifier, wait_us[first]), 0.0)
    profile_id, profile_uuids = _assign_profiles(table, heads, power_type, has_wait_modifier, *waits_us)
    is_hatch = heads.get_array("geometry") == GeometryType.HATCHES
    is_closed = (raw.xy_mm[first, :2] == raw.xy_mm[last, 2:]).all(axis=1)
    is_loop = ~is_hatch & is_closed & (last - first > 1)
    # Row i has the sort key 2 i + 1, so that a loop's closing edge can precede its first row.
    start_tags = make_block(
        2 * first,
        make_string_cell('<segment type="', np.where(is_hatch, 0, 1 + is_loop), ["hatch", "polyline", "loop"], '"'),
        _make_attribute("profileid", profile_id),
        _make_attribute("partid", heads.part + 1),
        _make_attribute("laserindex", mask_values(_has_laser_override(heads, table.source), heads.laser)),
        _make_attribute("lasersync", _assign_sync_groups(heads, content)),
        _make_verbatim_cell(
            heads.record_attributes if is_unchanged else _remove_time_estimates(heads.record_attributes)
        ),
        make_cell(">\n"),
    )
    elements = _make_element_blocks(raw, is_first, is_sub, is_hatch[segment], is_loop[segment], factors, mm_per_unit)
    end_tags = make_block(2 * last + 1, make_cell("</segment>\n"))
    return formatting.format_blocks(start_tags, *elements, end_tags), profile_uuids


def _fit_timing(raw: RawLayer, source: Toolpath | None) -> RawLayer:
    """Return the layer with its jump parameters, and with the origin CONTINUATION for each row that a <sub> starts."""
    if has_any(raw.skywriting_mode):
        # The attributes are whole numbers. Rounding down leaves the rest to the waits.
        unit_s = scanlab.RUN_TIME_UNIT_S
        raw = raw.with_fields(**{name: (getattr(raw, name) / unit_s + 1e-3) // 1 * unit_s for name in _RUN_TIMES})
    is_first = export.mark_record_starts(raw, *_PROFILE_COLUMNS)
    raw = raw.with_fields(origin=_mark_subs(raw, is_first) * RowOrigin.CONTINUATION)
    jumps = fit_jump_parameters(raw, is_first)
    # A wait is standard, so SCANLAB's attributes for these delays are written only if the source has them.
    if not (source and source.has_jump_delays):
        jumps = jumps.convert_delays_to_pauses(raw)
    return raw.with_fields(**jumps._asdict())


def _mark_subs(raw: RawLayer, starts_segment: BoolArray) -> BoolArray:
    """Mark each row that continues a ramp: in the same direction, at the same power, and without a gap."""
    start_w, end_w = raw.get_array("power_w"), raw.get_array("end_power_w")
    if not (is_ramp := start_w != end_w).any():
        return np.zeros(len(raw), bool)
    step, length_mm = raw.xy_mm[:, 2:] - raw.xy_mm[:, :2], compute_lengths_mm(raw.xy_mm)
    previous = roll_rows(step, 1)
    cross = abs(previous[:, 0] * step[:, 1] - previous[:, 1] * step[:, 0])
    is_sub: BoolArray = (cross <= _COLLINEAR_MM * np.minimum(length_mm, roll_rows(length_mm, 1))) & ~starts_segment
    is_sub &= export.mark_connected_rows(raw) & ((previous * step).sum(axis=1) > 1e-8)
    is_sub &= (abs(start_w - roll_rows(end_w, 1)) < 1e-7) & (measure_export_gaps_s(raw) < TIME_TOLERANCE_S)
    element = np.cumsum(~is_sub) - 1
    is_sub &= (np.bincount(element, is_ramp) > 0)[element]
    return is_sub


def _has_wait_modifier(source: Toolpath | None) -> bool:
    profiles = source.profiles if source else []
    return any(modifier.attribute.endswith("waittime") for profile in profiles for modifier in profile.modifiers)


def _select_power_modifiers(raw: RawLayer, first: IndexArray, segment: IndexArray, is_sub: BoolArray) -> np.ndarray:
    """Return the simplest ModifierType that represents the powers of each segment."""
    power_w = raw.get_array("power_w")
    is_step = (power_w != power_w[first][segment]) | (len(np.unique(power_w[first])) > _MAX_DISTINCT_VALUES)
    row_type = np.maximum(is_step * ModifierType.CONSTANT, (power_w != raw.end_power_w) * ModifierType.LINEAR)
    row_type[is_sub] = ModifierType.NONLINEAR
    segment_type: np.ndarray = np.maximum.reduceat(row_type, first)
    return segment_type


def _compute_factors(bounds: ModifierRange, is_modified: BoolArray, *columns: np.ndarray) -> list[np.ndarray]:
    if not is_modified.any():
        return [np.full(len(is_modified), np.nan)] * len(columns)
    bounds.include_values(np.concatenate([values[is_modified] for values in columns]))
    return [mask_values(is_modified, bounds.compute_factors(values)) for values in columns]


def _assign_profiles(
    table: ProfileTable,
    heads: RawLayer,
    power_type: np.ndarray,
    wait_type: np.ndarray,
    wait_before_us: np.ndarray | float,
    wait_after_us: float,
) -> tuple[np.ndarray, list[str]]:
    """Return the profileid of each segment, whose first rows are `heads`, and the UUID of each profileid."""
    values = {name: getattr(heads, name) for name in scanlab.COLUMN_DEFAULTS} | {
        "laserpower": mask_values(power_type == ModifierType.NONE, heads.power_w),
        "laserspeed": heads.speed_mm_s,
        "jumpspeed": heads.jump_speed_mm_s,
        "laserfocus": heads.focus_mm,
        "spotradius": heads.spot_um / 2e3,
        "prewaittime": wait_before_us,
        "postwaittime": wait_after_us,
    }
    rows, row_index = find_unique_rows(heads.preset, heads.kind, power_type, wait_type, *map(values.get, VALUE_NAMES))
    uuids = [table.get_uuid(row) for row in rows.tolist()]
    ids = {uuid: index for index, uuid in enumerate(dict.fromkeys(uuids), 1)}
    return np.array([ids[uuid] for uuid in uuids])[row_index], list(ids)


def _assign_sync_groups(heads: RawLayer, content: ModelContent) -> np.ndarray | float:
    """Return the lasersync of each segment, or NaN if it has no barrier."""
    if not has_any(heads.barrier):
        return np.nan
    masks, index = np.unique(heads.get_array("barrier").astype(np.int64), return_inverse=True)
    groups, source = content.sync_groups, content.profiles.source
    for mask in masks[masks > 0].tolist():
        groups.setdefault(mask, 1 + max([0, *groups.values(), *(source.sync_groups if source else ())]))
    return np.array([groups.get(mask, np.nan) for mask in masks.tolist()])[index]


def _remove_time_estimates(attributes: np.ndarray | bytes) -> np.ndarray | bytes:
    if isinstance(attributes, bytes):
        return _TIME_ESTIMATES.sub(b"", attributes)
    return np.array([_TIME_ESTIMATES.sub(b"", text) for text in attributes.tolist()], object)


def _make_attribute(name: str, values: np.ndarray | float, decimals: int = 0) -> Cell:
    return make_cell(f' {name}="', values, decimals, '"')


def _make_verbatim_cell(text: np.ndarray | bytes) -> Cell:
    return make_cell(text) if isinstance(text, bytes) else make_string_cell("", np.arange(len(text)), text.tolist())


def _has_laser_override(heads: RawLayer, source: Toolpath | None) -> np.ndarray:
    """Return whether each segment's laser differs from its profile's."""
    if source is None:
        return np.full(len(heads), has_any(heads.laser))
    lasers = np.array([*(profile.values["laserindex"] for profile in source.profiles), np.nan])
    return np.asarray(np.nan_to_num(lasers[heads.get_array("preset")], nan=source.default_laser) != heads.laser)


def _make_element_blocks(
    raw: RawLayer,
    starts_segment: np.ndarray,
    is_sub: np.ndarray,
    is_hatch: np.ndarray,
    is_loop: np.ndarray,
    factors: _Factors,
    mm_per_unit: float,
) -> list[Block]:
    """Make <hatch> and <point> elements. A row that `is_sub` extends the previous row's element."""
    (start, end, wait), length_mm = factors, compute_lengths_mm(raw.xy_mm)
    (first, last), element, subs = find_groups(~is_sub), np.cumsum(~is_sub) - 1, np.flatnonzero(is_sub)
    distance_mm = sum_preceding(length_mm)
    distance_mm -= distance_mm[first][element]
    t = distance_mm[subs] / (distance_mm + length_mm)[last][element[subs]]
    (x0, y0), (x1, y1) = raw.xy_mm[first, :2].T / mm_per_unit, raw.xy_mm[last, 2:].T / mm_per_unit
    is_hatch, is_loop, has_subs = is_hatch[first], is_loop[first], last > first
    is_ramp, is_polyline_start = has_subs | (start[first] != end[last]), starts_segment[first] & ~is_hatch & ~is_loop
    # A loop's last edge ends at its first point, so it is written there, before the other edges.
    segment_start = np.flatnonzero(starts_segment)[np.cumsum(starts_segment) - 1]
    keys = np.where(is_loop & roll_rows(starts_segment, -1)[last], 2 * segment_start[first], 2 * first + 1)
    order, sub_order = np.argsort(keys, kind="stable"), np.argsort(keys[element[subs]], kind="stable")
    coordinates = dict(zip(("x1", "y1", "x2", "y2"), mask_values(is_hatch, (x0, y0, x1, y1)), strict=True))
    coordinates |= {"x": mask_values(~is_hatch, x1), "y": mask_values(~is_hatch, y1)}
    attributes = {"f": mask_values(~is_ramp, start[first]), "f1": mask_values(is_ramp, start[first])}
    attributes |= {"f2": mask_values(is_ramp, end[last]), "e": wait[first]}
    verbatim, with_subs = raw.vector_attributes, order[has_subs[order]]
    return [
        make_block(
            2 * first[is_polyline_start],
            make_cell('<point x="', x0[is_polyline_start], 0, '"'),
            _make_attribute("y", y0[is_polyline_start]),
            _make_attribute("e", wait[first][is_polyline_start], _FACTOR_DECIMALS),
            make_cell("/>\n"),
        ),
        make_block(
            keys[order],
            make_string_cell("<", is_hatch[order], ["point", "hatch"]),
            *(_make_attribute(name, values[order]) for name, values in coordinates.items()),
            *(_make_attribute(name, values[order], _FACTOR_DECIMALS) for name, values in attributes.items()),
            _make_verbatim_cell(verbatim if isinstance(verbatim, bytes) else verbatim[first[order]]),
            make_string_cell("", has_subs[order], ["/>\n", ">"]),
        ),
        make_block(
            keys[element[subs]][sub_order],
            make_cell('<sub t="', t[sub_order], 12),
            make_cell('" f="', start[subs][sub_order], _FACTOR_DECIMALS, '"/>'),
        ),
        make_block(keys[with_subs], make_string_cell("</", is_hatch[with_subs], ["point", "hatch"], ">\n")),
    ]
