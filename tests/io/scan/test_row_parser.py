"""The parser of rows of numbers, compared with libraries that read the same text."""

import io

import numpy as np
import pyarrow.csv
from hypothesis import given, settings
from hypothesis import strategies as st

from meltpool_fast import _core

NUMBERS = st.builds(
    str.format, st.sampled_from(["{}", "{:.3f}", "{:.17g}", "{:+.6E}", "{:015.4f}", "{:.0f}."]), st.floats(-1e30, 1e30)
)
ROWS = st.lists(st.lists(NUMBERS, min_size=3, max_size=3), min_size=1, max_size=6)


@given(rows=ROWS, line_end=st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_delimited_rows_match_pyarrow(rows, line_end):
    data = line_end.join(map(",".join, [*rows, []])).encode()
    options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys("abc", pyarrow.float64()))
    table = pyarrow.csv.read_csv(io.BytesIO(data), pyarrow.csv.ReadOptions(column_names="abc"), convert_options=options)
    assert np.array_equal(_core.io.parse_rows(data, ",", 3).values, np.column_stack(table.columns))


@given(rows=ROWS, blanks=st.sampled_from([" ", "\t", " \t "]), line_end=st.sampled_from(["\n", " # 1 2\n", "\n \n"]))
def test_blank_separated_rows_and_their_offsets_match_numpy(rows, blanks, line_end):
    text = line_end.join(map(blanks.join, rows))
    actual = _core.io.parse_rows(text.encode(), " \t", 3)
    assert np.array_equal(actual.values, np.loadtxt(io.StringIO(text), ndmin=2))
    assert [text[offset:].split()[:3] for offset in actual.offsets] == rows


@settings(max_examples=300)
@given(st.lists(st.text("0123456789.+-e", min_size=1, max_size=6), min_size=1, max_size=2))
def test_arbitrary_cells_are_accepted_exactly_if_python_parses_them(cells):
    try:
        expected = [float(cell) for cell in cells]
    except ValueError:
        expected = [np.nan]
    try:
        actual = _core.io.parse_rows(" ".join(cells).encode(), " ", len(cells)).values[0].tolist()
    except _core.io.ParseError:
        # A number that overflows or underflows is rejected too.
        assert not np.isfinite(expected).all() or any("e-" in cell for cell in cells if float(cell) == 0)
    else:
        assert actual == expected
