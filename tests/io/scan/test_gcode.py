"""G-code, compared with geometry and times in closed form."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meltpool_fast as mp

START = "G21 G90\nG0 X1 Y1 Z0.04\nM3 S200\n"


@pytest.fixture
def read_program(read_layers):
    return lambda text, **options: read_layers("a.gcode", text, **options)


@pytest.mark.parametrize(
    "text",
    [
        f"{START}G1\xa0X4 F48000\nM5\nM30\nG1 X9",
        "%\nO12 (title (nested))\nN10 g00x1y1z.04\nN20 m04 s200 f48000.\nN30 g01 x+4. *71\n%",
        "G0 X1 Y1 Z0.04 ; Smoothieware has no M3\nG1 X4 S200 F48000 // note\nX9 S0",
        "G0 X1,0 Y1,0 Z0,04\r\nM3 S200\r\nG1 X4, Y1, F48000\r\nG0 X9",
        f"{START}G91\nG1 X3 F48000",
        "M3 I\nG0 X1 Y1 Z0.04\nG1 X4 S200 F48000\nM5 I\nG1 X9",
        "N1 G0 X=1 Y=1 Z=0.04\nN2 M3 S=200\nN3 G1 X=4 F=48000",
        "S200 F48000\nG1 X1 Y1 Z0.04\nLASER_ON\nG1 X4\nLaser off ; done\nG1 X9",
        "T1 M6\nS 200 M 4\nG 0 X 1 Y 1\nG43 Z0.04 H1\nG 1 X 4 F 48000",
        f"{START}G92 X10\nG1 X13 F48000",
        f"{START}G20\nG1 X{4 / 25.4:.12f} F{48000 / 25.4:.9f}",
        f"{START}G71 G76\nG1 X4 F800",
        f"\ufeffG28 X Y\n{START}M104 S20\nM117 Going to X9\nM8 G1 X4 F48000",
    ],
)
def test_dialects_give_the_same_mark(read_layers, text):
    (path,) = read_layers("a.txt", text)
    assert_allclose([*path.xy_mm.ravel(), *path.z_mm, *path.power_w, *path.speed_mm_s], [1, 1, 4, 1, 0.04, 200, 800])


def test_without_laser_commands_feed_moves_or_extrusions_mark(read_program):
    settings = {"power_w": 100, "speed_mm_s": 500}
    (path,) = read_program("G1 X1 Y1 Z0.04\nG1 X4\nG0 Y2\nG1 X1", **settings)
    assert path.xy_mm.tolist() == [[1, 1, 4, 1], [4, 2, 1, 2]]
    (path,) = read_program("G1 Z0.04\nG1 X1 Y1\nG1 X4 E1\nG1 X5 E0.5\nG92 E0\nG1 Y2 E0.1", **settings)
    assert path.xy_mm.tolist() == [[1, 1, 4, 1], [5, 1, 5, 2]]
    with pytest.raises(mp.MissingSettingError, match="`power_w` and `speed_mm_s`"):
        read_program("G1 X4")


@pytest.mark.parametrize(
    ("arc", "center", "turns"),
    [
        ("G3 X3 Y3 I0 J2", (1, 3), 0.25),
        ("G2 X3 Y3 J2", (1, 3), -0.75),
        ("G3 X3 Y3 R2", (1, 3), 0.25),
        ("G2 X3 Y3 R2", (3, 1), -0.25),
        ("G3 X3 Y3 R-2", (3, 1), 0.75),
        ("G2 I2", (3, 1), -1),
        ("G90.1 G3 X1 Y1 I1 J3 P2", (1, 3), 2),
    ],
)
def test_arc_becomes_chords_within_one_micrometer(read_program, arc, center, turns):
    (path,) = read_program(f"{START}{arc} F6000")
    starts, ends = (path.xy_mm - np.tile(center, 2)).view(complex).T
    assert_allclose(abs(ends), 2)
    assert abs(starts + ends).min() / 2 > 2 - 1e-3
    assert np.angle(ends / starts).sum() == pytest.approx(2 * np.pi * turns)
    assert path.end_s[-1] == pytest.approx(abs(turns) * 4 * np.pi / 100, rel=2e-4)


def test_unpowered_moves_take_their_feed_time_and_rapid_ones_the_jump_time(read_program):
    text = f"{START}G1 X3 F60000\nM5\nG1 X3 Y4 F6000\nG1 X7\nM3\nG1 X9 F60000\nG0 Y5\nG4 P0.5\nG1 X7"
    (path,) = read_program(text, jumps=mp.JumpTiming(500, 0.001))
    assert_allclose(path.start_s, [0, 0.072, 0.577])


@pytest.mark.parametrize(
    ("dwell", "options", "expected_s"),
    [
        ("P0.002", {}, 0.002),
        ("P2", {}, 2),
        ("P250", {}, 0.25),
        ("P2", {"dwell_unit": "ms"}, 0.002),
        ("S3", {}, 3),
        ("X.1", {}, 0.1),
    ],
)
def test_dwell_with_m3_is_a_spot(read_program, dwell, options, expected_s):
    (path,) = read_program(f"{START}G4 {dwell}\nM4\nG4 {dwell}", **options)
    assert_allclose([*path.xy_mm.ravel(), *path.duration_s, *path.power_w], [1, 1, 1, 1, expected_s, 200])


@pytest.mark.parametrize("sign", ["", "-"])
def test_heights_give_layers_and_a_dwell_between_them_is_the_wait(write_file, sign):
    layers = [
        f"G0 X0 Y0 Z{sign}{z_mm}\n{dwell}\nG1 X2 F48000\n" for z_mm, dwell in ((0.03, ""), (0.06, "G4 P7"), (0.09, ""))
    ]
    build = pickle.loads(pickle.dumps(mp.read(write_file("a.gcode", "M3 S200\n" + "".join(layers)))))
    assert [(path.layer, path.z_mm[0], path.layer_um, path.wait_s) for path in build[1:]] == [
        (1, 0.06, 30, 7),
        (2, 0.09, 30, None),
    ]


def test_s_as_a_factor_scales_the_nominal_power(read_program):
    (path,) = read_program("M3\nG1 X1 S255 F600\nX2 S51", power_column="factor", power_w=400)
    assert path.power_w.tolist() == [400, 80]
    assert read_program("G1 X1 S0.5 F600", power_w=400)[0].power_w[0] == 200


def test_skipped_words_are_named(read_program):
    (path,) = read_program(f"$H\n{START}M106 S255\nG29\nSET_FAN SPEED=1\nG1 X4 A3 F600")
    assert "do not affect the prediction: $H, M106, G29, SET_FAN, A." in " ".join(path.assumptions)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("G1 X#1", "variable"),
        ("M98 P100", "not supported"),
        ("G41 D1", "not supported"),
        ("G5 X1 Y2 I1 J1", "not supported"),
        ("LINEAR X4 Y2", "not supported"),
        ("WHILE $a", "not supported"),
        ("G18 G2 X3 I1", "XY plane"),
        ("G2 X3 Y1 I5", "from its center"),
        ("G2 X9 R1", "needs I and J"),
        ("G2 I9999 P9999", "chords"),
        ("G1 X3 Z1", "horizontal"),
        ("G1 X3 X4", "two X"),
        ("G1 X3 F1,200", "thousands separator"),
        ("G1 X", "letter and a number"),
        ("G54 G55", "work offset"),
    ],
)
def test_command_that_cannot_be_followed_is_an_error(read_program, line, message):
    with pytest.raises(mp.FileError, match=f"a.gcode: line 4: .*{message}"):
        read_program(f"{START}{line}\n", speed_mm_s=800)


@given(seed=st.integers(0, 2**32))
def test_random_modes_give_the_intended_moves(tmp_path_factory, seed):
    rng, lines, expected = np.random.default_rng(seed), ["M4 S100 G1 F600 X1 Y0"], [[0, 0, 1, 0]]
    position, offset = np.array([1.0, 0]), np.zeros(2)
    for target in rng.uniform(-50, 50, (12, 2)):
        unit_mm, is_relative, is_mark = rng.choice([1, 25.4]), rng.random() < 0.5, rng.random() < 0.7
        lines.append(f"G{21 - (unit_mm > 1)} G{90 + is_relative}")
        if rng.random() < 0.3:
            offset = rng.uniform(-9, 9, 2)
            lines.append("G92 X{:.12f} Y{:.12f}".format(*(position - offset) / unit_mm))
        words = (target - (position if is_relative else offset)) / unit_mm
        lines.append("G{:d} X{:.12f} Y{:.12f}".format(is_mark, *words))
        expected += [[*position, *target]] * is_mark
        position = target
    (file := tmp_path_factory.mktemp("in") / "a.gcode").write_text("\n".join(lines))
    assert_allclose(mp.read(file)[0].xy_mm, expected, atol=1e-8)


def test_fan_commands_switch_the_laser_unless_another_command_does(read_program):
    (path,) = read_program("G1 X1 F6000\nM106 S51\nG1 X4\nM107\nG1 X6\nM106\nG1 X7\nM106 S0\nG1 X9", power_w=200)
    assert (path.xy_mm[:, ::2].tolist(), path.power_w.tolist()) == ([[1, 4], [6, 7]], [40, 200])
    (path,) = read_program(f"{START}M106 S51\nG1 X4 F6000\nM107\nG1 X6")
    assert path.power_w.tolist() == [200, 200]


@pytest.mark.parametrize("commands", ["M3 S200\nM62 P0", "M3 S200\nM67 E0 Q50", "M10", "M42 P4 S255"])
def test_output_that_may_switch_the_laser_is_rejected(read_program, commands):
    with pytest.raises(mp.FileError, match="sets an output that may be the laser's"):
        read_program(f"G0 X1\n{commands}\nG1 X4 F6000", power_w=200)
