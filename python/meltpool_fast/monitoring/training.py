"""Trains a track model."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from meltpool_fast._utils.array_types import Float64Array
from meltpool_fast._utils.files import PathLike
from meltpool_fast._utils.validation import validate_callback, validate_integer, validate_number
from meltpool_fast.exceptions import InputError
from meltpool_fast.materials import Material, load_material
from meltpool_fast.monitoring.morphology import MorphologyClassifier
from meltpool_fast.monitoring.slices import UNLABELED, InputSchema, Slices
from meltpool_fast.monitoring.tables import POOL_FEATURES, ColumnNames, TableLike
from meltpool_fast.monitoring.track_model import TrackModel, append_rosenthal_width
lazy from meltpool_fast.monitoring.gp_training import train_network

MODEL_TITLES = frozendict(
    {"deep-gp": "Deep GP, Rosenthal kernel", "plain-deep-gp": "Deep GP, plain kernel", "gp": "GP"}
)
DEFAULT_LAGS = (0, 1, 2, 3)
DEFAULT_STEPS = 1000
DEFAULT_LAYER_UM = 40.0
_MAX_CLASSIFIER_SLICES = 50_000

type ProgressCallback = Callable[[float], None]


def train_track_model(
    table: TableLike,
    material: Material | PathLike,
    *,
    kind: str = "deep-gp",
    features: ColumnNames = POOL_FEATURES,
    lags: Iterable[int] = DEFAULT_LAGS,
    layer_um: float = DEFAULT_LAYER_UM,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> TrackModel:
    """Train a model of `width_um`, `deviation_um`, `height_um` and, if present, `morphology`. It needs PyTorch.

    Args:
        table: One row per frame, with `power_w`, `speed_mm_s`, the `features` and the measured targets.
        material: A built-in alloy's name, an alloy's TOML file, or a `Material`.
        kind: "deep-gp" (with the Rosenthal kernel), "plain-deep-gp" or "gp".
        features: The names of the input columns.
        lags: The numbers of frames by which the inputs precede a slice.
        layer_um: The powder layer thickness, in µm.
        steps: The number of optimizer steps.
        seed: The seed of the initialization and the minibatches.
        progress: A function that is called with the completed fraction, from 0 to 1.
    """
    if kind not in tuple(MODEL_TITLES):
        raise InputError(f"`kind` is {kind!r}, but must be one of {', '.join(MODEL_TITLES)}")
    validate_callback("progress", progress)
    trainer = Trainer(load_material(material), InputSchema.from_arguments(features, lags), layer_um, steps, seed)
    return trainer.fit_model(Slices.from_table(table, trainer.schema), kind, progress or (lambda _: None))


@dataclass
class Trainer:
    """The validated training settings that all kinds of model share."""

    material: Material
    schema: InputSchema
    layer_um: float
    steps: int
    seed: int

    def __post_init__(self) -> None:
        self.layer_um = validate_number("layer_um", self.layer_um, 1, 1000)
        self.steps = validate_integer("steps", self.steps, 1, 1e6)
        self.seed = validate_integer("seed", self.seed, 0, 2**53)

    def fit_model(self, slices: Slices, kind: str, progress: ProgressCallback) -> TrackModel:
        points = append_rosenthal_width(slices.inputs, self.material)
        (x, point_scale), (y, shape_scale) = _normalize_columns(points), _normalize_columns(slices.shapes_um)
        variation = float(points[:, -1].std() / points[:, -1].mean()) if kind == "deep-gp" else None
        network = train_network(
            x, y, is_deep=kind != "gp", width_variation=variation, steps=self.steps, seed=self.seed, progress=progress
        )
        limits = np.array([slices.inputs.min(axis=0), slices.inputs.max(axis=0)])
        model = TrackModel(kind, self.material, self.schema, point_scale, shape_scale, limits, *network.export_layers())
        # The classifier is trained on predicted shapes, as in use, so that its probabilities include their error.
        rows = np.random.default_rng(self.seed).permutation(len(points))
        rows = rows[slices.labels[rows] != UNLABELED][:_MAX_CLASSIFIER_SLICES]
        predicted_um, _ = model.predict_shapes_um(points[rows])
        classifier = MorphologyClassifier.fit(slices.select_rows(rows), predicted_um, points[rows, -1], self.layer_um)
        return copy.replace(model, classifier=classifier)


def _normalize_columns(matrix: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the standardized matrix, and its means and scales. A constant column's scale is its magnitude, or 1."""
    mean, std = matrix.mean(axis=0), matrix.std(axis=0)
    scale = np.where(std > 1e-9 * abs(mean), std, np.maximum(abs(mean), 1))
    return (matrix - mean) / scale, np.array([mean, scale])
