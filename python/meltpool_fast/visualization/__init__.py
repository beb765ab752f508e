"""Figures, the HTML report, and text summaries."""
