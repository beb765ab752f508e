"""The surrogate's melt pool sizes, as the optimizer uses them."""

from typing import NamedTuple

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Float32Array, IndexArray
from meltpool_fast.engines.surrogate import SurrogateEngine
from meltpool_fast.thermal.layer_problem import LayerProblem


class PoolSizes(NamedTuple):
    """Unlike the sizes of `predict`, these are neither clipped at the solid surface nor masked."""

    problem: LayerProblem
    columns: dict[str, Float32Array]  # Depth is measured from the top of the melted powder.
    prescan_temp_k: Float32Array
    is_untrusted: BoolArray  # Where `predict` sets `in_range` to false.

    def repeat_layer_um(self) -> Float32Array:
        """Return the powder thickness at each point."""
        return self.problem.points.repeat_per_point(self.problem.layer_um.astype(np.float32))

    def compute_offset(self, name: str) -> Float32Array:
        """Return what `predict` subtracts from the column `name`, for each merged segment."""
        return np.asarray(self.problem.solid_layer_um * (name == "depth_um"), np.float32)

    def subtract_offset(self, name: str) -> Float32Array:
        offset = self.compute_offset(name)
        return self.columns[name] - self.problem.points.repeat_per_point(offset) if offset.any() else self.columns[name]

    def to_result_column(self, name: str) -> Float32Array:
        return np.maximum(self.subtract_offset(name), 0) if name == "depth_um" else self.columns[name]

    def compute_heat_fraction(self, rows: IndexArray) -> Float32Array:
        """Return the pre-scan temperature of the points `rows`, from 0 at the preheat to 1 at the solidus or above."""
        preheat_k, solidus_k = self.problem.settings.preheat_k, self.problem.material.solidus_k
        return np.asarray(np.fmin((self.prescan_temp_k[rows] - preheat_k) / (solidus_k - preheat_k), 1), np.float32)


def predict_pool_sizes(engine: SurrogateEngine, problem: LayerProblem) -> PoolSizes:
    problem = engine.prepare_problem(problem)
    temperature_k, extrapolation_distance, *sizes = engine.evaluate_surrogate(problem)
    columns = dict(zip(engine.model.size_columns, sizes, strict=True))
    return PoolSizes(problem, columns, temperature_k, ~(extrapolation_distance <= 0))
