"""Reads Common Layer Interface files. cpp/io/cli.cpp scans them."""

import mmap
import re
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from math import isfinite, isnan
from typing import NamedTuple

import numpy as np

from meltpool_fast import _core
from meltpool_fast.exceptions import MissingSettingError
from meltpool_fast.io.byte_source import ByteSource, PageEvictor, decode_text, transcode_utf16
from meltpool_fast.io.scan import raw_layer
from meltpool_fast.io.scan.cli import user_data
from meltpool_fast.io.scan.cli.lists import LIST_NAMES, VectorLists
from meltpool_fast.io.scan.columns import expand_fields, fill_nan, has_any
from meltpool_fast.io.scan.options import MM_PER_UNIT, ReadOptions
from meltpool_fast.io.scan.raw_layer import GeometryType, LayerRecord, RawLayer, ScanFile
from meltpool_fast.scan.path import Kind

_CLOSED_MASK = 1 << GeometryType.CLOCKWISE | 1 << GeometryType.COUNTERCLOCKWISE
# The writer generates these header commands, and copies all others, such as $$DATE and $$USERDATA.
_GENERATED_COMMANDS = frozenset({"ASCII", "BINARY", "ALIGN", "UNITS", "VERSION", "LABEL", "DIMENSION", "LAYERS"})
_TIMING_PARAMETERS = ["jump_speed_mm_s", "jump_delay_s", "mark_delay_s", "polygon_delay_s"]
_TIMING_PARAMETERS += ["laser_on_delay_s", "laser_off_delay_s"]


class _Encoding(NamedTuple):
    """The fields of CliEncoding in cpp/io/cli.hpp, and the first index of $$POWERS, $$SPEEDS and $$WAIT."""

    is_binary: bool
    is_aligned: bool
    mm_per_unit: float
    has_signed_shorts: bool = True
    index_base: int = 0


def read_cli(source: ByteSource, options: ReadOptions, settings: Mapping[str, float] = frozendict()) -> ScanFile:
    """`settings` are the values of CliParameters in cpp/io/cli.hpp until a command changes them."""
    source = transcode_utf16(source)
    with source.open_memory_map() as view:
        with source.locate_errors():
            header = _core.io.read_cli_header(view)
        commands = {entry.name.upper(): decode_text(entry.arguments) for entry in header.entries}
        entries = [entry for entry in header.entries if entry.name.upper() not in _GENERATED_COMMANDS]
        other_commands = [view[entry.start : entry.stop].rstrip() + b"\n" for entry in entries]
        for name, value in settings.items():
            if not abs(header.state.parameters[name][0]) > 0:
                header.state.parameters[name] = value
        is_binary = "BINARY" in commands
        encoding = _Encoding(is_binary, is_binary and "ALIGN" in commands, _resolve_unit_mm(source, commands, options))
        with source.locate_errors(is_binary=is_binary):
            sections = _index_layers(source, view, header.end, encoding, header.state)
    # Binary geometry has no end marker, so only the count reveals a file that is truncated between two records.
    if (declared := _parse_numbers(commands.get("LAYERS", ""))) and declared[0] > len(sections) - is_binary:
        cause = f"$$LAYERS is {declared[0]:.0f}, but the file ends after {len(sections) - 1}: it is truncated"
        raise source.make_error(cause, "header")
    bounds = np.reshape(list({(*info.signed_bounds, *info.unsigned_bounds) for info in sections}), (-1, 2, 4))
    bounds_mm = np.hstack([bounds[:, :, :2].min(axis=0), bounds[:, :, 2:].max(axis=0)]) * encoding.mm_per_unit
    dimension = _parse_numbers(commands.get("DIMENSION", ""))
    encoding = encoding._replace(has_signed_shorts=_has_signed_shorts(source.label, dimension, bounds_mm, options))
    index_base, list_assumptions = _resolve_index_base(source, sections, encoding, options)
    encoding = encoding._replace(index_base=index_base)
    fields = user_data.parse_layer_fields(source, b"".join(other_commands), len(sections) - 1)
    records, geometry_mask, state = [], 0, sections[-1].state
    for number, (previous, layer) in enumerate(pairwise(sections)):
        z_mm = layer.z * encoding.mm_per_unit
        load = partial(_load_layer, source, previous.end, layer.end, encoding, previous.state, z_mm)
        own = fields.get(number, {})
        records.append(
            LayerRecord(
                number, z_mm, load if layer.geometry_type_mask else None, own.get("layer_um", 0.0), own.get("wait_s")
            )
        )
        geometry_mask |= layer.geometry_type_mask
    labels = [decode_text(entry.arguments) for entry in header.entries if entry.name.upper() == "LABEL"]
    matches = [re.fullmatch(r'(\d{1,9})\s*[,;]\s*"?(.*?)"?', label, re.DOTALL) for label in labels]
    part_names = {int(match[1]): match[2] for match in matches if match}
    assumptions = (*list_assumptions, *_list_assumptions(state))
    has_power = not isnan(state.parameters["power_w"][0]) or any(layer.list_mask for layer in sections)
    is_scan_path = geometry_mask & 1 << GeometryType.HATCHES or has_power
    has_only_outlines = bool(geometry_mask & _CLOSED_MASK) and not is_scan_path
    records = raw_layer.merge_equal_heights(records)
    copied_commands = b"".join(text for text in other_commands if not user_data.COMMAND_PATTERN.match(text))
    return ScanFile(source.label, records, part_names, assumptions, has_only_outlines, header=copied_commands)


def _index_layers(
    source: ByteSource, view: mmap.mmap, start: int, encoding: _Encoding, state: _core.io.CliState
) -> list[_core.io.CliLayerInfo]:
    """Inspect the data between the header, which ends at `start`, and the first layer, and then each layer."""
    if encoding.is_aligned:
        start = -(-start // 4) * 4
    elif encoding.is_binary:
        # The geometry should follow immediately, but no command starts with a line ending, so one can be skipped.
        following = view[start : start + 2]
        start += len(following) - len(following.lstrip(b"\r\n"))
    sections, evictor = [_core.io.inspect_cli_layer(view, start, encoding, state, is_preamble=True)], PageEvictor(view)
    while not (previous := sections[-1]).is_last:
        raw_layer.check_record_count(source.label, len(sections))
        sections.append(layer := _core.io.inspect_cli_layer(view, previous.end, encoding, previous.state))
        if layer.state.passthrough_commands == previous.state.passthrough_commands:
            layer.state.passthrough_commands = previous.state.passthrough_commands  # Layers share one copy.
        evictor.advance_to(layer.end)
    return sections


def _parse_numbers(text: str) -> list[float]:
    """Return a header command's numbers, skipping empty values, or none if it holds anything else."""
    try:
        values = [float(cell) for cell in re.split(r"[,;\s]+", text) if cell]
    except ValueError:
        return []
    return values if all(map(isfinite, values)) else []


def _resolve_unit_mm(source: ByteSource, commands: dict[str, str], options: ReadOptions) -> float:
    if options.mm_per_unit:
        return options.mm_per_unit
    if "UNITS" not in commands:
        raise MissingSettingError(f"{source.label}: the header has no $$UNITS", "`units`")
    if (text := commands["UNITS"].lower().replace("inch", "in")) in MM_PER_UNIT:
        return MM_PER_UNIT[text]
    if len(values := _parse_numbers(re.sub(r",(?=\d)", ".", text))) != 1 or not 1e-9 <= values[0] <= 1e4:
        raise source.make_error(f"$$UNITS is {commands['UNITS'][:30]!r}, but must be one positive number", "header")
    return values[0]


def _has_signed_shorts(label: str, dimension: list[float], bounds_mm: np.ndarray, options: ReadOptions) -> bool:
    """Writers differ, so choose the interpretation that fits $$DIMENSION. `bounds_mm` has rows (signed, unsigned)."""
    if options.short_coordinates:
        return options.short_coordinates == "signed"
    if (bounds_mm[0] == bounds_mm[1]).all():
        return True
    if len(dimension) >= 6:
        lower, upper = np.array(dimension[0:2]), np.array(dimension[3:5])
        outside_mm = np.hstack([lower - bounds_mm[:, :2], bounds_mm[:, 2:] - upper]).max(axis=1).clip(0)
        if outside_mm.min() <= 1 + 0.05 * abs(upper - lower).max() and outside_mm[0] != outside_mm[1]:
            return bool(outside_mm[0] < outside_mm[1])
    cause = f"{label}: its 16-bit coordinates may be signed or unsigned, and no $$DIMENSION determines which"
    raise MissingSettingError(cause, "`short_coordinates`")


def _resolve_index_base(
    source: ByteSource, sections: list[_core.io.CliLayerInfo], encoding: _Encoding, options: ReadOptions
) -> tuple[int, list[str]]:
    """Writers differ, so use the first layer that fits only one index base. Also return the assumptions."""
    names = [name for bit, name in enumerate(LIST_NAMES) if any(layer.list_mask >> bit & 1 for layer in sections)]
    assumptions = ["$$WAIT is assumed to give the microseconds after a vector."] * ("$$WAIT" in names)
    if options.index_base is not None or not names:
        return int(options.index_base or 0), assumptions
    for previous, info in pairwise(sections):
        if info.list_mask and info.geometry_type_mask:
            layer = _decode_layer(source, previous.end, info.end, encoding, previous.state)
            lists = VectorLists.from_layer(layer) if len(layer.list_entries) else None
            if lists and (index_base := lists.infer_index_base(layer.parameters[0])) is not None:
                return index_base, assumptions
    text = f"The indices of {' and '.join(names)} could count from 0 or 1, and are assumed to count from 0"
    return 0, [f"{text} (set with `index_base`).", *assumptions]


def _list_assumptions(state: _core.io.CliState) -> tuple[str, ...]:
    names = re.findall(rb"(?im)^\$\$(?:PARAM/ *)?(\w+)", state.passthrough_commands)
    skipped = raw_layer.describe_skipped_fields(name.decode() for name in names)
    if all(isnan(state.parameters[name][0]) for name in _TIMING_PARAMETERS):
        return skipped
    return "$$PARAM delays are assumed to be in microseconds, and its jump speed in mm/s.", *skipped


def _decode_layer(
    source: ByteSource, start: int, stop: int, encoding: _Encoding, state: _core.io.CliState
) -> _core.io.CliLayer:
    with source.locate_errors(start, encoding.is_binary):
        return _core.io.decode_cli_layer(source.read(start, stop), encoding, state)


def _load_layer(
    source: ByteSource, start: int, stop: int, encoding: _Encoding, state: _core.io.CliState, z_mm: float
) -> RawLayer:
    layer = _decode_layer(source, start, stop, encoding, state)
    values = expand_fields(layer.records, layer.record_index)
    values |= expand_fields(layer.parameters, layer.record_index, layer.parameters_index)
    laser = values["laser"]  # The file numbers lasers from 1.
    values["laser"] = fill_nan(laser - (laser >= 1), 0) if has_any(laser > 1) else 0
    if has_any(values["kind"] > max(Kind)):
        raise source.make_line_error(f"$$PARAM meltpool_kind must be from 0 to {max(Kind):d} in this layer", start)
    values["kind"] = fill_nan(values["kind"], (values["geometry"] != GeometryType.HATCHES) * int(Kind.CONTOUR))
    if len(layer.list_entries):
        lists = VectorLists.from_layer(layer)
        if error := lists.find_error(encoding.index_base):
            raise source.make_line_error(error[0], start + error[1])
        values |= lists.compute_columns(encoding.index_base, values)
    return RawLayer(layer.xy_mm, z_mm=z_mm, record=layer.record_index, styles=tuple(layer.styles), **values)
