"""Reads a directory of path files, which are either layers or simultaneous beams."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from meltpool_fast.io.byte_source import ByteSource, decode_text
from meltpool_fast.io.scan.archives import find_sibling
from meltpool_fast.io.scan.merging import describe_skipped_files, merge_by_height, merge_files
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.ornl.reader import apply_3dthesis_units, read_ornl
from meltpool_fast.io.scan.raw_layer import LayerRecord, RawLayer, ScanFile


def read_ornl_directory(label: str, sources: Sequence[ByteSource], options: ReadOptions) -> ScanFile:
    """Each subdirectory is a separate case, with its own beams."""
    cases = defaultdict[str, list[ByteSource]](list)
    for source in sources:
        cases[str(Path(source.label).parent)].append(source)
    return merge_files(label, [*_read_case(*case, options) for case in cases.items()])


def read_3dthesis_directory(label: str, sources: Sequence[ByteSource], options: ReadOptions) -> ScanFile:
    return read_ornl_directory(label, sources, apply_3dthesis_units(options))


def _read_case(label: str, sources: Sequence[ByteSource], options: ReadOptions) -> list[ScanFile]:
    """3DThesis runs Path.1.txt, Path.2.txt and so on at once, and AdditiveFOAM the files that heatSourceDict names."""
    beams = _find_heat_source_paths(sources)
    if not beams and all(re.search(r"Path\.\d+\.txt$", source.name, re.IGNORECASE) for source in sources):
        beams = list(sources)
    if not beams:
        return [read_ornl(source, options) for source in sources]
    files = _assign_lasers([read_ornl(source, options, is_beam=True) for source in beams], _assign_laser_numbers(beams))
    merged = merge_files(label, [replace(file, records=()) for file in files])
    assumptions = (
        *describe_skipped_files([source.name for source in sources if source not in beams]),
        *merged.assumptions,
    )
    return [replace(merged, records=_synchronize_layers(merge_by_height(label, files)), assumptions=assumptions)]


def _find_heat_source_paths(sources: Sequence[ByteSource]) -> list[ByteSource]:
    """Return the paths that heatSourceDict names. With one file per layer, it names none that exists."""
    if not (dictionary := find_sibling(sources[0], "heatSourceDict")):
        return []
    text = re.sub(r"//[^\n]*|/\*.*?(?:\*/|\Z)", " ", decode_text(dictionary.read_head()), flags=re.DOTALL)
    entries = list(re.finditer(r'\bpath(?:Name)?\s+"?([^\s;"]+)"?\s*;', text))
    if listed := re.search(r"\bsources\s*\(([^()]*)\)", text):
        # In this older form, only the listed sources are active.
        starts = [re.search(rf"\b{re.escape(name)}\s*\{{", text) for name in listed[1].split()[:1000]]
        entries = [*[entry for entry in entries if entry.start() > start.start()][:1] for start in starts if start]
    by_name, names = {source.name: source for source in sources}, [entry[1].split("/")[-1] for entry in entries]
    if absent := [name for name in names if name not in by_name]:
        if len(names) == 1:
            return []
        raise dictionary.make_error(f"names the path {absent[0][:60]!r}, which is not a path file beside it")
    return [by_name[name] for name in names]


def _assign_laser_numbers(beams: Sequence[ByteSource]) -> list[int]:
    """Use the numbers in the files' names, which count from 1 unless one is 0, or else their order."""
    numbers = [int(matches[-1]) for beam in beams if (matches := re.findall(r"\d{1,9}", beam.name))]
    if len(set(numbers)) < len(beams):
        return list(range(len(beams)))
    return [number - min(1, *numbers) for number in numbers]


def _assign_lasers(files: Sequence[ScanFile], lasers: list[int]) -> list[ScanFile]:
    """Give each file its laser, and rescale its power factors to the first file's nominal power."""
    nominal_w, results = [file.nominal_power_w or 0.0 for file in files], []
    for laser, file, own_w in zip(lasers, files, nominal_w, strict=True):
        scale, first_w = (own_w / nominal_w[0], nominal_w[0]) if all(nominal_w) else (1.0, None)
        load = partial(_load_with_laser, laser, scale)
        records = [record._replace(load=record.load and partial(load, record.load)) for record in file.records]
        results.append(replace(file, records=records, nominal_power_w=first_w))
    return results


def _synchronize_layers(records: list[LayerRecord]) -> list[LayerRecord]:
    """A file's layer starts its clock at that file's previous mark. Start it at the last mark of any beam instead."""
    results, origin_s = list[LayerRecord](), 0.0
    for _, layer in groupby(records, attrgetter("number")):
        end_s, spans_s = origin_s, [(record, record.time_span_s) for record in layer]
        origin_s = min([origin_s, *(span_s[0] for _, span_s in spans_s if span_s)])
        for record, span_s in spans_s:
            if record.load and span_s:
                idle_s, end_s = span_s[0] - origin_s, max(end_s, span_s[1])
                load = partial(_load_with_delay, idle_s - (record.idle_before_s or 0.0), record.load)
                results.append(record._replace(load=load, idle_before_s=idle_s, idle_after_s=0.0))
            else:
                results.append(record)
        origin_s = end_s
    return results


def _load_with_laser(laser: int, power_scale: float, load: Callable[[], RawLayer]) -> RawLayer:
    raw = load()
    return raw.with_fields(laser=laser, power_w=raw.power_w * power_scale)


def _load_with_delay(delay_s: float, load: Callable[[], RawLayer]) -> RawLayer:
    raw = load()
    return raw.with_fields(start_s=raw.start_s + delay_s)
