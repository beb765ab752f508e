"""The time between layers: how files, paths and settings give it, and that writing preserves it or warns."""

from dataclasses import replace

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import patterns
from meltpool_fast.scan.layer_timing import LayerTimer

XY_MM = patterns.serpentine(2, 4)
ORNL_HEADER = "Mode X(mm) Y(mm) Z(mm) Power(W) Param\n"


def make_layers(waits_s=(None,) * 3):
    settings = {"spot_um": 80, "layer_um": 40}
    return [
        mp.ScanPath.from_vectors(XY_MM, 200, 800, z_mm=0.04 * (index + 1), wait_s=wait_s, **settings)
        for index, wait_s in enumerate(waits_s)
    ]


def list_waits_s(build, **chamber_fields):
    timer, waits_s = LayerTimer(mp.Chamber(**chamber_fields).make_layer_timing()), []
    for path in build:
        waits_s.append(timer.compute_wait(path).duration_s)
        timer.finish_layer(path)
    return pytest.approx(waits_s[1:], abs=1e-5)


def format_ornl_layer(z_mm, dwell_s):
    return f"1 0 0 {z_mm} 0 0\n1 0 0 {z_mm} 0 {dwell_s}\n0 2 0 {z_mm} 200 0.8\n"


def test_settings_take_precedence_in_order():
    build = mp.Build.from_paths(make_layers([None, 2, None, 3]))
    assert list_waits_s(build) == [2, 10, 3]
    assert list_waits_s(build, plate_mm=10) == [2, 10, 3]
    assert list_waits_s(build, recoat_s=8) == [8, 8, 8]
    assert list_waits_s(build, recoat_s=8, waits_s={2: 30}) == [8, 30, 8]
    scan_s = build[0].end_s.max()
    assert list_waits_s(build, min_layer_time_s=5) == [5 - scan_s, 10, 5 - scan_s]


@pytest.mark.parametrize(("gap_s", "expected_s"), [(1.5, 1.5), (60, 60), (0.0005, 10), (0, 10)])
def test_times_on_one_clock_give_the_waits(tmp_path, gap_s, expected_s):
    paths = make_layers()
    period_s = paths[0].end_s.max() + gap_s
    paths = [replace(path, start_s=path.start_s + 100 + index * period_s) for index, path in enumerate(paths)]
    assert list_waits_s(mp.Build.from_paths(paths)) == [expected_s] * 2
    rows = [f"0,0,2,0,{0.04 * (i + 1)},200,800,{100 + i * (0.0025 + gap_s)}\n" for i in range(3)]
    (tmp_path / "a.csv").write_text("x0_mm,y0_mm,x1_mm,y1_mm,z_mm,power_w,speed_mm_s,start_s\n" + "".join(rows))
    rows = [f"200 0 0 -1 0 0 {z} 2 0 {z} 0.04 800 {i * (0.0025 + gap_s)}\n" for i, z in enumerate((0.04, 0.08, 0.12))]
    (tmp_path / "a.lsr").write_text("".join(rows))
    (tmp_path / "a.txt").write_text(ORNL_HEADER + "".join(format_ornl_layer(z, gap_s) for z in (0.04, 0.08, 0.12)))
    for name in ("a.csv", "a.lsr", "a.txt"):
        assert list_waits_s(mp.read(tmp_path / name)) == [expected_s] * 2


def test_dwells_around_the_layers_of_a_directory_add_up(tmp_path):
    for index, z_mm in enumerate((0.04, 0.08)):
        (tmp_path / f"{index}.txt").write_text(f"{ORNL_HEADER}{format_ornl_layer(z_mm, 1)}1 2 0 {z_mm} 0 3\n")
    assert list_waits_s(mp.read(tmp_path)) == [4]


@pytest.mark.parametrize("suffix", [".ovf", ".3mf", ".scn"])
def test_pause_is_added_to_the_recoat(tmp_path, suffix):
    first, second, third = make_layers()
    build = mp.Build.from_paths([first, replace(second, start_s=second.start_s + 5, pause_after_s=2), third])
    assert not [text for text in mp.write(build, tmp_path / f"a{suffix}") if "recoat" in text]
    assert list_waits_s(mp.read(tmp_path / f"a{suffix}")) == [15, 12]
    assert list_waits_s(mp.read(tmp_path / f"a{suffix}"), recoat_s=8) == [13, 10]


@pytest.mark.parametrize("suffix", [".cli", ".ilt", ".ovf", ".3mf", ".scn", ".txt", ".lsr", ".csv"])
@pytest.mark.parametrize("waits_s", [(None, None), (1, 60), (25, None), (0.05, 12)])
def test_written_file_has_the_same_waits_or_warns(tmp_path, suffix, waits_s):
    build = mp.Build.from_paths(make_layers((None, *waits_s)))
    is_lost = any(
        "cannot hold the time between layers" in text
        for text in mp.write(build, tmp_path / f"a{suffix}", keep_timing=False)
    )
    shortest_s = {".txt": 0.1, ".lsr": 0.1}.get(suffix, 0)
    assert is_lost == any(wait_s is not None and wait_s < shortest_s for wait_s in waits_s)
    assert is_lost or list_waits_s(mp.read(tmp_path / f"a{suffix}")) == [wait_s or 10 for wait_s in waits_s]


def test_settings_file_overrides_the_scan_and_yields_to_the_chamber(tmp_path):
    mp.write(mp.Build.from_paths(make_layers([1] * 4)), tmp_path / "a.csv")
    (tmp_path / "a.toml").write_text("recoat_s = 7\n[waits_s]\n2 = 40\n")
    build = mp.read(tmp_path / "a.csv", settings=tmp_path / "a.toml")
    assert list_waits_s(build) == [7, 40, 7]
    assert list_waits_s(build, recoat_s=3) == [3, 40, 3]
    (tmp_path / "a.toml").write_text("[waits_s]\ntop = 40\n")
    with pytest.raises(mp.FileError, match="by layer number"):
        mp.read(tmp_path / "a.csv", settings=tmp_path / "a.toml")


def test_prediction_uses_and_states_the_waits_also_after_optimizing():
    timed, untimed = mp.Build.from_paths(make_layers([0.2] * 3)), mp.Build.from_paths(make_layers())
    result = mp.predict(timed, "IN625", threads=1)
    expected = mp.predict(untimed, "IN625", chamber=mp.Chamber(recoat_s=0.2), threads=1)
    np.testing.assert_allclose(result["prescan_temp_k"], expected["prescan_temp_k"], rtol=1e-6)
    assert [text for text in result.assumptions if "retain heat" in text] == [
        "Layers retain heat through the scan's own wait of 0.2 s."
    ]
    assert list_waits_s(mp.optimize_power(timed, "IN625", power_range_w=(50, 400), threads=1)) == [0.2, 0.2]
