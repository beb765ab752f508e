"""Runs a build into a data set, computing only the layers that are not stored yet."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass, fields, is_dataclass
from math import inf
from typing import Any, Unpack

import numpy as np

from meltpool_fast._utils.files import PathLike
from meltpool_fast._utils.hashing import Fingerprint, hash_native_core, hash_source_code
from meltpool_fast._utils.validation import validate_flag, validate_integer
from meltpool_fast.defects.criteria import Thresholds, resolve_thresholds
from meltpool_fast.defects.digest import DEFAULT_MAX_PIXELS, LayerDigest
from meltpool_fast.engines.base import Engine
from meltpool_fast.engines.finite_volume import FiniteVolumeEngine, SimulateOptions
from meltpool_fast.engines.surrogate import PredictOptions, SurrogateEngine
from meltpool_fast.exceptions import FileError, InputError
from meltpool_fast.execution.batching import BATCH_POINT_COUNT, Batch, evaluate_batches, iterate_batches
from meltpool_fast.execution.cluster import Client
from meltpool_fast.execution.data_set import DataSet
from meltpool_fast.execution.data_set_encoding import BatchEncoder, LayerTable
from meltpool_fast.execution.data_set_writer import RESTART_HINT, DataSetWriter, open_data_set_writer
from meltpool_fast.materials import Material
from meltpool_fast.scan.build import Build, to_layer_sequence
from meltpool_fast.scan.path import ScanPath
from meltpool_fast.surrogate.model import Model

# The approximate number of pixels that a report can show, over all layers and in one.
_MAX_BUILD_PIXELS, _MAX_LAYER_PIXELS = 5_000_000, 400_000
# These do not affect the results. Every other field of an engine or a path is recorded, including one added later.
_IGNORED_FIELDS = ("threads", "progress", "max_minutes", "source", "source_row")
_MANIFEST_KEYS = frozendict(material="alloy", heat_source="coupling", default_spot_um="usual_spot_um")


def predict_data_set(
    scan: ScanPath | Build,
    folder: PathLike,
    material: Material | PathLike | None = None,
    *,
    points: bool = True,
    risks: bool = False,
    thresholds: Thresholds | None = None,
    pixels: int | None = None,
    client: Client | None = None,
    **options: Unpack[PredictOptions],
) -> DataSet:
    """Predict into a directory of Parquet files. Called again after a kill or a full disk, it computes what is missing.

    Args:
        scan: One layer or a build.
        folder: The output directory. It is rejected if it holds a run of other paths, settings or code.
        material: The name of a built-in alloy, which selects its model.
        points: Whether to store every point. False stores only each layer's summary and binned maps.
        risks: Whether to add the columns of `defect_risks` to the points.
        thresholds: The limits at which the summaries and maps flag a defect.
        pixels: The maximum number of pixels in a layer's map. By default 16,384, or more for under 300 layers.
        client: A Dask client, scheduler address or scheduler file, to evaluate the layers on that cluster.
        **options: The other keyword arguments of `predict`.
    """
    engine = SurrogateEngine.from_options(material, **options)
    with open_data_set_job(engine, scan, folder, points, risks, thresholds, pixels) as job:
        deque(job.iterate_digests(client), maxlen=0)
    return DataSet(folder)


def simulate_data_set(
    scan: ScanPath | Build,
    folder: PathLike,
    material: Material | PathLike | None = None,
    *,
    points: bool = True,
    risks: bool = False,
    thresholds: Thresholds | None = None,
    pixels: int | None = None,
    client: Client | None = None,
    **options: Unpack[SimulateOptions],
) -> DataSet:
    """Simulate into a resumable directory of Parquet files.

    Args:
        scan: One layer or a build.
        folder: The output directory, as for `predict_data_set`.
        material: The alloy: the name of a built-in one, a TOML file or a `Material`.
        points: Whether to store every point. False stores only each layer's summary and binned maps.
        risks: Whether to add the columns of `defect_risks` to the points.
        thresholds: The limits at which the summaries and maps flag a defect.
        pixels: The maximum number of pixels in a layer's map. By default 16,384, or more for under 300 layers.
        client: A Dask client, scheduler address or scheduler file, to evaluate the layers on that cluster.
        **options: The other keyword arguments of `simulate`.
    """
    engine = FiniteVolumeEngine.from_options(material, **options)
    with open_data_set_job(engine, scan, folder, points, risks, thresholds, pixels) as job:
        deque(job.iterate_digests(client), maxlen=0)
    return DataSet(folder)


@contextmanager
def open_data_set_job(
    engine: Engine,
    scan: ScanPath | Build,
    directory: PathLike,
    points: bool,
    risks: bool,
    thresholds: Thresholds | None,
    pixels: int | None,
) -> Iterator[DataSetJob]:
    """Lock `directory`, and check that any layers in it were computed with the same settings."""
    layers = to_layer_sequence(scan)
    numbers = sorted(layers.layer_numbers) if isinstance(layers, Build) else [layers[0].layer]
    if not numbers:
        raise InputError("the build has no layers")
    if pixels is None:
        pixels = min(max(_MAX_BUILD_PIXELS // len(numbers), DEFAULT_MAX_PIXELS), _MAX_LAYER_PIXELS)
    points, risks = validate_flag("points", points), validate_flag("risks", risks)
    if risks and not points:
        raise InputError("`risks` adds columns to the points, which a data set of summaries only does not store")
    encoder = BatchEncoder(points, risks, resolve_thresholds(thresholds), validate_integer("pixels", pixels, 1, 1e9))
    with open_data_set_writer(directory, _describe_settings(engine, encoder, numbers), len(numbers)) as writer:
        yield DataSetJob(engine, scan, encoder, writer)


@dataclass(frozen=True)
class DataSetJob:
    engine: Engine
    scan: ScanPath | Build
    encoder: BatchEncoder
    writer: DataSetWriter

    def iterate_digests(self, client: Client | None) -> Generator[LayerDigest]:
        """Run the job, and yield every layer's digest in order, whether it is computed now or was already stored."""
        table = LayerTable()
        for digest in self._merge_digests(client):
            table.add_layer(digest)
            yield digest
        self.writer.write_summary(table.to_arrow())

    def _merge_digests(self, client: Client | None) -> Iterator[LayerDigest]:
        existing = self.writer.existing
        stored_indices = deque(existing.records if existing else ())
        # Nothing may be added until every stored batch is verified against this scan, so a gap costs a second pass.
        if stored_indices and stored_indices[-1] >= len(stored_indices):
            deque(self._iterate_missing_batches(), maxlen=0)

        def read_stored_before(batch_index: float) -> Iterator[LayerDigest]:
            while existing and stored_indices and stored_indices[0] < batch_index:
                yield from existing.read_batch(stored_indices.popleft())

        for batch in evaluate_batches(self.engine, self._iterate_missing_batches(), self.encoder.encode_batch, client):
            self.writer.add_batch(batch)
            yield from read_stored_before(batch.batch_index)
            yield from batch.digests
            del batch  # Otherwise its files would stay in memory while the next batch is computed.
        yield from read_stored_before(inf)

    def _iterate_missing_batches(self) -> Iterator[Batch]:
        """Traverse the whole scan, since a layer's heat comes from those below, and verify the stored batches."""
        records = self.writer.existing.records if self.writer.existing else {}
        scan, fingerprint = _hash_on_load(self.scan)
        for index, batch in enumerate(iterate_batches(self.engine, scan, BATCH_POINT_COUNT)):
            layers = [int(problem.path.layer) for problem in batch.problems]
            if index not in records:
                yield batch._replace(arguments=(index, layers, str(fingerprint)))
            elif (records[index].layers, records[index].inputs) != (layers, str(fingerprint)):
                raise FileError(
                    f"{self.writer.directory}: holds a run of other scan paths: the file or its reading options "
                    f"have changed for layers {layers[0]} to {layers[-1]}, or near or under them; {RESTART_HINT}"
                )


def _describe_settings(engine: Engine, encoder: BatchEncoder, layer_numbers: list[int]) -> dict[str, Any]:
    """Return the manifest's settings in the order of comparison, as JSON values that an error message can show."""
    values, numbers_hash = _get_fields(engine), str(Fingerprint(np.array(layer_numbers)))[:16]
    values |= _get_fields(values.pop("settings")) | _get_fields(encoder)
    return {
        "version of meltpool_fast": str(Fingerprint(hash_source_code(), hash_native_core())),
        "engine": "Predictor" if isinstance(engine, SurrogateEngine) else "Simulator",
        "layers": f"{len(layer_numbers)} from {layer_numbers[0]} to {layer_numbers[-1]} ({numbers_hash})",
    } | {_MANIFEST_KEYS.get(name, name): _describe_value(value) for name, value in values.items()}


def _hash_on_load(scan: ScanPath | Build) -> tuple[ScanPath | Build, Fingerprint]:
    """Return an equal scan, and a fingerprint that includes each path once it is loaded, also below and ahead.

    The paths reflect both the file's content and the reading options, so neither is recorded, and the file may move.
    """
    if isinstance(scan, ScanPath):
        return scan, Fingerprint("standalone", _get_fields(scan))
    fingerprint = Fingerprint()

    def load_layer(number: int) -> ScanPath:
        fingerprint.add(number, *_get_fields(path := scan.load_layer(number)).values())
        return path

    return replace(scan, load_layer=load_layer), fingerprint


def _get_fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.name not in _IGNORED_FIELDS}


def _describe_value(value: Any) -> Any:
    if isinstance(value, Model | Material):
        return f"{value.description if isinstance(value, Model) else value.name} ({Fingerprint(value)})"
    if is_dataclass(value):
        return {name: _describe_value(item) for name, item in _get_fields(value).items()}
    if isinstance(value, np.generic | np.ndarray):
        return _describe_value(value.tolist())
    if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
        return list(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else str(Fingerprint(value))
