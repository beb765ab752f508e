"""Delimited tables: their layout, their numbers and their errors."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meltpool_fast as mp
from meltpool_fast.io.tables import csv_rows
from meltpool_fast.io.tables.cells import NumberFormat
from meltpool_fast.io.tables.delimited import read_table


def test_read_table_gives_columns_lines_and_blanks(write_file):
    text = 'Tracks; March\n\nMaterial;Power (W);Width [µm];flag;note\n316;195,5;;1;"a;\nb"\n;;;;\n316L;200;120;0;c\n'
    table = read_table(
        write_file("a.csv", text), ("material", "power_w"), ("width_um", "flag", "depth_um"), ["material"]
    )
    assert (table["material"].tolist(), table["flag"].tolist(), table.line_numbers.tolist()) == (
        ["316", "316L"],
        [1, 0],
        [4, 7],
    )
    assert_allclose([table["power_w"], table["width_um"]], [(195.5, 200), (np.nan, 120)])
    assert set(table) == {"material", "power_w", "width_um", "flag"}


@pytest.mark.parametrize("rows", ['a_w,b_w\n"1,200",5', "a_w\tb_w\n1,200\t5", "a_w;b_w\n1.200;5"])
def test_ambiguous_thousands_separator_is_rejected(write_file, rows):
    with pytest.raises(mp.FileError, match=r"line 2: .* is ambiguous"):
        read_table(write_file("a.csv", rows), ("a_w", "b_w"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_w;b_w\n1.200;0,5", 1200),
        ("a_w;b_w\n1,200;5", 1.2),
        ('a_w,b_w\n"1,200",0.5', 1200),
        ("a_w,b_w\n1.200,5", 1.2),
        ('a_w,b_w\n"1,234,567.5",5', 1234567.5),
        ("a_w;b_w\n1.234,5;5", 1234.5),
        ("a_w;b_w\n1 234,5;5", 1234.5),
        ("a_w;b_w\n1'234.5;5", 1234.5),
        ("a_w;b_w\n0,25;0.5", 0.25),
        ("a_w,b_w\n\N{MINUS SIGN}2,5", -2),
        ("a_w,b_w\n0.2 kW,5W", 200),
        ("a,b\n0.2 kW,5 W", 200),
        ("a_w,b_w\n120 ± 5,5", 120),
    ],
)
def test_typed_number_has_its_value(write_file, text, expected):
    assert read_table(write_file("a.csv", text), ("a_w", "b_w"))["a_w"].tolist() == [expected]


@given(st.from_regex(r"[-+]?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?", fullmatch=True))
def test_cell_is_read_exactly_as_python_reads_it(text):
    assert NumberFormat(".").parse_number(text) == float(text)


@given(
    rows=st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab ä,;"\n', max_size=6)), min_size=1, max_size=30),
    separator=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_rows_written_by_the_csv_module_are_read_in_any_chunks(
    tmp_path_factory, rows, separator, line_ending, encoding
):
    stream, line_numbers = io.StringIO(), []
    writer = csv.writer(stream, delimiter=separator, lineterminator=line_ending)
    for row in [("x", "note"), (0.5, ""), *rows]:
        line_numbers.append(stream.getvalue().count("\n") + 1)
        writer.writerow(row)
    (file := tmp_path_factory.mktemp("table") / "a.csv").write_bytes(stream.getvalue().encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_rows, "CHUNK_BYTES", 64)
        table = read_table(file, ["x", "note"], text_columns=["note"])
    assert [*zip(table["x"][1:], table["note"][1:], strict=True)] == [(x, note.strip()) for x, note in rows]
    assert table.line_numbers.tolist() == line_numbers[1:]


@pytest.mark.parametrize(
    "text",
    [
        "power_w,speed_mm_s,note,\n150,800,,1600\n195,900,,1600\n",
        "power_w,speed_mm_s\n150,800,,\n195,900,\n",
        'note, power_w, speed_mm_s\n"a, b", 150, 800\n5" plate, "195", 900\n',
        '"Power\n(W)";"Speed\n(m/s)"\r150;0,8\r195;0,9',
        "Power,Speed\nkW,m/s\n0.15,0.8\n0.195,0.9\n",
        "No.,power_w,speed_mm_s\n#1,150,800\n#2,195,900\n",
        "# power_w speed_mm_s\n  150 \t800 # first\n# 170 850\n\n195   900\n",
        "sep=,\nPower (W),200\n\npower_w,speed_mm_s\n150,800\n#170,850\n   \n195,900\nTotal,1700\n,,\n",
    ],
)
def test_layout_does_not_change_the_values(write_file, text):
    table = read_table(write_file("a.csv", text), ("power_w", "speed_mm_s"))
    assert (table["power_w"].tolist(), table["speed_mm_s"].tolist()) == ([150, 195], [800, 900])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a_w,b_w\n\n1,2\n1,5,2\n", "line 4: the row has over 2 values: '2' is extra"),
        ("a_w,b_w,\n1,5,2,\n", "line 2: the row has over 2 values"),
        ("a_w b_w\n1\n1 2\n", "line 2: the row has 1 of its 2 values"),
        ("a_w,b_w\n1,inf\n", "line 2: 'inf' in column 2 is not a finite number"),
        ("a_w,b_w\n1,2 mm\n", "line 2: '2 mm' in column 2 is not a number in a unit like w"),
        ("a_w;b_w\n0.5;0,5\n1,200;1\n", "line 3: '1,200' in column 1 is ambiguous"),
        ("a_w,b_w\n\n,\n", "has a header but no rows"),
        ("a_w,A (W),b_w\n1,2,3\n", "has the column a_w twice"),
    ],
)
def test_invalid_table_error_names_the_line_and_the_cause(write_file, text, message):
    with pytest.raises(mp.FileError, match=message):
        read_table(write_file("a.csv", text), ("a_w", "b_w"))


def test_footer_totals_and_notes_are_skipped(write_file):
    text = "sample,power_w\nsummer,100\nb,200\nTotal,300\nMean,150\nMeasured in March\n"
    assert read_table(write_file("a.csv", text), ("power_w",))["power_w"].tolist() == [100, 200]
