"""Hashes that tell whether two runs, or two machines, have the same inputs and the same code."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
lazy import hashlib
lazy import pickle

import numpy as np

from meltpool_fast import _core


class Fingerprint:
    """A SHA-256 hash of all the values added so far, in order."""

    def __init__(self, *values: object) -> None:
        self._hash = hashlib.sha256()
        self.add(*values)

    def __str__(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, *values: object) -> None:
        """Hash each value after its type and size, so that different sequences give different byte streams."""
        update = self._hash.update
        for value in values:
            if isinstance(value, np.ndarray):
                update(f"{value.dtype.str}{value.shape}".encode())
                update(np.ascontiguousarray(value).data)
            elif value is None or isinstance(value, str):
                update(ascii(value).encode())
            elif isinstance(value, int | float | np.number):
                update(f"{float(value)!r};".encode())
            elif isinstance(value, bytes):
                update(f"bytes {len(value)}:".encode() + value)
            elif isinstance(value, tuple | list | Mapping):
                update(f"items {len(value)}:".encode())
                self.add(*(value.items() if isinstance(value, Mapping) else value))
            elif is_dataclass(value):
                # Only the fields are inputs; cached properties are not.
                self.add((type(value).__name__, [getattr(value, field.name) for field in fields(value)]))
            else:
                self.add(pickle.dumps(value, 5))


@cache
def hash_source_code() -> str:
    """Hash the package's Python files, which can differ between two checkouts with the same version number."""
    root = Path(__file__).parents[1]
    return str(Fingerprint(*(file.read_bytes() for file in sorted(root.rglob("*.py")))))


@cache
def hash_native_core() -> str:
    return str(Fingerprint(Path(_core.EXTENSION_PATH).read_bytes()))
