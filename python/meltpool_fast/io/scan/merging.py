"""Merges several scan files into one build, and several records into one layer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from meltpool_fast.exceptions import FileError
from meltpool_fast.io.scan.columns import find_unique_labels, has_all, has_any
from meltpool_fast.io.scan.raw_layer import LayerRecord, RawLayer, ScanFile, check_record_count, round_height
from meltpool_fast.io.scan.timing import compute_durations_s
from meltpool_fast.scan.path import compute_lengths_mm

_MAX_LISTED_NAMES = 5


def describe_skipped_files(names: Sequence[str]) -> tuple[str, ...]:
    listed = ", ".join(names[:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)
    return (f"These files are not part of the build: {listed}.",) if names else ()


def merge_files(label: str, files: Sequence[ScanFile]) -> ScanFile:
    """Number single-layer files by their names. Merge other files by height, in the given order."""
    if len({(file.is_power_factor, file.nominal_power_w) for file in files}) > 1:
        raise FileError(f"{label}: its files have different power scales: read them one at a time")
    has_heights = any(file.has_heights for file in files)
    layers = [{(record.number, round_height(record.z_mm)) for record in file.records} for file in files]
    heights = [z_mm for file_layers in layers for _, z_mm in file_layers]
    assumptions = []
    if len(files) == 1:
        records = list(files[0].records)
    elif max(map(len, layers)) <= 1 and (len(set(heights)) == len(heights) or not has_heights):
        numbered = zip(_infer_layer_numbers(label, files, has_heights), files, strict=True)
        records = [record._replace(number=number) for number, file in numbered for record in file.records]
    else:
        records = merge_by_height(label, files)
        assumptions.append("The files are merged by height, and scanned in the order of their names.")
    return replace(
        files[0],
        label=label,
        records=records,
        part_names={**file.part_names for file in files},
        assumptions=tuple(dict.fromkeys(assumptions + [*file.assumptions for file in files])),
        has_only_outlines=any(file.has_only_outlines for file in files),
        has_heights=has_heights,
    )


def _infer_layer_numbers(label: str, files: Sequence[ScanFile], has_heights: bool) -> Sequence[int]:
    """Use the last number in each file's name or directories, or else their heights or their order.

    In subdirectories, a number after the word "layer" takes precedence, and files without heights may share a number.
    """
    paths = [Path(file.label).relative_to(label) for file in files]
    is_nested = len({path.parent for path in paths}) > 1
    texts = [f"{path.parent}/{path.stem}" if is_nested else path.stem for path in paths]
    for pattern in [r"(?i)layer[-_ ]?(\d{1,9})"] * is_nested + [r"\d{1,9}"]:
        numbers = [int(matches[-1]) for text in texts if (matches := re.findall(pattern, text))]
        minimum_count = 2 if is_nested and not has_heights else len(files)
        if len(numbers) == len(files) and len(set(numbers)) >= minimum_count:
            return numbers
    if is_nested and has_heights:
        heights_mm = [max((record.z_mm for record in file.records), default=0.0) for file in files]
        return [*map(int, np.argsort(heights_mm).argsort())]
    return range(len(files))


def merge_by_height(label: str, files: Sequence[ScanFile]) -> list[LayerRecord]:
    """Number the records by height. Records at one height form one layer, in the order of `files`."""
    records = [*file.records for file in files]
    numbers = {z_mm: number for number, z_mm in enumerate(sorted({round_height(record.z_mm) for record in records}))}
    check_record_count(label, len(numbers))
    records = [record._replace(number=numbers[round_height(record.z_mm)]) for record in records]
    empty = {record.number: record for record in records if not record.load}
    return sorted([*(record for record in records if record.load), *empty.values()], key=lambda record: record.number)


def sequence_records(layers: list[RawLayer]) -> list[RawLayer]:
    """Adjust the times of the records that form one layer, so that they can be concatenated."""
    layers = [raw for raw in layers if len(raw)] or layers[:1]
    if all(len(raw) and has_all(raw.start_s == raw.start_s) for raw in layers):
        return _sequence_timed_records(layers)
    for index, (before, after) in enumerate(pairwise(layers), 1):
        if has_any(before.pause_after_s):
            pause_s = after.get_array("pause_s") + (np.arange(len(after)) == 0) * before.get_array("pause_after_s")[-1]
            layers[index - 1] = layers[index - 1].with_fields(pause_after_s=0.0)
            layers[index] = after.with_fields(pause_s=pause_s)
    return layers


def _sequence_timed_records(layers: list[RawLayer]) -> list[RawLayer]:
    """Records on one clock run in order of time. One whose clock restarts waits until its lasers are free."""
    spans_s = {raw: _measure_time_span_s(raw) for raw in layers}
    by_time = sorted(layers, key=spans_s.__getitem__)
    if all(spans_s[before][1] <= spans_s[after][0] + 1e-9 for before, after in pairwise(by_time)):
        return by_time
    results, free_s = [], dict[int, float]()
    for raw, (start_s, end_s) in spans_s.items():
        lasers = find_unique_labels(raw.laser)
        delay_s = max(0.0, *(free_s.get(laser, start_s) - start_s for laser in lasers))
        free_s |= dict.fromkeys(lasers, end_s + delay_s)
        results.append(raw.with_fields(start_s=raw.start_s + delay_s))
    return results


def _measure_time_span_s(raw: RawLayer) -> tuple[float, float]:
    duration_s = compute_durations_s(compute_lengths_mm(raw.xy_mm), raw.speed_mm_s, raw.exposure_s)
    return float(np.min(raw.start_s)), float(np.max(raw.start_s + np.nan_to_num(duration_s, posinf=0)))
