"""The status, statistics and recurring regions that a build's layers add up to."""

import numpy as np

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.defects.findings import Findings, summarize_statistics
from support.scan_paths import make_path
from support.synthetic_results import copy_to_layer, make_layers, make_noisy_result, replace_columns


def test_recurring_region_is_listed_once():
    layers = make_layers(20, defective_layers=(2, 3, 5, 15))
    findings = Findings.from_results(layers)
    spans = [(group.first_layer, group.latest.layer, group.layer_count) for group in findings.regions]
    assert spans == [(2, 5, 3), (15, 15, 1)]
    assert findings.format_status().endswith("in 4 of 20 layers.")
    assert Findings.from_results(layers[0]).format_status() == "No point is flagged."


def test_region_of_a_part_with_thick_layers_recurs_across_thin_layers():
    layers = make_layers(13, defective_layers=(0, 6, 12))
    thin_layers = [replace_columns(layer, z_mm=layer["z_mm"] / 2) for layer in layers]
    assert [group.layer_count for group in Findings.from_results(thin_layers).regions] == [3]


def test_status_reports_points_that_were_not_evaluated():
    path = make_path(patterns.serpentine(2, 4), 195, [800, 800, 800, 90_000])
    mixed, unsized = (mp.predict(path.select(slice(first, 4)), "IN625", spot_um=80) for first in (0, 3))
    assert "25% of the points (40) are outside" in str(Findings.from_results(mixed))
    assert "No point could be evaluated" in str(Findings.from_results(unsized))


def test_merged_statistics_match_numpy():
    layers = [copy_to_layer(make_noisy_result(number), number) for number in range(3)]
    findings = Findings.from_results(layers)
    totals, index = summarize_statistics(findings.statistics, axis=0), findings.names.index("depth_um")
    depths_um = mp.Result.join(layers)["depth_um"].astype(float)
    for name, function in {"min": np.nanmin, "mean": np.nanmean, "max": np.nanmax, "std": np.nanstd}.items():
        np.testing.assert_allclose(totals[name][index], function(depths_um), rtol=1e-6)
