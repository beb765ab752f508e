"""Reads America Makes (OASIS) XML layers, as separate files or zipped as .scn."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from math import isnan, nan
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast._utils.indexing import sum_preceding
from meltpool_fast.io.byte_source import ByteSource, make_natural_sort_key
from meltpool_fast.io.scan import raw_layer, scanner
from meltpool_fast.io.scan.columns import expand_columns, fill_nan, find_groups, mark_changes, roll_rows
from meltpool_fast.io.scan.oasis.document import DELAYS, MAX_BEAMS, LayerDocument
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.raw_layer import GeometryType, LayerRecord, RawLayer, RowOrigin, ScanFile
from meltpool_fast.io.scan.timing import DEFAULT_JUMPS, measure_jumps_mm, remove_overlaps
from meltpool_fast.scan.path import MAX_LASER, MAX_MM, MAX_S, SPEED_RANGE_MM_S, Kind, compute_lengths_mm
from meltpool_fast.scan.timing import JOIN_MM, JumpTiming
lazy from meltpool_fast.io.scan.archives import list_members

# Elements that cannot change the heat, and the details of a wobble, which is named if it is on.
_IRRELEVANT_ELEMENTS = frozenset({"numsegments", "lasermode", "freq", "shape", "transamp", "longamp"})


class OasisHeader(NamedTuple):
    sources: Sequence[ByteSource]  # By layer number.
    traveler_ids: dict[int, str]  # By laser.
    first_traveler_id: int  # The ID of laser 0, if `traveler_ids` has none.


def read_oasis(source: ByteSource, options: ReadOptions) -> ScanFile:
    if not source.name.lower().endswith(".scn") and source.read_head(2) != b"PK":
        return read_oasis_layers(source.label, [source], options)
    if not (layers := [member for name, member in list_members(source).items() if name.lower().endswith(".xml")]):
        raise source.make_error("holds no XML layers")
    return read_oasis_layers(source.label, sorted(layers, key=lambda layer: make_natural_sort_key(layer.name)), options)


def read_oasis_layers(label: str, sources: Sequence[ByteSource], options: ReadOptions) -> ScanFile:
    tags, traveler_ids, layers, z_mm = dict[str, None](), set[str](), [], 0.0
    for number, source in enumerate(sources):
        document = LayerDocument(source)
        layer_um = document.get_annotation("layer_um", document.get_header_value("LayerThickness", 0.0, 0) * 1e3, 0)
        z_mm = document.get_header_value("AbsoluteHeight", round(z_mm + layer_um * 1e-3, 9), -MAX_MM)
        z_mm, wait_s = document.get_annotation("z_mm", z_mm, -MAX_MM), document.get_annotation("wait_s", nan, 0)
        record = LayerRecord(number, z_mm, None, round(layer_um, 6), None if isnan(wait_s) else wait_s)
        layers.append((record, source, document.beam_counts[document.segment_style].any()))
        tags |= dict.fromkeys(map(document.get_string, dict.fromkeys(document.paths.get_codes("Tag").tolist())))
        traveler_ids.update(map(document.get_string, np.unique(document.travelers.get_codes("ID")).tolist()))
    (lasers, first_id), parts = _assign_lasers(traveler_ids), raw_layer.assign_part_numbers(tags)
    load = partial(_load_layer, parts, lasers, options.jumps or DEFAULT_JUMPS)
    records = [
        record._replace(load=partial(load, source, record.z_mm)) if has_marks else record
        for record, source, has_marks in layers
    ]
    header = OasisHeader(tuple(sources), {laser: name for name, laser in lasers.items() if name}, first_id)
    return ScanFile(label, records, {part: tag for tag, part in parts.items() if tag}, header=header)


def _assign_lasers(traveler_ids: set[str]) -> tuple[dict[str, int], int]:
    """Return the laser of each traveler, and the number from which travelers count: 1, unless one of them is 0."""
    names = sorted(traveler_ids, key=make_natural_sort_key)
    if not all(re.fullmatch("[0-9]{1,3}", name) and int(name) <= MAX_LASER + 1 for name in names):
        return {name: index for index, name in enumerate(names)}, 1
    first_id = min([1, *map(int, names)])
    return {name: int(name) - first_id for name in names}, first_id


def _load_layer(
    parts: Mapping[str, int], lasers: Mapping[str, int], jumps: JumpTiming, source: ByteSource, z_mm: float
) -> RawLayer:
    document = LayerDocument(source)
    travelers, paths = document.travelers, document.paths
    segment, traveler, beam_index = document.enumerate_beams()
    laser = document.map_strings(travelers.get_codes("ID"), lasers.get)[traveler].astype(np.int32)
    path, path_laser = document.segment_path[segment], np.zeros(len(paths), np.int32)
    path_laser[path[::-1]] = laser[::-1]
    moves = _read_moves(document)
    duration_s, gap_s = moves.get_array("exposure_s"), moves.get_array("pause_s")
    start_s, assumptions = _compute_starts_s(document, duration_s, gap_s, path_laser, jumps)
    document.require_rows(travelers, ~(abs(travelers["SyncDelay"]) > MAX_S), f"SyncDelay exceeds {MAX_S:g} us")
    spot_um, kind = fill_nan(travelers["SpotSize"], 0.0)[traveler], _infer_kinds(document)[segment]
    if spot_um.any():
        assumptions.append("SpotSize is assumed to be the D4-sigma diameter.")
    raw = moves.select(segment).with_fields(
        z_mm=z_mm,
        power_w=travelers["Power"][traveler],
        exposure_s=0.0,
        spot_um=spot_um,
        laser=laser,
        part=document.map_strings(paths.get_codes("Tag"), parts.get)[path],
        kind=kind,
        start_s=start_s[segment] + fill_nan(travelers["SyncDelay"], 0.0)[traveler] * 1e-6,
        pause_s=0.0,
        record=path * MAX_BEAMS + beam_index,
        geometry=np.where(kind == Kind.CONTOUR, GeometryType.OPEN, GeometryType.HATCHES),
        origin=np.where(beam_index > 0, RowOrigin.REPEAT, RowOrigin.LISTED),
        style=np.arange(len(segment)),
        pause_after_s=float((start_s + duration_s).max() - (start_s + duration_s)[segment].max()),
        assumptions=(*assumptions, *raw_layer.describe_skipped_fields(_list_skipped_fields(document, traveler))),
    )
    # In each path, a following laser's rows come after the leading laser's, so that each laser's stay connected.
    if beam_index.any():
        order = np.lexsort((beam_index, path))
        raw, segment = raw.select(order), segment[order]
    return remove_overlaps(raw, duration_s[segment])


def _list_skipped_fields(document: LayerDocument, traveler: np.ndarray) -> list[str]:
    names = [name for name in document.skipped_elements if name.lower() not in _IRRELEVANT_ELEMENTS]
    if document.travelers.has_field("On"):
        codes = document.travelers.get_codes("On")[traveler]
        names += ["Wobble"] * bool(document.map_strings(codes, lambda text: text.lower() in ("1", "true")).any())
    codes = document.profiles.get_codes("Mode")[document.segment_profile]
    return names + ["Mode Auto"] * bool(document.map_strings(codes, lambda text: text.lower() == "auto").any())


def _infer_kinds(document: LayerDocument) -> np.ndarray:
    paths, path = document.paths, document.segment_path
    kind = document.map_strings(paths.get_codes("Type"), lambda name: raw_layer.infer_kind(name, Kind.HATCH))[path]
    is_support = document.map_strings(paths.get_codes("Tag"), lambda tag: tag.lower() in ("support", "supports"))[path]
    if b"support" in b" ".join(document.strings).lower():
        styles = document.segments.get_codes("SegStyle")
        is_support = is_support | document.map_strings(styles, lambda name: "support" in name.lower())
    return np.where(is_support, Kind.SUPPORT, kind)


def _read_moves(document: LayerDocument) -> RawLayer:
    """Return one row for each mark or jump, with its duration as `exposure_s` and the time before it as `pause_s`.

    A jump's duration includes its JumpDelay, and the MarkDelay of a mark before it.
    """
    profiles, profile, paths = document.profiles, document.segment_profile, document.paths
    is_unused = np.bincount(profile, minlength=len(profiles)) == 0
    is_valid = is_unused | (profiles["Velocity"] >= SPEED_RANGE_MM_S[0])
    document.require_rows(profiles, is_valid, "Velocity is zero or negative")
    delays_s = np.column_stack([profiles[name] for name in DELAYS]) * 1e-6
    is_invalid = (abs(delays_s) > MAX_S).any(axis=1) | (delays_s[:, 2:] < 0).any(axis=1)
    document.require_rows(profiles, is_unused | ~is_invalid, f"a scanner delay is negative or exceeds {MAX_S:g} s")
    path_mode = fill_nan(paths["SkyWritingMode"], 0.0)
    document.require_rows(paths, (path_mode >= 0) & (path_mode <= 3), "SkyWritingMode must be from 0 to 3")
    on_s, off_s, jump_s, mark_s, polygon_s = expand_columns(delays_s, profile)
    is_jump, starts_path = document.beam_counts[document.segment_style] == 0, mark_changes(document.segment_path)
    after_mark_s = roll_rows(~is_jump * fill_nan(mark_s, 0.0), 1) * ~starts_path
    speed_mm_s = profiles["Velocity"][profile]
    moves = RawLayer(
        document.xy_mm,
        speed_mm_s=speed_mm_s,
        exposure_s=compute_lengths_mm(document.xy_mm) / speed_mm_s + is_jump * (fill_nan(jump_s, 0.0) + after_mark_s),
        follows_jump=is_jump | roll_rows(is_jump, 1) | starts_path,
        laser_on_delay_s=on_s,
        laser_off_delay_s=off_s,
        polygon_delay_s=polygon_s,
        skywriting_mode=path_mode[document.segment_path] if path_mode.any() else 0,
    )
    return (
        moves.with_fields(pause_s=scanner.compute_scanner_gaps_s(moves)) if scanner.has_scanner_gaps(moves) else moves
    )


def _compute_starts_s(
    document: LayerDocument, duration_s: Float64Array, gap_s: Float64Array, path_laser: np.ndarray, jumps: JumpTiming
) -> tuple[Float64Array, list[str]]:
    """Trajectories and their paths run in sequence, except that a concurrent trajectory has one queue per laser."""
    first, last = find_groups(mark_changes(document.segment_path))
    laser, trajectory = path_laser[document.segment_path[first]], document.path_trajectory[document.segment_path[first]]
    jump_mm = measure_jumps_mm(np.hstack([document.xy_mm[first, :2], document.xy_mm[last, 2:]]), laser)
    step_s = duration_s + gap_s
    step_s[first] += (jump_mm > JOIN_MM) * (jumps.delay_s + jump_mm / jumps.speed_mm_s)
    modes = document.trajectories.get_codes("PathProcessingMode")
    queue = laser * document.map_strings(modes, lambda mode: mode.lower() == "concurrent")[trajectory]
    path_s, order = np.add.reduceat(step_s, first), np.lexsort((queue, trajectory))
    elapsed_s, path_start_s, trajectory_s = sum_preceding(path_s[order]), np.empty(len(first)), np.zeros(len(modes))
    path_start_s[order] = elapsed_s - np.maximum.accumulate(elapsed_s * mark_changes(trajectory[order], queue[order]))
    np.maximum.at(trajectory_s, trajectory, path_start_s + path_s)
    path_start_s += sum_preceding(trajectory_s)[trajectory]
    end_s = np.cumsum(step_s)
    end_s += np.repeat(path_start_s - (end_s - step_s)[first], last - first + 1)
    assumptions = [f"The file does not list the moves between its paths. {jumps}"] if (jump_mm > JOIN_MM).any() else []
    return end_s - duration_s, assumptions
