"""Training and comparison of track models, which need the monitoring extra."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import monitoring
from meltpool_fast.monitoring.gp_inference import propagate_moments
from support.cli import invoke_command
from support.monitoring_cases import make_synthetic_table
lazy from meltpool_fast.monitoring.gp_training import train_network

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Importing GPyTorch triggers PyTorch's deprecation warnings.
    gpytorch = pytest.importorskip("gpytorch", reason="the monitoring extra is not installed")
    torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def table():
    return make_synthetic_table([160, 220, 280], [700, 850, 1000], frames=80, seed=4)


@pytest.mark.parametrize(("is_deep", "width_variation"), [(True, 0.2), (True, None), (False, None)])
def test_numpy_inference_matches_gpytorch(is_deep, width_variation):
    points = np.random.default_rng(0).normal(size=(200, 4))
    options = {"steps": 25, "seed": 0, "progress": lambda _: None}
    network = train_network(
        points, np.sin(2 * points[:, 1:]), is_deep=is_deep, width_variation=width_variation, **options
    )
    mean, variance = propagate_moments(network.export_layers()[0], points[:5])
    torch.manual_seed(0)
    with torch.no_grad(), gpytorch.settings.num_likelihood_samples(1500):
        samples = network.eval()(torch.tensor(points[:5], dtype=torch.float32))
        assert mean == pytest.approx(samples.mean.mean(0).numpy(), abs=0.02)
        assert variance == pytest.approx((samples.variance.mean(0) + samples.mean.var(0)).numpy(), rel=0.05)


def test_models_generalize_to_held_out_settings(table):
    comparison = monitoring.compare_track_models(table, "316L", hold_out="edges", lags=[1, 2], steps=120)
    assert np.unique(comparison.held_out.settings, axis=0).tolist() == [[160, 1000], [280, 700]]
    assert len(np.unique(comparison.trained_on.settings, axis=0)) == 7
    assert len(comparison.forecasts) == 5
    for name, scores in comparison.compute_scores().items():
        assert (scores.rmse_um < 0.9 * comparison.held_out.shapes_um.std(axis=0)).all(), name
        assert (scores.coverage > 0.7).all(), name
    assert comparison.confusion.sum(axis=1).tolist() == np.bincount(comparison.held_out.labels, minlength=5).tolist()


def test_training_is_deterministic_and_restores_torch_state(table):
    one_track = {name: values[:80] for name, values in table.items() if name != "morphology"}
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first, second = (monitoring.train_track_model(one_track, "316L", steps=3).predict(one_track) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert "morphology" not in first
    assert np.isfinite(first["width_um"]).sum() > 60
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


def test_train_and_report_commands_write_outputs(table, tmp_path):
    monitoring.write_table(table, file := tmp_path / "*a*.csv")
    for command, output in (("train", "model.npz"), ("report", "report")):
        arguments = [command, file, "--material", "316L", "--training-steps", 2, "--lags", 1]
        assert invoke_command("monitor", *arguments, "-o", tmp_path / output).exit_code == 0
    assert monitoring.load_track_model(tmp_path / "model.npz").schema.lags == (1,)
    assert r"From \*a\*.csv" in (tmp_path / "report" / "report.md").read_text()


def test_example_script_writes_report(tmp_path, monkeypatch):
    tracks = list(monitoring.synthetic_tracks([160, 280], [700, 1000], frames=150))
    monkeypatch.setattr(monitoring, "synthetic_tracks", lambda: tracks)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "2"])
    exec((Path(__file__).parents[2] / "examples" / "monitoring.py").read_text("utf-8"), {})
    page = (tmp_path / "report.md").read_text()
    assert all(part in page for part in ("synthetic", "| area_um2 | width_um | 1 |", "| Elastic net |", "| hump |"))
    assert {file.name for file in tmp_path.iterdir()} >= {"information.png", "shapes.png", "model.npz"}


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"morphology": "balling"}, {}, "'balling', but must be"),
        ({"width_um": np.nan}, {}, "0 slices"),
        ({"width_um": 0.12}, {}, "in um"),
        ({"power_w": 200}, {}, "3 settings"),
        ({}, {"features": ["width_um"]}, "is a target of the model"),
        ({}, {"hold_out": "rows"}, "random or edges"),
        ({}, {"steps": 2.5}, "`steps` is 2.5"),
        ({}, {"features": 5}, "`features` must be a column name"),
        ({}, {"progress": "bar"}, "`progress` must be a function"),
    ],
)
def test_invalid_input_raises_descriptive_error(table, overrides, options, message):
    modified = table | {name: np.full(720, value) for name, value in overrides.items()}
    with pytest.raises(mp.InputError, match=message):
        monitoring.compare_track_models(modified, "316L", **options)
