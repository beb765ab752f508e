"""From camera frames to a report, on a synthetic process. It needs the monitoring extra.

Usage: python examples/monitoring.py [OUTPUT_DIRECTORY] [TRAINING_STEPS]
"""

import sys

import numpy as np

from meltpool_fast import monitoring
from meltpool_fast.monitoring.synthetic import PIXEL_UM

output_directory = sys.argv[1] if len(sys.argv) > 1 else "meltpool-monitoring"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 1000

# With measured data, `frames` is a directory or a stack of images, and `slices` is the track's shape at each frame.
tracks = [
    slices | monitoring.pool_features(frames, pixel_um=PIXEL_UM) for frames, slices in monitoring.synthetic_tracks()
]
table = {name: np.concatenate([track[name] for track in tracks]) for name in tracks[0]}

information = monitoring.lagged_information(table, within_tracks=True)
print("Delay from pool area to track width, in frames:", information.delay("area_um2", "width_um"))

comparison = monitoring.compare_track_models(table, "316L", steps=steps)
page = monitoring.write_report(output_directory, information, comparison, note="The data are synthetic, not measured.")
comparison.model.save(page.with_name("model.npz"))
print("Wrote", page)
