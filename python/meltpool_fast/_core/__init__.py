"""The compiled core, with one submodule per area. Loading it also loads OpenMP, which reads the environment once."""

import os
from importlib import import_module

from meltpool_fast.exceptions import InputError

# Each call starts a new OpenMP team, whose threads may begin on one core. GCC's default of 300,000 spins at a barrier
# then delays the awaited thread by milliseconds, which makes calls of that duration up to five times slower.
_SPIN_COUNT = "5000"

# NumPy must load GCC's unwinder first. A core built on libc++ would otherwise bind it to LLVM's, and other modules'
# exceptions would then crash.
import_module("numpy")
if _uses_default_wait_policy := not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}:
    os.environ["GOMP_SPINCOUNT"] = _SPIN_COUNT
try:
    from meltpool_fast._core._native import *  # noqa: F403
    from meltpool_fast._core._native import __file__ as EXTENSION_PATH  # noqa: F401
    from meltpool_fast._core._native import runtime
finally:
    if _uses_default_wait_policy:
        del os.environ["GOMP_SPINCOUNT"]

if (_name := os.environ.get("MELTPOOL_ISA")) and not runtime.select_instruction_set(_name.lower()):
    _supported = ", ".join(runtime.list_instruction_sets())
    raise InputError(f"MELTPOOL_ISA is {_name!r}, but this processor supports only {_supported}")
