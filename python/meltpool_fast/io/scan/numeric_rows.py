"""Finds the body and the layers of scan files that have one row of numbers per line."""

import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from meltpool_fast._utils.array_types import Float64Array, IndexArray, Int64Array
from meltpool_fast.io.byte_source import ByteSource, Span, transcode_utf16
from meltpool_fast.io.scan.columns import mark_changes
from meltpool_fast.io.scan.raw_layer import LayerRecord, check_record_count
from meltpool_fast.io.scan.rows import RowFile, iterate_first_lines

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)([eE][-+]?\d+)?|nan|-?inf", re.IGNORECASE)
_COMMENT = re.compile(r'//|#(?!N/A|NV|[^\s,;"]{2,14}[!?])')
_ORNL_HEADER = re.compile(r'[\s#"]*mode\W+x', re.IGNORECASE)


class SpanIndex:
    """Collects, chunk by chunk, the spans of a file over which a key such as the height is constant."""

    def __init__(self, source: ByteSource, body: Span) -> None:
        self.source, self.body = source, body
        self.keys: list[float] = []
        self._starts: list[tuple[int, int]] = []

    def add_rows(self, keys: Float64Array, offsets: Int64Array, line_numbers: Int64Array) -> IndexArray:
        """Return the indices of the rows that start a span."""
        first = np.flatnonzero(mark_changes(keys))
        if len(keys) and self.keys and self.keys[-1] == keys[0]:
            first = first[1:]
        check_record_count(self.source.label, len(self.keys) + len(first))
        self.keys += keys[first].tolist()
        self._starts += zip(offsets[first].tolist(), line_numbers[first].tolist(), strict=True)
        return first

    def list_spans(self) -> list[Span]:
        stops = [*(start for start, _ in self._starts[1:]), self.body.stop]
        return [Span(start, stop, line_number) for (start, line_number), stop in zip(self._starts, stops, strict=False)]

    def group_spans(self) -> dict[float, list[Span]]:
        spans_by_key = defaultdict(list)
        for key, span in zip(self.keys, self.list_spans(), strict=True):
            spans_by_key[key].append(span)
        return spans_by_key


def insert_empty_layers(
    label: str, records: Sequence[LayerRecord], spans: Sequence[Span], empty_layers: Sequence[tuple[int, float]]
) -> list[LayerRecord]:
    """Number `records`, which start at `spans`, and the `empty_layers` (offset, height) among them in file order."""
    check_record_count(label, len(records) + len(empty_layers))
    heights = {record.z_mm for record in records}
    entries = [(span.start, record) for span, record in zip(spans, records, strict=True)]
    entries += [(offset, LayerRecord(0, z_mm, None)) for offset, z_mm in empty_layers if z_mm not in heights]
    return [record._replace(number=number) for number, (_, record) in enumerate(sorted(entries, key=itemgetter(0)))]


def split_cells(text: str) -> tuple[list[str], str]:
    """Return a line's cells and the characters that separate them. Commas do, unless semicolons or spaces do."""
    text = _COMMENT.split(text)[0].replace('"', " ").strip()
    is_space_separated = len(text.split()) > 1 and all(map(_NUMBER.fullmatch, text.split()))
    blanks = ' \t"' + (";" if ";" in text else "" if is_space_separated else ",")
    return re.findall(f"[^{blanks}]+", text), blanks


def find_ornl_header(lines: list[str]) -> str:
    return next(filter(_ORNL_HEADER.match, lines), "")


def find_numeric_body(source: ByteSource) -> tuple[RowFile | None, list[str]]:
    """Return the file's rows of numbers, if it has any, and the lines above them.

    The body starts at the first line that is mostly numbers or that follows an ORNL header, so a corrupt first row is
    an error and is not skipped as a title.
    """
    source, preamble = transcode_utf16(source), list[str]()
    for line in iterate_first_lines(source):
        cells, blanks = split_cells(line.text)
        is_numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        is_mostly_numeric = sum(is_numeric) >= max(3, len(cells) / 2 if any(is_numeric[:1]) else len(cells) - 1)
        if is_mostly_numeric or (cells and find_ornl_header(preamble)):
            body = Span(line.start, source.size, line.number)
            return RowFile(source, body, len(cells), blanks), preamble
        preamble.append(line.text)
    return None, preamble
