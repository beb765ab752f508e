"""Parses the rows of a delimited table with pyarrow.csv, in chunks, and keeps each row's position for messages."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np
lazy import pyarrow
lazy from pyarrow import csv

from meltpool_fast._utils import arrow
from meltpool_fast._utils.array_types import Float64Array, Int64Array
from meltpool_fast.exceptions import TooLargeError
from meltpool_fast.io.byte_source import CHUNK_BYTES, ByteSource, Span, decode_text
from meltpool_fast.io.tables.cells import MISSING_MARKERS, NumberFormat
from meltpool_fast.io.tables.headers import ColumnMatch
from meltpool_fast.io.tables.layout import split_row
from meltpool_fast.io.tables.units import convert_unit

_MAX_CHUNK_CELLS = 1 << 22  # Short rows are padded, so the size of a chunk does not bound its memory.
_MAX_EMPTY_ROWS = 1_100_000  # A spreadsheet may export all of its 1,048,576 rows.
# A spreadsheet's error value (#N/A, #DIV/0!, #NAME?) is a cell, not a comment.
_COMMENT = re.compile(rb'//|#(?!N/A|NV|[^\s,;"]{2,14}[!?])')
_QUOTED = rb'"(?:[^"]|"")*+"'


class Rows(NamedTuple):
    columns: dict[str, np.ndarray]  # A blank cell is NaN, or "" in a text column, whose type is object.
    offsets: Int64Array
    line_numbers: Int64Array


class _Text(NamedTuple):
    """Whole rows of a file, each with its line ending."""

    data: bytes
    lengths: Int64Array
    offsets: Int64Array
    line_numbers: Int64Array

    def list_rows(self) -> list[bytes]:
        stops = np.cumsum(self.lengths).tolist()
        return [self.data[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


@dataclass(frozen=True)
class RowReader:
    source: ByteSource
    body: Span
    separator: str  # A space stands for any sequence of spaces and tabs.
    width: int  # The number of cells in the header, of which the last may be blank.
    named_width: int
    numeric_columns: Mapping[str, ColumnMatch]
    text_positions: Mapping[str, int]
    number_format: NumberFormat
    has_comments: bool

    def iterate_chunks(self) -> Iterator[Rows]:
        """Yield the rows of the whole body."""
        for text in self._iterate_texts(self.body):
            yield self._parse_text(text)

    def read(self, *spans: Span, max_row_count: float = inf) -> Rows:
        """Read the rows of `spans`, or of the whole body. There must be at least one."""
        texts, row_count = [], 0
        for text in chain.from_iterable(map(self._iterate_texts, spans or [self.body])):
            texts.append(text)
            if (row_count := row_count + len(text.lengths)) > max_row_count:
                raise TooLargeError(f"{self.source.label}: exceeds the limit of {max_row_count:,} rows")
        if len(texts) > 1 and row_count * self.width < _MAX_CHUNK_CELLS // 8:
            data, *arrays = zip(*texts, strict=True)
            texts = [_Text(b"".join(data), *map(np.concatenate, arrays))]  # This saves a fixed cost for each span.
        if len(chunks := [*map(self._parse_text, texts)]) == 1:
            return chunks[0]
        if not chunks:
            raise self.source.make_error("has a header but no rows")
        columns, offsets, line_numbers = zip(*chunks, strict=True)
        joined = {name: np.concatenate([chunk[name] for chunk in columns]) for name in columns[0]}
        return Rows(joined, np.concatenate(offsets), np.concatenate(line_numbers))

    def _iterate_texts(self, span: Span) -> Iterator[_Text]:
        (start, stop, line_number), empty_row_count = span, 0
        while start < stop:
            data = self.source.read_whole_lines(Span(start, stop, line_number), CHUNK_BYTES)
            is_last, data = start + len(data) == stop, data if data.endswith((b"\n", b"\r")) else data + b"\n"
            line_stops = _find_line_stops(data)
            row_stops = self._find_row_stops(data, line_stops)
            row_starts = np.concatenate(([0], row_stops))
            line_numbers = line_number + np.searchsorted(line_stops, row_starts, side="right")
            if not len(row_stops) or (is_last and row_stops[-1] < len(data)):
                raise self.source.make_error("a quote is opened and never closed", f"line {line_numbers[-1]}")
            text = _Text(data[: row_stops[-1]], np.diff(row_starts), start + row_starts[:-1], line_numbers[:-1])
            content = self._drop_empty_rows(text)
            # Some programs write an empty row after every row, and those do not count.
            if (empty_row_count := empty_row_count + len(text.lengths) - 2 * len(content.lengths)) > _MAX_EMPTY_ROWS:
                raise TooLargeError(f"{self.source.label}: exceeds the limit of {_MAX_EMPTY_ROWS:,} empty rows")
            yield from _split_text(content, max(_MAX_CHUNK_CELLS // self.width, 1))
            start, line_number = start + len(text.data), int(line_numbers[-1])

    def _find_row_stops(self, data: bytes, line_stops: Int64Array) -> Int64Array:
        """A row continues past a line ending within quotes. The rows end before a quote that is not closed."""
        if b'"' not in data:
            return line_stops
        if not (np.searchsorted(np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"')), line_stops) % 2).any():
            return line_stops
        separator = re.escape(self.separator.encode())
        # A quote has no special meaning inside a cell, as in 5" plate.
        cell = rb'(?: *+%b|(?! *"))[^%b\r\n]*+' % (_QUOTED, separator)
        row, stops = re.compile(rb"%b(?:%b%b)*+(?:\r\n?|\n)" % (cell, separator, cell)), [0]
        while match := row.match(data, stops[-1]):
            stops.append(match.end())
        return np.array(stops[1:], np.int64)

    def _drop_empty_rows(self, text: _Text) -> _Text:
        """Drop comments, and rows that have only separators."""
        codes, starts = np.frombuffer(text.data, np.uint8), text.offsets - text.offsets[0]
        is_content = np.ones(256, bool)
        is_content[list(f'{self.separator} \t\r\n",;\x1a'.encode())] = False
        first_codes = codes[starts]
        may_be_comment = ((first_codes == ord("#")) | (first_codes == ord("/"))) & self.has_comments
        if is_content[first_codes].all() and not may_be_comment.any():
            return text
        is_kept = np.logical_or.reduceat(is_content[codes], starts)
        is_kept[may_be_comment] = [not _COMMENT.match(text.data, start) for start in starts[may_be_comment].tolist()]
        return _Text(codes[is_kept.repeat(text.lengths)].tobytes(), *(values[is_kept] for values in text[1:]))

    def _parse_text(self, text: _Text) -> Rows:
        data, numeric = _normalize_spaces(decode_text(text.data).encode(), self.separator), None
        # Plain numbers take one pass. Any other cell needs its column as text.
        if self.number_format.decimal_mark:
            with suppress(pyarrow.ArrowInvalid):
                batch = self._read_csv(data, pyarrow.float64())
                numeric = {name: _get_numbers(batch, column) for name, column in self.numeric_columns.items()}
        if numeric is None or any(np.isinf(values).any() for values in numeric.values()):
            batch = self._read_as_text(data, text)
            numeric = {name: self._parse_cells(batch, name, text) for name in self.numeric_columns}
        if batch.num_rows != len(text.lengths):
            raise self.source.make_error("a quote is misplaced in or below it", f"line {text.line_numbers[0]}")
        for name, position in self.text_positions.items():
            strings, codes = _get_distinct_cells(batch, position)
            numeric[name] = np.array([string.strip() for string in strings], object)[codes]
        return Rows(numeric, text.offsets, text.line_numbers)

    def _read_csv(
        self, data: bytes, number_type: pyarrow.DataType, handle_row: Callable[[csv.InvalidRow], str] | None = None
    ) -> pyarrow.RecordBatch:
        types = {str(column.position): number_type for column in self.numeric_columns.values()}
        types |= {str(position): _make_text_type() for position in self.text_positions.values()}
        read_options = csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(self.width))]
        )
        parse_options = csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            pad_short_rows=self.separator != " ",
            invalid_row_handler=handle_row,
        )
        convert_options = csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=[*types],
            null_values=MISSING_MARKERS,
            decimal_point=self.number_format.decimal_mark or ".",
        )
        table = csv.read_csv(pyarrow.BufferReader(data), read_options, parse_options, convert_options)
        return table.combine_chunks().to_batches()[0]

    def _read_as_text(self, data: bytes, text: _Text) -> pyarrow.RecordBatch:
        """Accept separators at the end of rows that are longer than the header."""
        invalid_rows: list[csv.InvalidRow] = []

        def record_row(row: csv.InvalidRow) -> str:
            invalid_rows.append(row)
            return "error"

        for is_retry in (False, True):
            try:
                return self._read_csv(data, _make_text_type(), record_row)
            except pyarrow.ArrowInvalid as error:
                if not invalid_rows:
                    raise self.source.make_error(f"is not a delimited table: {ascii(str(error))[:100]}") from None
            row = invalid_rows.pop()
            location = f"line {text.line_numbers[min(row.number, len(text.lengths)) - 1]}"
            if row.actual_columns < self.width:
                raise self.source.make_error(f"the row has {row.actual_columns} of its {self.width} values", location)
            extra_cells = [*filter(None, split_row(row.text[: 1 << 16], self.separator)[self.named_width :])]
            if extra_cells or is_retry:
                break
            filler = f"{self.separator} \r\n".encode()
            data = b"".join(row.rstrip(filler) + b"\n" for row in text.list_rows())
            data = _normalize_spaces(decode_text(data).encode(), self.separator)
        detail = f": {extra_cells[0][:20]!r} is extra" if extra_cells else ""
        raise self.source.make_error(f"the row has over {self.named_width} values{detail}", location)

    def _parse_cells(self, batch: pyarrow.RecordBatch, name: str, text: _Text) -> Float64Array:
        position, unit, target_unit = self.numeric_columns[name]
        strings, codes = _get_distinct_cells(batch, position)
        numbers = np.empty(len(strings))
        for code, string in enumerate(strings):
            try:
                numbers[code] = self.number_format.parse_number(string, unit, target_unit)
            except ValueError as error:
                location = f"line {text.line_numbers[np.argmax(codes == code)]}"
                cause = f"{string.strip()[:40]!r} in column {position + 1} {error}"
                raise self.source.make_error(cause, location) from None
        return np.take(numbers, codes)


def _make_text_type() -> pyarrow.DataType:
    return pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


def _get_numbers(batch: pyarrow.RecordBatch, column: ColumnMatch) -> Float64Array:
    return convert_unit(arrow.to_numpy(batch[str(column.position)]), column.unit, column.target_unit)


def _get_distinct_cells(batch: pyarrow.RecordBatch, position: int) -> tuple[list[str], np.ndarray]:
    """Return a text column's distinct cells, and each row's index among them."""
    column = batch[str(position)]
    strings, codes = column.dictionary.to_pylist(), arrow.to_numpy(column.indices)
    return [*strings, ""], np.nan_to_num(codes, nan=len(strings)).astype(np.intp) if column.null_count else codes


def _find_line_stops(data: bytes) -> Int64Array:
    """Return the offset after each LF, CR LF and CR."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in data:
        is_end |= (codes == ord("\r")) & ~np.append(is_end[1:], False)
    return np.flatnonzero(is_end) + 1


def _split_text(text: _Text, row_count: int) -> Iterator[_Text]:
    start = 0
    for first_row in range(0, len(text.lengths), row_count):
        lengths, offsets, line_numbers = (values[first_row : first_row + row_count] for values in text[1:])
        yield _Text(text.data[start : (start := start + int(lengths.sum()))], lengths, offsets, line_numbers)


def _normalize_spaces(data: bytes, separator: str) -> bytes:
    """Remove the spaces that pyarrow does not skip: before an opening quote, or beyond one between two cells."""
    if separator != " ":
        if b'"' not in data or b' "' not in data:
            return data
        return re.sub(rb"(?<![^%b\r\n]) *+(%b)" % (re.escape(separator.encode()), _QUOTED), rb"\1", data)
    data = data.replace(b"\t", b" ").replace(b"\r", b"\n")
    if b"#" in data or b"//" in data:
        data = re.sub(rb"(?<=\S )(?:%b).*" % _COMMENT.pattern, b"", data)
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")
