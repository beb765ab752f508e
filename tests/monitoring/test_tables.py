import numpy as np
import pandas
import pytest

import meltpool_fast as mp
from meltpool_fast.monitoring import read_tables, write_table


def test_spreadsheet_exports_are_joined_on_frame(tmp_path):
    (tmp_path / "a.csv").write_text("Camera 2\n\nFrame;Area (um2)\n0;1,5\n1;2,5\n2;\n3;4,5\n9;9,5\n", "utf-8-sig")
    (tmp_path / "b.csv").write_text(
        "Track,frame,Width [µm]\r\n02,3,30\r\n1.0,1,10\r\n2,4,40\r\nMean,,26.7\r\n", "utf-8"
    )
    table = read_tables([tmp_path / "a.csv", tmp_path / "b.csv"], ["area_um2", "width_um"])
    expected = {"frame": [1, 3, 4], "area_um2": [2.5, 4.5, np.nan], "width_um": [10, 30, 40], "track": [1, 2, 2]}
    np.testing.assert_equal(table, expected)


@pytest.mark.parametrize(
    ("second_csv", "message"),
    [
        ("frame,x\n0,1", "none has the column y"),
        ("frame,x,y\n0,1,2", "more than one has the column x"),
        ("frame,y\n0,1\n0,2", "has frame 0.0 twice"),
        ("frame,y\n7,1", "no frame in common"),
        ("track,frame,y\n1,0,1\n,1,2", "line 3: track is blank"),
        ("y\n1", "has no column frame"),
    ],
)
def test_incompatible_tables_are_rejected(tmp_path, second_csv, message):
    (tmp_path / "a.csv").write_text("frame,x\n0,1\n1,2")
    (tmp_path / "b.csv").write_text(second_csv)
    with pytest.raises(mp.FileError, match=message):
        read_tables([tmp_path / "a.csv", tmp_path / "b.csv"], ["x", "y"])


def test_numeric_column_name_is_converted_to_text(tmp_path):
    (tmp_path / "a.csv").write_text("frame,x\n0,1")
    assert list(read_tables(tmp_path / "a.csv", "x", optional=[5])) == list(read_tables(tmp_path / "a.csv", "x"))
    with pytest.raises(mp.FileError, match="has no column 5"):
        read_tables(tmp_path / "a.csv", [5])


@pytest.mark.parametrize("table_type", [dict, pandas.DataFrame])
def test_formula_like_text_is_escaped_in_csv(tmp_path, table_type):
    write_table(table_type({"track": ["=1+1", "a"], "@x": [-1, np.nan]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == ['"track","\'@x"', '"\'=1+1",-1', '"a",']
    assert read_tables(tmp_path / "a.csv", "x")["x"][0] == -1
    with pytest.raises(mp.InputError, match="must have 2 values"):
        write_table({"x": [1, 2], "y": [1]}, tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_headers_are_recognized_mapped_and_converted(tmp_path, suffix):
    write_table({"frame": [0], "Area (mm²)": [0.01], "W1": [0.12]}, file := tmp_path / f"a.{suffix}")
    table = read_tables(file, ["area_um2", "width_um"], columns={"width_mm": "W1"})
    assert (table["area_um2"][0], table["width_um"][0]) == pytest.approx((10_000, 120))


def test_pool_width_is_not_read_as_the_track_width(write_file):
    with pytest.raises(mp.FileError, match="has no column width_um"):
        read_tables(write_file("a.csv", "frame,pool_width_um\n0,120\n"), "width_um")
