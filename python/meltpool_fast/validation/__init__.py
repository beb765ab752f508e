"""Accuracy studies behind the manual's tables: the paper's experiments and the validation commands."""
