"""`meltpool monitor` and its subcommands."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np

from meltpool_fast._utils.files import make_directory, reject_overwrite, write_atomically
from meltpool_fast.cli import options
from meltpool_fast.cli.options import NUMBER
from meltpool_fast.cli.parsing import INPUT, PATH, Flag, Group, Option, define_command, make_required, pop_options
from meltpool_fast.cli.table_input import TABLE
from meltpool_fast.cli.terminal import print_message, show_progress
from meltpool_fast.exceptions import FileError, InputError, MeltpoolError
lazy from meltpool_fast import monitoring
lazy from meltpool_fast.io.tables.units import normalize_column_name
lazy from meltpool_fast.materials import load_material
lazy from meltpool_fast.monitoring.report import format_information
lazy from meltpool_fast.monitoring.synthetic import PIXEL_UM
lazy from meltpool_fast.monitoring.tables import PROCESS_COLUMNS, TRACK_KEYS, concatenate_tables, validate_table_suffix


def _parse_columns(text: str) -> list[str]:
    if not all(names := [normalize_column_name(name) for name in text.split(",")]):
        raise MeltpoolError(f"{text!r} is not a list of columns, such as area_um2,roundness")
    return names


def _parse_lags(text: str) -> range:
    match = re.fullmatch(r"(-?\d{1,6})(?::(-?\d{1,6})(?::([1-9]\d{0,5}))?)?", text.strip())
    if not (match and (lag_range := range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))):
        raise MeltpoolError(f"--lags is {text!r}, but must be LAG, FIRST:LAST or FIRST:LAST:STEP, such as -5:5")
    return lag_range


_TABLES = click.Argument(["tables"], type=INPUT, nargs=-1, required=True)
_TABLE_OUTPUT = options.create_output_option("The .csv or .parquet file to write the table to.", required=True)
_INPUTS = Option("--inputs", "inputs", _parse_columns, "Input columns.", "A,B", "the five pool features")
_LAGS = Option("--lags", "lags", _parse_lags, "Range of delays from inputs to outputs, in frames.", "FIRST:LAST")
_STEPS = Option("--training-steps", "steps", int, "Number of optimizer steps per Gaussian process.", "N", 1000)
_TRAINING = (make_required(options.MATERIAL), _INPUTS, _LAGS, options.LAYER_THICKNESS, _STEPS, options.SEED, TABLE)


@define_command(
    click.Argument(["sources"], type=PATH, nargs=-1, required=True),
    _TABLE_OUTPUT,
    Option("--pixel", "pixel_um", NUMBER, "Size of one pixel on the plate, in um.", "UM", required=True),
    Option("--pool-level", "threshold", NUMBER, "Gray-level threshold of the pool.", "LEVEL", "200/255 of full scale"),
    Option("--full-scale", "full_scale", NUMBER, "Gray level of saturation, such as 4095 for 12 bits.", "LEVEL"),
    Option("--scan-angle", "scan_angle_deg", NUMBER, "Scan direction: 0 is along a row, 90 down a column.", "DEG", 0),
    options.THREADS,
)
def frames(sources: Sequence[Path], output: Path, **settings: Any) -> None:
    """Measure the melt pool in every camera frame.

    Each of the SOURCES is one track: a .npy or TIFF stack, or a directory of images.
    """
    validate_table_suffix(output)
    tables = []
    with show_progress("Frames") as progress:
        for source, track in zip(sources, _infer_track_numbers(sources), strict=True):
            with _attach_file_names([source]):
                table = monitoring.pool_features(source, **settings)
            tables.append({"track": np.full(len(table["frame"]), track)} | table if len(sources) > 1 else table)
            progress(len(tables) / len(sources))
    monitoring.write_table(table := concatenate_tables(tables), output)
    counts = ", ".join(f"{np.count_nonzero(table['status'] == status):,} {status}" for status in monitoring.STATUSES)
    print_message(f"Wrote {len(table['frame']):,} frames to {output}: {counts}")
    if np.mean(table["status"] == "empty") > 0.5:
        print_message(f"Most frames are empty; the maximum level is {table['brightest'].max():g}. See --pool-level.")


@define_command(
    _TABLES,
    options.create_output_option("Directory to write a report and all estimates to.", "DIRECTORY"),
    _INPUTS,
    Option("--outputs", "outputs", _parse_columns, "Output columns.", "A,B", "width_um,deviation_um,height_um"),
    _LAGS,
    Option("--track", "track", _parse_columns, "Columns that identify a track.", "A,B", "layer,track"),
    Flag("--within-tracks", "within_tracks", "Subtract each track's mean before estimating the information."),
    Option("--neighbours", "neighbours", int, "Number of nearest neighbors in the information estimate.", "N", 3),
    Option("--surrogates", "surrogates", int, "Number of surrogate series per kind; 0 skips the p-values.", "N", 99),
    Option("--alpha", "alpha", NUMBER, "False positive rate for each pair of an input and an output.", "RATE", 0.05),
    options.SEED,
    options.THREADS,
    TABLE,
)
def lags(tables: Sequence[Path], output: Path | None = None, **settings: Any) -> None:
    """Estimate the mutual information and the delay between each input and output.

    TABLES are CSV, .xlsx or Parquet files, joined on track and frame. The lags may be negative, and default to 0:9.
    """
    if output:
        reject_overwrite(output / "information.csv", *tables)
    names = [*settings.get("inputs", monitoring.POOL_FEATURES), *settings.get("outputs", monitoring.TRACK_FEATURES)]
    table = monitoring.read_tables(
        tables, names, track=settings.get("track", ()), **pop_options(settings, TABLE.options)
    )
    with _attach_file_names(tables):
        information = monitoring.lagged_information(table, **settings)
    print_message(format_information(information))
    if output:
        print_message(f"\nWrote {monitoring.write_report(output, information)}")


@define_command(
    _TABLES,
    options.MODEL_OUTPUT,
    Option("--kind", "kind", str.lower, "Kind of model: deep-gp, plain-deep-gp or gp.", "NAME", "deep-gp"),
    *_TRAINING,
)
def train(tables: Sequence[Path], output: Path, **settings: Any) -> None:
    """Train a model of the track's width, deviation, height and morphology class.

    It needs the monitoring extra. The lags default to 0:3, and the layer thickness to 40 um.
    """
    arguments = _load_training_arguments(tables, settings)
    with write_atomically(output) as temporary_path, _attach_file_names(tables), show_progress("Training") as progress:
        model = monitoring.train_track_model(**arguments, progress=progress)
        model.save(temporary_path)
    warning = "" if model.classifier else " It has no classifier, which needs two classes in the column morphology."
    print_message(f"Wrote {output}; use it with `meltpool monitor predict`.{warning}")


@define_command(
    _TABLES,
    _TABLE_OUTPUT,
    make_required(options.MODEL),
    options.POWER,
    options.SPEED,
    Option("--coverage", "coverage", NUMBER, "Probability that an interval contains the measurement.", "0..1", 0.95),
    options.THREADS,
    TABLE,
)
def predict(tables: Sequence[Path], output: Path, model: Path, **settings: Any) -> None:
    """Predict each slice's shape, with intervals, and its morphology class."""
    validate_table_suffix(output)
    track_model, overrides = monitoring.load_track_model(model), pop_options(settings, (options.POWER, options.SPEED))
    features = track_model.schema.features
    names = [*features, *(name for name in PROCESS_COLUMNS if name not in overrides)]
    table = monitoring.read_tables(tables, names, **pop_options(settings, TABLE.options))
    row_count = len(table[features[0]])
    table |= {name: np.full(row_count, value) for name, value in overrides.items()}
    with _attach_file_names(tables):
        predicted = track_model.predict(table, **settings)
    keys = {name: table[name] for name in (*TRACK_KEYS, "frame", *PROCESS_COLUMNS) if name in table}
    monitoring.write_table(keys | predicted, output)
    incomplete_count = np.isnan(predicted["width_um"]).sum()
    outside_count = row_count - incomplete_count - predicted["in_range"].sum()
    counts = f"{incomplete_count:,} have a missing frame, and {outside_count:,} are outside the training range"
    print_message(f"Wrote {row_count:,} slices to {output}: {counts}.")


@define_command(
    _TABLES,
    options.create_directory_option("meltpool-monitoring"),
    Option("--hold-out", "hold_out", str.lower, "Process settings to test on: random or edges.", "NAME", "random"),
    *_TRAINING,
)
def report(tables: Sequence[Path], output: Path, seed: int = 0, **settings: Any) -> None:
    """Report the lagged information, and every model's errors on held-out process settings.

    It needs the monitoring extra. The models' lags default to 0:3, and the layer thickness to 40 um.
    """
    reject_overwrite(make_directory(output) / "information.csv", *tables)
    arguments = _load_training_arguments(tables, settings)
    with _attach_file_names(tables), show_progress("Training") as progress:
        table, inputs = arguments["table"], arguments["features"]
        information = monitoring.lagged_information(table, inputs, within_tracks=True, seed=seed)
        comparison = monitoring.compare_track_models(**arguments, seed=seed, progress=progress)
    note = f"From {' and '.join(file.name for file in tables)}. The information is computed within tracks."
    page = monitoring.write_report(output, information, comparison, note=note)
    print_message(f"{page.read_text('utf-8')}\nWrote {page}")


@define_command(
    options.create_directory_option("meltpool-synthetic"),
    Option("--frames", "frames", int, "Number of frames in each of the 25 tracks.", "N", 300),
    options.SEED,
)
def synthesize(output: Path, **settings: Any) -> None:
    """Write the frames and slices of a synthetic process, as sample input for the other subcommands."""
    tables = []
    for images, slices in monitoring.synthetic_tracks(**settings):
        with write_atomically(make_directory(output) / f"track_{slices['track'][0]:02}.npy") as temporary_path:
            np.save(temporary_path, images)
        tables.append(slices)
    monitoring.write_table(concatenate_tables(tables), output / "synthetic_slices.csv")
    print_message(f"Wrote {len(tables)} synthetic tracks with {PIXEL_UM:g} um pixels, and their slices, to {output}")


_SECTIONS = {"Commands": (synthesize, frames, lags, train, predict, report)}
monitor = Group("monitor", _SECTIONS, help="Relate camera frames of the melt pool to the track's shape.")


def _load_training_arguments(files: Sequence[Path], settings: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that `train_track_model` and `compare_track_models` share."""
    material, features = load_material(settings["material"]), settings.pop("inputs", monitoring.POOL_FEATURES)
    names = [*PROCESS_COLUMNS, *features, *monitoring.TRACK_FEATURES]
    table = monitoring.read_tables(files, names, "morphology", **pop_options(settings, TABLE.options))
    return settings | {"table": table, "material": material, "features": features}


def _infer_track_numbers(sources: Sequence[Path]) -> Sequence[int]:
    """Return each path's last number if all differ, because a shell sorts track_10 before track_2; or else 1, 2, ..."""
    numbers = [int(matches[-1]) for source in sources if (matches := re.findall(r"[0-9]{1,15}", str(source)))]
    return numbers if len(set(numbers)) == len(sources) else range(1, len(sources) + 1)


@contextmanager
def _attach_file_names(files: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FileError(f"{' and '.join(map(str, files))}: {error}") from None
