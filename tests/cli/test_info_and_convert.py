"""`meltpool info` and `meltpool convert`, and the options that every command has for its scan file."""

import json

import pytest

import meltpool_fast as mp
from support import scan_samples
from support.cli import invoke_command

OUTLINES = scan_samples.make_binary_cli(
    scan_samples.encode_cli_layer(1), scan_samples.encode_cli_polyline(scan_samples.SQUARE)
)


def run_command(*arguments):
    result = invoke_command(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def read_summary(*arguments):
    return json.loads(run_command("info", *arguments, "--json"))


def test_info_gives_totals_and_scan_time(write_file):
    summary = read_summary(write_file("a.cli", scan_samples.CLI), "--jump-delay", 0.01, "--jump-speed", 1000)
    assert (summary["layers"], summary["vectors"], summary["marked_length_mm"]) == (2, 7, 22)
    assert summary["bounds_mm"] == {"x": [0, 4], "y": [0, 4], "z": [0.04, 0.08]}
    assert summary["scan_time_s"] == pytest.approx(0.024 + 0.02 + (1 + 2**0.5) / 1000)
    assert (summary["power_w"], summary["parts"], summary["missing"]) == ([150, 200], {"7": "bracket"}, ["spot_um"])


def test_info_names_each_missing_setting_and_its_option(write_file):
    file = write_file("a.cli", OUTLINES)
    summary = read_summary(file)
    assert summary["missing"] == ["power_w", "speed_mm_s", "hatches", "jump_timing", "spot_um", "layer_um"]
    assert (summary["scan_time_s"], summary["power_w"], summary["marked_length_mm"]) == (None, None, 16)
    assert all(
        option in run_command("info", file) for option in ("--power", "--speed", "--hatch-spacing", "--jump-delay")
    )
    assert read_summary(file, "--speed", 100)["scan_time_s"] == pytest.approx(0.16)


def test_info_accepts_a_file_with_no_vectors(write_file):
    file = write_file("a.cli", scan_samples.make_ascii_cli("$$LAYER/1"))
    assert (read_summary(file)["layers"], read_summary(file)["bounds_mm"]) == (0, None)
    assert "none has vectors" in run_command("info", file)


@pytest.mark.parametrize(("layers", "numbers"), [("2", [2, 2]), (":2", [1, 1]), ("1:", [1, 2]), ("0:99", [1, 2])])
def test_layers_are_selected_by_the_numbers_in_the_file(write_file, layers, numbers):
    assert read_summary(write_file("a.cli", scan_samples.CLI), "--layers", layers)["layer_range"] == numbers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layers", "5:9"], "layers 1 to 2"),
        (["--layers", "1-2"], "like 10:20"),
        (["--stripes", "5"], "needs --hatch-spacing"),
        (["--units", "furlong"], "must be one of"),
        (["--speed", "-5"], "`speed_mm_s` is -5"),
        (["--power", "nan"], "`power_w` is nan"),
    ],
)
def test_invalid_option_is_named(write_file, options, message):
    with pytest.raises(mp.InputError, match=message):
        run_command("info", write_file("a.cli", scan_samples.CLI), *options)


def test_options_override_the_settings_file(write_file):
    settings = write_file("process.toml", f"{scan_samples.SETTINGS}[hatching]\nspacing_mm = 1\n")
    summary = read_summary(
        write_file("a.cli", OUTLINES), "--settings", settings, "--hatch-angle", 90, "--jump-speed", 100
    )
    assert (summary["vectors_by_kind"]["hatch"], summary["power_w"]) == (4, [90.5, 200])
    assert all(
        text in " ".join(summary["assumptions"]) for text in ("1 mm apart at 90", "1 ms plus their length at 100 mm/s")
    )


def test_islands_override_the_stripes_of_a_settings_file(write_file):
    settings = write_file("process.toml", f"{scan_samples.SETTINGS}[hatching]\nspacing_mm = 0.5\nstripe_mm = 3\n")
    assumptions = " ".join(
        read_summary(write_file("a.cli", OUTLINES), "--settings", settings, "--islands", 2)["assumptions"]
    )
    assert "2 mm islands" in assumptions
    assert "stripes" not in assumptions


def test_convert_writes_the_target_and_lists_lost_data(write_file, tmp_path):
    output = run_command("convert", write_file("a.3mf", scan_samples.FILES["a.3mf"]), tmp_path / "a.cli")
    assert all(
        text in output for text in ("Wrote 1 layer", "cannot hold power ramps", "cannot hold fields of the source")
    )
    assert mp.read(tmp_path / "a.cli")[0].length_mm.sum() == pytest.approx(20)


def test_convert_hatches_outlines(write_file, tmp_path):
    settings = ["--power", 90, "--speed", 500, "--hatch-spacing", 0.5]
    run_command("convert", write_file("a.cli", OUTLINES), "-o", tmp_path / "a", "--to", "ovf", *settings)
    assert mp.read(tmp_path / "a")[0].length_mm.sum() == 16 + 32


@pytest.mark.parametrize("option", [[], ["-o"]])
def test_convert_never_overwrites_its_input(write_file, option):
    file = write_file("a.cli", scan_samples.CLI)
    with pytest.raises(mp.FileError, match="never overwritten"):
        run_command("convert", file, *option, file)
    assert file.read_text() == scan_samples.CLI


@pytest.mark.parametrize("unpowered", ["1 -7 0 0 0 0", "0 -7 0 0 0 5"])
def test_bounds_include_line_starts_and_exclude_jumps(write_file, unpowered):
    file = write_file("a.txt", f"Mode X(mm) Y Z Power(W) t\n1 90 90 0 0 0\n{unpowered}\n0 2 1 0 99 1\n0 50 50 0 0 5\n")
    assert read_summary(file)["bounds_mm"] == {"x": [-7, 2], "y": [0, 1], "z": [0, 0]}
