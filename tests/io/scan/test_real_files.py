"""Files from third-party software, compared with totals from an independent parser."""

import csv
import re

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast.io.scan.reading import open_layers
from meltpool_fast.io.scan.summary import summarize_layers
from support import scan_samples as samples


@pytest.fixture(scope="module")
def directory(shared_data):
    return shared_data / "scanfiles"


@pytest.fixture(scope="module")
def expected_rows(directory):
    with (directory / "expected.csv").open() as stream:
        return [row for row in csv.DictReader(stream) if row["layer_records"]]


@pytest.mark.parametrize("family", ["cli", "ilt", "ovf", "ornl", "oasis", "3mf"])
def test_summary_matches_independent_parser(directory, expected_rows, family):
    rows = [row for row in expected_rows if row["file"].startswith(family)]
    assert rows
    for row in rows:
        loader = open_layers(directory / row["file"])
        actual = summarize_layers(loader, loader.layer_numbers)
        assert (actual["layers"], actual["vectors"]) == (int(row["heights_with_vectors"]), int(row["vectors"])), row[
            "file"
        ]
        assert actual["marked_length_mm"] == pytest.approx(float(row["length_mm"]), abs=1e-3), row["file"]
        bounds = [float(value) for value in re.findall(r"-?\d+\.\d+", row["bounds_mm"])]
        assert np.ravel(list((actual["bounds_mm"] or {}).values())) == pytest.approx(bounds, abs=1e-3), row["file"]
        if match := re.search(r"total time ([\d.]+) s", row["notes"]):
            # One file ends with a dwell of 0.1 ms, which belongs to no layer.
            assert actual["scan_time_s"] == pytest.approx(float(match[1]), rel=1e-5, abs=1.01e-4), row["file"]


@pytest.mark.parametrize(
    "name",
    [
        "cli/cliplus_small.cli",
        "ilt/magics_three_parts.ilt",
        "ovf/support_part.ovf",
        "3mf/adsk_logo_skywriting.3mf",
        "3mf/lib3mf_dummy_modifiers.3mf",
        "oasis/example1.scn",
        "oasis/cdme_scan_1.xml",
        "ornl/myna_additivefoam_scanpath.txt",
    ],
)
def test_round_trip_preserves_paths(directory, tmp_path, name):
    build = mp.read(directory / name)
    build = build[:: 1 + len(build) // 2]
    file = tmp_path / name.split("/")[1]
    assert [text for text in mp.write(build, file) if "cannot hold" in text or "regenerated" in text] == []
    samples.assert_paths_close(mp.read(file), build, (*samples.COLUMNS, "layer", "layer_um"), atol=2e-6, rtol=1e-6)


def test_file_is_predicted_or_error_names_all_missing_options(directory, expected_rows):
    options_by_keyword = {
        "`power_w`": {"power_w": 195},
        "`speed_mm_s`": {"speed_mm_s": 800},
        "`hatching`": {"hatching": mp.Hatching(0.1)},
    }
    for row in (row for row in expected_rows if row["vectors"] != "0"):
        options, result = {}, None
        while result is None:
            try:
                build = mp.read(directory / row["file"], **options)
                result = mp.predict(build[-1].select(slice(20)), material="IN625", spot_um=80, spacing_mm=0.5)
            except mp.MissingSettingError as error:
                assert not options, row["file"]  # one message names them all
                options = {**values for keyword, values in options_by_keyword.items() if keyword in str(error)}
                assert options, row["file"]
        assert len(result["depth_um"]), row["file"]
        assert (result["power_w"] > 0).all(), row["file"]
