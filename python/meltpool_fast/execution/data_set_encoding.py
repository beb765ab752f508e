"""Encodes a batch's results as files in memory, and decodes them. See docs/reference/stored-formats.md."""

import json
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from pyarrow import parquet

from meltpool_fast._utils import arrow
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast.defects.criteria import Thresholds
from meltpool_fast.defects.digest import LayerDigest, compute_layer_digest
from meltpool_fast.defects.risks import defect_risks
from meltpool_fast.execution.batching import BATCH_POINT_COUNT
from meltpool_fast.io.results.parquet import open_parquet_writer
from meltpool_fast.results.metadata import METADATA_KEY, ResultMetadata
from meltpool_fast.results.result import Result


class BatchRecord(NamedTuple):
    """The metadata of a batch's maps file. The field names are stored keys."""

    layers: list[int]
    inputs: str  # The fingerprint of every path that had been read by the end of the batch.
    point_bytes: list[int]  # The size of each point file.


class EncodedBatch(NamedTuple):
    batch_index: int
    point_files: list[pyarrow.Buffer]
    maps_file: pyarrow.Buffer
    digests: list[LayerDigest]  # One for each layer that has points.


@dataclass(frozen=True)
class BatchEncoder:
    """What a data set stores; see `predict_data_set`. The field names are keys of the manifest."""

    points: bool
    risks: bool
    thresholds: Thresholds
    pixels: int

    def encode_batch(
        self, results: list[Result], threads: int | None, batch_index: int, layers: list[int], inputs: str
    ) -> EncodedBatch:
        results, thresholds, pixels = [result for result in results if len(result)], self.thresholds, self.pixels
        digests = [compute_layer_digest(result, thresholds, max_pixels=pixels, threads=threads) for result in results]
        if self.risks:
            results = [defect_risks(result, thresholds, threads=threads) for result in results]
        point_files = _encode_points(results, threads) if self.points and results else []
        maps_file = _encode_maps(BatchRecord(layers, inputs, [*map(len, point_files)]), digests)
        return EncodedBatch(batch_index, point_files, maps_file, digests)


def _encode_points(results: list[Result], threads: int | None) -> list[pyarrow.Buffer]:
    """A file is encoded on one thread, so a large layer is split into several."""
    metadata = ResultMetadata()
    results = [result.merge_metadata_into(metadata) for result in results]
    *offsets, row_count = accumulate(map(len, results), initial=0)

    def encode_rows(bounds: tuple[int, int]) -> pyarrow.Buffer:
        start, stop = bounds
        slices = (slice(max(start - offset, 0), max(stop - offset, 0)) for offset in offsets)
        pieces = [piece for piece in map(Result.select, results, slices, strict=True) if len(piece)]
        # Arrow's default pool would withhold this memory from the next layer's arrays.
        sink = pyarrow.BufferOutputStream(pyarrow.system_memory_pool())
        with open_parquet_writer(sink, pieces[0], metadata) as append_results:
            append_results(pieces)
        return sink.getvalue()

    file_count = max(round(row_count / BATCH_POINT_COUNT), 1)
    boundaries = [row_count * index // file_count for index in range(file_count + 1)]
    return list(map_in_threads(encode_rows, [*pairwise(boundaries)], threads))


def _encode_maps(record: BatchRecord, digests: Sequence[LayerDigest]) -> pyarrow.Buffer:
    rows = [digest.to_arrays() for digest in digests]
    layouts = [[(name, dtype_to_descr(values.dtype), values.shape) for name, values in row.items()] for row in rows]
    columns = {
        "layer": arrow.from_numpy(np.array([digest.layer for digest in digests], np.int32)),
        "layout": arrow.from_bytes([json.dumps(layout).encode() for layout in layouts]),
        "arrays": arrow.from_bytes([b"".join([values.tobytes() for values in row.values()]) for row in rows]),
    }
    return encode_table(arrow.make_table(columns).replace_schema_metadata({METADATA_KEY: json.dumps(record._asdict())}))


def encode_table(table: pyarrow.Table) -> pyarrow.Buffer:
    """Return a compressed Parquet file with checksums."""
    sink = pyarrow.BufferOutputStream()
    settings = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["layer"]}
    parquet.write_table(table, sink, write_page_checksum=True, **settings)
    return sink.getvalue()


def read_record(file: Path) -> BatchRecord:
    stored = json.loads(parquet.read_metadata(file).metadata[METADATA_KEY.encode()])
    return BatchRecord([*map(int, stored["layers"])], str(stored["inputs"]), [*map(int, stored["point_bytes"])])


def read_digests(file: Path) -> list[LayerDigest]:
    with parquet.ParquetFile(file, page_checksum_verification=True) as opened:
        rows = opened.read(["layout", "arrays"], use_threads=False).to_pylist()
    return [_decode_digest(json.loads(row["layout"]), row["arrays"]) for row in rows]


def _decode_digest(layout: list[Any], data: bytes) -> LayerDigest:
    arrays, offset = {}, 0
    for name, description, shape in layout:
        # A copy is aligned, and does not keep `data` alive.
        arrays[name] = np.frombuffer(data, descr_to_dtype(description), prod(shape), offset).reshape(shape).copy()
        offset += arrays[name].nbytes
    return LayerDigest.from_arrays(arrays)


class LayerTable:
    """The summary table, with one row per layer, accumulated in eight bytes per value."""

    def __init__(self) -> None:
        self._dtypes: dict[str, type] = {"layer": int}
        self._values = array("d")

    def add_layer(self, digest: LayerDigest) -> None:
        row = digest.get_summary_row()
        if not self._values:
            self._dtypes = {name: int if isinstance(value, int) else float for name, value in row.items()}
        self._values.extend(row.values())

    def to_arrow(self) -> pyarrow.Table:
        columns = zip(self._dtypes.items(), np.reshape(self._values, (-1, len(self._dtypes))).T, strict=True)
        return arrow.make_table({name: arrow.from_numpy(values.astype(dtype)) for (name, dtype), values in columns})
