"""Time-lagged mutual information, its sensitivity matrix and its significance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from meltpool_fast._core import monitoring as core
from meltpool_fast._utils.array_types import BoolArray, Float64Array, Int32Array, Int64Array
from meltpool_fast._utils.threads import map_in_threads
from meltpool_fast._utils.validation import validate_flag, validate_integer, validate_number, validate_threads
from meltpool_fast.exceptions import InputError, TooLargeError
from meltpool_fast.monitoring import tables
from meltpool_fast.monitoring.tables import ColumnNames, Columns, TableLike, get_numeric_column, validate_column_names
from meltpool_fast.monitoring.timeline import Timeline, validate_lags

MAX_CELLS = 100_000
MAX_LAG = 1_000_000
_MAX_CORRELATION_TIME = 100_000
_AUTOCORRELATION_THRESHOLD = 0.7
_MAX_BLOCK_COUNT = 4
_CORRELATION_TIMES_PER_BLOCK = 40
_MISSING_BIN = 15
_PAIRS_PER_HISTOGRAM_CELL = 20
_SURROGATE_BATCH_SIZE = 50


@dataclass(frozen=True, eq=False)
class LaggedInformation:
    """The result of `lagged_information`. Its matrices are [input][output][lag], with NaN where pairs are too few.

    Attributes:
        inputs: The names of the columns X.
        outputs: The names of the columns Y.
        lags: The lags, in samples.
        information_nat: I(X_t; Y_t+lag) in nats. It is not clipped, so it scatters around 0 for independent series.
        sensitivity_nat: I(X_t; Y_t+lag) - I(X_t-1; Y_t+lag) in nats.
        p_value: Corrected for testing every lag of one input and output. It is NaN without surrogates.
        pairs: The number of sample pairs in each estimate.
        alpha: The significance level.
        track_count: The number of tracks in the table.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    lags: Int32Array
    information_nat: Float64Array
    sensitivity_nat: Float64Array
    p_value: Float64Array
    pairs: Int64Array
    alpha: float
    track_count: int

    @property
    def significant(self) -> BoolArray:
        """The mask of significant cells. `alpha` bounds the false positive rate of each input and output."""
        return self.p_value <= self.alpha

    def delay(self, input: str, output: str) -> int | None:
        """Return the lag with the most information, in samples, or None if the test finds no lag significant.

        Args:
            input: The name of an input column.
            output: The name of an output column, which follows `input` if the lag is positive.
        """
        if input not in self.inputs or output not in self.outputs:
            raise InputError(f"`input` must be one of {self.inputs}, and `output` one of {self.outputs}")
        pair = self.inputs.index(input), self.outputs.index(output)
        is_independent = np.isfinite(self.p_value[pair]).any() and not self.significant[pair].any()
        if is_independent or np.isnan(self.information_nat[pair]).all():
            return None
        return int(self.lags[np.nanargmax(self.information_nat[pair])])

    def to_columns(self) -> Columns:
        """Return a table with one row per input, output and lag."""
        keys = np.meshgrid(np.array(self.inputs), np.array(self.outputs), self.lags, indexing="ij")
        names = ("information_nat", "sensitivity_nat", "p_value", "significant", "pairs")
        cells = dict(zip(("input", "output", "lag"), keys, strict=True)) | {name: getattr(self, name) for name in names}
        return {name: values.ravel() for name, values in cells.items()}


def lagged_information(
    table: TableLike,
    inputs: ColumnNames = tables.POOL_FEATURES,
    outputs: ColumnNames = tables.TRACK_FEATURES,
    lags: Iterable[int] = range(10),
    *,
    track: ColumnNames | None = None,
    within_tracks: bool = False,
    neighbours: int = 3,
    surrogates: int = 99,
    alpha: float = 0.05,
    seed: int = 0,
    threads: int | None = None,
) -> LaggedInformation:
    """Estimate the mutual information between each input and each output `lag` samples later in the same track.

    Args:
        table: A dict of columns, a `Result` or a DataFrame. NaN is a missing value.
        inputs: The names of the input columns.
        outputs: The names of the output columns.
        lags: The lags, in samples. They may be negative.
        track: The columns that identify a track. The default is `layer` and `track`, where the table has them.
        within_tracks: Subtract each track's mean first, which removes dependence through the process settings alone.
        neighbours: The number of nearest neighbors in the estimator.
        surrogates: The number of surrogate series of each kind in the significance test, or 0 to skip the test.
        alpha: The significance level, for each pair of an input and an output.
        seed: The seed for breaking ties and drawing the surrogates.
        threads: The number of threads. The default is OpenMP's setting.
    """
    inputs, outputs = validate_column_names("inputs", inputs), validate_column_names("outputs", outputs)
    lags, within_tracks = validate_lags(lags, MAX_LAG), validate_flag("within_tracks", within_tracks)
    neighbor_count, threads = validate_integer("neighbours", neighbours, 1, 32), validate_threads(threads)
    surrogates, alpha = validate_integer("surrogates", surrogates, 0, 1e5), validate_number("alpha", alpha, 1e-5, 0.5)
    if 0 < surrogates < 1 / alpha - 1:
        raise InputError(f"`surrogates` is {surrogates}, but `alpha` {alpha:g} needs {np.ceil(1 / alpha) - 1:.0f}")
    if not (inputs and outputs):
        raise InputError("`inputs` and `outputs` must each name at least one column")
    if (cell_count := len(inputs) * len(outputs) * len(lags)) > MAX_CELLS:
        raise TooLargeError(f"`inputs` x `outputs` x `lags` is {cell_count:,}, and the limit is {MAX_CELLS:,}")
    names, row_count = inputs + outputs, len(get_numeric_column(table, inputs[0]))
    timeline = Timeline.from_table(table, row_count, None if track is None else validate_column_names("track", track))
    *tie_rngs, shift_rng = np.random.default_rng(validate_integer("seed", seed, 0, 2**53)).spawn(len(names) + 1)

    def prepare_series(index: int) -> tuple[Int32Array, int, NDArray[np.uint8]]:
        series = timeline.to_series(get_numeric_column(table, names[index], row_count))
        ranks = _rank_series(series, tie_rngs[index])
        # The test uses the uncentered series, because centering makes the ends of short tracks dependent.
        bins = _bin_ranks(ranks)
        if within_tracks:
            ranks = _rank_series(_subtract_track_means(series, timeline), tie_rngs[index])
        return ranks, _estimate_correlation_time(ranks, timeline), bins

    prepared = map_in_threads(prepare_series, range(len(names)), (threads or None) if row_count > 20_000 else 1)
    (x, y), times, bins = (np.split(np.array(rows), [len(inputs)]) for rows in zip(*prepared, strict=True))
    # Autocorrelation makes two pairs similar only within the correlation time of both series.
    strides, starts = np.minimum.outer(*times), timeline.track_starts
    all_lags = np.union1d(lags, lags + 1)
    estimates = core.estimate_information(
        x, y, track_starts=starts, lags=all_lags, neighbor_count=neighbor_count, strides=strides, thread_count=threads
    )
    indices = np.searchsorted(all_lags, lags)
    information, pairs = estimates["information_nat"][..., indices], estimates["pair_count"][..., indices]
    if np.isnan(information).all():
        raise InputError(f"no lag has {6 * neighbor_count} pairs of values within tracks: the maximum is {pairs.max()}")
    p_value = np.full(information.shape, np.nan)
    if surrogates:
        blocks = _split_long_tracks(starts, int(strides.max()))
        statistic = partial(core.compute_shifted_dependence, bins[0], bins[1], starts, lags=lags, thread_count=threads)
        p_value = np.where(np.isnan(information), np.nan, _compute_p_values(statistic, blocks, surrogates, shift_rng))
    # X_t-1 is lag + 1 samples before Y_t+lag.
    matrices = information, information - estimates["information_nat"][..., indices + 1], p_value, pairs
    return LaggedInformation(tuple(inputs), tuple(outputs), lags, *matrices, alpha, len(starts) - 1)


def _subtract_track_means(series: Float64Array, timeline: Timeline) -> Float64Array:
    starts, tracks = timeline.track_starts[:-1], timeline.track_by_sample
    means = np.add.reduceat(np.nan_to_num(series), starts) / np.add.reduceat(~np.isnan(series), starts).clip(1)
    # A constant track becomes exactly 0, so that rounding errors do not identify the track.
    is_constant = np.fmin.reduceat(series, starts) == np.fmax.reduceat(series, starts)
    return np.asarray((series - means[tracks]) * ~is_constant[tracks])


def _rank_series(series: Float64Array, rng: Generator) -> Int32Array:
    """Return ranks, with -1 for NaN. Ties are broken at random: time order would make any two series dependent."""
    indices = rng.permutation(np.flatnonzero(~np.isnan(series)))
    ranks = np.full(len(series), -1, np.int32)
    ranks[indices[np.argsort(series[indices])]] = np.arange(len(indices))
    return ranks


def _estimate_correlation_time(ranks: Int32Array, timeline: Timeline) -> int:
    """Return approximately the first lag at which the ranks' autocorrelation within tracks is below the threshold."""
    series = np.nan_to_num(_subtract_track_means(np.where(ranks < 0, np.nan, ranks), timeline))
    lag, threshold = 1, np.einsum("i,i", series, series) * _AUTOCORRELATION_THRESHOLD
    while lag < _MAX_CORRELATION_TIME and np.einsum("i,i", series[lag:], series[:-lag]) > threshold:
        lag += 1 + lag // 4
    return lag


def _bin_ranks(ranks: Int32Array) -> NDArray[np.uint8]:
    """Return each sample's index in equal-frequency bins."""
    value_count = max(int(ranks.max()) + 1, 1)
    bin_count = int(np.clip(np.sqrt(value_count / _PAIRS_PER_HISTOGRAM_CELL), 3, _MISSING_BIN))
    return np.where(ranks < 0, _MISSING_BIN, ranks * bin_count // value_count).astype(np.uint8)


def _split_long_tracks(starts: Int64Array, correlation_time: int) -> Int64Array:
    """Return the starts of the blocks that a surrogate shifts independently. With only one block, each shift that keeps
    the true delay among the lags would tie with the data, and a wide range of lags could never be significant."""
    lengths = np.diff(starts)
    min_length = max(_CORRELATION_TIMES_PER_BLOCK * correlation_time, starts[-1] // _MAX_BLOCK_COUNT)
    block_starts = [
        np.linspace(starts[track], starts[track + 1], lengths[track] // min_length, endpoint=False, dtype=np.int64)
        for track in np.flatnonzero(lengths >= 2 * min_length)
    ]
    return np.unique(np.concatenate([starts, *block_starts]))


def _compute_p_values(
    statistic: Callable[..., Float64Array], block_starts: Int64Array, surrogate_count: int, rng: Generator
) -> Float64Array:
    """Return the fraction of the surrogates and the data whose maximum `statistic` over the lags reaches each cell's.

    A circular shift adds a discontinuity, which gives too many false positives on smooth series. A mirrored shift gives
    too many on a single short series. Both kinds are therefore drawn, and the larger p-value is returned.
    """
    lengths = np.diff(block_starts)
    observed = statistic(block_starts=block_starts, shifts=np.zeros((1, len(lengths))), is_mirrored=False)[0] - 1e-6
    exceedance_counts = np.ones((2, *observed.shape))
    for start in range(0, surrogate_count, _SURROGATE_BATCH_SIZE):
        shape = min(_SURROGATE_BATCH_SIZE, surrogate_count - start), len(lengths)
        for counts, is_mirrored in zip(exceedance_counts, (False, True), strict=True):
            shifts = rng.integers((1 + is_mirrored) * lengths, size=shape)
            values = statistic(block_starts=block_starts, shifts=shifts, is_mirrored=is_mirrored)
            counts += (values.max(axis=-1, keepdims=True) >= observed).sum(axis=0)
    return np.asarray(exceedance_counts.max(axis=0) / (surrogate_count + 1))
