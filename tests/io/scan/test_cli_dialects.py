"""The dialects of CLI+, and what other programs read from a written CLI or ILT file."""

import re
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support.scan_samples import assert_paths_close, make_ascii_cli, make_zip

STATE = "$$POWER/300\n$$SPEED/1000\n"
FOUR_HATCHES = "$$HATCHES/1,4,0,0,2,0,0,1,2,1,0,2,2,2,0,3,2,3\n"
NO_JUMP_TIME = mp.JumpTiming(np.inf, 0)


@pytest.fixture
def read_layer(read_layers):
    return lambda commands, **options: read_layers("a.cli", make_ascii_cli(f"$$LAYER/1\n{commands}"), **options)[0]


@pytest.mark.parametrize(
    ("commands", "expected_w", "is_assumed"),
    [
        (f"{STATE}$$POWERS/0,110,2,130\n{FOUR_HATCHES}", [110, 110, 130, 130], False),
        (f"{STATE}$$POWERS/1,110,4,140\n{FOUR_HATCHES}", [110, 110, 110, 140], False),
        (f"$$SPEED/1000\n$$POWERS/1,110,3,130\n{FOUR_HATCHES}", [110, 110, 130, 130], False),
        (f"{STATE}$$POWERS/1,110,3,130\n{FOUR_HATCHES}", [300, 110, 110, 130], True),
        (f"{STATE}{FOUR_HATCHES}$$POWERS/0,110,2,130\n", [110, 110, 130, 130], False),
        (f"{STATE}$$POWERS/0,110\n{FOUR_HATCHES}{FOUR_HATCHES}", [110] * 4 + [300] * 4, False),
        (f"$$SPEED/1000\n$$POWERS/0,110,3,130\n{FOUR_HATCHES}{FOUR_HATCHES}", [110] * 3 + [130] * 5, False),
    ],
)
def test_index_base_is_inferred_or_stated(read_layer, commands, expected_w, is_assumed):
    path = read_layer(commands)
    assert path.power_w.tolist() == expected_w
    assert any("`index_base`" in text for text in path.assumptions) == is_assumed


def test_index_base_comes_from_any_layer_or_from_the_option(read_layer):
    commands = f"{STATE}$$POWERS/2,120\n{FOUR_HATCHES}"
    assert read_layer(f"{commands}$$LAYER/2\n$$POWERS/4,1\n{FOUR_HATCHES}").power_w.tolist() == [300, 120, 120, 120]
    assert read_layer(commands, index_base=1).power_w.tolist() == [300, 120, 120, 120]
    with pytest.raises(mp.FileError, match=r"line 9: \$\$POWERS has the index 0"):
        read_layer(f"{STATE}$$POWERS/0,120\n{FOUR_HATCHES}", index_base=1)


def test_speeds_hold_and_waits_follow_their_vector(read_layer):
    path = read_layer(
        f"$$POWERS/0,200\n$$SPEEDS/0,400,2,800\n$$WAIT/1,20000,3,7000\n{FOUR_HATCHES}", jumps=NO_JUMP_TIME
    )
    assert_allclose([path.duration_s, path.start_s], [[0.005, 0.005, 0.0025, 0.0025], [0, 0.005, 0.03, 0.0325]])
    assert path.pause_after_s == pytest.approx(0.007)


def test_wait_at_the_end_of_an_ilt_member_precedes_the_next(read_layers):
    member = make_ascii_cli(f"$$LAYER/1\n{STATE}$$WAIT/0,9000\n$$HATCHES/1,1,0,0,2,0")
    (path,) = read_layers("a.ilt", make_zip({"a.cli": member, "b.cli": member}), jumps=NO_JUMP_TIME)
    assert_allclose(path.start_s, [0, 0.011])


@pytest.mark.parametrize("spot", ["0.08", "80"])
def test_param_sets_power_speed_and_beam_and_others_are_named(read_layer, spot):
    values = {"laser_power": 280, "scanning_speed": 1200, "spot_diameter": spot, "defocus": -2, "wobble": 1}
    path = read_layer("".join(f"$$PARAM/{name},double,{value}\n" for name, value in values.items()) + FOUR_HATCHES)
    assert (path.power_w[0], path.speed_mm_s[0], path.spot_um[0], path.focus_mm[0]) == (280, 1200, 80, -2)
    assert "do not affect the prediction: wobble." in " ".join(path.assumptions)


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (f"$$POWER/200\n$$SPEED/1,200\n{FOUR_HATCHES}", "decimal mark or a thousands separator"),
        (f"{STATE}$$HATCHES/1,1,0,5,0,2,5,0", "decimal commas"),
        (f"{STATE}$$HATCHES/1,1,0,0,2,0,0,1,2,1", "decimal commas"),
        (f"{STATE}$$PARAM/a,int,1\nHATCHES/1,1,0,0,2,0\n{FOUR_HATCHES}", "not a command"),
        (f"{STATE}$$POWERS/0,1\n{FOUR_HATCHES}$$WAIT/0,1", "no record after it"),
    ],
)
def test_ambiguous_or_lost_data_is_an_error(read_layer, commands, message):
    with pytest.raises(mp.FileError, match=message):
        read_layer(commands)


def make_random_commands(rng):
    """Return commands as a name, integers, and numbers with their index if any, and the vectors that they give."""
    commands, rows = [("LAYER", [], [(None, 0.04)])], []
    for _ in range(rng.integers(1, 6)):
        count, is_polyline = rng.integers(1, 6), rng.random() < 0.5
        points = rng.integers(-20_000, 20_000, (count + 1 if is_polyline else 2 * count, 2)) / 100
        power_w, speed_mm_s = np.full(count, rng.integers(300, 4000) / 10), rng.integers(2000, 20_000) / 10
        commands += [("POWER", [], [(None, power_w[0])]), ("SPEED", [], [(None, speed_mm_s)])]
        if rng.random() < 0.5:
            steps = [(index, rng.integers(300, 4000) / 10) for index in sorted({0, rng.integers(count)})]
            commands.append(("POWERS", [], steps))
            for index, value in steps:
                power_w[index:] = value
        header = ("POLYLINE", [1, 2, count + 1]) if is_polyline else ("HATCHES", [1, count])
        commands.append((*header, [(None, value) for value in points.ravel()]))
        xy_mm = np.hstack([points[:-1], points[1:]]) if is_polyline else points.reshape(-1, 4)
        rows.append(np.column_stack([xy_mm, power_w, np.full(count, speed_mm_s)]))
    return commands, np.vstack(rows)


@given(
    seed=st.integers(0, 2**32),
    mark=st.sampled_from(".,"),
    separator=st.sampled_from([",", ";", ", ", " ; "]),
    prefix=st.sampled_from(["$$", "$", "  $$", "// note //\n$"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
)
def test_every_spelling_gives_the_vectors_that_were_printed(tmp_path_factory, seed, mark, separator, prefix, line_end):
    commands, expected = make_random_commands(np.random.default_rng(seed))
    lines = []
    for name, integers, numbers in commands:
        cells = [*[index, f"{value:.3f}".replace(".", mark)] for index, value in numbers]
        lines.append(f"{prefix}{name}/" + separator.join(str(cell) for cell in integers + cells if cell is not None))
    file = tmp_path_factory.mktemp("in") / "a.cli"
    file.write_text(make_ascii_cli(line_end.join(lines).lower(), f"$$UNITS/1{mark}000\n"), newline="")
    (path,) = mp.read(file)
    assert_allclose(np.column_stack([path.xy_mm, path.power_w, path.speed_mm_s]), expected)
    assert path.z_mm[0] == 0.04


def compute_basic_energy_j(text):
    """Read as a program does that has single precision, and knows only $$POWER, $$SPEED and the geometry."""
    energy_j, state = 0.0, {}
    for name, arguments in re.findall(r"(?m)^\$\$(POWER|SPEED|HATCHES|POLYLINE)/(.*)", text):
        state[name] = values = np.array(arguments.split(","), np.float32).astype(float)
        if name in ("HATCHES", "POLYLINE"):
            points = values[2 + (name == "POLYLINE") :].reshape(-1, 2)
            steps = np.diff(points, axis=0)[:: 1 + (name == "HATCHES")]
            energy_j += np.hypot(*steps.T).sum() * state["POWER"][0] / state["SPEED"][0]
    return energy_j


def read_cli_texts(file):
    if file.suffix == ".cli":
        return [file.read_text()]
    with zipfile.ZipFile(file) as archive:
        return [archive.read(name).decode() for name in archive.namelist() if name.endswith(".cli")]


@pytest.mark.parametrize("suffix", [".cli", ".ilt"])
@pytest.mark.parametrize("length_mm", [0, 2])
def test_basic_reader_gets_the_energy_of_varying_powers_and_of_spots(tmp_path, suffix, length_mm):
    xy_mm, power_w = [(201.37, y, 201.37 + length_mm, y) for y in range(5)], [300, 100, 150, 150, 80]
    path = mp.ScanPath.from_vectors(xy_mm, power_w, 1000, exposure_s=0.002)
    mp.write(path, file := tmp_path / f"a{suffix}")
    assert sum(map(compute_basic_energy_j, read_cli_texts(file))) == pytest.approx(sum(power_w) * 0.002, rel=1e-4)
    assert_paths_close(mp.read(file), [path], atol=1e-8)


@pytest.mark.parametrize("suffix", [".cli", ".ilt"])
def test_continuous_hatches_are_a_polyline_and_a_dwell_between_them_is_a_wait(tmp_path, suffix):
    xy_mm = mp.patterns.polyline([(0, 0), (2, 0), (2, 1), (0, 1)])
    path = mp.ScanPath.from_vectors(xy_mm, 200, 1000, start_s=[0, 0.002, 0.008])
    mp.write(path, file := tmp_path / f"a{suffix}")
    assert "$$POLYLINE/0,2,3,0,0,2,0,2,1\n" in read_cli_texts(file)[0]
    assert_paths_close(mp.read(file), [path])


def test_round_trip_keeps_waits_and_delays(write_file, tmp_path):
    delays = "$$PARAM/polygon_delay,double,55\n$$PARAM/laser_on_delay,double,-20\n"
    commands = f"$$LAYER/1\n{delays}{STATE}$$WAIT/0,3000,3,500\n{FOUR_HATCHES}$$POLYLINE/1,2,3,5,0,7,0,7,1"
    mp.write(build := mp.read(write_file("a.cli", make_ascii_cli(commands))), tmp_path / "b.cli")
    assert all(line in (tmp_path / "b.cli").read_text() for line in [*delays.split(), "$$WAIT/0,3000,3,500\n"])
    assert_paths_close(mp.read(tmp_path / "b.cli"), build)


def test_repeated_heights_are_written_increasing(tmp_path):
    paths = [mp.ScanPath.from_vectors([0, 0, 2, 0], 200, 800, z_mm=30, layer=layer) for layer in range(3)]
    mp.write(mp.Build.from_paths(paths), tmp_path / "a.cli")
    heights_mm = np.array(re.findall(r"LAYER/(.*)", (tmp_path / "a.cli").read_text()), np.float32)
    assert (np.diff(heights_mm) > 0).all()
    assert_allclose(heights_mm, 30, atol=5e-5)


def test_ilt_sections_have_five_lines_and_names_end_with_their_kind(tmp_path):
    path = mp.ScanPath.from_vectors(mp.patterns.serpentine(2, 3), 200, 800, kind=[1, 0, 1])
    mp.write(path, tmp_path / "a.ilt")
    with zipfile.ZipFile(tmp_path / "a.ilt") as archive:
        text = archive.read("modelsection_param.txt").decode("latin-1")
    sections = re.findall(r"\[.*modelsection_\d+_s1_(.+)\.cli\]\r\n((?:\w+ = [\d.]+ \S+\r\n)+)", text)
    assert [(kind, lines.count("=")) for kind, lines in sections] == [("vk", 5), ("vs", 5), ("vk", 5)]
    assert_paths_close(mp.read(tmp_path / "a.ilt"), [path])


@pytest.mark.parametrize(("distance_um", "exposure_us", "on_time_s"), [(100, 80, 20 * 80e-6), (200, 400, 0.002)])
def test_ilt_point_exposure_applies_unless_it_is_a_placeholder(
    write_file, tmp_path, distance_um, exposure_us, on_time_s
):
    settings = "[a.cli]\nLaserSpeed = 1000\nLaserPower = 200\nspot_diameter = 0.07 mm\n"
    settings += f"PointDistance = {distance_um} µm\nExposureTime = {exposure_us} µs\n"
    members = {"a.cli": make_ascii_cli("$$LAYER/1\n$$HATCHES/1,1,0,0,2,0"), "modelsection_param.txt": settings}
    mp.write(build := mp.read(write_file("a.ilt", make_zip(members))), tmp_path / "b.ilt")
    for (path,) in (build, mp.read(tmp_path / "b.ilt")):
        assert (path.duration_s[path.power_w > 0].sum(), path.spot_um[0]) == pytest.approx((on_time_s, 70), rel=0.051)
        assert ("PointDistance" in " ".join(path.assumptions)) == (exposure_us == 400)


def test_zero_length_hatches_are_spots_that_need_an_exposure_time(read_layer):
    commands = f"{STATE}$$HATCHES/1,3,0,0,0,0,1,0,1,0,2,0,2,0"
    assert read_layer(commands, exposure_s=8e-5).duration_s.tolist() == [8e-5] * 3
    with pytest.raises(mp.MissingSettingError, match="`exposure_s`"):
        read_layer(commands)


def test_zero_length_artifacts_are_named_and_repeated_points_are_not_spots(read_layer):
    commands = f"{STATE}{FOUR_HATCHES}$$HATCHES/1,2,2,3,2,3,9,9,9,9"
    assert "`exposure_s` makes them stationary spots" in " ".join(read_layer(commands).assumptions)
    assert read_layer(commands, exposure_s=8e-5).duration_s[4:].tolist() == [0, 8e-5]


def test_short_hatch_at_an_ordinary_speed_is_not_a_spot(read_layer):
    assert read_layer(f"$$POWER/200\n$$SPEED/100\n{FOUR_HATCHES}$$HATCHES/1,1,5,5,5.001,5").length_mm[4] > 0


@pytest.mark.parametrize(
    "commands",
    [
        "$$PARAM/LaserPower,double,187.5\n$$PARAM/ScanSpeed,double,600\n$$PARAM/SpotSize,double,0.08\n",
        '$$param/"laser power",double,187.5\r\n$$param/marking_speed,int,600\r\n$$param/beam_diameter,int,80\r\n',
        "$$PARAM/laser_power,187,5\n$$PARAM/scan_velocity,600\n$$PARAM/spot_diameter,0.08\n",
        "$$LASERPOWER/187.5\n$$VELOCITY/600\n$$SPOTSIZE/80\n",
    ],
)
def test_spellings_of_a_setting_override_the_earlier_value(read_layer, commands):
    path = read_layer(f"{STATE}{commands}$$PARAM/laser_power_rate,double,50\n{FOUR_HATCHES}")
    assert (path.power_w[0], path.speed_mm_s[0], path.spot_um[0]) == (187.5, 600, 80)


def test_wait_at_the_last_point_of_a_record_is_kept(read_layer):
    path = read_layer(f"{STATE}$$POWERS/0,110\n$$WAITS/4,20000\n{FOUR_HATCHES}{FOUR_HATCHES}", jumps=NO_JUMP_TIME)
    assert_allclose(np.diff(path.start_s), [0.002] * 3 + [0.022] + [0.002] * 3)


def test_two_decimal_commas_are_not_an_extra_point(read_layer):
    with pytest.raises(mp.FileError, match="decimal commas"):
        read_layer("$$POWER/187,5\n$$SPEED/1000\n$$POLYLINE/1,2,3,0,0,2,5,0,2,5,1\n")


@pytest.mark.parametrize(("units", "first_height"), [("1,000", "1"), ("1", "0,96")])
def test_decimal_comma_in_the_header_or_an_earlier_layer_applies_to_coordinates(read_layers, units, first_height):
    geometry = f"$$LAYER/{first_height}\n$$LAYER/2\n{STATE}$$HATCHES/1,1,-0,50,0,25,2,50,0,25\n"
    text = f"$$HEADERSTART\n$$ASCII\n$$UNITS/{units}\n$$HEADEREND\n$$GEOMETRYSTART\n{geometry}$$GEOMETRYEND\n"
    assert read_layers("a.cli", text)[0].xy_mm.tolist() == [[-0.5, 0.25, 2.5, 0.25]]
