import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples
from support.scan_samples import HATCHES, SQUARE_EDGES, encode_message, flatten_rows, make_ovf

SETS = {0: encode_message((1, 100.0), (2, 1000.0), (4, 50.0), (5, 1000.0), (6, 2.0))}


@pytest.fixture
def read_plane(read_layers):
    """Reads a file that has one work plane with the given blocks."""
    return lambda *blocks, shell=b"", sets=SETS, **options: read_layers(
        "a.ovf", make_ovf([(shell, blocks)], sets), **options
    )[0]


def encode_block(kind, points, *fields):
    return encode_message((kind, encode_message((1, flatten_rows(points)))), *fields)


def test_blocks_use_the_parameter_set_of_their_key(read_layers):
    (path,) = read_layers("a.ovf", samples.OVF)
    assert_allclose(path.xy_mm, SQUARE_EDGES + HATCHES)
    assert (path.power_w.tolist(), path.kind.tolist()) == ([90] * 4 + [200] * 2, [1] * 4 + [0] * 2)
    assert (path.layer, path.part[0], path.part_names, path.layer_um) == (1, 5, {5: "bracket"}, 40)
    assert_allclose(path.start_s[4:] - path.end_s[3:-1], [300e-6 + 2**0.5 / 2000, 400e-6 + 1 / 2000])


@pytest.mark.parametrize("count", [7, 8, 1023, 1024, 5000])
def test_multibyte_varint_lengths_and_positions_are_decoded(read_plane, count):
    rows = np.arange(4 * count).reshape(-1, 4) / 64
    assert_allclose(read_plane(encode_block(2, rows), encode_block(2, HATCHES)).xy_mm, [*rows, *HATCHES])


def test_floats_may_be_unpacked_or_chunked(read_plane):
    assert_allclose(
        read_plane(encode_message((2, encode_message((1, 1.0), (1, [1, 3]), (9, 4), (1, [1, 3, 2, 1, 2]))))).xy_mm,
        HATCHES,
    )


def test_points_and_pauses_are_timed_per_laser(read_plane):
    path = read_plane(
        encode_block(3, [(1, 1)]),
        encode_message((10, encode_message((1, 700)))),
        encode_block(2, HATCHES, (53, 1)),
        encode_block(3, [(2, 1)]),
    )
    assert path.laser.tolist() == [0, 1, 1, 0]
    assert_allclose(path.duration_s[[0, 3]], 100e-6)
    assert_allclose(path.start_s, [0, 0, 0.003, 100e-6 + 700e-6 + 0.001])


def test_points_without_exposure_require_exposure_s(read_plane):
    sets = {0: encode_message((1, 100.0))}
    with pytest.raises(mp.MissingSettingError, match="`exposure_s`"):
        read_plane(encode_block(3, [(1, 1)]), sets=sets)
    assert read_plane(encode_block(3, [(1, 1)]), sets=sets, exposure_s=1e-4).duration_s[0] == 1e-4


def test_adaptive_blocks_give_power_ramps_and_steps(read_plane):
    sequence = encode_message((1, [0, 0, 100, 1, 0, 200, 1, 0, 50, 2, 0, 50]))
    path = read_plane(
        encode_message((11, sequence)),
        encode_message((12, encode_message((1, sequence)))),
        encode_message((11, sequence + encode_message((2, 1)))),
    )
    assert path.power_w.tolist() == [100, 50, 100, 50, 100, 100]
    assert path.end_power_w.tolist() == [200, 50, 200, 50, 100, 100]


def test_positive_arc_is_clockwise(read_plane):
    path = read_plane(encode_message((4, encode_message((1, np.float64(90)), (2, 2.0), (4, [10, 10])))))
    assert_allclose([*path.xy_mm[0, :2], *path.xy_mm[-1, 2:]], [12, 10, 10, 8])
    assert path.length_mm.sum() == pytest.approx(np.pi, rel=1e-3)


def test_ellipse_has_its_semi_axes(read_plane):
    path = read_plane(
        encode_message(
            (5, encode_message((1, 3.0), (2, 1.0), (4, encode_message((1, np.float64(360)), (2, 3.0), (4, [0, 0])))))
        )
    )
    assert_allclose((path.xy_mm[:, 0] / 3) ** 2 + path.xy_mm[:, 1] ** 2, 1)
    assert path.length_mm.sum() == pytest.approx(13.3649, rel=1e-3)


def test_3d_block_is_transformed_to_the_job_frame(read_plane):
    path = read_plane(encode_block(7, [(1, 0, 0.5, 2, 0, 0.5)]), shell=encode_message((2, 10.0), (4, 1.0), (7, 90.0)))
    assert_allclose([*path.xy_mm[0], path.z_mm[0]], [10, 1, 10, 2, 1.5])


def test_repeats_count_additional_passes(read_plane):
    path = read_plane(encode_block(2, HATCHES, (54, 1)), encode_block(2, [(0, 0, 1, 0)]), shell=encode_message((9, 2)))
    assert_allclose(path.xy_mm, [*HATCHES, *HATCHES, (0, 0, 1, 0)] * 3)


def test_an_empty_set_is_unpowered_but_an_undefined_one_is_missing(read_plane):
    sets = SETS | {1: b""}
    assert read_plane(
        encode_block(2, HATCHES), encode_block(2, HATCHES, (50, 1)), sets=sets, power_w=70
    ).power_w.tolist() == [
        70,
        70,
        0,
        0,
    ]
    with pytest.raises(mp.MissingSettingError, match="`power_w`"):
        read_plane(encode_block(2, HATCHES, (50, 2)), sets=sets)


def test_planes_at_one_height_are_one_layer(read_layers):
    planes = [(encode_message((4, z)), [encode_block(2, HATCHES)]) for z in (1.0, 1.0, 2.0)]
    assert [(path.layer, len(path)) for path in read_layers("a.ovf", make_ovf(planes, SETS))] == [(0, 4), (2, 2)]


def test_unparsable_metadata_is_ignored(read_layers):
    assert (
        len(
            read_layers(
                "a.ovf",
                make_ovf(
                    [(b"", [encode_block(2, HATCHES)])], SETS, encode_message((2, encode_message((6, b"<xml/>"))))
                ),
            )
        )
        == 1
    )


def test_big_endian_offsets_and_other_ovf_formats_are_rejected(read_layers):
    (position,) = struct.unpack_from("<q", samples.OVF, 4)
    with pytest.raises(mp.FileError, match="index points outside"):
        read_layers("a.ovf", b"LVF!" + struct.pack(">q", position) + samples.OVF[12:])
    with pytest.raises(mp.FileError, match="starts with LVF!"):
        read_layers("a.ovf", "# OOMMF OVF 2.0")


def test_skywriting_adds_its_run_in_and_run_out_to_each_jump(read_plane):
    sets = {0: SETS[0] + encode_message((10, 2), (19, 900.0), (20, 700.0))}
    path = read_plane(encode_block(2, HATCHES), sets=sets)
    assert path.start_s[1] - path.end_s[0] == pytest.approx(1 / 1000 + 1600e-6)


def test_laser_and_polygon_delays_and_focus_reach_the_path(read_plane):
    sets = {0: SETS[0] + encode_message((3, 5.0), (12, -50.0), (13, 250.0), (15, 200.0))}
    path = read_plane(encode_block(1, [(0, 0), (2, 0), (2, 2)]), sets=sets)
    assert path.duration_s[path.power_w > 0].sum() == pytest.approx(0.004 - 300e-6 + 200e-6)
    assert set(path.focus_mm) == {5}


def test_fields_that_are_not_modeled_are_named(read_plane):
    sets = {0: SETS[0] + encode_message((25, encode_message((1, 50.0))), (26, b"name"), (27, 6), (140, 1))}
    assumptions = " ".join(read_plane(encode_block(2, HATCHES), sets=sets).assumptions)
    assert "prediction: powerGradient, beam_shape_profile_nr, parameter field 140." in assumptions


def test_adaptive_hatch_with_several_parameters_has_no_jump_inside(read_plane):
    sequence = encode_message((1, [0, 0, 500, 100, 1, 0, 500, 200, 3, 0, 1500, 200]), (2, bytes([4, 0])))
    path = read_plane(encode_message((12, encode_message((1, sequence)))), sets={0: encode_message((11, 300.0))})
    assert (path.end_power_w.tolist(), path.speed_mm_s.tolist()) == ([200, 200], [500, 1000])
    assert path.start_s[1] == pytest.approx(path.end_s[0])


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        (14, [(1, [0, 0, 0.5, 0, 1, 1])]),
        (13, [(1, [0, 0, 1 / 3, 0, 2 / 3, 1 / 3, 1, 1])]),
        (16, [(1, [0, 0, 0.25, 0, 0.5, 0.25, 0.75, 0.5]), (2, 1.0), (3, 1.0)]),
        (20, [(1, [0, 0, 0, 0.5, 0, 0]), (2, 1.0), (3, 1.0)]),
    ],
)
def test_bezier_curves_follow_the_parabola_within_1_um(read_plane, field, fields):
    path = read_plane(encode_message((field, encode_message(*fields))))
    x_mm, y_mm = (path.xy_mm[:, :2] + path.xy_mm[:, 2:]).T / 2
    assert_allclose(y_mm, x_mm**2, atol=1.001e-3)
    assert path.length_mm.sum() == pytest.approx(5**0.5 / 2 + np.arcsinh(2) / 4, rel=1e-3)


def test_sync_block_that_a_barrier_cannot_model_is_named(read_plane):
    sync = encode_message((21, encode_message((1, 2))), (53, 1))
    path = read_plane(sync, encode_block(2, HATCHES, (53, 1)), encode_block(2, HATCHES))
    assert any("sync_block" in text for text in path.assumptions)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (encode_block(22, HATCHES), "unknown type, in field 22"),
        (encode_block(2, [(0, 0, np.nan, 1)]), "not finite"),
        (encode_message((21, encode_message((1, 7)))), "a block that the plane does not have"),
    ],
)
def test_invalid_block_is_rejected(read_plane, block, message):
    with pytest.raises(mp.FileError, match=message):
        read_plane(encode_block(2, HATCHES), block)
