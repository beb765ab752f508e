"""Training on a user's samples."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import meltpool_fast as mp
from support.scan_paths import make_path

PROCESS = {"material": "IN625", "spot_um": 75, "absorptivity": 0.4}
PATH = make_path(mp.patterns.serpentine(2.5, 5), 200)


def simulate_table(power_w):
    return mp.simulate(PATH.with_power(power_w), refinement=0.7, **PROCESS).to_pandas()


@pytest.fixture(scope="module")
def samples():
    cases = [simulate_table(power_w).assign(case=f"run {power_w}") for power_w in (150, 200, 250)]
    return pd.concat(cases)[["case", "x_mm", "y_mm", "power_w", "prescan_temp_k", "depth_um", "volume_mm3"]].round(7)


def train_on_table(table, directory, **settings):
    table.to_csv(directory / "samples.csv", index=False)
    return mp.train_on_samples(directory / "samples.csv", PATH, **PROCESS | {"regressor": "kernel-ridge"} | settings)


def test_model_interpolates_between_the_sampled_powers(samples, tmp_path):
    train_on_table(samples, tmp_path, regressor="sparse-gp").save(tmp_path / "model.npz")
    model, expected = mp.load_model(tmp_path / "model.npz"), simulate_table(225)
    assert "5 folds of whole tracks" in model.report
    result = mp.predict(PATH.with_power(225), model=model)
    assert result["in_range"].all()
    assert np.isnan(result["width_um"]).all()
    for name, tolerance in (("prescan_temp_k", 0.02), ("depth_um", 0.02), ("volume_mm3", 0.07)):
        assert np.abs(result[name] - expected[name]).mean() < tolerance * expected[name].mean(), name
    assert np.isnan(mp.predict(make_path(PATH.xy_mm, 200, 1500), model=model)["depth_um"]).all()


def test_spreadsheet_export_trains_the_same_model(samples, tmp_path):
    expected = mp.predict(PATH, model=train_on_table(samples, tmp_path))["depth_um"]
    renamed = samples.assign(x_mm=samples["x_mm"] / 1000).rename(columns={"x_mm": "x [m]", "depth_um": "Depth (µm)"})
    body = renamed.rename(columns={"case": "CASE"}).to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "excel.csv").write_text(f"Results of the March run;;\r\n\r\n{body};;;;;;\r\n", "utf-8-sig", newline="")
    model = mp.train_on_samples(tmp_path / "excel.csv", PATH, regressor="kernel-ridge", **PROCESS)
    np.testing.assert_allclose(mp.predict(PATH, model=model)["depth_um"], expected, rtol=1e-4)


@pytest.mark.parametrize("pass_column", ["track", "t_s"])
def test_sample_on_a_line_scanned_twice_must_identify_its_pass(tmp_path, pass_column):
    path = make_path([[0, 0, 2, 0], [0, 0, 2, 0]], 200)
    expected = mp.predict(path, **PROCESS).to_pandas()
    table, file = expected[["x_mm", "y_mm", pass_column, "depth_um"]].astype(float), tmp_path / "samples.csv"
    table.to_csv(file, index=False)
    model = mp.train_on_samples(file, path, regressor="tree", features=["track", "distance_mm"], **PROCESS)
    actual_um = mp.predict(path, model=model)["depth_um"].reshape(2, -1)[:, 3:-3]  # A leaf averages a track's ends.
    np.testing.assert_allclose(actual_um, expected["depth_um"].to_numpy().reshape(2, -1)[:, 3:-3], rtol=0.02)
    table.loc[50, pass_column] = np.nan
    table.to_csv(file, index=False)
    with pytest.raises(mp.FileError, match="line 52: lies on more than one track"):
        mp.train_on_samples(file, path, **PROCESS)


def test_track_distance_and_incomplete_sizes_are_sufficient(tmp_path):
    expected = simulate_table(200).assign(distance_mm=PATH.sample().distance_mm)
    table = expected[["track", "distance_mm", "width_um", "depth_um"]].copy()
    table.loc[::2, "width_um"] = np.nan
    model = train_on_table(table, tmp_path, regressor="random-forest", features=["distance_mm"])
    assert "used uncorrected" in model.report
    ratio = mp.predict(PATH, model=model)["width_um"] / expected["width_um"]
    np.testing.assert_allclose(np.median(ratio), 1, atol=0.01)


def test_cross_validation_keeps_groups_whole(samples, tmp_path):
    """A tree cannot extrapolate to a held-out power, but would score perfectly if neighboring samples were split."""
    report = train_on_table(samples, tmp_path, regressor="tree", split="case").report
    assert "3 folds of whole cases" in report
    assert float(next(line for line in report.splitlines() if "volume" in line).split()[2]) < 0.8


def test_unsaveable_regressor_is_rejected_before_training_unless_allowed(samples, tmp_path):
    with pytest.raises(mp.InputError, match=r"cannot be saved.*docs/how-to/calibrate\.md"):
        mp.train_on_samples(tmp_path / "missing.csv", PATH, regressor=KNeighborsRegressor(), **PROCESS)
    model = train_on_table(samples, tmp_path, regressor=KNeighborsRegressor(1), saveable=False)
    np.testing.assert_allclose(mp.predict(PATH, model=model)["depth_um"], simulate_table(200)["depth_um"], rtol=0.02)
    with pytest.raises(mp.InputError, match="cannot be saved"):
        model.save(tmp_path / "model.npz")
    assert not (tmp_path / "model.npz").exists()


def test_text_arguments_are_converted(samples, tmp_path):
    table = samples.assign(spot_um=75)
    model = train_on_table(table, tmp_path, regressor="Linear", spot_um="75", features="distance_mm, Power_W")
    assert (model.spot_um, model.features.upper) == (75, ("distance_mm", "power_w"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regressor": 5, "saveable": False}, "`regressor` is 5"),
        ({"regressor": KNeighborsRegressor, "saveable": False}, "`regressor` is <class"),
        ({"features": 5}, "'5' is not a feature"),
        ({"split": "layer"}, "`split` is 'layer'"),
        ({"saveable": "no"}, "`saveable` must be"),
        ({"threads": 0}, "`threads` is 0"),
    ],
)
def test_invalid_argument_is_rejected(samples, tmp_path, settings, message):
    with pytest.raises(mp.InputError, match=message):
        train_on_table(samples, tmp_path, **settings)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda t: t.drop(columns="y_mm"), "no column y_mm"),
        (lambda t: t.drop(columns=["depth_um", "volume_mm3"]), "no column of sizes"),
        (lambda t: t.assign(y_mm=t["y_mm"] + 0.05 * (np.arange(len(t)) == 7)), "line 9: is off the path"),
        (lambda t: t.assign(depth_um=-t["depth_um"] - 1), "line 2: depth_um is negative"),
        (lambda t: t.drop(columns="case"), "power_w is not the scan's .* its own case name"),
        (lambda t: t.assign(speed_mm_s=800 + 400 * (np.arange(len(t)) > 8)), "line 11: speed_mm_s is not the scan's"),
        (lambda t: t.assign(depth_um=t["depth_um"] / 1000), "depth_um is .* another unit"),
        (lambda t: t.assign(prescan_temp_k=t["prescan_temp_k"] - 273.15), "not in kelvin"),
        (lambda t: t.assign(spot_um=100), "not the 75 that was given"),
        (lambda t: t[:30], "two cases or more"),
    ],
)
def test_invalid_table_is_rejected_with_the_cause(samples, tmp_path, modify, message):
    with pytest.raises(mp.FileError, match=message):
        train_on_table(modify(samples), tmp_path)
