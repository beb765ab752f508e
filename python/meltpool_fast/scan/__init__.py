"""Scan paths, builds and the points along them: immutable values."""
