"""The layers of a build, loaded one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self, overload

from meltpool_fast._utils.validation import validate_instance, validate_number
from meltpool_fast.exceptions import InputError
from meltpool_fast.scan.layer_timing import measure_clock_gaps_s, to_wait_s
from meltpool_fast.scan.path import ScanPath


@dataclass(frozen=True, repr=False)
class Build(Sequence[ScanPath]):
    """A lazy sequence of the non-empty layers of a scan file.

    Attributes:
        layer_numbers: The file's own number of each non-empty layer.
        load_layer: A function that returns the layer with a given number.
        name: The name of the build in messages and reports.
        all_layer_numbers: In a subset of a build, all its layer numbers. Lower layers still shape and heat the part.
    """

    layer_numbers: Sequence[int]
    load_layer: Callable[[int], ScanPath]
    name: str = "build"
    all_layer_numbers: Sequence[int] | None = None

    @classmethod
    def from_paths(cls, paths: Iterable[ScanPath], name: str = "build") -> Self:
        """Create a build from paths in memory.

        If each layer starts after the previous one ends, their times are on one clock, and a gap of at least 0.1 s is
        the `wait_s` of a layer that has none. Otherwise, a layer's clock starts at the end of its recoat.

        Args:
            paths: The layers from the bottom up, which are renumbered from 0.
            name: The name of the build.
        """
        paths = paths if isinstance(paths, Iterable) else [paths]
        paths = [validate_instance("each item of `paths`", path, ScanPath) for path in paths]
        numbers = [number for number, path in enumerate(paths) if len(path)]
        gaps_s = measure_clock_gaps_s([paths[number].time_span_s for number in numbers])
        gap_by_number = dict(zip(numbers, gaps_s, strict=True)) if gaps_s else {}
        layers = [_make_layer(path, number, gap_by_number.get(number)) for number, path in enumerate(paths)]
        # The first layer's wait has no effect. It repeats the second's, so that both state the same assumption.
        if len(numbers) > 1 and layers[numbers[0]].wait_s is None:
            layers[numbers[0]] = replace(layers[numbers[0]], wait_s=layers[numbers[1]].wait_s)
        return cls(numbers, layers.__getitem__, str(name))

    def between(self, first: int | None, stop: int | None) -> Self:
        """Return the layers whose own numbers are in a range.

        Args:
            first: The first layer number to include, or None for no lower limit.
            stop: The first layer number to exclude, or None for no upper limit.
        """
        low = -inf if first is None else validate_number("first", first, -inf, inf)
        high = inf if stop is None else validate_number("stop", stop, -inf, inf)
        return self._select_layers([number for number in self.layer_numbers if low <= number < high])

    def whole(self) -> Self:
        """Return the build from which these layers were selected."""
        return replace(self, layer_numbers=self.all_layer_numbers or self.layer_numbers, all_layer_numbers=None)

    def _select_layers(self, numbers: Sequence[int]) -> Self:
        return replace(self, layer_numbers=numbers, all_layer_numbers=self.all_layer_numbers or self.layer_numbers)

    @overload
    def __getitem__(self, index: int) -> ScanPath: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> ScanPath | Self:
        if isinstance(index, slice):
            return self._select_layers(self.layer_numbers[index])
        return self.load_layer(self.layer_numbers[index])

    def __iter__(self) -> Iterator[ScanPath]:
        return map(self.load_layer, self.layer_numbers)

    def __len__(self) -> int:
        return len(self.layer_numbers)

    def __repr__(self) -> str:
        return f"<Build {self.name!r}: {len(self)} layers>"


def _make_layer(path: ScanPath, number: int, clock_gap_s: float | None) -> ScanPath:
    """`clock_gap_s` is the time since the previous layer's scan, if all layers share a clock."""
    if path.wait_s is not None or path.pause_before_s:
        return replace(path, layer=number)
    if clock_gap_s is not None:
        return replace(path, layer=number, wait_s=to_wait_s(clock_gap_s))
    return replace(path, layer=number, pause_before_s=max(path.time_span_s[0], 0.0))


def require_scan_path(path: object) -> ScanPath:
    if not isinstance(path, ScanPath):
        raise InputError(f"expected a ScanPath, such as one layer of a build, not {type(path).__name__}")
    return path


def to_layer_sequence(scan: ScanPath | Build) -> Sequence[ScanPath]:
    """Return the layers of `scan`, of which there must be at least one."""
    if isinstance(scan, ScanPath):
        return (scan,)
    if not isinstance(scan, Build):
        raise InputError(f"expected a ScanPath or a Build, not {type(scan).__name__}: open a file with read()")
    if not len(scan):
        raise InputError(f"{scan.name} has no layer with vectors")
    return scan
