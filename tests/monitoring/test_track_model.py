"""The theoretical bead, the classifier and saved models, none of which needs PyTorch."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meltpool_fast as mp
from meltpool_fast.monitoring import CLASSES, lagged_information, load_track_model, pool_features, synthetic_tracks
from meltpool_fast.monitoring.gp_inference import Kernel
from meltpool_fast.monitoring.morphology import MorphologyClassifier, compute_arc_height_um
from meltpool_fast.monitoring.slices import Slices
from meltpool_fast.thermal.rosenthal import compute_rosenthal_width_um
from support.monitoring_cases import make_synthetic_table

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def model():
    return load_track_model(STORED_DIRECTORY / "track-v1.npz")


@pytest.fixture(scope="module")
def table():
    return make_synthetic_table([200, 240], [810], frames=200, seed=21)


@given(st.floats(5, 400), st.floats(20, 3000))
def test_rosenthal_width_matches_point_source_solidus_isotherm(absorbed_w, speed_mm_s):
    alloy = mp.load_material("316L")
    half_width_mm = compute_rosenthal_width_um(alloy, absorbed_w, speed_mm_s) / 2e3
    behind_mm = half_width_mm * np.geomspace(1e-3, 1e3, 20_000)
    distance_mm = np.hypot(behind_mm, half_width_mm)
    decay = np.exp(-speed_mm_s * (distance_mm - behind_mm) / (2 * alloy.compute_diffusivity_mm2_s(293.15, 1670)))
    rise_k = absorbed_w / (2e-3 * np.pi * alloy.mean_conductivity_w_mk * distance_mm) * decay
    assert rise_k.max() == pytest.approx(1670 - 293.15, rel=1e-4)


def test_arc_area_equals_consolidated_powder_area():
    assert compute_arc_height_um(100, np.pi * 100 / 8 / 0.6) == pytest.approx(50, rel=1e-4)  # a half circle
    assert compute_arc_height_um(1000, 10) == pytest.approx(1.5 * 6, rel=1e-3)  # nearly a parabola


@given(st.integers(0, 999))
def test_kernel_is_positive_semidefinite(seed):
    rng = np.random.default_rng(seed)
    kernel = Kernel(rng.uniform(0.5, 9, (2, 1, 5)), *rng.random((2, 2, 1, 1)), rng.normal(size=(2, 5, 1)), 0.2)
    points = rng.normal(size=(40, 5))
    matrix = kernel.compute_covariance(points, points)
    assert np.linalg.eigvalsh(matrix).min() > -1e-9
    assert np.diagonal(matrix, axis1=1, axis2=2) == pytest.approx(kernel.compute_diagonal(points))


@pytest.mark.parametrize("classes", [[0, 1, 2, 3, 4], [0, 3], [2, 4]])
def test_classifier_separates_prototypes_at_any_bead_size(classes):
    rng = np.random.default_rng(0)
    labels, rosenthal_um = rng.choice(classes, 400), rng.uniform(80, 200, 400)
    prototypes = np.array([[1, 0, 1], [1, 0.3, 1], [1, 0, 1.5], [0.7, 0, 1], [1.3, 0, 1]])[labels]
    prototypes[:, 1] *= rng.choice([-1, 1], 400)
    shapes_um = prototypes * np.column_stack([1.2 * rosenthal_um, 1.2 * rosenthal_um, np.full(400, 35)])
    classifier = MorphologyClassifier.fit(Slices(None, shapes_um, labels, None), shapes_um, rosenthal_um, 40)
    assert (classifier.predict_probabilities(shapes_um, rosenthal_um).argmax(axis=1) == labels).all()


def test_format_1_model_reproduces_stored_predictions(model):
    stored = json.loads((STORED_DIRECTORY / "track-v1.json").read_text())
    predicted = model.predict(stored["table"])
    assert predicted["morphology"][-1] == stored["last_row"].pop("morphology")
    assert {name: predicted[name][-1].item() for name in stored["last_row"]} == pytest.approx(
        stored["last_row"], abs=1e-6
    )


def test_stored_model_generalizes_to_unseen_settings(model, table):
    predicted = model.predict(table)
    is_complete = np.isfinite(predicted["width_um"])
    for name, noise_um in (("width", 3.2), ("deviation", 2.5), ("height", 2.0)):
        measured = table[f"{name}_um"][is_complete]
        assert np.sqrt(np.mean((predicted[f"{name}_um"][is_complete] - measured) ** 2)) < 1.3 * noise_um
        is_covered = (predicted[f"{name}_low_um"][is_complete] < measured) & (
            measured < predicted[f"{name}_high_um"][is_complete]
        )
        assert 0.88 < is_covered.mean() < 0.99
    assert (predicted["morphology"] == table["morphology"])[is_complete].mean() > 0.9
    assert sum(predicted[f"{name}_probability"][is_complete] for name in CLASSES) == pytest.approx(1)


def test_incomplete_slice_is_blank_and_outlier_is_out_of_range(model, table):
    rows = {name: values[195:207].copy() for name, values in table.items()}
    rows["power_w"][-1], rows["power_w"][-2] = 900, 0
    predicted = model.predict(rows)
    assert np.flatnonzero(np.isfinite(predicted["width_um"])).tolist() == [3, 4, 8, 9, 11]
    assert np.flatnonzero(predicted["morphology"] != "").tolist() == [3, 4, 8, 9, 11]
    assert np.flatnonzero(predicted["in_range"]).tolist() == [3, 4, 8, 9]
    with pytest.raises(mp.InputError, match=r"column speed_mm_s is 0\.8"):
        model.predict(rows | {"speed_mm_s": np.full(12, 0.8)})


def test_saved_model_has_the_stored_keys_and_round_trips(model, table, tmp_path):
    model.save(tmp_path / "copy.npz")
    with np.load(tmp_path / "copy.npz", allow_pickle=False) as arrays:
        assert all(array.dtype.kind in "fiu" for array in arrays.values())
        with np.load(STORED_DIRECTORY / "track-v1.npz") as stored:
            assert set(arrays) == set(stored)
    np.testing.assert_equal(load_track_model(tmp_path / "copy.npz").predict(table), model.predict(table))


def test_other_format_or_corrupt_file_is_rejected(tmp_path):
    with pytest.raises(mp.FileError, match="not a track model"):
        load_track_model(STORED_DIRECTORY / "trees-v1.npz")
    with np.load(STORED_DIRECTORY / "track-v1.npz") as stored:
        arrays = dict(stored)
    future_header = np.frombuffer(arrays["header"].tobytes().replace(b'"version": 1', b'"version": 2'), np.uint8)
    changes = [{"header": future_header}]
    changes += [{name: arrays[name] * np.nan} for name in ("layer0.weights", "noise_variance", "classifier.weights")]
    changes += [{name: np.ones((7, 7))} for name in arrays]
    for change in changes:
        np.savez(tmp_path / "invalid.npz", **arrays | change)
        with pytest.raises(mp.FileError, match=r"invalid\.npz"):
            load_track_model(tmp_path / "invalid.npz")


def test_read_only_strided_arrays_give_same_results_concurrently(model, table):
    frames = next(synthetic_tracks([200], [800], frames=40)).frames

    def make_read_only_strided(values):
        (strided := np.repeat(values, 2, axis=-1)[..., ::2]).flags.writeable = False
        return strided

    def compute_outputs(convert):
        columns = {name: convert(values) for name, values in table.items()}
        return (
            pool_features(convert(frames)),
            lagged_information(columns, lags=[1]).to_columns(),
            model.predict(columns),
        )

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(
            compute_outputs, [np.asarray, make_read_only_strided, make_read_only_strided, make_read_only_strided]
        )
    np.testing.assert_equal(others, [first] * 3)


def test_incomplete_table_predicts_nan_and_empty_table_is_rejected(model, table):
    for edge_case in (
        {name: values[:1] for name, values in table.items()},
        table | {"roundness": np.full(400, np.nan)},
    ):
        assert np.isnan(model.predict(edge_case)["width_um"]).all()
    for edge_case in ({name: values[:0] for name, values in table.items()}, table | {"roundness": np.full(400, 1e300)}):
        with pytest.raises(mp.InputError):
            model.predict(edge_case)
