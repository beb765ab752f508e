"""The thermal state of a build whose layers change their powers just before they are added.

A `BuildLayer` describes its neighbors at their nominal powers. Those below have changed since, and a vector that is
several layers thick has already been added to the layers that it reaches into. Both are corrected here, so that the
state equals that of `predict` on the optimized build.
"""

from copy import copy, replace
from itertools import dropwhile
from typing import NamedTuple, Self

from meltpool_fast.thermal.build_state import BuildLayer, BuildThermalState
from meltpool_fast.thermal.layer_problem import LayerProblem
from meltpool_fast.thermal.layer_stack import Footprint, StackedLayer


class _Checkpoint(NamedTuple):
    state: BuildThermalState  # Before `layer`. It is never modified.
    layer: BuildLayer


class RevisableThermalState:
    """Has the methods of `BuildThermalState`, and costs no more unless a vector is thicker than its layer."""

    def __init__(self) -> None:
        self._state = BuildThermalState()
        self._footprints: tuple[Footprint, ...] = ()  # From the top down.
        # From the lowest layer into which a layer that is yet to be added reaches.
        self._checkpoints: tuple[_Checkpoint, ...] = ()

    def copy(self) -> Self:
        state = copy(self)
        state._state = self._state.copy()
        return state

    def add_layer(self, layer: BuildLayer) -> LayerProblem:
        if stacked := layer.stacked:
            if (below := self._footprints[: len(stacked.below)]) != stacked.below:
                layer = replace(layer, stacked=(stacked := replace(stacked, below=below)))
            self._footprints = (stacked.melted.footprint, *below)
            self._revise_lower_layers(stacked)
        if self._checkpoints or (stacked and _is_reached(layer, stacked.melted.z_mm)):
            self._checkpoints += (_Checkpoint(self._state.copy(), layer),)
        return self._state.add_layer(layer)

    def deposit_heat(self, problem: LayerProblem) -> None:
        self._state.deposit_heat(problem)

    def _revise_lower_layers(self, top: StackedLayer) -> None:
        """Add the layers of the checkpoints again if `top` has changed, and drop the checkpoints that are final."""
        checkpoints, z_mm = list(self._checkpoints), top.melted.z_mm
        if checkpoints and top not in checkpoints[0].layer.lookahead:
            self._state = checkpoints[0].state.copy()
            for index, (_, layer) in enumerate(self._checkpoints):
                lookahead = tuple(top if above.melted.z_mm == z_mm else above for above in layer.lookahead)
                checkpoints[index] = _Checkpoint(self._state.copy(), layer := replace(layer, lookahead=lookahead))
                self._state.deposit_heat(self._state.add_layer(layer))
        self._checkpoints = tuple(dropwhile(lambda checkpoint: not _is_reached(checkpoint.layer, z_mm), checkpoints))


def _is_reached(layer: BuildLayer, z_mm: float) -> bool:
    """Return whether a layer above the height `z_mm` has vectors that reach into `layer`."""
    return (stacked := layer.stacked) is not None and any(
        above.find_region_below(above.melted.z_mm - stacked.melted.z_mm) is not None
        for above in layer.lookahead
        if above.melted.z_mm > z_mm
    )
