"""Writes OpenVectorFormat."""

import io
from contextlib import ExitStack, suppress
from functools import partial
from math import isnan
from pathlib import Path
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError

from meltpool_fast._utils.array_types import BoolArray
from meltpool_fast._utils.indexing import find_unique_rows
from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import PageEvictor
from meltpool_fast.io.scan import barriers, export
from meltpool_fast.io.scan.columns import find_unique_labels, has_any, mark_changes
from meltpool_fast.io.scan.export import ExportContext, ExportLayer
from meltpool_fast.io.scan.ovf import container, parameters
from meltpool_fast.io.scan.ovf.container import parse_map, read_message, serialize_map
from meltpool_fast.io.scan.ovf.encoding import BlockLayout, PlaneEncoder, SourcePlane, encode_box
from meltpool_fast.io.scan.ovf.reader import OvfHeader
from meltpool_fast.io.scan.ovf.schema import Message, messages
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, RowOrigin
from meltpool_fast.io.scan.scanner_export import select_source_rows
from meltpool_fast.io.scan.timing import TIME_TOLERANCE_S, fit_jump_parameters, measure_export_gaps_s
from meltpool_fast.scan.timing import group_rows_by_laser

# Each distinct power needs a parameter set. Beyond this many, powers are rounded to `_POWER_BITS` bits.
MAX_POWER_SETS = 32_768
_POWER_BITS = 12
_PAUSE_STEPS_PER_US, _MIN_ROUNDED_PAUSE_US = 8, 500
_SETTING_COLUMNS = [name for name in parameters.COLUMNS if name not in ("power_w", "pause_s")]


def write_ovf(context: ExportContext, file: Path, is_extended: bool = False) -> None:
    """Adaptive blocks need `is_extended`. So do pause and sync blocks, unless a plane's source has them.

    RWTH's converter to CLI drops all of these, and its plausibility checker throws on them.
    """
    with ExitStack() as stack:
        header: OvfHeader | None = context.source_header
        source = stack.enter_context(header.source.open_memory_map()) if header else io.BytesIO()
        writer = _JobWriter(context, stack.enter_context(file.open("wb")), source, is_extended)
        for layer in context:
            writer.write_plane(layer)
        writer.write_job()


class _JobWriter:
    def __init__(self, context: ExportContext, stream: IO[bytes], source: container.Stream, is_extended: bool) -> None:
        self._context, self._stream, self._source, self._is_extended = context, stream, source, is_extended
        self._header: OvfHeader | None = context.source_header
        self._job = messages.Job.FromString(self._header.job if self._header else b"")
        self._sets = parameters.ParameterSets(parse_map(self._job.marking_params_map))
        self._parts, self._powers_w = parse_map(self._job.parts_map), set[float]()
        self._evictor = None if isinstance(source, io.BytesIO) else PageEvictor(source)
        self._plane_positions, self._bounds_mm = list[int](), list[np.ndarray]()
        stream.write(container.SIGNATURE)
        self._pointer_position = container.reserve_pointer(stream)

    def write_plane(self, layer: ExportLayer) -> None:
        shell, source_positions, positions = messages.WorkPlane(), list[int](), []
        if self._header and self._evictor and layer.source_number is not None:
            index = container.read_index(self._evictor.view, self._header.pointer_positions[layer.source_number])
            shell = read_message(self._source, index.shell_position, messages.WorkPlane)
            source_positions = index.positions
            self._evictor.advance_to(index.shell_position)
        pointer_position = container.reserve_pointer(self._stream)
        if layer.raw is not None:
            read_block = partial(read_message, self._source, message_class=messages.VectorBlock)
            source = SourcePlane(_parse_metadata(shell.meta_data), source_positions, read_block)
            encoder = self._make_encoder(layer, layer.raw, source)
            positions = container.write_messages(self._stream, encoder)
            if len(positions) > container.MAX_BLOCKS:
                cause = f"layer {layer.number} needs over {container.MAX_BLOCKS:,} blocks"
                raise TooLargeError(f"{self._context.label}: {cause}: write the `format` ovf-extended, or .3mf")
            shell.meta_data = encoder.encode_metadata()
            self._bounds_mm.append(encoder.bounds_mm)
        # The written vectors are in the job's frame, with their repeats expanded.
        for name in ("x_pos_in_mm", "y_pos_in_mm", "z_rot_in_deg", "repeats", "wait_s"):
            shell.ClearField(name)
        shell.z_pos_in_mm, shell.layer_um = layer.z_mm, layer.layer_um
        shell.num_blocks, shell.work_plane_number = len(positions), len(self._plane_positions)
        if not isnan(layer.wait_s):
            shell.wait_s = layer.wait_s
        container.write_index(self._stream, pointer_position, shell, positions)
        self._plane_positions.append(pointer_position)

    def write_job(self) -> None:
        job, bounds_mm = self._job, np.array(self._bounds_mm)
        job.marking_params_map[:], job.parts_map[:] = serialize_map(self._sets.sets), serialize_map(self._parts)
        job.num_work_planes = len(self._plane_positions)
        # Some producers store private text in place of the bounds.
        with suppress(DecodeError):
            messages.Box.FromString(job.job_meta_data.bounds)
            job.job_meta_data.bounds = encode_box(*bounds_mm[:, :2].min(axis=0), *bounds_mm[:, 2:].max(axis=0))
        if job.ByteSize() > container.MAX_JOB_BYTES:
            cause = f"the parameter sets and parts exceed the limit of {container.MAX_JOB_BYTES:,} bytes"
            raise TooLargeError(f"{self._context.label}: {cause}: write .cli or .csv")
        container.write_index(self._stream, self._pointer_position, job, self._plane_positions)

    def _make_encoder(self, layer: ExportLayer, raw: RawLayer, source: SourcePlane) -> PlaneEncoder:
        context = self._context
        for part in sorted(find_unique_labels(raw.part)):
            if part not in self._parts:
                self._parts[part] = messages.Part(name=context.part_names.get(part, "").encode()).SerializeToString()
        block_types = {source.read_block(position).WhichOneof("vector_data") for position in source.block_positions}
        block_types |= {"exposure_pause", "sync_block"} if self._is_extended else set()
        path = layer.path if layer.is_round_trip else None
        source_rows = select_source_rows(path) if path else RawLayer(raw.xy_mm)
        if has_any(source_rows.origin == RowOrigin.REPEAT):
            context.add_warning("Repeats are written out in full.")
        raw = _convert_spots_and_speeds(context, raw, source_rows)
        if not self._is_extended and has_any(raw.power_w != raw.end_power_w):
            raw = export.convert_ramps_to_steps(context, raw)
            context.add_warning("The `format` ovf-extended keeps ramps, in blocks that not all software supports.")
        source_pause_s = raw.get_array("pause_s")
        raw, is_adaptive = _fit_timing(self._round_powers(raw))
        if "sync_block" in block_types:
            raw = barriers.restore_barriers(context, raw, source_pause_s)
        else:
            raw = barriers.remove_barriers(context, raw)
        layout = _make_layout(raw, is_adaptive, "exposure_pause" in block_types, self._sets)
        return PlaneEncoder(raw, layout, source)

    def _round_powers(self, raw: RawLayer) -> RawLayer:
        """Limit the number of parameter sets. Rounding changes a power by at most 0.025%."""
        power_w = raw.get_array("power_w")
        if has_any(raw.end_power_w != power_w):
            return raw
        self._powers_w.update(power_w[mark_changes(power_w)].tolist() if len(self._powers_w) <= MAX_POWER_SETS else ())
        if len(self._powers_w) <= MAX_POWER_SETS:
            return raw
        self._context.warn_data_loss(f"over {MAX_POWER_SETS:,} distinct powers: they are rounded by up to 0.025%")
        mantissa, exponent = np.frexp(power_w)
        rounded_w = np.ldexp((mantissa * 2**_POWER_BITS).round(), exponent - _POWER_BITS)
        return raw.with_fields(power_w=rounded_w, end_power_w=rounded_w)


def _parse_metadata(data: bytes) -> Message:
    """Reading does not parse a plane's metadata, so it may be malformed. It is then replaced."""
    try:
        return messages.PlaneMetadata.FromString(data)
    except DecodeError:
        return messages.PlaneMetadata()


def _convert_spots_and_speeds(context: ExportContext, raw: RawLayer, source_rows: RawLayer) -> RawLayer:
    """Give spots one power and no speed. An unpowered vector that has no speed in `source_rows` gets none either."""
    is_spot, mean_w = raw.get_array("geometry") == GeometryType.SPOTS, (raw.power_w + raw.end_power_w) / 2
    if has_any(is_spot & (raw.power_w != raw.end_power_w)):
        context.warn_data_loss("a ramp during a stationary spot: it is written at its mean power")
    has_no_speed = is_spot | (np.isnan(source_rows.speed_mm_s) & (source_rows.power_w == 0) & (mean_w == 0))
    return raw.with_fields(
        power_w=np.where(is_spot, mean_w, raw.power_w),
        end_power_w=np.where(is_spot, mean_w, raw.end_power_w),
        speed_mm_s=np.where(has_no_speed, np.nan, export.fill_speeds(raw).speed_mm_s),
    )


def _mark_block_starts(raw: RawLayer, is_adaptive: BoolArray) -> BoolArray:
    is_spot = raw.get_array("geometry") == GeometryType.SPOTS
    is_first = export.mark_record_starts(raw.with_fields(exposure_s=raw.exposure_s * is_spot), *_SETTING_COLUMNS)
    return is_first | (mark_changes(raw.get_array("power_w")) & ~is_adaptive)


def _fit_timing(raw: RawLayer) -> tuple[RawLayer, BoolArray]:
    """Return the layer with its jump parameters, and whether each row is in an adaptive block."""
    is_adaptive = np.zeros(len(raw), bool)
    if has_any(is_ramp := raw.power_w != raw.end_power_w):
        record = _mark_block_starts(raw, ~is_adaptive).cumsum() - 1
        is_adaptive = (np.bincount(record, is_ramp) > 0)[record]
    is_first = _mark_block_starts(raw, is_adaptive)
    # The rows of an adaptive hatch follow each other without a jump.
    is_continuation = is_adaptive & ~is_first & (raw.geometry == GeometryType.HATCHES)
    if is_continuation.any():
        is_continuation &= export.mark_connected_rows(raw) & (measure_export_gaps_s(raw) < TIME_TOLERANCE_S)
    raw = raw.with_fields(origin=is_continuation * RowOrigin.CONTINUATION)
    jumps = fit_jump_parameters(raw, is_first)
    if has_any(np.isnan(jumps.jump_speed_mm_s) & np.equal(jumps.jump_delay_s, 0)):
        jumps = jumps.fill_defaults()  # Without a jump speed, a delay of 0 would be read as unset.
    return raw.with_fields(**jumps._asdict()), is_adaptive


def _round_pauses_us(raw: RawLayer) -> np.ndarray:
    """Round each laser's pauses cumulatively, so that the errors do not add up."""
    step_counts = np.zeros(len(raw))
    for rows in group_rows_by_laser(raw.get_array("laser")) if has_any(raw.pause_s) else ():
        total_steps = (raw.get_array("pause_s")[rows].cumsum() * (1e6 * _PAUSE_STEPS_PER_US)).round()
        step_counts[rows] = np.diff(total_steps, prepend=0)
    return step_counts / _PAUSE_STEPS_PER_US


def _make_layout(
    raw: RawLayer, is_adaptive: BoolArray, has_pause_blocks: bool, sets: parameters.ParameterSets
) -> BlockLayout:
    """Without pause blocks, a dwell is added to the jump delay in the parameter set of the vector after it."""
    pause_us, geometry = _round_pauses_us(raw), raw.get_array("geometry")
    is_first = _mark_block_starts(raw, is_adaptive) | (raw.barrier > 0)
    # A pause block holds whole microseconds, which is too coarse for the gaps between point exposures.
    has_pause_blocks &= not has_any((pause_us % 1 > 0) & (pause_us < _MIN_ROUNDED_PAUSE_US))
    if has_pause_blocks:
        pause_us = pause_us.round()
        is_first |= pause_us > 0
    else:
        # A jump delay applies to each hatch or spot of a block, but only to the start of a polyline.
        is_hatch = (geometry >= GeometryType.HATCHES) & (raw.origin != RowOrigin.CONTINUATION)
        is_first |= (pause_us > 0) & ~is_hatch
        is_first[is_hatch] |= mark_changes(pause_us[is_hatch])
    heads, is_adaptive, pause_us = raw.select(is_first), is_adaptive[is_first], pause_us[is_first]
    # An adaptive block's parameter set has the layer's maximum power, which is the bound that a machine checks.
    max_w = max(np.max(raw.power_w), np.max(raw.end_power_w))
    heads = heads.with_fields(
        power_w=np.where(is_adaptive, max_w, heads.power_w),
        exposure_s=np.where(heads.geometry == GeometryType.SPOTS, heads.exposure_s, np.nan),
        pause_s=pause_us * (0.0 if has_pause_blocks else 1e-6),
    )
    rows, index = find_unique_rows(*map(heads.get_array, ("preset", *parameters.COLUMNS)))
    keys = np.array(sets.get_keys(rows[:, 0], rows[:, 1:]))
    return BlockLayout(is_first, keys[index], is_adaptive, pause_us * has_pause_blocks)
