"""Writes America Makes (OASIS) XML: one layer as .xml, or a build as .scn or as a directory."""

from collections.abc import Iterator
from math import nan
from pathlib import Path

import numpy as np

from meltpool_fast._utils.indexing import enumerate_groups, find_unique_rows
from meltpool_fast.exceptions import InputError
from meltpool_fast.io.scan import export, scanner, timing
from meltpool_fast.io.scan.archives import create_zip, write_members
from meltpool_fast.io.scan.barriers import remove_barriers
from meltpool_fast.io.scan.columns import fill_nan, mark_changes
from meltpool_fast.io.scan.export import ExportContext, ExportLayer
from meltpool_fast.io.scan.oasis.document import DELAYS, LayerDocument, replace_annotation
from meltpool_fast.io.scan.oasis.editing import update_document
from meltpool_fast.io.scan.oasis.elements import format_trajectories, make_element, make_point_cells, make_text_element
from meltpool_fast.io.scan.oasis.reader import OasisHeader
from meltpool_fast.io.scan.raw_layer import RawLayer
from meltpool_fast.io.scan.xml_document import XML_DECLARATION, escape_xml
from meltpool_fast.io.tables.formatting import format_blocks, make_block, make_cell, make_string_cell, mask_values
from meltpool_fast.scan.path import Kind
from meltpool_fast.scan.timing import JOIN_MM

_STYLE_NAMES = (*(kind.name.lower() for kind in Kind), "jump")
_DEFINITIONS = b"<VelocityProfileList>\n%b</VelocityProfileList>\n<SegmentStyleList>\n%b</SegmentStyleList>\n"
# The schema requires both laser delays. These are the OASIS challenge's, and equal delays leave the marks unchanged.
_DEFAULT_LASER_DELAY_S = 100e-6
# The schema requires a positive thickness. These stand in for an unknown one, and for that of an empty layer of none.
_DEFAULT_LAYER_UM, _MIN_LAYER_UM = 40.0, 1e-3


def write_oasis(context: ExportContext, file: Path) -> None:
    if file.suffix.lower() == ".scn":
        with create_zip(file) as archive:
            write_members(archive, _iterate_documents(context))
    elif len(context.build) == 1:
        file.write_bytes(next(text for _, text in _iterate_documents(context, include_empty=False)))
    elif file.suffix:
        raise InputError(f"{context.label}: an .xml file holds one layer: write .scn, or select one of the `layers`")
    else:
        file.mkdir()
        for name, text in _iterate_documents(context):
            (file / name).write_bytes(text)


def _iterate_documents(context: ExportContext, include_empty: bool = True) -> Iterator[tuple[str, bytes]]:
    header: OasisHeader | None = context.source_header
    below_mm = 0.0
    for index, layer in enumerate(context):
        source = header.sources[layer.source_number] if header and layer.source_number is not None else None
        if layer.raw is not None:
            raw = export.convert_spots_to_moves(context, export.convert_ramps_to_steps(context, layer.raw))
            raw = export.fill_speeds(remove_barriers(context, raw))
            text = _edit_document(context, layer, raw, LayerDocument(source)) if source else None
            text = text or _generate_document(context, layer, raw)
        elif include_empty:
            layer_um = max(layer.layer_um or (layer.z_mm - below_mm) * 1e3, _MIN_LAYER_UM)
            text = source.read() if source else _generate_document(context, layer._replace(layer_um=layer_um), None)
        else:
            continue
        yield f"scan_{index + 1:06}.xml", text
        below_mm = layer.z_mm


def _edit_document(context: ExportContext, layer: ExportLayer, raw: RawLayer, document: LayerDocument) -> bytes | None:
    # Regenerating would lose a wobble, which is worse than keeping the source's own fault.
    if document.has_unassigned_jump and not document.travelers.has_field("On"):
        context.add_warning("A path opens with a jump that names no traveler, so styles and paths are regenerated.")
        return None
    source = layer.path.source if layer.path else None
    if not isinstance(source, RawLayer) or (text := update_document(document, raw, source)) is None:
        context.add_warning("The vectors or their times have changed, so styles and paths are regenerated.")
        return None
    annotations = {name: document.get_annotation(name, nan, -np.inf) for name in ("z_mm", "layer_um")}
    if layer.layer_um != round(document.get_header_value("LayerThickness", 0.0, 0) * 1e3, 6):
        annotations["layer_um"] = layer.layer_um
    return replace_annotation(text, document.prolog_size, annotations | {"wait_s": layer.wait_s})


def _generate_document(context: ExportContext, layer: ExportLayer, raw: RawLayer | None) -> bytes:
    annotations = {"wait_s": layer.wait_s}
    height = f"<AbsoluteHeight>{layer.z_mm:.6f}</AbsoluteHeight>"
    if round(layer.z_mm, 6) <= 0:
        height, annotations["z_mm"] = "", layer.z_mm
    if not layer.layer_um:
        annotations["layer_um"] = 0.0
        context.add_warning(f"The layer thickness is unknown, so {_DEFAULT_LAYER_UM:g} um is written; set `layer_um`.")
    header = (
        f"{XML_DECLARATION}<Layer>\n<Header><AmericaMakesSchemaVersion>2020-03-23</AmericaMakesSchemaVersion>"
        f"<LayerNum>{layer.number + 1}</LayerNum>"
        f"<LayerThickness>{(layer.layer_um or _DEFAULT_LAYER_UM) / 1e3:.6f}</LayerThickness>{height}</Header>\n"
    ).encode()
    if raw is not None:
        raw = context.drop_rows(raw, raw.get_array("power_w") == 0, "unpowered vectors: they become jumps")
    body = _format_vectors(context, raw) if raw is not None and len(raw) else _format_empty_lists()
    return replace_annotation(header + body + b"</Layer>\n", len(XML_DECLARATION) - 1, annotations)


def _format_empty_lists() -> bytes:
    """The schema requires at least one velocity profile and one style."""
    profiles = np.array([[timing.DEFAULT_JUMPS.speed_mm_s, *[0.0] * len(DELAYS)]])
    styles = np.array([[0.0, nan, nan, nan, _STYLE_NAMES.index("jump")]])
    return _DEFINITIONS % (_format_profiles(profiles), _format_styles(styles, []))


def _adapt_skywriting(context: ExportContext, raw: RawLayer) -> RawLayer:
    """A path has a skywriting mode, but no times. Skywriting of a known duration is written as a jump delay."""
    is_timed = (raw.get_array("skywriting_mode") > 0) & (np.fmax(raw.run_in_s, raw.run_out_s) > 0)
    raw = raw.with_fields(run_in_s=nan, run_out_s=nan)
    if not is_timed.any():
        return raw.with_fields(skywriting_limit_deg=nan)
    context.warn_data_loss("the times of skywriting: it is written as longer jump delays")
    previous = scanner.find_previous_rows(raw.get_array("laser"))
    return raw.with_fields(
        follows_jump=raw.get_array("follows_jump") | (is_timed & scanner.mark_skywritten_joints(raw, previous)),
        skywriting_limit_deg=nan,
        skywriting_mode=raw.skywriting_mode * ~is_timed,
        **{name: mask_values(~is_timed, getattr(raw, name)) for name in ("laser_on_delay_s", "laser_off_delay_s")},
    )


def _fit_timing(raw: RawLayer) -> tuple[RawLayer, np.ndarray]:
    """Return the layer with the speed and the delay of the jump before each row, and whether it needs that jump."""
    laser, jumps = raw.get_array("laser"), timing.fit_jump_parameters(raw).fill_defaults()
    jump_mm, is_first = timing.measure_jumps_mm(raw.xy_mm, laser), mark_changes(laser)
    gap_s = timing.measure_export_gaps_s(raw)
    scanner_gap_s = scanner.compute_scanner_gaps_s(raw) if scanner.has_scanner_gaps(raw) else 0.0
    has_jump = (jump_mm > JOIN_MM) | (gap_s > scanner_gap_s + timing.TIME_TOLERANCE_S)
    has_jump |= raw.get_array("follows_jump") & ~is_first
    # A jump replaces the polygon delay by the previous mark's delay and its own.
    mark_delay_s = timing.shift_by_laser(np.broadcast_to(jumps.mark_delay_s, len(raw)), laser)
    delay_s = gap_s - jump_mm / jumps.jump_speed_mm_s
    if (has_jump & (mark_delay_s > delay_s + timing.TIME_TOLERANCE_S)).any():
        jumps, mark_delay_s = jumps._replace(mark_delay_s=0.0), np.zeros(len(raw))
    settings = {"jump_speed_mm_s": jumps.jump_speed_mm_s, "mark_delay_s": jumps.mark_delay_s}
    return raw.with_fields(jump_delay_s=(delay_s - mark_delay_s).clip(0), **settings), has_jump


def _format_vectors(context: ExportContext, raw: RawLayer) -> bytes:
    """Format the lists of velocity profiles, styles and trajectories. Each laser's paths are concurrent."""
    raw, has_jump = _fit_timing(_adapt_skywriting(context, raw.select(np.argsort(raw.laser, kind="stable"))))
    # Each vector is a mark segment, after its jump segment if it has one.
    row, index = enumerate_groups(has_jump + 1)
    segments, is_jump = raw.select(row), has_jump[row] & (index == 0)
    starts_laser = mark_changes(raw.get_array("laser"))
    starts_path = mark_changes(*map(raw.get_array, ("laser", "part", "kind", "skywriting_mode")))
    # A jump names no traveler, so it ends the previous path. A laser's first jump has none, and names the traveler.
    is_trailing_jump = is_jump & (starts_path & ~starts_laser)[row]
    has_traveler = ~is_jump | starts_laser[row]
    profiles, profile = _find_profiles(segments, is_jump)
    lasers, laser_index = np.unique(segments.get_array("laser"), return_inverse=True)
    styles, style = find_unique_rows(
        profile,
        mask_values(has_traveler, laser_index),
        mask_values(has_traveler, segments.power_w * ~is_jump),
        mask_values(~is_jump & (segments.spot_um > 0), segments.spot_um),
        np.where(is_jump, _STYLE_NAMES.index("jump"), segments.kind),
    )
    end_mm = np.where(is_jump[:, None], segments.xy_mm[:, :2], segments.xy_mm[:, 2:])
    segment_cells = [make_string_cell("<SegStyle>", styles[style, -1], _STYLE_NAMES)]
    segment_cells += [make_cell("", style, 0, "</SegStyle>"), *make_point_cells("End", end_mm, "</Segment>\n")]
    paths = raw.select(starts_path)
    parts, part = np.unique(paths.get_array("part"), return_inverse=True)
    first_path = mask_values(np.arange(len(paths)) == 0, 0)
    path_cells = [
        make_text_element("TrajectoryID", first_path, ["1"]),
        make_text_element("PathProcessingMode", first_path, ["concurrent" if len(lasers) > 1 else "sequential"]),
        make_cell("<Path>"),
        make_text_element("Type", paths.get_array("kind") == Kind.CONTOUR, _STYLE_NAMES),
        make_text_element("Tag", part, _make_tags(context.part_names, parts.tolist())),
    ]
    start_cells = [
        make_element("SkyWritingMode", paths.skywriting_mode, 0),
        *make_point_cells("Start", paths.xy_mm, "\n"),
    ]
    segment_path = starts_path.cumsum()[row] - is_trailing_jump
    body = format_trajectories(segment_path, segment_cells, np.zeros(len(paths)), path_cells, start_cells)
    traveler_ids = _make_traveler_ids(context.source_header, lasers.tolist())
    definitions = _DEFINITIONS % (_format_profiles(profiles), _format_styles(styles, traveler_ids))
    return definitions + b"<TrajectoryList>\n" + body + b"</TrajectoryList>\n"


def _find_profiles(segments: RawLayer, is_jump: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of the speed and the DELAYS in us, and the index of each segment among them."""
    on_s, off_s = segments.get_array("laser_on_delay_s"), segments.get_array("laser_off_delay_s")
    default_s = (np.isnan(on_s) & np.isnan(off_s)) * _DEFAULT_LASER_DELAY_S
    delays_s = (
        fill_nan(on_s, default_s),
        fill_nan(off_s, default_s),
        segments.jump_delay_s * is_jump,
        segments.mark_delay_s * ~is_jump,
        fill_nan(segments.polygon_delay_s, 0.0) * ~is_jump,
    )
    speed_mm_s = np.where(is_jump, segments.jump_speed_mm_s, segments.speed_mm_s)
    return find_unique_rows(speed_mm_s, *((delay_s * 1e6).round(3) for delay_s in delays_s))


def _make_traveler_ids(header: OasisHeader | None, lasers: list[int]) -> list[str]:
    """Lasers keep their IDs in the source, so that they agree with those of the layers that are only edited."""
    ids, first_id = (header.traveler_ids, header.first_traveler_id) if header else ({}, 1)
    return [escape_xml(ids.get(laser, str(laser + first_id))) for laser in lasers]


def _make_tags(part_names: dict[int, str], parts: list[int]) -> list[str]:
    """Only its tag identifies a part, so parts that share a name get their numbers appended."""
    all_names, names = list(part_names.values()), [part_names.get(part, "") for part in parts]
    return [
        escape_xml(f"part{part}" if not name else name if all_names.count(name) == 1 else f"{name}_{part}")
        for name, part in zip(names, parts, strict=True)
    ]


def _format_profiles(profiles: np.ndarray) -> bytes:
    speed_mm_s, *delays_us = profiles.T
    cells = (
        make_cell("<VelocityProfile><ID>", np.arange(len(profiles)), 0, "</ID>"),
        make_element("Velocity", speed_mm_s),
        make_cell("<Mode>Delay</Mode>"),
        *map(make_element, DELAYS, delays_us, strict=True),
        make_cell("</VelocityProfile>\n"),
    )
    return format_blocks(make_block(len(profiles), *cells))


def _format_styles(styles: np.ndarray, traveler_ids: list[str]) -> bytes:
    profile, laser_index, power_w, spot_um, name = styles.T
    cells = (
        make_string_cell("<SegmentStyle><ID>", name, _STYLE_NAMES),
        make_cell("", np.arange(len(styles)), 0, "</ID>"),
        make_element("VelocityProfileID", profile, 0),
        make_string_cell("<LaserMode>Independent</LaserMode><Traveler><ID>", laser_index, traveler_ids, "</ID>"),
        make_element("Power", power_w),
        make_element("SpotSize", spot_um),
        make_string_cell("</Traveler>", laser_index * 0, [""]),
        make_cell("</SegmentStyle>\n"),
    )
    return format_blocks(make_block(len(styles), *cells))
