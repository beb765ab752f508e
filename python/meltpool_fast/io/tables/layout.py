"""Finds a delimited table's separator, header and body, below any title and above any totals and notes."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise, zip_longest
from typing import NamedTuple

from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import ByteSource, Span, decode_text
from meltpool_fast.io.tables.cells import find_cell_unit
from meltpool_fast.io.tables.headers import Header, TableRequest
from meltpool_fast.io.tables.units import DIMENSION_BY_UNIT, is_convertible, normalize_column_name, split_unit

_SEPARATORS = ",;\t| "  # The last stands for any sequence of spaces and tabs.
_SAMPLE_BYTES = 1 << 16
_MAX_TITLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_FOOTER_ROWS = 200, 1000, 20
MAX_COLUMNS = 1000
_NUMBER_START = re.compile(r"[-+.]?\d")
_MEANS = "mean|average|avg|median|mittelwert"
_MEAN_LABEL = re.compile(rf"(?i)({_MEANS})\.?")
_SUMMARY_LABEL = re.compile(
    rf"(?i)({_MEANS}|(grand )?totals?|sum|summe|sd|std\w*|(std?|standard)[. ]*(dev|abw)\w*)[.:]?"
)
_EXTREME_LABEL = re.compile(r"(?i)(min|max)(imum)?[.:]?")
_SEPARATOR_BYTES = f"{_SEPARATORS}\r\n".encode()
_HEADER_SAMPLE_SIZE = 21


class _Row(NamedTuple):
    cells: list[str]
    last_line_number: int


class Layout(NamedTuple):
    source: ByteSource
    separator: str
    header_rows: Sequence[list[str]]  # One, or two if the names continue, or have units or subheadings below.
    body: Span
    sample: Sequence[list[str]]  # The body's first rows.
    score: int  # Of `TableRequest.score_header`.
    sheet_name: str = ""

    @property
    def header_location(self) -> str:
        return f"line {self.body.line_number - 1}"

    def list_sample_cells(self, position: int) -> list[str]:
        return [row[position] for row in self.sample if position < len(row) and row[position]]

    def list_headers(self) -> list[Header]:
        headers, texts = [], _join_header_rows(*self.header_rows)
        if len(texts) > MAX_COLUMNS:
            raise TooLargeError(f"{self.source.label}: has {len(texts):,} columns, and the limit is {MAX_COLUMNS:,}")
        for position, text in enumerate(texts):
            cells = self.list_sample_cells(position)
            unit = next((unit for unit in map(find_cell_unit, cells) if unit is not None), None)
            name, sample = normalize_column_name(text), cells[:_HEADER_SAMPLE_SIZE]
            headers.append(Header(text, name, unit or "", has_numbers=unit is not None, sample=sample))
        return headers

    def reject_unit_conflicts(self, request: TableRequest) -> None:
        """Reject a row of units that contradicts the unit in a requested column's name."""
        for cells in zip(*self.header_rows, strict=False):
            name, unit = normalize_column_name(cells[0]), normalize_column_name(cells[-1])
            is_conflict = is_convertible(unit, split_unit(name)[1]) and not name.endswith(f"_{unit}")
            if is_conflict and request.score_header([name]):
                cause = f"{name} has the unit {unit!r}: give it in the unit of its name"
                raise self.source.make_error(cause, self.header_location)

    def find_rows_span(self, numeric_positions: Sequence[int]) -> Span:
        """Return the body without the totals, means and notes at its end. Reject a truncated last row."""
        start, stop, _ = self.body
        tail_start = max(start, stop - _SAMPLE_BYTES)
        lines, footer_count = self.source.read(tail_start, stop).splitlines(keepends=True)[tail_start > start :], 0
        labels, stop_with_extremes = list[str](), None
        for line in reversed(lines):
            # An odd number of quotes indicates the end of a cell with several lines.
            if line.count(b'"') % 2 or footer_count == _MAX_FOOTER_ROWS:
                break
            cells = split_row(decode_text(line), self.separator) if line.strip(_SEPARATOR_BYTES) else []
            labels += [*filter(None, cells)][:1]
            if any(cells) and _EXTREME_LABEL.fullmatch(labels[-1]):
                stop_with_extremes = stop_with_extremes or stop
            elif not _is_footer(cells, numeric_positions):
                if len(cells) <= max(numeric_positions, default=-1) and not line.endswith((b"\n", b"\r")):
                    cause = "the last row has too few cells and no line ending: it is truncated"
                    raise self.source.make_line_error(cause, stop - 1)
                break
            stop, footer_count = stop - len(line), footer_count + any(cells)
        # "Min" and "Max" also name parameter sets, so they are statistics only beside another statistic.
        if stop_with_extremes and not any(map(_SUMMARY_LABEL.fullmatch, labels)):
            stop = stop_with_extremes
        return self.body._replace(stop=stop)


def find_layout(source: ByteSource, request: TableRequest, separators: str = _SEPARATORS) -> Layout | None:
    """The header is the first row that best matches `request` under any separator. Return None for an empty file."""
    head = source.read_head(_SAMPLE_BYTES)
    raw_lines = head.splitlines(keepends=True)
    if source.size > len(head) and len(raw_lines) > 1:
        raw_lines.pop()
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", decode_text(b"".join(raw_lines)))
    candidates = []
    for separator in separators:
        if separator == "," or separator in "".join(lines):
            rows = list(islice(_iterate_rows(lines, separator), _MAX_TITLE_ROWS))
            candidates += [
                (score, separator, header)
                for score, header in _iterate_headers(rows, request)
                # Spaces also separate the words of one name, which no row of values would match.
                if separator != " " or _has_row_of_equal_width(header, rows)
            ]
    if not candidates:
        return None
    score, separator, header = max(candidates, key=lambda candidate: candidate[0])
    if not score:  # An error message lists the cells of this header.
        score, separator, header = max(candidates, key=lambda candidate: len(candidate[2][0].cells))
    line_count = header[-1].last_line_number
    body = Span([*accumulate(map(len, raw_lines))][line_count - 1], source.size, line_count + 1)
    sample = [row.cells for row in islice(_iterate_rows(lines[line_count:], separator), _MAX_SAMPLE_ROWS)]
    return Layout(source, separator, [row.cells for row in header], body, sample, score)


def split_row(line: str, separator: str) -> list[str]:
    return next((row.cells for row in _iterate_rows(re.split("[\r\n]", line)[:1], separator)), [])


def _has_row_of_equal_width(header: Sequence[_Row], rows: Sequence[_Row]) -> bool:
    width, line_number = len(header[0].cells), header[-1].last_line_number
    return any(len(row.cells) == width and row.last_line_number > line_number for row in rows)


def _iterate_rows(lines: Sequence[str], separator: str) -> Iterator[_Row]:
    """Yield the rows that are not blank."""
    if separator == " ":
        lines = [" ".join(line.lstrip("# ").split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [*map(str.strip, cells)]):
            yield _Row(stripped, reader.line_num)


def _iterate_headers(rows: Sequence[_Row], request: TableRequest) -> Iterator[tuple[int, Sequence[_Row]]]:
    """Yield each row that may be a header, alone and with the row below it, and its score."""

    def compute_score(*header: _Row) -> int:
        return request.score_header([*map(normalize_column_name, _join_header_rows(*(row.cells for row in header)))])

    number_counts = [len([*filter(_NUMBER_START.match, row.cells)]) for row in rows]
    for index, (row, below) in enumerate(pairwise([*rows, None])):
        if row is None or (index and 2 * number_counts[index] > len([*filter(None, row.cells)])):
            continue
        score = compute_score(row)
        if below and not number_counts[index + 1]:
            is_subheader = any(_is_unit(cell) or _MEAN_LABEL.fullmatch(cell) for cell in below.cells)
            is_subheader |= set(below.cells) <= {"", "-"}
            if (joint_score := compute_score(row, below)) > max(score, compute_score(below)) or is_subheader:
                yield max(score, joint_score), (row, below)
        yield score, (row,)


def _is_unit(cell: str) -> bool:
    return normalize_column_name(cell) in DIMENSION_BY_UNIT


def _join_header_rows(names: list[str], below: Sequence[str] = ()) -> list[str]:
    """A name with a unit, such as `Width (um)`, spans the blank cells after it that have subheadings, such as `SD`."""
    texts, heading = [], ""
    for name, cell in zip_longest(names, below, fillvalue=""):
        if not cell or f"_{normalize_column_name(name)}".endswith(f"_{normalize_column_name(cell)}"):
            texts.append(name)
            heading = ""
            continue
        if name:
            heading = name if split_unit(normalize_column_name(name))[1] else ""
        has_own_unit = _is_unit(cell) or split_unit(normalize_column_name(cell))[1]
        texts.append(f"{cell} {heading}" if heading and not has_own_unit else f"{name} {cell}".strip())
    return texts


def _is_footer(cells: Sequence[str], numeric_positions: Sequence[int]) -> bool:
    texts = [*filter(None, cells)]
    numeric = [cells[position] for position in numeric_positions if position < len(cells)]
    if not texts or _SUMMARY_LABEL.fullmatch(texts[0]):
        return True
    has_number = any(find_cell_unit(cell) is not None for cell in numeric)
    return bool(numeric_positions) and not has_number and (len(texts) == 1 or not any(numeric))
