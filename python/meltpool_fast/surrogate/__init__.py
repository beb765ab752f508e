"""Inference with the two-level surrogate model: its features, regressors and file format."""
