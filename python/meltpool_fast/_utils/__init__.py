"""Validation, array types, hashing, atomic writes and threads."""
