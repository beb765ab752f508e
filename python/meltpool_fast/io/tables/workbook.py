"""Reads the sheets of an .xlsx workbook as delimited text, in which each line is one row."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

lazy import python_calamine

from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import ByteSource, MemorySource

MAX_UNPACKED_BYTES = 20_000_000
# Sheets compress by about 10 to 1. Small workbooks are exempt.
MAX_COMPRESSION_RATIO, _EXEMPT_BYTES = 100, 1 << 22
MAX_CELLS = 2_000_000  # Counted from A1 to each sheet's last row and column, because calamine allocates them all.
_ZIP_SIGNATURE, _OLE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
# A cell that has only a style is an empty element, and is not allocated.
_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,6})([0-9]{1,10})["'][^<>]*+(?<!/)>""")
_UNADDRESSED_CELL = re.compile(rb"<(?:\w+:)?c(?:\s(?![^<>]{0,200}?\br=)|>)")
_SHARED_STRING_INDEX = re.compile(rb"""t=["']s["'][^<>]*+>\s*+<(?:\w+:)?v>([0-9]{1,9})""")


def is_workbook(source: ByteSource) -> bool:
    return source.read_head(4) in (_ZIP_SIGNATURE, _OLE_SIGNATURE)


def read_sheets(source: ByteSource) -> dict[str, MemorySource]:
    """Return the visible sheets by name. If there are several, each one's label includes its name."""
    if source.read_head(4) == _OLE_SIGNATURE:
        raise source.make_error("is an .xls workbook or has a password: save it as .xlsx without one, or as CSV")
    _check_limit(source, source.size, MAX_UNPACKED_BYTES, "bytes")
    try:
        _check_unpacked_size(source, stream := io.BytesIO(source.read()))
        with python_calamine.load_workbook(stream) as workbook:
            texts = {
                sheet.name: _format_sheet(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
                for sheet in workbook.sheets_metadata
                if sheet.visible == python_calamine.SheetVisibleEnum.Visible
                and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
            }
    except (python_calamine.CalamineError, *_ZIP_ERRORS) as error:
        cause = f"cannot be read as an .xlsx workbook ({' '.join(str(error).split())[:200]})"
        raise source.make_error(f"{cause}: save it as CSV") from None
    return {
        name: MemorySource.from_source(source, text.encode(), f"sheet {name!r}" if len(texts) > 1 else "")
        for name, text in texts.items()
    }


def _check_unpacked_size(source: ByteSource, stream: io.BytesIO) -> None:
    """Reject a workbook that would exhaust the memory in calamine, which has no limit under 3 GB."""
    with zipfile.ZipFile(stream) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith((".xml", ".rels"))]
        if not any(entry.filename.lower().endswith("workbook.xml") for entry in entries):
            raise source.make_error("is a zip archive but not an .xlsx workbook: save it as .xlsx or as CSV")
        limit = min(max(MAX_COMPRESSION_RATIO * source.size, _EXEMPT_BYTES), MAX_UNPACKED_BYTES)
        _check_limit(source, sum(entry.file_size for entry in entries), limit, "unpacked bytes")
        documents = {entry.filename.lower(): archive.open(entry).read(entry.file_size + 1) for entry in entries}
    shared = b"".join(document for name, document in documents.items() if name.endswith("sharedstrings.xml"))
    string_sizes = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
    cell_count = text_size = 0
    for document in documents.values():
        cell_count += _count_allocated_cells(document)
        _check_limit(source, cell_count, MAX_CELLS, "cells, counted from A1 to the last filled row and column")
        text_size += sum(string_sizes.get(int(index), 0) for index in _SHARED_STRING_INDEX.findall(document))
        _check_limit(source, text_size, MAX_UNPACKED_BYTES, "bytes of text")
    stream.seek(0)


def _count_allocated_cells(document: bytes) -> int:
    cells = _FILLED_CELL.findall(document)
    width = max(map(_parse_column_letters, {letters for letters, _ in cells}), default=0)
    height = max((int(number) for _, number in cells), default=0)
    if _UNADDRESSED_CELL.search(document):  # Such a cell follows the previous one.
        rows = re.split(rb"<(?:\w+:)?row\b", document)[1:]
        width += max((len(re.findall(rb"<(?:\w+:)?c\b", row)) for row in rows), default=0)
        height = max([height, len(rows), *map(int, re.findall(rb"""\br=["']([0-9]{1,10})""", document))])
    return width * height


def _check_limit(source: ByteSource, count: int, limit: int, description: str) -> None:
    if count > limit:
        cause = f"has {count:,} {description}, and the limit for this workbook is {limit:,}"
        raise TooLargeError(f"{source.label}: {cause}: save the table as CSV")


def _parse_column_letters(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(reversed(letters.upper())))


def _format_sheet(sheet: python_calamine.CalamineSheet) -> str:
    """A cell that is merged over several rows applies to each of them."""
    rows: Sequence[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        for index in range(top + 1, min(bottom + 1, len(rows))):
            if column >= len(rows[top]) or rows[top][column] == "" or rows[index][column] != "":
                break
            rows[index][column] = rows[top][column]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([x if x == "" else _format_cell(x) for x in row] for row in rows)
    return stream.getvalue()


def _format_cell(value: Any) -> object:
    if isinstance(value, float):
        # At a spreadsheet's precision, the alloy 625 is not 625.0. A fourth decimal shows that 1.234 is not 1234.
        return (text := f"{value:.15g}") + "0" * (text[-4:-3] == ".")
    return value.value if isinstance(value, python_calamine.CellError) else " ".join(str(value).split())
