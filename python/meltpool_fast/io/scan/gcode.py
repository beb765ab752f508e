"""Reads G-code for one laser. cpp/io/gcode.cpp interprets it."""

import mmap
import re
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import inf, isnan
from typing import NamedTuple

import numpy as np

from meltpool_fast import _core
from meltpool_fast.io.byte_source import ByteSource, PageEvictor, decode_text, transcode_utf16
from meltpool_fast.io.scan.columns import expand_fields, has_any
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.raw_layer import (
    GeometryType,
    LayerRecord,
    RawLayer,
    ScanFile,
    check_record_count,
    describe_skipped_fields,
    round_height,
)
from meltpool_fast.scan.layer_timing import MIN_INFERRED_WAIT_S

_CHORD_ERROR_MM = 1e-3
# Controllers differ in the unit of G4 P. Whole numbers that reach this one are taken for milliseconds.
_MIN_DWELL_MS = 100
# Whether these outputs drive the laser, and with which polarity, is a machine's configuration. The first ones are
# synchronized with motion, and gate a laser even after M3.
_SYNCHRONIZED_OUTPUT, _GENERAL_OUTPUT = re.compile(r"M0*(10|11|62|63|67|68)"), re.compile(r"M0*(42|64|65)")


class _Dialect(NamedTuple):
    """The fields of GcodeDialect in cpp/io/gcode.hpp, and the value of S that is 1 W or a factor of 1."""

    has_laser_switch: bool
    has_power: bool
    marks_by_extrusion: bool
    has_fan_laser: bool
    dwell_unit_s: float
    power_unit: float
    is_power_factor: bool


class _LayerEntry(NamedTuple):
    start: int
    stop: int
    state: bytes  # The interpreter's, at the offset `start`.
    z_mm: float
    wait_s: float | None
    starts_at_origin: bool


def read_gcode(source: ByteSource, options: ReadOptions) -> ScanFile:
    source = transcode_utf16(source)
    with source.open_memory_map() as view, source.locate_errors():
        survey = _core.io.survey_gcode(view, has_fan_laser=False)
        if has_fan_laser := not _has_mark_control(survey) and "M106" in _list_skipped_words(survey):
            survey = _core.io.survey_gcode(view, has_fan_laser=True)
        _reject_output_commands(source, survey)
        dialect = _infer_dialect(survey, options, has_fan_laser)
        layers = _index_layers(source, view, survey.end, dialect)
    assumptions, z_sign = _list_assumptions(survey, dialect, options), 1
    if layers and layers[0].starts_at_origin:
        assumptions.append("No move precedes the first mark, which is assumed to start at the origin.")
    if len(layers) > 1 and all(below.z_mm > above.z_mm for below, above in pairwise(layers)):
        assumptions.append("Z decreases from layer to layer, so it is assumed to be the position of the platform.")
        z_sign = -1
    heights = sorted({round_height(z_sign * layer.z_mm) for layer in layers})
    numbers, records = {z_mm: number for number, z_mm in enumerate(heights)}, []
    for layer in layers:
        z_mm = z_sign * layer.z_mm + 0.0
        load = partial(_load_layer, source, layer, dialect, z_mm)
        records.append(LayerRecord(numbers[round_height(z_mm)], z_mm, load, idle_before_s=layer.wait_s))
    file = ScanFile(source.label, records, assumptions=tuple(assumptions), has_heights=any(heights))
    return replace(file, is_power_factor=dialect.is_power_factor)


def _index_layers(source: ByteSource, view: mmap.mmap, stop: int, dialect: _Dialect) -> list[_LayerEntry]:
    layers, start, state, evictor = list[_LayerEntry](), 0, b"", PageEvictor(view)
    with memoryview(view)[:stop] as program:
        while start < stop:
            layer = _core.io.interpret_gcode_layer(program, start, state, dialect, chord_error_mm=inf)
            if len(layer.marks):
                check_record_count(source.label, len(layers) + 1)
                # Moves alone do not account for the recoat, but a dwell between two layers does.
                has_wait = layer.dwell_before_s >= MIN_INFERRED_WAIT_S
                wait_s = layer.dwell_before_s + layer.travel_before_s if has_wait else None
                layers.append(_LayerEntry(start, layer.end, state, layer.z_mm, wait_s, layer.starts_at_origin))
            start, state = layer.end, layer.state
            evictor.advance_to(start)
    return layers


def _has_mark_control(survey: _core.io.GcodeSurvey) -> bool:
    return survey.has_laser_switch or survey.has_extrusion or not isnan(survey.max_power)


def _list_skipped_words(survey: _core.io.GcodeSurvey) -> list[str]:
    return [decode_text(word).upper() for word in survey.skipped_words]


def _reject_output_commands(source: ByteSource, survey: _core.io.GcodeSurvey) -> None:
    """Skipping a command that switches the laser would turn jumps into marks."""
    for word in [] if survey.has_extrusion else _list_skipped_words(survey):
        if _SYNCHRONIZED_OUTPUT.fullmatch(word) or (_GENERAL_OUTPUT.fullmatch(word) and not _has_mark_control(survey)):
            raise source.make_error(f"{word} sets an output that may be the laser's: use M3, M5 and S, or delete it")


def _infer_dialect(survey: _core.io.GcodeSurvey, options: ReadOptions, has_fan_laser: bool) -> _Dialect:
    has_power, is_scaled = not isnan(survey.max_power), has_fan_laser or 0 < survey.max_power <= 1
    is_factor = has_power and (options.power_column == "factor" if options.power_column else is_scaled)
    are_dwells_ms = survey.max_dwell >= _MIN_DWELL_MS and not survey.has_fractional_dwell
    return _Dialect(
        survey.has_laser_switch,
        has_power,
        marks_by_extrusion=survey.has_extrusion and not (survey.has_laser_switch or has_power),
        has_fan_laser=has_fan_laser,
        dwell_unit_s=1e-3 if (options.dwell_unit == "ms" if options.dwell_unit else are_dwells_ms) else 1.0,
        power_unit=max(survey.max_power, 1.0) if is_factor else 1.0,
        is_power_factor=is_factor,
    )


def _list_assumptions(survey: _core.io.GcodeSurvey, dialect: _Dialect, options: ReadOptions) -> list[str]:
    assumptions = []
    if not (dialect.has_laser_switch or dialect.has_power):
        marks = "that advances E" if dialect.marks_by_extrusion else "along X and Y"
        assumptions.append(f"The file has no M3, M4 or S, so every feed move {marks} is assumed to mark.")
    if dialect.has_fan_laser:
        assumptions.append("The file has no M3 or M4, so M106 and M107 are assumed to switch the laser.")
    if dialect.is_power_factor:
        assumptions.append(f"S{dialect.power_unit:g} is assumed to be the nominal power.")
    elif dialect.has_power and not options.power_column:
        assumptions.append(
            "S is assumed to be in watts, and not on a scale such as 0 to 255 (set with `power_column`)."
        )
    if survey.has_feed:
        assumptions.append("F is assumed to be per minute, or per second after G76, and acceleration is neglected.")
    if survey.max_dwell and not options.dwell_unit:
        unit = "seconds" if dialect.dwell_unit_s == 1 else "milliseconds"
        assumptions.append(f"G4 P is assumed to be in {unit} (set with `dwell_unit`).")
    return [*assumptions, *describe_skipped_fields(_list_skipped_words(survey))]


def _load_layer(source: ByteSource, entry: _LayerEntry, dialect: _Dialect, z_mm: float) -> RawLayer:
    with source.locate_errors(entry.start):
        data = source.read(entry.start, entry.stop)
        layer = _core.io.interpret_gcode_layer(data, 0, entry.state, dialect, _CHORD_ERROR_MM)
    columns = expand_fields(layer.marks, np.arange(len(layer.marks)))
    columns["power_w"] = columns["power_w"] / dialect.power_unit
    is_spot = columns["exposure_s"] > 0
    geometry = np.where(is_spot, GeometryType.SPOTS, GeometryType.OPEN) if has_any(is_spot) else GeometryType.OPEN
    return RawLayer(layer.xy_mm, z_mm=z_mm, geometry=geometry, **columns)
