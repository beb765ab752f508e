"""Vector tables as users type them, and as an export target."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples

HEADER = "x0_mm,y0_mm,x1_mm,y1_mm,power_w,speed_mm_s"
# A hatch, then two more that touch it and each other.
ROWS = ["0,0,2,0,200,1000", "2,0,2,2,200,1000", "2,2,0,2,200,1000"]


def make_table(**columns):
    cells = [np.broadcast_to(values, len(ROWS)).astype(str) for values in columns.values()]
    return "\n".join([",".join([HEADER, *columns]), *map(",".join, zip(ROWS, *cells, strict=True))]) + "\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_part_names_that_differ_in_an_accent_are_two_parts(read_layers, encoding):
    (path,) = read_layers("a.csv", make_table(part_name=["Träger", "Trüger", "TRÄGER."]).encode(encoding))
    assert (path.part.tolist(), path.part_names) == ([0, 1, 0], {0: "Träger", 1: "Trüger"})


def test_table_without_rows_is_rejected(read_layers):
    with pytest.raises(mp.FileError, match="has a header but no rows"):
        read_layers("a.csv", f"{HEADER}\n,,,\n")


def test_units_in_cells_and_thousands_separators_are_read(read_layers):
    (path,) = read_layers("a.csv", 'x0,y0,x1,y1,Power,speed_mm_s\n0 mm,0 mm,1.5 mm,500 µm,0.2 kW,"1,200"\n')
    assert (path.xy_mm.tolist(), path.power_w[0], path.speed_mm_s[0]) == ([[0, 0, 1.5, 0.5]], 200, 1200)


def test_words_of_tab_separated_headers_are_not_columns(read_layers):
    header = "x0_mm\ty0_mm\tx1_mm\ty1_mm\tLaser power (W)\tScan speed (mm/s)\tLayer thickness (um)"
    (path,) = read_layers("a.tsv", f"{header}\n0\t0\t1\t0\t200\t800\t30\n")
    assert (path.power_w[0], path.speed_mm_s[0], path.layer_um) == (200, 800, 30)


def test_delay_columns_time_the_jumps_and_joints(read_layers):
    text = make_table(polygon_delay_us=30, mark_delay_us=50, jump_delay_us=200, follows_jump=[0, 0, 1])
    (path,) = read_layers("a.csv", text)
    assert path.end_s[-1] == pytest.approx(6e-3 + 30e-6 + 50e-6 + 200e-6)
    assert path.duration_s @ path.power_w == pytest.approx(200 * (6e-3 + 30e-6))


@pytest.mark.parametrize(
    "columns",
    [
        {"laser_on_delay_us": 150, "laser_off_delay_us": 100, "polygon_delay_us": 30, "follows_jump": [0, 0, 1]},
        {"skywriting_mode": 3, "skywriting_limit_deg": 45, "run_in_us": 300, "run_out_us": 200},
        {"point_distance_um": 60, "point_exposure_us": 50},
        {"focus_mm": 2, "spot_um": [70, 80, 80], "laser": [1, 2, 2]},
    ],
)
def test_scanner_settings_survive_writing(write_file, tmp_path, columns):
    build = mp.read(write_file("a.csv", make_table(**columns)))
    assert mp.write(build, tmp_path / "b.csv") == ()
    assert len((tmp_path / "b.csv").read_text().splitlines()) == 1 + len(ROWS)
    samples.assert_paths_close(actual := mp.read(tmp_path / "b.csv"), build)
    assert_allclose(actual[0].duration_s, build[0].duration_s, atol=1e-9)
    np.testing.assert_equal(actual[0].focus_mm, build[0].focus_mm)


def test_stored_table_of_version_2_opens_whole_and_is_written_alike(tmp_path):
    file = Path(__file__).parents[2] / "stored" / "vectors-v2.csv"
    first, second = build = mp.read(file)
    assert (first.layer, second.layer, second.layer_um, second.wait_s) == (0, 3, 40, 2.5)
    assert (first.laser.tolist(), first.spot_um.tolist(), first.duration_s[1]) == ([1, 2], [80, 70], 8e-5)
    assert second.duration_s @ second.power_w == pytest.approx(200 * (2e-3 - 50e-6))
    mp.write(build, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == file.read_text()


def test_small_layers_are_read_alike_in_any_order_and_after_pickling(write_file):
    rows = [f"{layer},0,{row},{layer + 1},{row},200,800\n" for layer in range(400) for row in range(1 + layer % 20)]
    build = mp.read(write_file("a.csv", "layer,x0_mm,y0_mm,x1_mm,y1_mm,power_w,speed_mm_s\n" + "".join(rows)))
    for layer in (399, *range(330, 345), *range(290, 270, -1), 0):
        expected = [[0, row, layer + 1, row] for row in range(1 + layer % 20)]
        assert build[layer].xy_mm.tolist() == pickle.loads(pickle.dumps(build))[layer].xy_mm.tolist() == expected


@pytest.mark.parametrize(
    "header", ["x_start_mm,y_start_mm,x_end_mm,y_end_mm", "Start X (mm),Start Y (mm),End X (mm),End Y (mm)"]
)
def test_start_and_end_name_the_endpoints(read_layers, header):
    (path,) = read_layers("a.csv", f"{header},Power (W),Speed (mm/s)\n0,1,2,3,200,800\n")
    assert path.xy_mm.tolist() == [[0, 1, 2, 3]]
