"""Builds from `RawLayer`s, so that a test can set any field of a scan file without depending on one format."""

import meltpool_fast as mp
from meltpool_fast.io.scan.loader import LayerLoader
from meltpool_fast.io.scan.options import ReadOptions
from meltpool_fast.io.scan.raw_layer import Capabilities, LayerRecord, ScanFile


def load_raw_layers(layers, waits_s=frozendict(), has_independent_hatches=True, **options):
    """`layers` maps layer numbers to layers, which are 40 um thick. `options` are those of `read`."""
    records = [
        LayerRecord(number, z_mm, lambda raw=raw, z_mm=z_mm: raw.with_fields(z_mm=z_mm), 40, waits_s.get(number))
        for number, raw in layers.items()
        for z_mm in [round(0.04 * (number + 1), 6)]
    ]
    file = ScanFile("raw", records, capabilities=Capabilities(has_independent_hatches=has_independent_hatches))
    return mp.Build(list(layers), LayerLoader(file, ReadOptions().apply_overrides(options)))
