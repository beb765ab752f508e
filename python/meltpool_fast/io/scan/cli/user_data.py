"""Stores each layer's thickness and wait in $$USERDATA, the header command that other programs skip."""

import re
from collections.abc import Mapping, Sequence
from math import isnan

import numpy as np

from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.scan.path import MAX_S

# The name is that of a field of LayerRecord, and the data has one value per $$LAYER.
COMMAND_PATTERN = re.compile(rb'\$\$USERDATA/"meltpool_(layer_um|wait_s)",\d+,([^\r\n$]*)', re.IGNORECASE)


def format_layer_fields(fields: Mapping[str, Sequence[float]]) -> str:
    """Return a command for each field that has a positive value. A NaN is written as -1."""
    texts = {
        name: " ".join("-1" if isnan(value) else f"{value:.10g}" for value in values)
        for name, values in fields.items()
        if any(value > 0 for value in values)
    }
    return "".join(f'$$USERDATA/"meltpool_{name}",{len(text)},{text}\n' for name, text in texts.items())


def parse_layer_fields(source: ByteSource, header: bytes, layer_count: int) -> dict[int, dict[str, float]]:
    """Return the fields of each layer that has any, by its index."""
    layers = dict[int, dict[str, float]]()
    for match in COMMAND_PATTERN.finditer(header):
        name = match[1].decode().lower()
        try:
            values = np.array(match[2].split(), float)
        except ValueError:
            values = np.array([np.nan])
        if len(values) != layer_count or not (values <= MAX_S).all():
            cause = (
                f'$$USERDATA "meltpool_{name}" needs a number for each of the {layer_count} layers: fix or delete it'
            )
            raise source.make_error(cause, "header")
        for index in np.flatnonzero(values >= 0).tolist():
            layers.setdefault(index, {})[name] = float(values[index])
    return layers
