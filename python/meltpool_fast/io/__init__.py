"""Readers and writers of scan files, results and tables."""
