"""Text files with one row of numbers per line, parsed in chunks by cpp/io/rows.cpp."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meltpool_fast import _core
from meltpool_fast._utils.array_types import BoolArray, Float64Array, Int64Array
from meltpool_fast.io.byte_source import CHUNK_BYTES, ByteSource, Span, decode_text


class Line(NamedTuple):
    number: int
    start: int
    stop: int
    text: str


class Rows(NamedTuple):
    values: Float64Array
    offsets: Int64Array
    line_numbers: Int64Array


@dataclass(frozen=True)
class RowFile:
    source: ByteSource
    body: Span
    column_count: int
    blanks: str  # Any sequence of these characters separates two cells.

    def iterate_chunks(self, span: Span | None = None) -> Iterator[Rows]:
        """Yield the rows of `span`. Without it, yield those of the whole body and validate its decimal marks."""
        start, stop, line_number = span or self.body
        marks: dict[str, int] = {}
        while start < stop:
            data = self.source.read_whole_lines(Span(start, stop, line_number), CHUNK_BYTES)
            with self.source.locate_errors(start):
                rows = _core.io.parse_rows(data, blanks=self.blanks, column_count=self.column_count)
            marks = {mark: start + offset for mark, offset in rows.mark_offsets.items() if offset >= 0} | marks
            if len(rows.values):
                yield Rows(rows.values, rows.offsets + start, rows.line_indices + line_number)
            start, line_number = start + len(data), line_number + rows.line_count
        if span is None:
            self._validate_decimal_marks(**marks)

    def read(self, *spans: Span) -> Rows:
        """Read the rows of `spans`, or of the whole body."""
        chunks = [*self.iterate_chunks(span) for span in spans or [None]]
        if len(chunks) == 1:
            return chunks[0]
        chunks.append(Rows(np.empty((0, self.column_count)), np.empty(0, np.int64), np.empty(0, np.int64)))
        return Rows(*map(np.concatenate, zip(*chunks, strict=True)))

    def require_rows(self, rows: Rows, is_valid: BoolArray, cause: str) -> None:
        """Raise an error that names the line of the first invalid row."""
        if np.count_nonzero(is_valid) < is_valid.size:
            raise self.source.make_error(cause, f"line {rows.line_numbers[np.argmin(is_valid)]}")

    def require_within(self, rows: Rows, limit: float) -> None:
        """Reject values beyond +-`limit`, so that arithmetic on them stays finite."""
        if not _core.runtime.is_all_within(rows.values, -limit, limit):
            self.require_rows(rows, abs(rows.values).max(axis=1) <= limit, f"a value's magnitude exceeds {limit:g}")

    def _validate_decimal_marks(
        self, point: int = -1, ambiguous_point: int = -1, comma: int = -1, ambiguous_comma: int = -1
    ) -> None:
        """Accept 1,234 as a decimal only if other numbers show that the file uses decimal commas; likewise 1.234.

        Each argument is the offset of the first number with that mark, or -1.
        """
        has_points, has_commas = max(point, ambiguous_point) >= 0, max(comma, ambiguous_comma) >= 0
        has_semicolons = ";" in self.blanks
        if has_points and has_commas:
            offset = max(point, ambiguous_point, comma, ambiguous_comma)
            cause = "the file's numbers have both points and commas: use one decimal mark and no thousands separator"
        elif (has_commas and comma < 0 and not has_semicolons) or (has_points and point < 0 and has_semicolons):
            offset = max(ambiguous_comma, ambiguous_point)
            cause = "its mark may be a decimal mark or a thousands separator: save the file without thousands "
            cause += "separators, or with commas between the values and decimal points"
        else:
            return
        value = re.split(r'[\s;"]', decode_text(self.source.read(offset, offset + 20)).lstrip('"'))[0]
        raise self.source.make_line_error(f"{value!r} is ambiguous: {cause}", offset)


def iterate_first_lines(source: ByteSource) -> Iterator[Line]:
    """Yield the non-blank lines among the first 200."""
    head = source.read_head()
    start = len(BOM_UTF8) * head.startswith(BOM_UTF8)
    for number, data in enumerate(head[start:].splitlines(keepends=True)[:200], 1):
        if data.strip(b" \t\r\n,;"):
            yield Line(number, start, start + len(data), decode_text(data).rstrip("\r\n"))
        start += len(data)
