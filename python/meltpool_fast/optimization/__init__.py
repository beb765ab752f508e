"""Optimization of process parameters: feed-forward power control, and the process map."""
