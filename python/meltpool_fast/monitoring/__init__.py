"""Relates camera frames of the melt pool to the track's shape, after Lin et al. (2025): docs/theory/monitoring.md."""

from meltpool_fast.monitoring.comparison import Comparison, compare_track_models
from meltpool_fast.monitoring.features import STATUSES, pool_features
from meltpool_fast.monitoring.mutual_information import LaggedInformation, lagged_information
from meltpool_fast.monitoring.report import plot_information, write_report
from meltpool_fast.monitoring.synthetic import synthetic_tracks
from meltpool_fast.monitoring.tables import CLASSES, POOL_FEATURES, TRACK_FEATURES, read_tables, write_table
from meltpool_fast.monitoring.track_model import TrackModel, load_track_model
from meltpool_fast.monitoring.training import train_track_model

__all__ = [
    "CLASSES",
    "POOL_FEATURES",
    "STATUSES",
    "TRACK_FEATURES",
    "Comparison",
    "LaggedInformation",
    "TrackModel",
    "compare_track_models",
    "lagged_information",
    "load_track_model",
    "plot_information",
    "pool_features",
    "read_tables",
    "synthetic_tracks",
    "train_track_model",
    "write_report",
    "write_table",
]
