"""Compares the track models with baseline regressors on held-out process settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn import compose, linear_model, pipeline, preprocessing, svm
lazy from sklearn.model_selection import GroupKFold, cross_val_predict

from meltpool_fast._utils.array_types import Float64Array, Int64Array
from meltpool_fast._utils.files import PathLike
from meltpool_fast._utils.validation import validate_callback
from meltpool_fast.exceptions import InputError
from meltpool_fast.materials import Material, load_material
from meltpool_fast.monitoring import training
from meltpool_fast.monitoring.morphology import MorphologyClassifier
from meltpool_fast.monitoring.slices import MIN_SLICE_COUNT, UNLABELED, InputSchema, Slices
from meltpool_fast.monitoring.tables import CLASSES, POOL_FEATURES, ColumnNames, TableLike
from meltpool_fast.monitoring.track_model import TrackModel, append_rosenthal_width

_COVERAGE, _Z_SCORE = 0.95, 1.959964
_HELD_OUT_FRACTION = 0.25
_MAX_TUNING_ROWS, _MAX_BASELINE_ROWS = 1500, 10_000  # The cost of support-vector regression is quadratic in the rows.


class Forecast(NamedTuple):
    """A model's mean and 95% interval, as [held-out slice][width, deviation, height]."""

    mean_um: Float64Array
    half_width_um: Float64Array


class ForecastScores(NamedTuple):
    """A model's scores on the held-out slices, each for the width, deviation and height."""

    rmse_um: Float64Array
    relative_error: Float64Array  # The mean error over the mean size, which is finite for a deviation that crosses 0.
    coverage: Float64Array  # The fraction of the slices inside the 95% interval.


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare_track_models`.

    Attributes:
        held_out: The test slices, with their `shapes_um`, `labels` and `settings` (power in W, speed in mm/s).
        trained_on: The training slices.
        forecasts: Each model's `mean_um` and 95% `half_width_um` for the test slices, by the model's title.
        model: The deep GP with the Rosenthal kernel, trained on `trained_on`.
        confusion: Slice counts as [true class][class from the deep GP's shapes], or None without labels.
        confusion_from_measured: The same for a classifier of the measured shapes.
    """

    held_out: Slices
    trained_on: Slices
    forecasts: dict[str, Forecast]
    model: TrackModel
    confusion: Int64Array | None
    confusion_from_measured: Int64Array | None

    def compute_scores(self) -> dict[str, ForecastScores]:
        """Return each model's `rmse_um`, `relative_error` and `coverage`, by the model's title."""
        measured_um, scores = self.held_out.shapes_um, {}
        for title, forecast in self.forecasts.items():
            errors_um = abs(forecast.mean_um - measured_um)
            relative_error = errors_um.mean(axis=0) / abs(measured_um).mean(axis=0).clip(1e-9)
            coverage = (errors_um <= forecast.half_width_um).mean(axis=0)
            scores[title] = ForecastScores(np.sqrt(np.mean(errors_um**2, axis=0)), relative_error, coverage)
        return scores


def compare_track_models(
    table: TableLike,
    material: Material | PathLike,
    *,
    hold_out: str = "random",
    features: ColumnNames = POOL_FEATURES,
    lags: Iterable[int] = training.DEFAULT_LAGS,
    layer_um: float = training.DEFAULT_LAYER_UM,
    steps: int = training.DEFAULT_STEPS,
    seed: int = 0,
    progress: training.ProgressCallback | None = None,
) -> Comparison:
    """Train every model on three quarters of the settings of power and speed, and test it on the rest.

    Args:
        table: One row per frame, as for `train_track_model`.
        material: A built-in alloy's name, an alloy's TOML file, or a `Material`.
        hold_out: The test settings: "random", or "edges" for the extremes of power over speed, to test extrapolation.
        features: The names of the input columns.
        lags: The numbers of frames by which the inputs precede a slice.
        layer_um: The powder layer thickness, in µm.
        steps: The number of optimizer steps for each Gaussian process.
        seed: The seed of the split and the training.
        progress: A function that is called with the completed fraction, from 0 to 1.
    """
    validate_callback("progress", progress)
    schema, report_progress = InputSchema.from_arguments(features, lags), progress or (lambda _: None)
    trainer = training.Trainer(load_material(material), schema, layer_um, steps, seed)
    rng = np.random.default_rng(trainer.seed)
    train, test = _split_slices(Slices.from_table(table, schema), hold_out, rng)
    train_points, test_points = (append_rosenthal_width(slices.inputs, trainer.material) for slices in (train, test))
    models: list[TrackModel] = []
    forecasts, total_work = {}, len(training.MODEL_TITLES) + 0.5  # The baselines count as half a model.
    for kind, title in training.MODEL_TITLES.items():
        models.append(trainer.fit_model(train, kind, lambda done: report_progress((len(models) + done) / total_work)))
        mean_um, std_um = models[-1].predict_shapes_um(test_points)
        forecasts[title] = Forecast(mean_um, _Z_SCORE * std_um)
    subset = train.select_rows(rng.permutation(len(train.inputs))[:_MAX_BASELINE_ROWS])
    svrs = [svm.SVR(C=c, gamma=gamma, epsilon=0.2) for c in (1, 10) for gamma in (0.003, 0.01, 0.03)]
    nets = [linear_model.ElasticNet(alpha, max_iter=50_000, tol=1e-3) for alpha in (1e-3, 1e-2, 1e-1)]
    forecasts |= {"SVR": _fit_baseline(svrs, subset, test), "Elastic net": _fit_baseline(nets, subset, test)}

    def count_confusion(classifier: MorphologyClassifier | None, shapes_um: Float64Array) -> Int64Array | None:
        if classifier is None or not (is_labeled := test.labels != UNLABELED).any():
            return None
        cells = test.labels * len(CLASSES) + classifier.predict_probabilities(shapes_um, test_points[:, -1]).argmax(1)
        return np.bincount(cells[is_labeled], minlength=len(CLASSES) ** 2).reshape(len(CLASSES), -1)

    confusion = count_confusion(models[0].classifier, forecasts[training.MODEL_TITLES["deep-gp"]].mean_um)
    reference = MorphologyClassifier.fit(train, train.shapes_um, train_points[:, -1], trainer.layer_um)
    return Comparison(test, train, forecasts, models[0], confusion, count_confusion(reference, test.shapes_um))


def _split_slices(slices: Slices, hold_out: str, rng: np.random.Generator) -> tuple[Slices, Slices]:
    """Return the training slices and the test slices."""
    if hold_out not in ("random", "edges"):
        raise InputError(f"`hold_out` is {hold_out!r}, but must be random or edges")
    settings, setting_indices = np.unique(slices.settings, axis=0, return_inverse=True)
    if len(settings) < 4:
        raise InputError(f"the table has {len(settings)} settings of power and speed, and a comparison needs 4")
    test_count = round(_HELD_OUT_FRACTION * len(settings))
    energy_order = np.argsort(settings[:, 0] / settings[:, 1], kind="stable")
    order = np.roll(energy_order, test_count // 2) if hold_out == "edges" else rng.permutation(len(settings))
    if (is_training := ~np.isin(setting_indices.ravel(), order[:test_count])).sum() < MIN_SLICE_COUNT:
        raise InputError(f"{is_training.sum()} slices remain for training, and {MIN_SLICE_COUNT} are needed")
    return slices.select_rows(is_training), slices.select_rows(~is_training)


def _fit_baseline(candidates: Sequence[Any], train: Slices, test: Slices) -> Forecast:
    """Select a candidate for each size by cross-validation over the settings, whose errors also give the interval."""
    scaler = preprocessing.StandardScaler()
    pipelines = [pipeline.make_pipeline(scaler, candidate) for candidate in candidates]
    models = [compose.TransformedTargetRegressor(regressor, transformer=scaler) for regressor in pipelines]
    groups = np.unique(train.settings, axis=0, return_inverse=True)[1].ravel()[:_MAX_TUNING_ROWS]
    means_um, half_widths_um = [], []
    for sizes_um in train.shapes_um.T:
        x, y = train.inputs[:_MAX_TUNING_ROWS], sizes_um[:_MAX_TUNING_ROWS]
        errors = np.array([cross_val_predict(model, x, y, groups=groups, cv=GroupKFold(3)) - y for model in models])
        best = int(np.argmin((errors**2).mean(axis=1)))
        means_um.append(models[best].fit(train.inputs, sizes_um).predict(test.inputs))
        half_widths_um.append(np.quantile(abs(errors[best]), _COVERAGE))
    return Forecast(np.column_stack(means_um), np.tile(half_widths_um, (len(test.inputs), 1)))
