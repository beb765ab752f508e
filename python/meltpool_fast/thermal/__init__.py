"""Temperatures: the analytical history sum and the reference solver."""
