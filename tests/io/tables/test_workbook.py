"""Workbooks, which openpyxl writes."""

import zipfile

import openpyxl
import pytest

import meltpool_fast as mp
from meltpool_fast.io.tables.delimited import read_requested_columns, read_table
from meltpool_fast.io.tables.headers import TableOptions, TableRequest
from meltpool_fast.training.track_table import read_track_table

NAMES = ("material", "power_w", "width_um")
TRACKS = [["Alloy", "Power\n(W)", "Width (mm)"], ["Träger, 1", 150, 0.115], [None, 195.5, "0,13"], [625, 1.234, None]]


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def read_workbook(workbook, directory, **options):
    workbook.save(directory / "a.xlsx")
    return read_requested_columns(directory / "a.xlsx", TableRequest(NAMES, (), ["material"], TableOptions(**options)))


def test_table_is_found_among_notes_with_its_row_numbers(tmp_path):
    rows = [["Single tracks"], [], *([None, *row] for row in TRACKS[:3]), [None, 625, 200], [None, "Mean", 170]]
    workbook = make_workbook(notes=[["Measured in March"]], tracks=rows, old=TRACKS)
    workbook["tracks"].merge_cells("B4:B5")
    workbook["tracks"]["XFD9"].number_format = "0.0"
    workbook["old"].sheet_state = "hidden"
    table = read_workbook(workbook, tmp_path)
    assert table["material"].tolist() == ["Träger, 1", "Träger, 1", "625"]
    assert (table["power_w"].tolist(), table["width_um"][:2].tolist()) == ([150, 195.5, 200], [115, 130])
    assert table.line_numbers.tolist() == [4, 5, 6]


def test_numeric_cell_is_not_ambiguous_beside_a_decimal_comma(tmp_path):
    assert read_workbook(make_workbook(tracks=TRACKS), tmp_path)["power_w"].tolist() == [150, 195.5, 1.234]


def test_one_of_several_sheets_with_a_table_must_be_chosen(tmp_path):
    workbook = make_workbook(IN625=TRACKS[:2], Ti64=[TRACKS[0], ["Ti64", 280, "#DIV/0!"]])
    with pytest.raises(mp.MissingSettingError, match=r"'IN625', 'Ti64'.*give `sheet`"):
        read_workbook(workbook, tmp_path)
    assert read_workbook(workbook, tmp_path, sheet="in625")["power_w"].tolist() == [150]
    with pytest.raises(mp.FileError, match="sheet 'Ti64': line 2: '#DIV/0!'"):
        read_workbook(workbook, tmp_path, sheet="Ti64")
    with pytest.raises(mp.FileError, match="has no visible `sheet` 'x'; it has 'IN625', 'Ti64'"):
        read_workbook(workbook, tmp_path, sheet="x")


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD5000"])
def test_distant_cell_is_rejected_before_the_sheet_is_allocated(tmp_path, cell):
    workbook = make_workbook(tracks=TRACKS)
    workbook["tracks"][cell] = 1
    with pytest.raises(mp.TooLargeError, match="cells, counted from A1"):
        read_workbook(workbook, tmp_path)


@pytest.mark.parametrize(
    ("sheet", "strings", "message"),
    [
        (" " * 5_000_000, "", "unpacked bytes"),
        ('<c r="A1" t="s"><v>1</v></c>' * 4000, f"<si/><si><t>{'a' * 30_000}</t></si>", "bytes of text"),
        ('<row r="1000">' + "<c/>" * 9000 + "<c><v>1</v></c></row>", "", "cells, counted from A1"),
    ],
    ids=["zip", "shared string", "cells without addresses"],
)
def test_bomb_is_rejected(tmp_path, sheet, strings, message):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in {"workbook": "", "worksheets/sheet1": sheet, "sharedStrings": strings}.items():
            archive.writestr(f"xl/{name}.xml", text)
    with pytest.raises(mp.TooLargeError, match=message):
        read_table(tmp_path / "a.xlsx", NAMES)


def test_truncated_workbook_is_rejected(tmp_path, write_file):
    make_workbook(tracks=TRACKS).save(tmp_path / "a.xlsx")
    with pytest.raises(mp.FileError, match=r"cannot be read as an \.xlsx workbook"):
        read_table(write_file("b.xlsx", (tmp_path / "a.xlsx").read_bytes()[:-100]), NAMES)


def test_vector_table_is_read_from_a_workbook(tmp_path):
    header = ["Layer no.", "x0 (µm)", "y0 (µm)", "x1 (µm)", "y1 (µm)", "Laser power (W)", "Scan speed (m/s)"]
    make_workbook(vectors=[header, [3, 0, 0, 1500, 0, 200, 0.8]]).save(tmp_path / "a.xlsx")
    (path,) = mp.read(tmp_path / "a.xlsx")
    assert (path.layer, path.xy_mm.tolist(), path.power_w[0], path.speed_mm_s[0]) == (3, [[0, 0, 1.5, 0]], 200, 800)


def test_sheet_of_tracks_is_chosen_by_its_alloy(tmp_path):
    header, file, options = ["Power (W)", "Width (um)"], tmp_path / "a.xlsx", TableOptions()
    make_workbook(**{"Ti64": [header, [280, 140]], "Inconel 625, March": [header, [150, 115]]}).save(file)
    assert read_track_table(file, options, mp.load_material("IN625")).table["power_w"].tolist() == [150]
    with pytest.raises(mp.MissingSettingError, match="give `sheet`"):
        read_track_table(file, options, mp.load_material("316L"))
    with pytest.raises(mp.FileError, match="the sheet's name has the alloy Ti64, not IN625"):
        read_track_table(file, TableOptions(sheet="Ti64"), mp.load_material("IN625"))
