"""Encodes a layer as OVF vector blocks, with metadata that describes them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, IndexArray
from meltpool_fast.io.scan.barriers import list_barrier_lasers
from meltpool_fast.io.scan.columns import roll_rows
from meltpool_fast.io.scan.ovf.blocks import encode_kind
from meltpool_fast.io.scan.ovf.schema import Message, messages
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer, RowOrigin
from meltpool_fast.io.scan.timing import measure_export_gaps_s, measure_jumps_mm
from meltpool_fast.scan.path import Kind, compute_lengths_mm

_LPBF_METADATA = tuple(map(encode_kind, Kind))
_NO_CONTOUR = -1
_BLOCK_TYPES = frozendict({GeometryType.HATCHES: "hatches", GeometryType.SPOTS: "point_sequence"})
_POWER = messages.AdaptedParameters(parameter=[0]).SerializeToString()  # Declares that a sequence adapts the power.


class BlockLayout(NamedTuple):
    """How a layer's rows form blocks. `is_first` has one value per row, and the others one per block."""

    is_first: BoolArray
    parameter_keys: IndexArray
    is_adaptive: BoolArray
    pause_us: np.ndarray  # The length of a pause block before the block, or 0.


class SourcePlane(NamedTuple):
    """The plane from which a layer was read, or an empty one."""

    metadata: Message
    block_positions: list[int]
    read_block: Callable[[int], Message]  # Returns the block at a position in the source file.


class PlaneEncoder:
    """Yields the blocks of a layer, in which `style` is the position of a row's source block, or -1."""

    def __init__(self, raw: RawLayer, layout: BlockLayout, source: SourcePlane) -> None:
        self._raw, self._layout, self._source = raw, layout, source
        self._first = layout.is_first.nonzero()[0]
        self._source_indices = {position: index for index, position in enumerate(source.block_positions)}
        self._new_indices: dict[int, list[int]] = {}  # By the index of the source block.
        self._patch_keys = set[int]()
        xy_mm = raw.xy_mm.astype(np.float32).astype(float)
        self._length_mm, self._jump_mm = compute_lengths_mm(xy_mm), measure_jumps_mm(xy_mm, raw.get_array("laser"))
        lower = np.minimum.reduceat(np.minimum(xy_mm[:, :2], xy_mm[:, 2:]), self._first)
        upper = np.maximum.reduceat(np.maximum(xy_mm[:, :2], xy_mm[:, 2:]), self._first)
        self._boxes = np.hstack([lower, upper])
        self.bounds_mm = np.concatenate([lower.min(axis=0), upper.max(axis=0)])

    def __iter__(self) -> Iterator[Message]:
        first, layout, index, last_indices = self._first, self._layout, 0, dict[int, int]()
        names = ("style", "laser", "part", "kind", "barrier")
        columns = [self._raw.get_array(name)[first].astype(int).tolist() for name in names]
        columns += [layout.parameter_keys.tolist(), layout.pause_us.astype(int).tolist()]
        scan_mm = np.add.reduceat(self._length_mm, first).tolist()
        jump_mm = np.add.reduceat(self._jump_mm * ~layout.is_first, first).tolist()
        rows = zip(*columns, scan_mm, jump_mm, self._boxes.tolist(), self._encode_geometry(), strict=True)
        for number, (position, laser, part, kind, barrier, key, pause_us, scan, jump, box, geometry) in enumerate(rows):
            if barrier or pause_us:
                awaited = [last_indices[other] for other in list_barrier_lasers(barrier) if other in last_indices]
                for fields in _encode_waits(awaited, pause_us):
                    metadata = {"part_key": part, "contour_index": _NO_CONTOUR}
                    yield messages.VectorBlock(marking_params_key=key, laser_index=laser, meta_data=metadata, **fields)
                    index += 1
            if position < 0:
                block = messages.VectorBlock(lpbf_metadata=_LPBF_METADATA[kind])
                metadata = block.meta_data
                metadata.part_key, metadata.contour_index = part, _NO_CONTOUR
            else:
                block = self._copy_source_block(position, index)
                metadata = block.meta_data
                if metadata.exposure_time_in_s or metadata.jump_to_time_in_s or metadata.laser_on_time_in_s:
                    self._update_times(metadata, number)
            setattr(block, *geometry)
            block.marking_params_key, block.laser_index = key, laser
            metadata.total_scan_distance_in_mm, metadata.total_jump_distance_in_mm = scan, jump
            metadata.bounds = encode_box(*box)
            self._patch_keys.add(metadata.patch_key)
            yield block
            last_indices[laser], index = index, index + 1

    def _copy_source_block(self, position: int, index: int) -> Message:
        block = self._source.read_block(position)
        block.repeats = 0
        # A block that has no index comes from another plane at the same height.
        if (source_index := self._source_indices.get(position)) is not None:
            self._new_indices.setdefault(source_index, []).append(index)
        if source_index is None or block.meta_data.contour_index >= len(self._source.metadata.contours):
            block.meta_data.contour_index = _NO_CONTOUR
        return block

    @cached_property
    def _times_s(self) -> list[list[float]]:
        """Each block's whole duration, the gap before it, and its laser-on time."""
        gap_s = measure_export_gaps_s(self._raw)
        on_s = np.add.reduceat(self._raw.get_array("exposure_s"), self._first)
        inner_gap_s = np.add.reduceat(gap_s * ~self._layout.is_first, self._first)
        times_s: list[list[float]] = np.column_stack([on_s + inner_gap_s, gap_s[self._first], on_s]).tolist()
        return times_s

    def _update_times(self, metadata: Message, number: int) -> None:
        metadata.exposure_time_in_s, metadata.jump_to_time_in_s, metadata.laser_on_time_in_s = self._times_s[number]

    def encode_metadata(self) -> bytes:
        """Return the source plane's metadata, updated for the blocks that were yielded."""
        metadata = self._source.metadata
        metadata.total_scan_distance_in_mm = self._length_mm.sum()
        metadata.total_jump_distance_in_mm = self._jump_mm.sum()
        power_w = np.concatenate([self._raw.get_array("power_w"), self._raw.get_array("end_power_w")])
        metadata.min_power, metadata.max_power = power_w.min(), power_w.max()
        metadata.bounds = encode_box(*self.bounds_mm.tolist())
        for contour in metadata.contours:
            contour.block_indices[:] = [*self._new_indices.get(index, ()) for index in contour.block_indices]
        # RWTH's plausibility checker requires each block's patch, even if it is the default of 0.
        for key in sorted(self._patch_keys.difference(entry.key for entry in metadata.patches_map)):
            metadata.patches_map.add(key=key, value=b"")
        return bytes(metadata.SerializeToString())

    def _encode_geometry(self) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the value of each block's `vector_data`."""
        raw, is_first, geometry = self._raw, self._layout.is_first, self._raw.get_array("geometry")
        is_hatch, points = geometry == GeometryType.HATCHES, raw.xy_mm.astype("<f4").reshape(-1, 2, 2)
        # A hatch has both of its points. Any other row has its end, and a polyline's first row also its start.
        has_start = is_hatch | (is_first & (geometry < GeometryType.HATCHES))
        data, offsets = _pack_points(points, has_start)
        bounds = [*self._first.tolist(), len(raw)]
        adaptive_sequences = self._encode_adaptive_sequences(is_hatch) if self._layout.is_adaptive.any() else {}
        rows = zip(pairwise(bounds), geometry[self._first].tolist(), self._layout.is_adaptive.tolist(), strict=True)
        for number, ((start, stop), geometry_type, is_adaptive) in enumerate(rows):
            if not is_adaptive:
                name = _BLOCK_TYPES.get(geometry_type, "line_sequence")
                yield name, _encode_points(data[offsets[start] : offsets[stop]])
            elif geometry_type == GeometryType.HATCHES:
                hatches = messages.AdaptiveHatches(sequences=adaptive_sequences[number])
                yield "hatches_para_adapt", hatches.SerializeToString()
            else:
                yield "line_sequence_para_adapt", adaptive_sequences[number][0]

    def _encode_adaptive_sequences(self, is_hatch: BoolArray) -> dict[int, list[bytes]]:
        """Return the sequences of (x, y, power) points of each adaptive block. A power step repeats the point."""
        raw, is_first = self._raw, self._layout.is_first
        points = np.empty((len(raw), 2, 3), "<f4")
        points[:, :, :2], points[:, 0, 2], points[:, 1, 2] = raw.xy_mm.reshape(-1, 2, 2), raw.power_w, raw.end_power_w
        starts_sequence = is_first | (is_hatch & (raw.origin != RowOrigin.CONTINUATION))
        data, offsets = _pack_points(points, starts_sequence | (points[:, 0, 2] != roll_rows(points[:, 1, 2], 1)))
        first, block_index = starts_sequence.nonzero()[0], is_first.cumsum() - 1
        sequences: dict[int, list[bytes]] = {}
        for (start, stop), number in zip(
            pairwise([*first.tolist(), len(raw)]), block_index[first].tolist(), strict=True
        ):
            if self._layout.is_adaptive[number]:
                sequences.setdefault(number, []).append(_encode_points(data[offsets[start] : offsets[stop]]) + _POWER)
        return sequences


def _pack_points(points: np.ndarray, has_start: BoolArray) -> tuple[bytes, list[int]]:
    """Return the bytes of each row's start, if it `has_start`, and end. Also return the offset of each row."""
    is_stored = np.column_stack([has_start, np.ones_like(has_start)])
    offsets = (has_start + 1).cumsum() * points[0, 0].nbytes
    return points[is_stored].tobytes(), [0, *offsets.tolist()]


def _encode_points(data: bytes) -> bytes:
    encoded: bytes = messages.PackedPoints(points=data).SerializeToString()
    return encoded


def _encode_waits(awaited_indices: list[int], pause_us: int) -> Iterator[dict[str, bytes]]:
    """Yield the `vector_data` of the blocks that precede a block. A barrier may absorb the pause, so it comes last."""
    if pause_us:
        yield {"exposure_pause": messages.ExposurePause(pause_in_us=pause_us).SerializeToString()}
    for index in awaited_indices:
        yield {"sync_block": messages.SyncBlock(block_index=index).SerializeToString()}


def encode_box(x_min: float, y_min: float, x_max: float, y_max: float) -> bytes:
    encoded: bytes = messages.Box(x_min=x_min, y_min=y_min, x_max=x_max, y_max=y_max).SerializeToString()
    return encoded
