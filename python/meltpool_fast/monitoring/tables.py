"""Monitoring tables: their column names, validated access in memory, and CSV and Parquet files."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import csv, parquet

from meltpool_fast._utils.array_types import BoolArray, Float64Array
from meltpool_fast._utils.files import PathLike, to_path, write_atomically
from meltpool_fast.exceptions import FileError, InputError
from meltpool_fast.io.byte_source import ByteSource
from meltpool_fast.io.tables.delimited import read_requested_columns
from meltpool_fast.io.tables.formatting import FORMULA_PREFIXES
from meltpool_fast.io.tables.headers import Header, HeaderError, TableOptions, TableRequest
from meltpool_fast.io.tables.units import convert_unit, normalize_column_name

TRACK_KEYS = ("layer", "track")
PROCESS_COLUMNS = ("power_w", "speed_mm_s")
POOL_FEATURES = ("area_um2", "aspect_ratio", "roundness", "convexity_defect", "offset_um")
TRACK_FEATURES = ("width_um", "deviation_um", "height_um")
CLASSES = ("regular", "distortion", "hump", "necking", "protrusion")

type Columns = dict[str, NDArray[Any]]
type ColumnNames = str | Sequence[str]


class TableLike(Protocol):
    """Columns by name: a dict, a `Result` or a pandas DataFrame."""

    def keys(self) -> Iterable[Any]: ...
    def __getitem__(self, name: str, /) -> Any: ...


def validate_column_names(parameter: str, names: ColumnNames) -> list[str]:
    """Return one name, or a sequence of names, as a list without duplicates."""
    try:
        return [names] if isinstance(names, str) else list(dict.fromkeys(names))
    except TypeError:
        raise InputError(f"`{parameter}` must be a column name or a list of column names, not {names!r}") from None


def get_column_names(table: TableLike) -> list[Any]:
    if not hasattr(table, "keys"):
        raise InputError(f"a table must be a dict of columns, a Result or a DataFrame, not {type(table).__name__}")
    return list(table.keys())


def get_column(table: TableLike, name: str, row_count: int | None = None) -> NDArray[Any]:
    if name not in get_column_names(table):
        raise InputError(f"the table has no column {name}; it has {', '.join(map(str, table.keys()))}")
    try:
        values = np.asarray(table[name])
    except ValueError as error:
        raise InputError(f"column {name} is not an array: {error}") from None
    if values.ndim != 1 or not len(values) or row_count not in (None, len(values)):
        raise InputError(f"column {name} must have {row_count or 'one or more'} values, but has shape {values.shape}")
    return values


def get_numeric_column(table: TableLike, name: str, row_count: int | None = None) -> Float64Array:
    """Return a column as float64, in which NaN is a missing value."""
    column = get_column(table, name, row_count)
    try:
        values = column.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"column {name} must be numeric: {error}") from None
    if len(rows := np.flatnonzero(abs(values) > 1e30)):
        raise InputError(f"column {name} is {values[rows[0]]:g} in row {rows[0]}: leave a missing value blank")
    return values


def concatenate_tables(tables: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def read_tables(
    files: PathLike | Sequence[PathLike],
    required: ColumnNames,
    optional: ColumnNames = (),
    track: ColumnNames = (),
    *,
    columns: Mapping[str, str | None] | None = None,
    sheet: str | None = None,
) -> Columns:
    """Return the named columns, `frame` and the track labels. Several tables are joined on track and frame.

    Args:
        files: One or more CSV, .xlsx or Parquet files.
        required: The names of the columns that must be present.
        optional: The names of the columns to read if they are present.
        track: The columns that identify a track. The default is `layer` and `track`, where a table has them.
        columns: The headers that are not recognized, by column name, such as {"width_um": "W1"}. None ignores one.
        sheet: The sheet of each workbook, if several have such a table.
    """
    if not (files := list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]):
        raise InputError("`files` must name at least one table")
    required, optional = validate_column_names("required", required), validate_column_names("optional", optional)
    labels = (track := validate_column_names("track", track)) or list(TRACK_KEYS)
    required, keys = list(dict.fromkeys(map(str, [*required, *track]))), [*labels, "frame"]
    requested = list(dict.fromkeys(map(str, [*required, *optional, *keys])))
    options = TableOptions(columns, sheet, allows_absent_headers=len(files) > 1)
    # A pool's width in a camera frame is not the track's width_um.
    request = TableRequest(
        required if len(files) == 1 else ["frame"], requested, {*labels, "morphology"}, options, TRACK_FEATURES
    )
    tables = [_read_file(file, request, labels) for file in files]
    if len(tables) == 1:
        return tables[0]
    counts = {name: sum(name in table for table in tables) for name in requested}
    join_keys, file_names = [key for key in keys if counts[key] == len(tables)], " and ".join(map(str, files))
    if missing := [name for name in required if not counts[name]]:
        raise FileError(f"{file_names}: none has the column {', '.join(missing)}")
    if duplicates := [name for name in requested if name not in join_keys and counts[name] > 1]:
        raise FileError(f"{file_names}: more than one has the column {duplicates[0]}: rename or remove one")
    joined = _join_tables(files, tables, join_keys)
    # A frame that no table assigns to a track lies between tracks.
    is_in_track = np.logical_and.reduce([~_is_blank(joined[key]) for key in keys if key in joined])
    return {name: values[is_in_track] for name, values in joined.items()}


def write_table(columns: TableLike, file: PathLike) -> None:
    """Write a table, with NaN as a blank cell.

    Args:
        columns: A dict of columns, a `Result` or a DataFrame.
        file: A .csv or .parquet file.
    """
    is_csv = validate_table_suffix(file) == ".csv"
    names, escape = get_column_names(columns), _escape_formulas if is_csv else np.asarray
    row_count = len(get_column(columns, names[0])) if names else 0
    arrays = [get_column(columns, name, row_count) for name in names]
    try:
        arrow_arrays = [pyarrow.array(escape(values), mask=values != values) for values in arrays]
    except pyarrow.ArrowException as error:
        raise InputError(f"each column must contain only numbers or only text: {error}") from None
    table = pyarrow.table(arrow_arrays, names=escape(np.array([*map(str, names)], str)).tolist())
    with write_atomically(file) as temporary_path:
        (csv.write_csv if is_csv else parquet.write_table)(table, temporary_path)


def validate_table_suffix(file: PathLike) -> str:
    if (suffix := to_path(file).suffix.lower()) not in (".csv", ".parquet"):
        raise InputError(f"{file}: tables are written as .csv or .parquet")
    return suffix


def _escape_formulas(values: NDArray[Any]) -> NDArray[Any]:
    """Prefix an apostrophe to text that a spreadsheet would execute as a formula."""
    if values.dtype.kind not in "UO" or not (is_formula := np.isin(values.astype("U1"), FORMULA_PREFIXES)).any():
        return values
    return np.where(is_formula, np.strings.add("'", values.astype(str)), values.astype(str))


def _read_file(file: PathLike, request: TableRequest, labels: Collection[str]) -> Columns:
    if to_path(file).suffix.lower() == ".parquet":
        columns = _read_parquet(ByteSource.from_file(file), request)
    else:
        columns = dict(table := read_requested_columns(file, request))
        for key in filter(columns.__contains__, (*labels, "frame")):
            table.require_rows(~_is_blank(table[key]), f"{key} is blank")
    return {name: _normalize_labels(values) if name in labels else values for name, values in columns.items()}


def _read_parquet(source: ByteSource, request: TableRequest) -> Columns:
    try:
        with parquet.ParquetFile(source.path) as reader:
            headers = reader.schema_arrow.names
            matches = request.match_columns([Header(header, normalize_column_name(header)) for header in headers])
            table = reader.read([headers[match.position] for match in matches.values()])
            columns = {
                name: convert_unit(table[headers[position]].to_numpy(), unit, target_unit)
                for name, (position, unit, target_unit) in matches.items()
            }
    except HeaderError as error:
        raise source.make_error(str(error)) from None
    except (OSError, TypeError, pyarrow.ArrowException) as error:
        raise source.make_error(f"cannot be read as Parquet: {error}") from None
    if not table.num_rows:
        raise source.make_error("has no rows")
    return {name: values.astype(str) if values.dtype == object else values for name, values in columns.items()}


def _normalize_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Convert labels to integers if all are whole numbers: 1, 1.0 and 01 are one track, but 1.1 and 1.10 are two."""
    unique_labels, indices = np.unique(labels, return_inverse=True)
    try:
        numbers = np.array([float(str(label).replace(",", ".")) for label in unique_labels])
    except ValueError:
        return np.array([unicodedata.normalize("NFC", str(label)) for label in unique_labels])[indices]
    return numbers.astype(np.int64)[indices] if all(x.is_integer() and abs(x) < 2**53 for x in numbers) else labels


def _is_blank(values: NDArray[Any]) -> BoolArray:
    return np.asarray(values == "" if values.dtype.kind == "U" else values != values)


def _join_tables(files: Sequence[PathLike], tables: Sequence[Columns], keys: Sequence[str]) -> Columns:
    """Return the full outer join of `tables` on `keys`."""
    key_columns = {key: np.concatenate([table[key] for table in tables]) for key in keys}
    first_rows, joined_rows = np.zeros(1, np.int64), np.zeros(len(key_columns["frame"]), np.int64)
    for values in key_columns.values():
        codes = joined_rows * len(values) + np.unique(values, return_inverse=True)[1]
        _, first_rows, joined_rows = np.unique(codes, return_index=True, return_inverse=True)
    joined, row_count = {key: values[first_rows] for key, values in key_columns.items()}, len(first_rows)
    ends = np.cumsum([len(table["frame"]) for table in tables])
    for file, table, rows in zip(files, tables, np.split(joined_rows, ends[:-1]), strict=True):
        if (is_duplicate := np.bincount(rows)[rows] > 1).any():
            location = ", ".join(f"{key} {table[key][is_duplicate.argmax()]}" for key in keys)
            raise FileError(f"{file}: has {location} twice, and the tables are joined on {' and '.join(keys)}")
        for name, values in table.items():
            if name not in keys:
                joined[name] = np.full(row_count, "", values.dtype) if values.dtype.kind == "U" else first_rows * np.nan
                joined[name][rows] = values
    if not (np.bincount(joined_rows) == len(tables)).any():
        raise FileError(f"{' and '.join(map(str, files))}: have no {' and '.join(keys)} in common")
    return joined
