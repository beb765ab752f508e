"""Defect criteria, defect regions, and their summaries per layer and per build."""
