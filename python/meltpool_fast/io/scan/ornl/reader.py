"""Reads one path file, or an event series of adamantine."""

import re
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast.exceptions import MissingSettingError
from meltpool_fast.io.byte_source import ByteSource, Span, decode_text
from meltpool_fast.io.scan.archives import find_sibling
from meltpool_fast.io.scan.numeric_rows import SpanIndex, find_numeric_body, find_ornl_header, insert_empty_layers
from meltpool_fast.io.scan.options import MM_PER_UNIT, ReadOptions
from meltpool_fast.io.scan.ornl.dialect import NOMINAL_POWER_PATTERN, SPOT_PATTERN, SPOT_UM_PER_WIDTH_M, Dialect
from meltpool_fast.io.scan.raw_layer import GeometryType, LayerRecord, RawLayer, ScanFile
from meltpool_fast.io.scan.rows import RowFile, Rows
from meltpool_fast.scan.path import MAX_S, compute_lengths_mm

# Values beyond these limits contradict the header.
_MAX_BED_MM, _MAX_FACTOR = 2000, 10
_EVENT_COLUMN_COUNTS = (5, 9)
_BEAM_SETTING = re.compile(r"(power|width_[xy])\s+((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:e[-+]?\d\d?)?)(?:\s.*)?")
_POWER_REMEDY = "`power_column` as watts or factor"


class _Moves(NamedTuple):
    """The motion of each row. For a dwell, `start_mm` equals `end_mm`."""

    start_mm: Float64Array
    end_mm: Float64Array
    power: Float64Array
    speed_mm_s: Float64Array
    duration_s: Float64Array

    @property
    def is_mark(self) -> np.ndarray:
        return (self.power > 0) & ((self.duration_s > 0) | (self.speed_mm_s > 0))


class _LayerIndex:
    """Finds, chunk by chunk, the layers of a file and their times."""

    def __init__(self, file: RowFile, dialect: Dialect) -> None:
        self.spans, self._file, self._dialect = SpanIndex(file.source, file.body), file, dialect
        self.row_count, self.extent_mm, self.max_power = 0, 0.0, 0.0
        self.first_row: Float64Array | None = None
        self._previous_row: Float64Array | None = None
        self._mark_end_s = self._idle_s = 0.0
        # For each layer: the row above its first mark, the end of the previous mark, and the time since then.
        self._initial_states: list[tuple[Float64Array | None, float, float]] = []
        self._empty_layers: list[tuple[int, float]] = []

    def add_rows(self, rows: Rows) -> None:
        moves = _decode_moves(self._file, rows, self._dialect, self._previous_row)
        marks = np.flatnonzero(moves.is_mark)
        # A layer's clock starts when the previous layer ends, so it includes the idle time since the last mark.
        clock_s = self._idle_s + np.concatenate(([0.0], np.cumsum(moves.duration_s)))
        mark_end_s, heights_mm = np.concatenate(([0.0], clock_s[marks + 1])), moves.end_mm[:, 2].round(4)
        for first in self.spans.add_rows(heights_mm[marks], rows.offsets[marks], rows.line_numbers[marks]):
            row_above = rows.values[marks[first] - 1].copy() if marks[first] else self._previous_row
            idle_s = float(clock_s[marks[first]] - mark_end_s[first])
            self._initial_states.append((row_above, self._mark_end_s + float(mark_end_s[first]), idle_s))
        # The writer marks an empty layer by a dwell of -0 s.
        is_empty = np.signbit(moves.duration_s) & (moves.power == 0)
        self._empty_layers += zip(rows.offsets[is_empty].tolist(), heights_mm[is_empty].tolist(), strict=True)
        self.first_row = rows.values[0].copy() if self.first_row is None else self.first_row
        self._previous_row, self._idle_s = rows.values[-1].copy(), float(clock_s[-1] - mark_end_s[-1])
        self._mark_end_s += float(mark_end_s[-1])
        self.row_count += len(rows.values)
        self.extent_mm = max(self.extent_mm, np.abs(moves.end_mm).max())
        self.max_power = max(self.max_power, moves.power.max())

    def make_records(self, spot_um: float, has_start_time: bool) -> list[LayerRecord]:
        """With `has_start_time`, the time before the first layer excludes the recoat."""
        records, spans = [], self.spans.list_spans()
        ends_s = [*(state[1] for state in self._initial_states[1:]), self._mark_end_s]
        for z_mm, span, state, end_s in zip(self.spans.keys, spans, self._initial_states, ends_s, strict=False):
            row_above, origin_s, idle_s = state
            load = partial(_load_layer, self._file, span, self._dialect, spot_um, row_above, idle_s)
            records.append(LayerRecord(0, z_mm, load, time_span_s=(origin_s + idle_s, end_s), idle_before_s=idle_s))
        if records:
            records[-1] = records[-1]._replace(idle_after_s=self._idle_s)
            if has_start_time:
                records[0] = records[0]._replace(idle_before_s=None, time_span_s=None)
        return insert_empty_layers(self._file.source.label, records, spans, self._empty_layers)


def read_ornl(source: ByteSource, options: ReadOptions, is_beam: bool = False) -> ScanFile:
    """With `is_beam`, the file shares its clock with the files of other beams."""
    file, preamble = find_numeric_body(source)
    if file is None:
        raise source.make_error("has no rows of 'mode x y z power parameter'")
    is_events = file.column_count in _EVENT_COLUMN_COUNTS and not find_ornl_header(preamble)
    body = _trim_body(file)
    has_end_marker, file = body != file.body, replace(file, body=body)
    file = file if is_events else replace(file, column_count=6)
    dialect = _detect_dialect(source, preamble, options, is_events)
    index, assumptions = _LayerIndex(file, dialect), []
    for rows in file.iterate_chunks():
        index.add_rows(rows)
    nominal_w, spot_um = _read_beam_settings(source, dialect)
    _check_dialect(source.label, dialect, options, index.extent_mm, index.max_power if nominal_w is None else None)
    mode, *_, first_parameter = (1, 0) if is_events or index.first_row is None else index.first_row
    if mode == 0:
        assumptions.append("The first row is a move, which is assumed to start at the origin.")
    if dialect.is_unit_assumed:
        assumptions.append("The header gives no units, so lengths are assumed to be in meters (set with `units`).")
    if dialect.has_row_count:
        assumptions += _check_row_count(source, preamble, index.row_count, has_end_marker)
    # Myna's first dwell is the time at which the part starts within its layer.
    has_start_time = "tparam" in dialect.header.lower() and mode == 1 and first_parameter > 0 and not is_beam
    records = index.make_records(spot_um, bool(has_start_time))
    scan_file = ScanFile(source.label, records, assumptions=tuple(assumptions), has_heights=any(index.spans.keys))
    return replace(scan_file, is_power_factor=dialect.is_power_factor, nominal_power_w=nominal_w, header=dialect)


def _trim_body(file: RowFile) -> Span:
    """adamantine stops at the line SCAN_PATH_END."""
    start = max(file.body.start, file.source.size - (1 << 16))
    end = re.search(rb"(?<=[\r\n])[ \t]*SCAN_PATH_END", file.source.read(start), re.IGNORECASE)
    return file.body._replace(stop=start + end.start()) if end else file.body


def _detect_dialect(source: ByteSource, preamble: list[str], options: ReadOptions, is_events: bool) -> Dialect:
    lowercase = (header := find_ornl_header(preamble)).lower()
    unit = options.units or next(iter(re.findall(r"\bx\s*[(\[_]\s*(mm|m|um|cm|in)\b", lowercase)), None)
    has_row_count = any("number of path segments" in line.lower() for line in preamble)
    # Without a unit, only the headers of adamantine, AdditiveFOAM and Finch imply that lengths are in meters.
    if not (unit or is_events or has_row_count or re.search(r"(power|pmod)\W+param", lowercase)):
        cause = "no header in the order 'mode x y z power parameter' specifies whether lengths are in mm or m"
        raise MissingSettingError(f"{source.label}: {cause}", "`units`")
    is_factor = options.power_column == "factor" if options.power_column else is_events or "pmod" in lowercase
    if not (options.power_column or is_factor or "power" in lowercase):
        cause = "no header specifies whether its powers are watts or factors"
        raise MissingSettingError(f"{source.label}: {cause}", _POWER_REMEDY)
    return Dialect(header, MM_PER_UNIT[unit or "m"], is_factor, is_unit_assumed=not unit, has_row_count=has_row_count)


def _check_dialect(
    label: str, dialect: Dialect, options: ReadOptions, extent_mm: float, max_power: float | None
) -> None:
    """The simulation tools ignore the header, so a file can work for its owner although its header is wrong.

    `max_power` is None if a nominal power shows that the powers are factors, whatever their size.
    """
    if not options.units and dialect.mm_per_unit == MM_PER_UNIT["m"] and extent_mm > _MAX_BED_MM:
        raise MissingSettingError(f"{label}: in meters, the path reaches {extent_mm / 1e3:g} m", "`units`")
    if options.power_column or max_power is None:
        return
    if dialect.is_power_factor and max_power > _MAX_FACTOR:
        raise MissingSettingError(f"{label}: its powers should be factors, but reach {max_power:g}", _POWER_REMEDY)
    if not dialect.is_power_factor and 0 < max_power <= 1:
        raise MissingSettingError(f"{label}: its powers should be watts, but reach only {max_power:g}", _POWER_REMEDY)


def _check_row_count(source: ByteSource, preamble: list[str], count: int, has_end_marker: bool) -> list[str]:
    """Raise if the file ends before the row count in its header, and return an assumption if it has more rows."""
    declared = next((int(match[1]) for line in preamble if (match := re.fullmatch(r"\W*(\d{1,18})\W*", line))), count)
    if declared > count and not has_end_marker:
        cause = f"declares {declared} rows, but the file ends after {count}: it is truncated, or the count is outdated"
        raise source.make_error(cause, "header")
    text = f"The header declares {declared} rows and the file has {count}; all are read, though adamantine stops early."
    return [text] if declared < count else []


def _read_beam_settings(source: ByteSource, dialect: Dialect) -> tuple[float | None, float]:
    """Return the nominal power, if any, and the spot size or 0. 3DThesis stores those of Path.txt in Beam.txt."""
    beam = _find_beam_file(source) if dialect.is_power_factor else None
    lines = decode_text(beam.read_head()).lower().splitlines() if beam else []
    values = {match[1]: float(match[2]) for line in lines if (match := _BEAM_SETTING.fullmatch(line.strip()))}
    power, spot = NOMINAL_POWER_PATTERN.search(dialect.header), SPOT_PATTERN.search(dialect.header)
    width_m = (values.get("width_x", 0.0) * values.get("width_y", 0.0)) ** 0.5
    spot_um = float(spot[1]) if spot else round(width_m * SPOT_UM_PER_WIDTH_M, 4)
    return float(power[0]) if power and dialect.is_power_factor else values.get("power"), spot_um


def _find_beam_file(source: ByteSource) -> ByteSource | None:
    """Try the usual letter cases, because a listing for each of a directory's files would take quadratic time."""
    if not (match := re.fullmatch(r"(?i)(.*)path(.*)", source.name)):
        return None
    prefix, suffix = match.groups()
    spellings = product(("Beam", "beam", "BEAM"), dict.fromkeys((suffix, suffix.lower(), suffix.upper())))
    return next(filter(None, (find_sibling(source, prefix + word + ending) for word, ending in spellings)), None)


def _decode_moves(file: RowFile, rows: Rows, dialect: Dialect, previous_row: Float64Array | None) -> _Moves:
    """`previous_row` is the row above `rows`, or None at the start of the file."""
    file.require_within(rows, MAX_S)
    values, is_events = rows.values, file.column_count in _EVENT_COLUMN_COUNTS
    initial = previous_row if previous_row is not None else values[0] if is_events else np.zeros(6)
    end_mm = values[:, 1:4] * dialect.mm_per_unit
    start_mm = np.vstack([initial[1:4] * dialect.mm_per_unit, end_mm[:-1]])
    distance_mm = np.sqrt(sum(np.square((end_mm - start_mm).T), np.zeros(len(values))))
    file.require_rows(rows, values[:, -1 if is_events else 4] >= 0, "the power is negative")
    if is_events:
        duration_s = np.diff(values[:, 0], prepend=initial[0])
        file.require_rows(rows, duration_s >= 0, "the time decreases")
        # An event's factor applies to the move that starts at it.
        power = np.append(initial[-1], values[:-1, -1]) * (duration_s > 0)
        return _Moves(start_mm, end_mm, power, distance_mm / np.maximum(duration_s, 1e-12), duration_s)
    mode, power, parameter = values[:, 0], values[:, 4], values[:, 5]
    is_dwell = mode == 1
    file.require_rows(rows, is_dwell | (mode == 0), "the mode must be 0 (a move) or 1 (a dwell)")
    file.require_rows(rows, parameter >= 0, "the speed or dwell time is negative")
    file.require_rows(rows, is_dwell | (parameter >= 1e-9) | (distance_mm == 0), "the speed is zero")
    speed_mm_s = parameter * 1e3 * ~is_dwell  # The file has m/s, whatever its length unit.
    duration_s = np.where(is_dwell, parameter, distance_mm / np.maximum(speed_mm_s, 1e-6))
    return _Moves(np.where(is_dwell[:, None], end_mm, start_mm), end_mm, power, speed_mm_s, duration_s)


def _load_layer(
    file: RowFile, span: Span, dialect: Dialect, spot_um: float, row_above: Float64Array | None, idle_s: float
) -> RawLayer:
    moves = _decode_moves(file, file.read(span), dialect, row_above)
    is_mark, start_s = moves.is_mark, idle_s + np.concatenate(([0.0], np.cumsum(moves.duration_s[:-1])))
    xy_mm = np.hstack([moves.start_mm[is_mark, :2], moves.end_mm[is_mark, :2]])
    length_mm, duration_s, z_mm = compute_lengths_mm(xy_mm), moves.duration_s[is_mark], moves.end_mm[is_mark, 2]
    is_inclined, power_w = moves.start_mm[is_mark, 2] != z_mm, moves.power[is_mark]
    speed_mm_s = np.where(is_inclined, length_mm / np.maximum(duration_s, 1e-12), moves.speed_mm_s[is_mark])
    exposure_s, start_s = np.where(length_mm > 0, 0.0, duration_s), start_s[is_mark]
    geometry = np.where(exposure_s > 0, GeometryType.SPOTS, GeometryType.HATCHES)
    times = {"speed_mm_s": speed_mm_s, "exposure_s": exposure_s, "start_s": start_s}
    return RawLayer(xy_mm, z_mm=z_mm, power_w=power_w, spot_um=spot_um, geometry=geometry, **times)


def read_3dthesis(source: ByteSource, options: ReadOptions) -> ScanFile:
    """3DThesis reads millimeters and power factors, whatever the header says."""
    return read_ornl(source, apply_3dthesis_units(options))


def apply_3dthesis_units(options: ReadOptions) -> ReadOptions:
    return replace(options, units=options.units or "mm", power_column=options.power_column or "factor")
