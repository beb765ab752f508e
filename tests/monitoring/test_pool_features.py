import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy import ndimage

import meltpool_fast as mp
from meltpool_fast.monitoring import POOL_FEATURES, pool_features
from support.monitoring_cases import COLUMN, ROW, SHAPES, compute_feature_errors, draw_shape


@pytest.fixture(scope="module")
def stack():
    rng = np.random.default_rng(1)
    return np.array([draw_shape("ellipse", rng)[0][:, 4:-4] for _ in range(12)])


def assert_same_features(actual, expected):
    for name in (*POOL_FEATURES, "status"):
        np.testing.assert_array_equal(actual[name], expected[name], name)


@pytest.mark.parametrize("shape", SHAPES)
def test_features_match_analytical_geometry(shape):
    assert compute_feature_errors(shape, 100, np.random.default_rng(7)).max() < 0.02


def test_noisy_frame_is_thresholded_and_spatter_is_excluded():
    levels = 400 / (1 + (COLUMN / 40) ** 2 + ((ROW - 6) / 20) ** 2) + np.random.default_rng(0).normal(0, 2, ROW.shape)
    levels[3:9, 100:108] = 255
    result = pool_features(levels.round().clip(0, 255).astype(np.uint8))
    assert result["area_um2"] == pytest.approx(np.pi * 800, rel=0.02)
    assert (result["pool_length_um"][0], result["pool_width_um"][0]) == pytest.approx((80, 40), rel=0.02)
    assert result["offset_um"] == pytest.approx(6, abs=0.1)
    assert result["saturated_share"] == pytest.approx(400 / 255 - 1, abs=0.02)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=24), fill=st.nothing()))
def test_random_mask_matches_scipy_and_has_valid_outline_features(mask):
    mask = np.pad(mask, 1)
    result = {name: values[0] for name, values in pool_features(mask).items()}
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    assert (result["status"] == "empty") == (count == 0)
    if count:
        largest = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
        assert result["area_um2"] == largest.sum()
        assert result["offset_um"] == pytest.approx(ndimage.center_of_mass(largest)[0] - (len(mask) - 1) / 2)
        assert 0 <= result["roundness"] <= 1
        assert -1e-9 <= result["convexity_defect"] <= 1


@given(st.integers(0, 1000))
def test_outline_features_are_invariant_under_rotation_and_reflection(seed):
    mask = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 12)), 0.7) > -0.2, 1)
    labels = ndimage.label(mask, np.ones((3, 3)))[0]
    mask = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    result = pool_features([np.rot90(image, rotation_count) for image in (mask, mask.T) for rotation_count in range(4)])
    assert np.ptp(result["roundness"]) < 1e-9
    assert np.ptp(result["convexity_defect"]) < 1e-9


def test_invalid_frames_get_a_status_and_keep_their_rows(stack):
    frames = stack[:5].copy()
    frames[1], frames[2], frames[3] = 200, 255, np.roll(frames[3], 50, axis=0)
    result = pool_features(frames)
    assert result["status"].tolist() == ["ok", "empty", "saturated", "clipped", "ok"]
    assert np.isnan(result["area_um2"]).tolist() == [False, True, True, False, False]


def test_offset_is_perpendicular_to_scan_direction(stack):
    rotated = pool_features(np.rot90(stack, -1, axes=(1, 2)), scan_angle_deg=90)
    assert rotated["offset_um"] == pytest.approx(pool_features(stack)["offset_um"])


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda frames: frames > 0, {}),
        (lambda frames: frames / 255, {}),
        (lambda frames: frames.astype(int), {}),
        (lambda frames: (frames.astype(int) * 257).astype(">u2"), {}),
        (lambda frames: frames.astype(np.uint16) * 16, {"full_scale": 4095}),
        (lambda frames: np.where(frames, 1900.0, np.nan), {"threshold": 1700}),
        (lambda frames: np.stack([frames, frames // 2, 0 * frames], axis=-1), {}),
        (np.asfortranarray, {}),
        (iter, {}),
    ],
)
def test_features_are_independent_of_dtype_and_layout(stack, convert, options):
    assert_same_features(pool_features(convert(stack), **options), pool_features(stack))


def test_iterator_may_reuse_its_buffer_across_batches(stack):
    def generate_frames():
        buffer = np.empty_like(stack[0])
        for frame in range(600):
            buffer[:] = stack[frame % 12]
            yield buffer

    assert_same_features(pool_features(generate_frames()), pool_features(np.tile(stack, (50, 1, 1)), threads=2))


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "L"), ("PNG", "RGBA"), ("png", "P"), ("png", "1"), ("bmp", "L"), ("tif", "RGB"), ("pgm", "L")]
    + [(suffix, "16") for suffix in ("png", "tif", "pgm")],
)
def test_directory_is_read_in_natural_sort_order(stack, tmp_path, suffix, mode):
    for index, frame in enumerate(stack):
        image = Image.fromarray(frame * np.uint16(257)) if mode == "16" else Image.fromarray(frame).convert(mode)
        image.save(tmp_path / f"frame {index}.{suffix}")
    for name in ("Thumbs.db", "._frame 1.png", "notes.txt"):
        (tmp_path / name).write_text("not a frame")
    assert_same_features(pool_features(tmp_path), pool_features(stack))


def save_with_pillow(file, stack):
    first, *rest = map(Image.fromarray, stack)
    first.save(file, save_all=True, append_images=rest, compression="tiff_lzw")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.tif", tifffile.imwrite),
        ("a.tif", lambda file, stack: tifffile.imwrite(file, stack, imagej=True)),
        ("a.tif", lambda file, stack: tifffile.imwrite(file, stack, imagej=True, truncate=True)),
        ("a.tiff", lambda file, stack: tifffile.imwrite(file, stack, compression="zlib", bigtiff=True)),
        ("a.tif", lambda file, stack: tifffile.imwrite(file, 255 - stack, photometric="miniswhite")),
        ("a.tif", save_with_pillow),
    ],
)
def test_stack_is_read_and_truncated_stack_is_rejected(stack, tmp_path, name, save):
    save(file := tmp_path / name, stack)
    assert_same_features(pool_features(file), pool_features(stack))
    content = file.read_bytes()
    for fraction in (0, 0.001, 0.3, 0.5, 0.9):
        file.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(mp.FileError, match=name):
            pool_features(file)


def test_directory_with_inconsistent_or_corrupt_image_is_rejected(stack, tmp_path):
    with pytest.raises(mp.FileError, match="contains no frames"):
        pool_features(tmp_path)
    Image.fromarray(stack[0]).save(tmp_path / "1.png")
    Image.fromarray(stack[0].T).save(tmp_path / "2.png")
    with pytest.raises(mp.FileError, match=r"2\.png.*unlike"):
        pool_features(tmp_path)
    (tmp_path / "2.png").write_bytes((tmp_path / "1.png").read_bytes()[:80])
    with pytest.raises(mp.FileError, match=r"2\.png: cannot be read"):
        pool_features(tmp_path)
    (tmp_path / "2.png").rename(tmp_path / "plot.jpg")
    with pytest.raises(mp.FileError, match="mixes jpg and png"):
        pool_features(tmp_path)


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([], {}, "no frames"),
        (None, {}, "must be an array"),
        (np.zeros(9), {}, "shape"),
        (np.zeros((9, 9, 3)), {}, "shape"),
        (np.zeros((2, 0, 9)), {}, "0 pixels"),
        ([[["a"]]], {}, "numbers"),
        ([[[1], [1, 2]]], {}, "shape"),
        (np.full((9, 9), 255.0), {}, "`full_scale` or `threshold`"),
        (np.full((9, 9), 4095, np.uint16), {}, "reach only 4095"),
        (np.zeros((9, 9), np.uint8), {"threshold": 300}, "below `full_scale`"),
        (np.zeros((9, 9)), {"pixel_um": 0}, "pixel_um"),
        (__file__, {}, "export a video"),
        ("absent.tif", {}, "cannot be read"),
    ],
)
def test_invalid_input_raises_descriptive_error(frames, options, message):
    with pytest.raises(mp.MeltpoolError, match=message):
        pool_features(frames, **options)
