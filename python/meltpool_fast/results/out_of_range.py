"""Counts and locates the points of a prediction whose melt pool sizes cannot be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meltpool_fast._utils.display import format_layer_numbers, format_percent

type HottestPoint = tuple[float, int, float, float]  # Its prescan_temp_k, layer, x_mm and y_mm.


@dataclass
class OutOfRangePoints:
    """The points with `in_range` false, accumulated over layers."""

    count: int = 0
    layers: set[int] = field(default_factory=set)
    hottest: HottestPoint | None = None

    def add_rows(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Add those among a result's columns `arrays`."""
        if "in_range" in arrays and not arrays["in_range"].all():
            rows = np.flatnonzero(np.logical_not(arrays["in_range"]))
            row = rows[arrays["prescan_temp_k"][rows].argmax()]
            hottest = tuple(arrays[name][row].item() for name in ("prescan_temp_k", "layer", "x_mm", "y_mm"))
            self.add_points(len(rows), np.unique(arrays["layer"][rows]).tolist(), hottest)

    def add_points(self, count: int, layers: list[int], hottest: HottestPoint | None) -> None:
        if count:
            self.count += count
            self.layers.update(layers)
            self.hottest = max(filter(None, (self.hottest, hottest)), key=itemgetter(0), default=None)

    def list_warnings(self, point_count: int) -> list[str]:
        """Return a warning with their fraction of `point_count`, their location and the remedy, if there are any."""
        if not self.count:
            return []
        location = f"They are in {format_layer_numbers(self.layers)}"
        if self.hottest:
            location += "; the hottest, at {:.0f} K, is in layer {} at x = {:.2f}, y = {:.2f} mm".format(*self.hottest)
        return [
            f"{format_percent(self.count / point_count).capitalize()} of the points ({self.count:,}) are outside the "
            "range in which the model can be trusted: in_range is false, and they have no melt pool size, so they "
            f"may be defective. {location}. Simulate those layers with the finite-volume solver."
        ]
