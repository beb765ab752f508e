"""Writes path files: one for the build, one per layer, or one per beam."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from meltpool_fast.exceptions import InputError
from meltpool_fast.io.scan.columns import find_unique_labels, has_any, mark_changes
from meltpool_fast.io.scan.export import ExportContext, ExportLayer, convert_ramps_to_steps, mark_connected_rows
from meltpool_fast.io.scan.ornl.dialect import (
    ADDITIVEFOAM,
    NOMINAL_POWER_PATTERN,
    SPOT_PATTERN,
    SPOT_UM_PER_WIDTH_M,
    THESIS,
    Dialect,
)
from meltpool_fast.io.scan.raw_layer import GeometryType, RawLayer
from meltpool_fast.io.scan.timing import accumulate_starts_s, measure_export_gaps_s
from meltpool_fast.io.tables.formatting import TIME_DECIMALS, Block, format_blocks, make_block, make_cell
from meltpool_fast.scan.timing import JOIN_S

_ROW_COUNT_TITLE = b"Number of path segments\n"
_ROW_COUNT_WIDTH = 12
_BEAM_SHAPE = "Shape\n{{\n\tWidth_X\t{0:.9g}\n\tWidth_Y\t{0:.9g}\n\tDepth_Z\t10e-6\n}}\n"
_BEAM_INTENSITY = "Intensity\n{{\n\tPower\t{:g}\n\tEfficiency\t1\n}}\n"


class _Header(NamedTuple):
    dialect: Dialect  # With the header line to write.
    nominal_power_w: float  # The power of a value of 1.
    spot_um: float | None  # 0 if the line states none, and None if beam files have it.


def write_ornl(context: ExportContext, file: Path) -> None:
    """Write the source's dialect if it has one, and otherwise AdditiveFOAM's meters and watts."""
    dialect = context.source_header if context.source_header and context.source_header.header else ADDITIVEFOAM
    header = _make_header(context, dialect, has_beam_files=False)
    laser_count = 1 if file.suffix else _count_lasers(context)
    if laser_count > 1:
        file.mkdir()
        _write_paths(context, context, [file / f"Path.{laser + 1}.txt" for laser in range(laser_count)], header)
    elif file.suffix or len(context.build) == 1:
        _write_paths(context, context, [file], header)
    else:
        file.mkdir()
        for layer in context:
            if layer.raw is not None:
                _write_paths(context, [layer], [file / f"{layer.number:07}.txt"], header)


def write_3dthesis(context: ExportContext, file: Path) -> None:
    """Write millimeters and power factors. A directory gets a path file and a beam file for each laser."""
    header = _make_header(context, THESIS, has_beam_files=not file.suffix)
    if file.suffix:
        _write_paths(context, context, [file], header)
        context.add_warning(f"In 3DThesis's beam file, set Power to {header.nominal_power_w:g}.")
        return
    file.mkdir()
    laser_count = _count_lasers(context)
    suffixes = [f".{laser + 1}.txt" for laser in range(laser_count)] if laser_count > 1 else [".txt"]
    paths = _write_paths(context, context, [file / f"Path{suffix}" for suffix in suffixes], header)
    for suffix, path in zip(suffixes, paths, strict=True):
        # A beam that never marks still needs a width.
        spots_um = path.spots_um or {max(set().union(*(other.spots_um for other in paths)))}
        if len(spots_um) > 1:
            context.warn_data_loss("several spot sizes for one laser")
        if not max(spots_um):
            context.add_warning("The path has no spot size, so the beam file has no Shape; `spot_um` gives one.")
        shape = _BEAM_SHAPE.format(max(spots_um) / SPOT_UM_PER_WIDTH_M) if max(spots_um) else ""
        (file / f"Beam{suffix}").write_text(shape + _BEAM_INTENSITY.format(header.nominal_power_w), newline="\n")
    context.add_warning("The beam file has an Efficiency of 1 and a Depth_Z of 10 um: set them for the alloy.")


def _count_lasers(context: ExportContext) -> int:
    return 1 + max(max(find_unique_labels(path.laser), default=0) for path in context.build)


def _get_nominal_power_w(context: ExportContext) -> float:
    """Return the source's power of a factor of 1, or else the first layer's highest, as a header prints it."""
    power_w = context.nominal_power_w if context.nominal_power_w > 0 else float(context.build[0].power_w.max())
    return float(f"{max(power_w, 1):.5g}")


class _PathStream:
    """The file of one beam. A jump is an unpowered dwell at the next vector's start."""

    def __init__(self, stream: IO[bytes], dialect: Dialect, nominal_power_w: float) -> None:
        self.row_count, self.spots_um, self._stream, self._dialect = 0, set[float](), stream, dialect
        # adamantine, whose files have the row count, splits only on spaces.
        self._separator = "\t" if "\t" in dialect.header and not dialect.has_row_count else " "
        self._nominal_power_w, self._decimals = nominal_power_w, 12 if dialect.mm_per_unit > 1 else 9
        self._idle_s, self._position_mm, self._empty_heights_mm = 0.0, np.zeros(3), list[float]()
        if dialect.has_row_count:
            stream.write(_ROW_COUNT_TITLE + b" " * _ROW_COUNT_WIDTH + b"\n")
        stream.write(f"{self._separator.join(dialect.header.split())}\n".encode())

    def add_empty_layer(self, z_mm: float) -> None:
        self._empty_heights_mm.append(z_mm)

    def add_layer(self, raw: RawLayer, layer_end_s: float) -> None:
        """`layer_end_s` is when the layer's last beam finishes, from which the next layer's times count."""
        if not len(raw):
            self._idle_s += layer_end_s
            return
        gap_s = np.maximum(measure_export_gaps_s(raw), 0)
        gap_s[0] += self._idle_s
        gap_s, z_mm = gap_s.round(TIME_DECIMALS), raw.get_array("z_mm")
        self._position_mm = np.append(raw.xy_mm[0, :2], z_mm[0])
        # Some tools only take the initial position from the first row, so it has no duration.
        self._write_idle_rows(needs_position=bool(gap_s[0]))
        starts, ends = (np.vstack([*xy_mm.T, z_mm]) for xy_mm in (raw.xy_mm[:, :2], raw.xy_mm[:, 2:]))
        jumps = np.flatnonzero((gap_s > 0) | ~mark_connected_rows(raw))
        is_spot, power = raw.get_array("geometry") == GeometryType.SPOTS, raw.power_w / self._nominal_power_w
        parameter = np.where(is_spot, raw.exposure_s, raw.speed_mm_s / 1e3)
        dwells = self._make_rows(jumps, 1, starts[:, jumps], 0, gap_s[jumps])
        self._write_rows(format_blocks(dwells, self._make_rows(np.arange(len(raw)), is_spot, ends, power, parameter)))
        self._idle_s, self._position_mm = layer_end_s - float(np.max(raw.start_s + raw.exposure_s)), ends[:, -1]
        self.spots_um.update(raw.get_array("spot_um")[mark_changes(raw.get_array("spot_um"))].tolist())

    def finish_file(self) -> None:
        self._write_idle_rows(needs_position=True)
        if self._dialect.has_row_count:
            self._stream.seek(len(_ROW_COUNT_TITLE))
            self._stream.write(b"%d" % self.row_count)

    def _write_idle_rows(self, needs_position: bool) -> None:
        """Write each pending empty layer as a dwell of -0 s at its height, and a file's first position if needed."""
        is_first = needs_position and not self.row_count
        heights_mm = self._empty_heights_mm or [self._position_mm[2]] * is_first
        for z_mm in heights_mm:
            position = (f"{value / self._dialect.mm_per_unit:z.12g}" for value in (*self._position_mm[:2], z_mm))
            cells = ("1", *position, "0", "-0\n" if self._empty_heights_mm else "0\n")
            self._write_rows(self._separator.join(cells).encode())
        self._empty_heights_mm = []

    def _make_rows(
        self, keys: np.ndarray, mode: ArrayLike, xyz_mm: np.ndarray, power: ArrayLike, parameter: np.ndarray
    ) -> Block:
        separator = self._separator
        position = [make_cell(separator, values, self._decimals) for values in xyz_mm / self._dialect.mm_per_unit]
        settings = make_cell(separator, power, 9), make_cell(separator, parameter, TIME_DECIMALS, "\n")
        return make_block(keys, make_cell("", mode), *position, *settings)

    def _write_rows(self, text: bytes) -> None:
        self.row_count += text.count(b"\n")
        self._stream.write(text)


def _write_paths(
    context: ExportContext, layers: Iterable[ExportLayer], files: Sequence[Path], header: _Header
) -> list[_PathStream]:
    """Write laser k to `files[k]`, or every laser to the only file."""
    with ExitStack() as stack:
        paths = [
            _PathStream(stack.enter_context(file.open("wb")), header.dialect, header.nominal_power_w) for file in files
        ]
        for layer in layers:
            raw = None if layer.raw is None else _convert_layer(context, layer.raw, header.spot_um)
            if not raw:
                paths[0].add_empty_layer(layer.z_mm)
            if raw is None or layer.raw is None:
                continue
            raw = raw if len(paths) > 1 else _serialize_lasers(context, raw)
            timed = raw or layer.raw
            end_s = float(np.max(timed.start_s + timed.exposure_s))
            for laser, path in enumerate(paths):
                path.add_layer(raw.select(raw.get_array("laser") == laser) if len(paths) > 1 else raw, end_s)
        if not any(path.spots_um for path in paths):
            raise InputError(f"{context.label}: no vector is powered, and an ORNL path file holds only powered ones")
        for path in paths:
            path.finish_file()
    return paths


def _make_header(context: ExportContext, dialect: Dialect, has_beam_files: bool) -> _Header:
    header, nominal_w = SPOT_PATTERN.sub("", dialect.header).rstrip(), 1.0
    if NOMINAL_POWER_PATTERN.search(header) and dialect.is_power_factor:
        nominal_w = _get_nominal_power_w(context)
        header = NOMINAL_POWER_PATTERN.sub(f"{nominal_w:.7g}", header)
    elif dialect.is_power_factor:
        # Myna finds its columns by name, so such a header stays as it is.
        nominal_w = context.nominal_power_w
        context.add_warning(f"Powers are written as factors of {nominal_w:g} W: read it with `power_w` {nominal_w:g}.")
        return _Header(dialect._replace(header=header), nominal_w, 0.0)
    if has_beam_files:
        return _Header(dialect._replace(header=header), nominal_w, None)
    path = context.build[0]
    is_constant = len(path) and not (np.ptp(path.spot_um) or has_any(path.focus_mm))
    spot_um = round(float(path.spot_um[0]), 3) if is_constant else 0.0
    return _Header(dialect._replace(header=header + f"[spot={spot_um:.9g}um]" * (spot_um > 0)), nominal_w, spot_um)


def _convert_layer(context: ExportContext, raw: RawLayer, header_spot_um: float | None) -> RawLayer:
    context.warn_dropped_columns(raw, "part", "kind")
    if header_spot_um is not None and not np.allclose(raw.spot_um, header_spot_um, rtol=0, atol=1e-3):
        context.warn_data_loss("a spot size that varies" if header_spot_um else "the spot size")
    raw = context.drop_rows(raw, raw.get_array("exposure_s") == 0, "zero-length vectors: they are omitted")
    raw = context.drop_rows(raw, np.equal(raw.power_w + raw.end_power_w, 0), "unpowered vectors: they become jumps")
    return convert_ramps_to_steps(context, raw)


def _serialize_lasers(context: ExportContext, raw: RawLayer) -> RawLayer:
    """Give every vector to one beam. Lasers that never mark at the same time keep their timing."""
    if not has_any(raw.laser):
        return raw
    remedy = "a name without a suffix, which gives a directory with a file per laser"
    merged = raw.select(np.argsort(raw.start_s, kind="stable")).with_fields(laser=0)
    if measure_export_gaps_s(merged).min() > -JOIN_S:
        context.warn_data_loss(f"laser numbers, except under {remedy}")
        return merged
    context.report_timing_loss(
        "laser numbers, or concurrent lasers: they are written one after another", f"write to {remedy}"
    )
    raw = raw.select(np.argsort(raw.laser, kind="stable"))
    gap_s, laser = measure_export_gaps_s(raw), raw.get_array("laser")
    gap_s[1:][mark_changes(laser)[1:]] = 0
    return raw.with_fields(start_s=accumulate_starts_s(gap_s, raw.get_array("exposure_s"), laser * 0), laser=0)
