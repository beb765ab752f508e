"""Scan files. Each format is one module or package, and one entry in `registry.FORMATS`."""
