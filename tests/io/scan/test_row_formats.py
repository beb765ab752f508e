"""The formats that have one row per line: ORNL paths, .lsr, XYPT and vector tables."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from meltpool_fast.io.scan import rows
from meltpool_fast.io.tables import csv_rows
from support import scan_samples as samples
from support.scan_samples import HATCHES


def test_ornl_rows_give_marks_spots_jumps_and_layers(read_layers):
    first, second = read_layers("path.txt", samples.ORNL)
    assert_allclose(first.xy_mm, [*HATCHES, (5, 5, 5, 5)])
    assert_allclose(first.speed_mm_s, [800, 500, 0])
    assert_allclose(first.start_s, [0, 0.003, 0.007])
    assert (first.power_w.tolist(), first.duration_s[2], first.layer_um) == ([200, 150, 100], 0.001, 40)
    assert (second.layer, second.z_mm[0], second.start_s[0]) == (1, 0.08, pytest.approx(10))


def test_paths_do_not_depend_on_chunk_size(read_layers, monkeypatch):
    names = ("ornl.txt", "a.lsr", "table.csv", "events.inp")
    single_chunk = [read_layers(name, samples.FILES[name], **samples.REQUIRED_OPTIONS.get(name, {})) for name in names]
    monkeypatch.setattr(rows, "CHUNK_BYTES", 60)
    monkeypatch.setattr(csv_rows, "CHUNK_BYTES", 60)
    for name, expected in zip(names, single_chunk, strict=True):
        samples.assert_paths_close(
            read_layers(name, samples.FILES[name], **samples.REQUIRED_OPTIONS.get(name, {})), expected
        )


def test_speed_override_preserves_gaps_between_vectors(read_layers):
    path = read_layers("path.txt", samples.ORNL, speed_mm_s=100)[0]
    assert_allclose(path.start_s, [0, 0.0205, 0.0405])


@pytest.mark.parametrize(
    ("header", "x", "power", "start_s"),
    [
        ("Mode X(mm) Y(mm) Z(mm) Pmod Time(s)", 2, 0.5, 0.25),
        ("Mode X(m) Y(m) Z(m) Power(W) tParam", 0.002, 50, 0.25),
        ("Mode X Y Z Power Parameter", 0.002, 50, 0.25),
        ("Number of path segments\n2\nMode x y z pmod param", 0.002, 0.5, 0.25),
        ("Mode x y z pmod param", 0.002, 0.5, 0.25),
    ],
)
def test_each_dialect_determines_units_and_first_dwell(read_layers, header, x, power, start_s):
    text = f"{header}\n1 0 0 0 0 0.25\n0 {x} 0 0 {power} 0.8\n"
    (path,) = read_layers("path", text, power_w=100 if power < 1 else None)
    assert (path.length_mm[0], path.power_w[0], path.speed_mm_s[0], path.start_s[0]) == (2, 50, 800, start_s)


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("1 0 0 0 0 0\n0 2 0 0 1 0.8", "`units`"),
        ("Mode X Y Z Pmod Time\n1 0 0 0 0 0\n0 2 0 0 1 0.8", "`units`"),
        ("Mode X Y Z Power Param\n1 0 0 0 0 0\n0 25 0 0 200 0.8", "`units`"),
        ("Mode X(mm) Y Z Pmod Time\n1 0 0 0 0 0\n0 2 0 0 200 0.8", "`power_column`"),
        ("Mode X(mm) Y Z Power Time\n1 0 0 0 0 0\n0 2 0 0 1 0.8", "`power_column`"),
        ("Mode X(mm) Y Z Pmod Time\n1 0 0 0 0 0\n0 2 0 0 1 0.8", "give `power_w`"),
    ],
)
def test_unknown_or_implausible_units_require_an_option(read_layers, text, option):
    with pytest.raises(mp.MissingSettingError, match=option):
        read_layers("path.txt", text)
    assert read_layers("path.txt", text, units="mm", power_column="watts")[0].length_mm[0] in (2, 25)


def test_3dthesis_beams_are_concurrent_and_use_beam_file_power(write_file, tmp_path):
    for beam in (1, 2):
        write_file(
            f"case/Path.{beam}.txt", f"Mode X(mm) Y(mm) Z(mm) Pmod Time(s)\n1 0 {beam} 0 0 0\n0 2 {beam} 0 0.5 1\n"
        )
        write_file(f"case/Beam.{beam}.txt", f"Intensity\n{{\n\tPower\t{400 * beam}\n\tEfficiency 0.3\n}}")
    assert mp.read(tmp_path / "case/Path.2.txt")[0].power_w[0] == 400
    (path,) = mp.read(tmp_path / "case")
    assert (path.laser.tolist(), path.start_s.tolist(), path.power_w.tolist()) == ([0, 1], [0, 0], [200, 400])


@pytest.mark.parametrize("line", ["# a comment", "// a comment", "", "   ", "# 0 9 9 9 9 9"])
def test_comments_and_blank_lines_are_skipped(read_layers, line):
    lines = samples.ORNL.splitlines()
    samples.assert_paths_close(
        read_layers("a.txt", f"\n{line}\n".join(lines) + " # last"), read_layers("b.txt", samples.ORNL)
    )


def test_adamantine_row_count_is_validated_and_drops_no_rows(read_layers):
    (path,) = read_layers("a.txt", samples.ADAMANTINE.replace("\n2\n", "\n1\n") + "SCAN_PATH_END\nignored", power_w=100)
    assert path.xy_mm.tolist() == [[1, 0, 3, 0]]
    assert any("declares 1 rows and the file has 2" in text for text in path.assumptions)
    with pytest.raises(mp.FileError, match="declares 3 rows, but the file ends after 2"):
        read_layers("a.txt", samples.ADAMANTINE.replace("\n2\n", "\n3\n"), power_w=100)


@pytest.mark.parametrize(
    "row", ["0 1 1 0 1", "0 1 1 0 1 1 1", "2 1 1 0 1 1", "0 1 x 0 1 1", "0 1 1 0 1 -1", "0 1 1 0 1 0"]
)
def test_invalid_row_error_names_its_line(read_layers, row):
    with pytest.raises(mp.FileError, match=r"a\.txt: line 8: "):
        read_layers("a.txt", f"{samples.ADAMANTINE}\n# a note\n{row}\n", power_w=100)


@pytest.mark.parametrize("text", [samples.EVENTS, samples.EVENTS.replace(",", ""), samples.EVENTS.replace(" ", "")])
def test_event_factor_applies_to_the_following_move(read_layers, text):
    (path,) = read_layers("events.inp", text, power_w=100)
    assert_allclose(path.xy_mm, [(0, 0, 2, 0), (2, 1, 0, 1)])
    assert_allclose([path.power_w, path.start_s, path.speed_mm_s], [(100, 50), (0, 0.6), (4, 10)])


def test_an_event_series_may_have_quaternions(read_layers):
    (path,) = read_layers("events.inp", "0 0 0 0 1 0 0 0 0.5\n1 0.002 0 0 1 0 0 0 0\n", power_w=100)
    assert (path.power_w[0], path.length_mm[0]) == (50, 2)


def test_directory_layers_are_numbered_by_file_name(write_file, tmp_path):
    for number in (9, 10, 12):
        write_file(
            f"job/layer{number}.txt",
            f"Mode X(mm) Y Z Power(W) t\n1 0 0 {number * 0.05} 0 0\n0 {number} 0 {number * 0.05} 99 1\n",
        )
    write_file("job/README.md", "Exported on Monday.")
    assert [(p.layer, p.length_mm[0], p.layer_um) for p in mp.read(tmp_path / "job")] == [
        (n, n, 50) for n in (9, 10, 12)
    ]
    write_file("job/layer11.txt", "corrupt")
    with pytest.raises(mp.FileError, match="layer11"):
        mp.read(tmp_path / "job")


def test_lsr_gives_spot_sizes_and_per_layer_times(read_layers):
    first, second = read_layers("a.lsr", samples.LSR)
    assert_allclose(first.xy_mm, HATCHES)
    assert_allclose(
        [first.power_w, first.speed_mm_s, first.start_s, first.spot_um],
        [(200, 150), (1000, 500), (0, 0.003), (100, 100)],
    )
    assert second.start_s[0] == pytest.approx(10)


@pytest.mark.parametrize(
    ("row", "end_w"), [("200 120 0 0 -1 0 0 0 2 0 0 0.05 800 0", 120), ("200 0 0 -1 0 0 0 2 0 0 0.05 800 0 3", 200)]
)
def test_lsr_direction_distinguishes_the_14_column_variants(read_layers, row, end_w):
    (path,) = read_layers("a.lsr", row)
    assert (path.xy_mm.tolist(), path.end_power_w[0], path.speed_mm_s[0]) == ([[0, 0, 2, 0]], end_w, 800)


@pytest.mark.parametrize(("start_s", "lasers"), [(0.00333, [0, 0]), (0.00101, [0, 1])])
def test_lsr_overlap_means_another_laser_unless_it_is_rounding(read_layers, start_s, lasers):
    (path,) = read_layers("a.lsr", f"200 0 0 -1 0 0 0 2 0 0 0 600 0\n200 0 0 -1 2 0 0 2 2 0 0 600 {start_s}\n")
    assert path.laser.tolist() == lasers


def test_xypt_gives_speed_and_time_from_its_rows(read_layers):
    (path,) = read_layers("layer0002.csv", samples.XYPT)
    assert_allclose([path.length_mm.sum(), path.start_s[0], path.end_s[-1]], [0.32, 2e-5, 42e-5])
    assert_allclose(path.speed_mm_s, 800)
    assert set(path.power_w) == {195}


def test_xypt_keeps_corners_and_takes_heights_from_the_layer_numbers(write_file, tmp_path):
    points = [(0.01 * min(i, 5), 0.01 * max(i - 5, 0)) for i in range(11)]
    for number in (2, 3):
        write_file(f"job/T500_layer{number:04}.csv", "".join(f"{x},{y},100,0\n" for x, y in points))
    build = mp.read(tmp_path / "job", layer_um=20)
    assert_allclose([(path.z_mm[0], path.length_mm.sum()) for path in build], [(0.04, 0.1), (0.06, 0.1)])


def test_headerless_vector_table_is_not_read_as_xypt(read_layers):
    with pytest.raises(mp.FileError, match="x0_mm"):
        read_layers("a.csv", "0,0,10,0\n10,1,0,1\n")


def test_vector_table_gives_coordinates_powers_and_labels(read_layers):
    first, second = read_layers("a.csv", samples.TABLE)
    assert_allclose(first.xy_mm, [(1.5, 1, 3, 1), (3, 2, 1, 2)])
    assert (first.power_w.tolist(), first.kind.tolist(), second.kind[0]) == ([200, 150.5], [0, 1], mp.Kind.SUPPORT)
    assert [first.part_names[part] for part in (*first.part, *second.part)] == ["left", "right", "left"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("_mm,", ",", "`units`"),
        ("y1_mm", "other", "no column y1_mm"),
        ("speed_mm_s", "speed_in_min", "'speed_in_min' has no unit"),
        ("150.5", "", "line 3: power_w has no number"),
        ("150.5", "1 50", "line 3: '1 50' in column 6"),
        ("500", "-500", "line 3: speed_mm_s must be from 0"),
        ("contour", "edge", "line 3: kind must be"),
    ],
)
def test_invalid_vector_table_error_names_the_cause(read_layers, old, new, message):
    with pytest.raises(mp.MeltpoolError, match=message):
        read_layers("a.csv", samples.TABLE.replace(old, new))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!"])
@pytest.mark.parametrize(("name", "cell"), [("table.csv", "1.5"), ("xypt.csv", "0.0000"), ("ornl.txt", "1.0")])
def test_spreadsheet_error_value_is_not_a_comment(read_layers, name, cell, error):
    with pytest.raises(mp.FileError, match=r"line [12]: "):
        read_layers(name, samples.TEXTS[name].replace(cell, error, 1))


@pytest.mark.parametrize("row", ["1 x y 0.04 0 0", "1 1", "junk"])
def test_corrupt_first_row_is_not_skipped_as_a_title(read_layers, row):
    with pytest.raises(mp.FileError, match="line 2: "):
        read_layers("a.txt", samples.ORNL.replace("tParam\n", f"tParam\n{row}\n"))


def test_table_that_ends_within_a_row_is_truncated(read_layers):
    with pytest.raises(mp.FileError, match=r"line 4: .*truncated"):
        read_layers("a.csv", samples.TABLE[: samples.TABLE.rindex("00,1000")])


def test_a_stored_table_of_vectors_still_opens():
    (path,) = mp.read(Path(__file__).parents[2] / "stored" / "vectors-v1.csv")
    assert path.xy_mm.tolist() == [[0, 0, 2, 0], [3, 1, 3, 1]]
    assert_allclose([path.end_power_w, path.end_s, path.part, path.kind], [[220, 90], [0.0025, 0.005], [3, 4], [0, 2]])
    assert (path.layer, path.layer_um, path.part_names) == (2, 40, {3: "left, upper"})
