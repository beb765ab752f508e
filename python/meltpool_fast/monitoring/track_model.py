"""A trained model of the track's shape, and its file format."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast._utils.files import PathLike, to_path
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast._utils.validation import validate_array, validate_number
from meltpool_fast.exceptions import InputError
from meltpool_fast.materials import Material
from meltpool_fast.monitoring.gp_inference import Kernel, SparseGPLayer, propagate_moments
from meltpool_fast.monitoring.morphology import MorphologyClassifier
from meltpool_fast.monitoring.slices import InputSchema
from meltpool_fast.monitoring.tables import CLASSES, PROCESS_COLUMNS, TRACK_FEATURES, Columns, TableLike
from meltpool_fast.surrogate.model_file import open_model_file, write_model_file
from meltpool_fast.thermal.rosenthal import compute_rosenthal_width_um

FORMAT = "meltpool_fast track model"
FORMAT_VERSION = 1
_ARRAY_FIELDS = ("point_scale", "shape_scale", "limits", "noise_variance")
# A field of a layer, its kernel or the classifier is stored under its name, unless it is listed here.
_KEY_BY_FIELD = frozendict(
    variance="smooth",
    cosine_variance="wavy",
    width_variation="width_spread",
    inducing_points="inducing",
    width_coefficients="width_law",
)
_ROWS_PER_BATCH = 24  # Small enough for a layer's kernel matrices to stay in the cache, and for BLAS to use one thread.
_ROWS_PER_TASK = 2400
_RANGE_MARGIN = 0.05
_ABSORPTIVITY = 0.4


def append_rosenthal_width(inputs: Float64Array, material: Material) -> Float64Array:
    """Return the model's points: `inputs` with the Rosenthal width in µm as the last column."""
    return np.column_stack([inputs, compute_rosenthal_width_um(material, _ABSORPTIVITY * inputs[:, 0], inputs[:, 1])])


@dataclass(frozen=True, eq=False, repr=False)
class TrackModel:
    """Predicts each slice's width, deviation and height from the preceding frames, with NumPy alone.

    Attributes:
        kind: "deep-gp", "plain-deep-gp" or "gp".
        material: The alloy, which determines the Rosenthal width.
        schema: The `features` (column names) and `lags` (in frames) of the inputs.
        point_scale: The training mean and standard deviation of each input and of the Rosenthal width.
        shape_scale: The training mean and standard deviation of the width, deviation and height, in µm.
        limits: The minimum and maximum of each input in training, in the input's unit.
        layers: The Gaussian process layers.
        noise_variance: The noise variance of each standardized output.
        classifier: The morphology classifier, or None if the training data had fewer than two classes.
    """

    kind: str
    material: Material
    schema: InputSchema
    point_scale: Float64Array
    shape_scale: Float64Array
    limits: Float64Array
    layers: tuple[SparseGPLayer, ...]
    noise_variance: Float64Array
    classifier: MorphologyClassifier | None = None

    def __repr__(self) -> str:
        return f"<TrackModel: {self.kind} for {self.material.name}, from {self.schema}>"

    def predict(self, table: TableLike, *, coverage: float = 0.95, threads: int | None = None) -> Columns:
        """Return each row's sizes with intervals, class and `in_range`. A slice with a missing frame is NaN or blank.

        Args:
            table: The columns `power_w`, `speed_mm_s` and the model's features, with one row per frame.
            coverage: The probability that a measurement lies in its interval, from 0 to 1.
            threads: The number of threads. The default is OpenMP's setting.
        """
        z_score = NormalDist().inv_cdf(0.5 + validate_number("coverage", coverage, 0.01, 0.9999) / 2)
        inputs, _ = self.schema.build_inputs(table)
        is_complete = ~np.isnan(inputs).any(axis=1)
        points = append_rosenthal_width(inputs[is_complete], self.material)
        mean_um, std_um = self.predict_shapes_um(points, threads)
        columns: Columns = {}
        for name, mean, half_width in zip(TRACK_FEATURES, mean_um.T, z_score * std_um.T, strict=True):
            stem = name.removesuffix("_um")
            columns |= {name: mean, f"{stem}_low_um": mean - half_width, f"{stem}_high_um": mean + half_width}
        if self.classifier:
            probabilities = self.classifier.predict_probabilities(mean_um, points[:, -1])
            columns["morphology"] = np.array(CLASSES)[probabilities.argmax(axis=1)]
            columns |= {f"{name}_probability": probabilities[:, index] for index, name in enumerate(CLASSES)}
        low, high = self.limits
        margin = _RANGE_MARGIN * (high - low)
        columns["in_range"] = ((low - margin <= points[:, :-1]) & (points[:, :-1] <= high + margin)).all(axis=1)
        for name, values in columns.items():
            columns[name] = np.full(len(inputs), {"f": np.nan, "U": "", "b": False}[values.dtype.kind], values.dtype)
            columns[name][is_complete] = values
        return columns

    def predict_shapes_um(self, points: Float64Array, threads: int | None = None) -> tuple[Float64Array, Float64Array]:
        """Return the mean and standard deviation of a measurement in µm, as [slice][width, deviation, height].

        Args:
            points: One row per slice: the inputs of `schema`, and the Rosenthal width in µm.
            threads: The number of threads. The default is OpenMP's setting.
        """
        moments = np.empty((2, len(points), len(TRACK_FEATURES)))

        def fill_moments(first_row: int) -> None:
            for start in range(first_row, min(first_row + _ROWS_PER_TASK, len(points)), _ROWS_PER_BATCH):
                rows = slice(start, start + _ROWS_PER_BATCH)
                standardized = (points[rows] - self.point_scale[0]) / self.point_scale[1]
                moments[:, rows] = propagate_moments(self.layers, standardized)

        list(map_in_threads(fill_moments, range(0, len(points), _ROWS_PER_TASK), threads))
        offset, scale = self.shape_scale
        return offset + scale * moments[0], scale * np.sqrt(moments[1] + self.noise_variance)

    def save(self, file: PathLike) -> None:
        """Write the model as numeric arrays with a JSON header.

        Args:
            file: The .npz file to write.
        """
        arrays = _pack_fields("classifier", vars(self.classifier)) if self.classifier else {}
        for index, layer in enumerate(self.layers):
            arrays |= _pack_fields(f"layer{index}", vars(layer) | layer.kernel._asdict() | {"kernel": None})
        header = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "material": self.material.to_mapping(),
        }
        header |= {"features": self.schema.features, "lags": self.schema.lags}
        write_model_file(file, header, arrays | {name: getattr(self, name) for name in _ARRAY_FIELDS})


def load_track_model(file: PathLike) -> TrackModel:
    """Read a track model. Loading executes no code from the file.

    Args:
        file: A .npz file that `TrackModel.save` wrote.
    """
    with open_model_file(to_path(file), FORMAT_VERSION) as (header, arrays):
        if header["format"] != FORMAT:
            raise InputError(f"it is not a track model: its format is {header['format']!r}")
        model = TrackModel(
            kind=str(header["kind"]),
            material=Material.from_mapping(header["material"]),
            schema=InputSchema.from_arguments(header["features"], header["lags"]),
            layers=tuple(_load_layer(f"layer{index}", arrays) for index in range(1 + ("layer1.weights" in arrays))),
            classifier=MorphologyClassifier(**fields) if (fields := _unpack_fields("classifier", arrays)) else None,
            **{name: arrays[name] for name in _ARRAY_FIELDS},
        )
        _verify_model(model)
        return model


def _pack_fields(prefix: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{_KEY_BY_FIELD.get(name, name)}": value for name, value in fields.items() if value is not None}


def _unpack_fields(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    names = {f"{prefix}.{key}": name for name, key in _KEY_BY_FIELD.items()}
    return {names.get(key, key.partition(".")[2]): arrays[key] for key in arrays if key.startswith(f"{prefix}.")}


def _load_layer(prefix: str, arrays: Mapping[str, Any]) -> SparseGPLayer:
    fields = _unpack_fields(prefix, arrays)
    kernel = Kernel(**{name: fields.pop(name) for name in Kernel._fields if name in fields})
    process_count, _, input_count = (layer := SparseGPLayer(kernel, **fields)).inducing_points.shape
    if layer.slopes.shape != (process_count, input_count, 1):
        raise InputError(f"the arrays of {prefix} have inconsistent shapes")
    return layer


def _verify_model(model: TrackModel) -> None:
    """Predict one slice at the training means, so that inconsistent arrays fail at load time."""
    validate_array("the training range", model.limits, -1e30, 1e30)
    means, lags = model.point_scale[0], model.schema.lags
    row = zip((*PROCESS_COLUMNS, *model.schema.features), (*means[:2], *means[2 : -1 : len(lags)]), strict=True)
    with np.errstate(divide="raise"):
        predicted = model.predict({name: np.full(2 * max(map(abs, lags)) + 1, value) for name, value in row})
    if any(np.isnan(column).all() for column in predicted.values() if column.dtype.kind == "f"):
        raise InputError("it predicts only NaN")
