import subprocess
import sys
from pathlib import Path

import pandas
import pytest

import meltpool_fast as mp
from support.cli import invoke_command

MODEL = Path(__file__).parents[1] / "stored" / "track-v1.npz"


def run_monitor(*arguments):
    result = invoke_command("monitor", *arguments)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    run_monitor("synthesize", "-o", directory, "--frames", 60)
    stacks = sorted(directory.glob("*.npy"), reverse=True)
    assert "Wrote 1,500 frames" in run_monitor("frames", *stacks, "--pixel", 6, "-o", directory / "pools.parquet")
    return directory / "pools.parquet", directory / "synthetic_slices.csv"


def test_lags_recovers_synthetic_delays(tables, tmp_path):
    output = run_monitor("lags", *tables, "--lags", "-2:4", "--within-tracks", "-o", tmp_path)
    for row in ("area_um2 | width_um | 1", "offset_um | deviation_um | 1", "aspect_ratio | height_um | 2"):
        assert f"| {row} |" in output
    assert len(pandas.read_csv(tmp_path / "information.csv")) == 5 * 3 * 7
    assert (tmp_path / "information.png").stat().st_size > 5000


def test_predictions_align_with_input_rows(tables, tmp_path):
    run_monitor("predict", *tables, "--model", MODEL, "-o", tmp_path / "out.csv")
    merged = pandas.read_csv(tmp_path / "out.csv").merge(pandas.read_csv(tables[1]), on=["track", "frame"])
    assert len(merged) == 1500
    assert (merged["width_um_x"] - merged["width_um_y"]).std() < 4
    run_monitor("predict", tables[0], "--model", MODEL, "--power", 200, "--speed", 800, "-o", tmp_path / "out.csv")
    assert set(pandas.read_csv(tmp_path / "out.csv")["power_w"]) == {200}


def test_only_training_requires_the_extra(tables, tmp_path):
    def run_without_extra(*arguments):
        script = "import sys; sys.modules.update(torch=None, gpytorch=None); from meltpool_fast.cli import main; main()"
        return subprocess.run([sys.executable, "-c", script, "monitor", *arguments], capture_output=True, text=True)

    assert run_without_extra("predict", *tables, "--model", MODEL, "-o", tmp_path / "out.csv").returncode == 0
    (existing_file := tmp_path / "model.npz").write_text("unchanged")
    process = run_without_extra("train", *tables, "--material", "316L", "-o", existing_file)
    assert (process.returncode, process.stderr.count("\n"), existing_file.read_text()) == (1, 1, "unchanged")
    assert 'pip install ".[monitoring]"' in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lags", "--lags", "5:1"], "FIRST:LAST"),
        (["lags", "--inputs", "glow"], "none has the column glow"),
        (["lags", "--lags", "500"], r"slices\.csv: no lag has"),
        (["predict", "--model", MODEL, "-o", "out.xlsx"], r"\.csv or \.parquet"),
        (["predict", "--model", MODEL, "-o", "synthetic_slices.csv"], "never overwritten"),
    ],
)
def test_invalid_option_raises_descriptive_error(tables, arguments, message, monkeypatch):
    monkeypatch.chdir(tables[0].parent)
    with pytest.raises(mp.MeltpoolError, match=message):
        run_monitor(*arguments, *tables)
