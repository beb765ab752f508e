"""Tables with a header, as spreadsheets save them and as users type them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from meltpool_fast._utils.array_types import BoolArray, Int64Array
from meltpool_fast._utils.files import PathLike
from meltpool_fast.exceptions import FileError, MissingSettingError
from meltpool_fast.io.byte_source import ByteSource, Span, transcode_utf16
from meltpool_fast.io.tables.cells import NumberFormat
from meltpool_fast.io.tables.csv_rows import RowReader, Rows
from meltpool_fast.io.tables.headers import Header, HeaderError, TableRequest, format_headers
from meltpool_fast.io.tables.layout import Layout, find_layout
from meltpool_fast.io.tables.workbook import is_workbook, read_sheets

_MAX_LABEL_LENGTH = 500  # Every cell of a text column takes the memory of the longest.
_BLOCK_BYTES = 1 << 16


class Table(dict[str, np.ndarray]):
    """Columns by name. A blank cell is NaN, or "" in a text column."""

    def __init__(self, label: str, columns: Mapping[str, np.ndarray], line_numbers: Int64Array) -> None:
        super().__init__(columns)
        self.label, self.line_numbers = label, line_numbers  # Each row's line in the file, counted from 1.

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.label, {name: values[rows] for name, values in self.items()}, self.line_numbers[rows])

    def require_rows(self, is_valid: BoolArray, cause: str) -> None:
        """Raise an error that names the line of the first invalid row."""
        if not is_valid.all():
            raise FileError(f"{self.label}: line {self.line_numbers[np.argmin(is_valid)]}: {cause}")


@dataclass(frozen=True)
class TableFile:
    """A table whose header has been read."""

    reader: RowReader
    headers: Sequence[Header]
    sheet_name: str

    @property
    def positions(self) -> dict[str, int]:
        """The position of each requested column that is present."""
        numeric_positions = {name: column.position for name, column in self.reader.numeric_columns.items()}
        return {**self.reader.text_positions, **numeric_positions}

    def list_skipped_positions(self, include_unnamed: bool = False) -> list[int]:
        used = set(self.positions.values())
        return [i for i, header in enumerate(self.headers) if (header.text or include_unnamed) and i not in used]

    def with_text_columns(self, positions: Mapping[str, int]) -> Self:
        """Also read the columns at `positions`, as text."""
        return replace(self, reader=replace(self.reader, text_positions={**self.reader.text_positions, **positions}))

    def without_numeric_columns(self, names: Collection[str]) -> Self:
        columns = {name: column for name, column in self.reader.numeric_columns.items() if name not in names}
        return replace(self, reader=replace(self.reader, numeric_columns=columns))

    def make_table(self, rows: Rows) -> Table:
        return Table(self.reader.source.label, rows.columns, rows.line_numbers)

    def iterate_tables(self) -> Iterator[Table]:
        """Yield the rows in chunks."""
        return map(self.make_table, self.reader.iterate_chunks())

    def read(self, *spans: Span) -> Table:
        """Read the rows of `spans`, or all rows. There must be at least one."""
        return self.make_table(self.reader.read(*spans))


class BlockCache:
    """Reads the rows of spans. Small ones are parsed a block at a time, because each parse has a high fixed cost."""

    def __init__(self, file: TableFile, spans: Sequence[Span]) -> None:
        """`spans` are all those that will be read, in file order."""
        self._file, self._blocks = file, dict[int, Span]()
        self._last: tuple[Span, Table, Int64Array] | None = None
        for span in filter(_is_small, spans):
            key = span.start // _BLOCK_BYTES
            self._blocks[key] = self._blocks.get(key, span)._replace(stop=span.stop)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def read(self, spans: Sequence[Span]) -> Table:
        if len(spans) > 1 or not _is_small(span := spans[0]):
            return self._file.read(*spans)
        block, last = self._blocks[span.start // _BLOCK_BYTES], self._last
        if last is None or last[0] != block:
            rows = self._file.reader.read(block)
            last = self._last = block, self._file.make_table(rows), rows.offsets
        _, table, offsets = last
        return table.select(slice(*offsets.searchsorted((span.start, span.stop))))


def _is_small(span: Span) -> bool:
    return span.stop - span.start < _BLOCK_BYTES // 2


def read_table(
    file: PathLike, required: Sequence[str], optional: Sequence[str] = (), text_columns: Collection[str] = ()
) -> Table:
    """Read the `required` columns and the `optional` ones that are present. All but `text_columns` are numeric."""
    return read_requested_columns(file, TableRequest(required, optional, text_columns))


def read_requested_columns(file: PathLike, request: TableRequest) -> Table:
    """Read a whole table. Its text columns have a string type."""
    table = open_table(ByteSource.from_file(file), request).read()
    for name in table.keys() & request.text_columns:
        is_short = np.fromiter(map(len, table[name]), np.intp) <= _MAX_LABEL_LENGTH
        table.require_rows(is_short, f"{name} is longer than {_MAX_LABEL_LENGTH} characters")
        table[name] = table[name].astype(str)
    return table


def open_table(source: ByteSource, request: TableRequest) -> TableFile:
    return match_table(find_table(source, request), request)


def find_table(source: ByteSource, request: TableRequest) -> Layout:
    """Find the header in a text file, or in the sheet of a workbook that best matches `request`."""
    if not is_workbook(source):
        if layout := find_layout(transcode_utf16(source), request):
            return layout
        raise source.make_error("is empty")
    sheets = read_sheets(source)
    if request.options and (sheet_name := request.options.sheet) is not None:
        selected = {name: sheet for name, sheet in sheets.items() if name.casefold() == str(sheet_name).casefold()}
        if not selected:
            raise source.make_error(f"has no visible `sheet` {sheet_name!r}; it has {format_headers([*sheets])}")
        sheets = selected
    layouts = {
        name: layout._replace(sheet_name=name)
        for name, sheet in sheets.items()
        if (layout := find_layout(sheet, request, ","))
    }
    if not layouts:
        raise source.make_error("is empty")
    best = max(layouts.values(), key=lambda layout: (bool(layout.sample), layout.score))
    names = [name for name, layout in layouts.items() if layout.sample and 2 * layout.score > best.score]
    if len(names) <= 1:
        return best
    # Several sheets of tracks are often several alloys or machines, so the first is not the default.
    if len(default_names := [*filter(request.is_default_sheet, names)]) == 1:
        return layouts[default_names[0]]
    cause = f"the sheets {format_headers(names)} each have such a table"
    if request.options:
        raise MissingSettingError(f"{source.label}: {cause}", "`sheet`")
    raise source.make_error(f"{cause}: hide all but one")


def match_table(layout: Layout, request: TableRequest) -> TableFile:
    layout.reject_unit_conflicts(request)
    try:
        matches = request.match_columns(headers := layout.list_headers())
    except HeaderError as error:
        raise layout.source.make_error(str(error), layout.header_location) from None
    numeric = {name: match for name, match in matches.items() if name not in request.text_columns}
    text_positions = {name: match.position for name, match in matches.items() if name not in numeric}
    positions = [match.position for match in numeric.values()]
    # A first column of labels such as #1 and #2 does not start comments.
    label_count = sum(cell.startswith("#") for cell in layout.list_sample_cells(0))
    reader = RowReader(
        layout.source,
        layout.find_rows_span(positions),
        layout.separator,
        width=len(headers),
        named_width=max((position + 1 for position, header in enumerate(headers) if header.text), default=1),
        numeric_columns=numeric,
        text_positions=text_positions,
        number_format=NumberFormat.from_cells(
            [*layout.list_sample_cells(position) for position in positions], layout.separator
        ),
        has_comments=0 in positions or (0 not in text_positions.values() and 2 * label_count <= len(layout.sample)),
    )
    return TableFile(reader, headers, layout.sheet_name)
