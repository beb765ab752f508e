"""Simultaneous beams, nested directories, and what ORNL and .lsr files keep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples
from support.cli import invoke_command

FOAM_HEADER = "Mode X Y Z Power Param\n"
LSR_ROW = "200 0 0 -1 0 0 {0} 2 0 {0} {1} 1000 0\n"


def test_first_dwell_deposits_energy(read_layers):
    (path,) = read_layers("path", f"{FOAM_HEADER}1 0 0 0 200 0.002\n0 0.002 0 0 200 0.8\n")
    assert_allclose([path.end_s[-1], path.power_w @ path.duration_s], [0.0045, 0.9])


def test_row_count_may_include_the_end_marker(read_layers):
    text = samples.ADAMANTINE.replace("\n2\n", "\n3\n") + "SCAN_PATH_END\n"
    assert read_layers("a.txt", text, power_w=100)[0].xy_mm.tolist() == [[1, 0, 3, 0]]


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.parametrize(
    ("dictionary", "expected"),
    [
        ("sources { a { path scanPath_1; } b { path scanPath_2; } }", [[0, 1]]),
        ("sources (b a); a { pathName scanPath_1; } b { pathName scanPath_2; }", [[1, 0]]),
        ("sources (b); a { pathName scanPath_1; } b { pathName scanPath_2; }", [[1]]),
        ("sources { a { path scanPath; } /* b { path scanPath_2; } */ }", [[0], [0]]),
    ],
)
def test_heat_source_dictionary_tells_beams_from_layers(write_file, tmp_path, is_zip, dictionary, expected):
    files = {f"scanPath_{beam}": f"{FOAM_HEADER}1 0 {beam}e-3 0 0 0\n0 3e-3 {beam}e-3 0 150 1\n" for beam in (1, 2)}
    files["heatSourceDict"] = dictionary
    for name, text in files.items():
        write_file(f"job/{name}", text)
    build = mp.read(write_file("job.zip", samples.make_zip(files)) if is_zip else tmp_path / "job")
    assert [path.laser.tolist() for path in build] == expected
    assert not any(path.start_s.any() for path in build)


def make_build(paths):
    by_number = {path.layer: path for path in paths}
    return mp.Build(list(by_number), by_number.__getitem__)


def make_two_laser_build():
    """The lasers finish each layer at different times, one of them skips a layer, and two layers are empty."""
    lines, paths = mp.patterns.serpentine(2, 3), []
    for layer, lasers in ((0, [0, 0, 2]), (1, [0, 0, 0]), (4, [0, 2, 2])):
        start_s = [0, 0.004, 0.008] if layer == 1 else [0, 0.004, 0.001] if layer == 0 else [0.002, 0, 0.005]
        settings = {"z_mm": 0.04 * (layer + 1), "layer": layer, "layer_um": 40, "wait_s": 3 + layer, "spot_um": 80}
        paths.append(mp.ScanPath.from_vectors(lines, [200, 150, 100], 800, start_s, laser=lasers, **settings))
    return make_build(paths)


@pytest.mark.parametrize(("name", "format_name"), [("job", "ornl"), ("job", "3dthesis"), ("a.lsr", None)])
def test_lasers_their_timing_and_empty_layers_survive(tmp_path, name, format_name):
    mp.write(build := make_two_laser_build(), tmp_path / name, format=format_name)
    actual_build = mp.read(tmp_path / name)
    assert [(path.layer, path.layer_um) for path in actual_build] == [(0, 40), (1, 40), (4, 40)]
    assert [path.wait_s for path in actual_build[1:]] == [4, 7]
    for actual, expected in zip(actual_build, build, strict=True):
        order = np.argsort(actual.xy_mm[:, 1])
        assert actual.laser[order].tolist() == expected.laser.tolist()
        assert_allclose(actual.power_w[order], expected.power_w)
        assert_allclose(actual.start_s[order] - actual.start_s.min(), expected.start_s, atol=1e-8)
        assert set(actual.spot_um) == {80}


@pytest.mark.parametrize("name", ["a.txt", "a.lsr"])
def test_empty_layers_survive_in_one_file(tmp_path, name):
    lines = mp.patterns.serpentine(2, 2)
    paths = [mp.ScanPath.from_vectors(lines, 200, 800, z_mm=0.04 * (n + 1), layer=n, layer_um=40) for n in (300, 306)]
    mp.write(make_build(paths), tmp_path / name)
    samples.assert_paths_close(mp.read(tmp_path / name), paths, ("xy_mm", "layer", "layer_um"))


def test_3dthesis_dialect_has_millimeters_factors_and_a_beam_file(tmp_path):
    path = mp.ScanPath.from_vectors(samples.HATCHES, [200, 150], 1000, [0, 0.003], z_mm=0.04, spot_um=80)
    mp.write(path, tmp_path / "job", format="3dthesis")
    assert "set Power to 200" in " ".join(mp.write(path, tmp_path / "a.txt", format="3dthesis"))
    rows = [(1, 1, 1, 0.04, 0, 0), (0, 3, 1, 0.04, 1, 1), (1, 3, 2, 0.04, 0, 1e-3), (0, 1, 2, 0.04, 0.75, 1)]
    for file in (tmp_path / "job/Path.txt", tmp_path / "a.txt"):
        assert_allclose(np.loadtxt(file, skiprows=1), rows)
        assert mp.read(file)[0].power_w.tolist() == [200, 150]
    words = (tmp_path / "job/Beam.txt").read_text().split()
    assert_allclose([float(words[words.index(key) + 1]) for key in ("Width_X", "Power")], [20e-6 * 6**0.5, 200])


def test_3dthesis_factors_may_be_watts_of_a_unit_beam(write_file):
    write_file("job/Beam.txt", "Intensity\n{\n\tPower 1\n}\n")
    file = write_file("job/Path.txt", "any header\n1 0 0 0 0 0\n0 2 0 0 250 1\n")
    for source in (file, file.parent):
        (path,) = mp.read(source, format="3dthesis")
        assert (path.length_mm[0], path.power_w[0]) == (2, 250)


@pytest.mark.parametrize(
    ("row", "end_w"),
    [
        ("200 0 0 -2 0 0 0 2 0 0 0 800 0", 200),
        ("200 0 0 -5 0 0 0 2 0 0 0 800 0 3", 200),
        ("200 1 0 0 -2 0 0 0 2 0 0 0 800 0", 1),
    ],
)
def test_lsr_direction_may_have_any_length(read_layers, row, end_w):
    (path,) = read_layers("a.lsr", row)
    assert (path.xy_mm.tolist(), path.end_power_w[0]) == ([[0, 0, 2, 0]], end_w)


def test_nested_export_is_a_build_whose_column_11_is_the_focus(write_file, tmp_path):
    write_file("job/export_info.json", "{}")
    for number in (1, 2):
        write_file(f"job/layers/layer_{number}.lsr", LSR_ROW.format(0.03 * number, 2))
    build = mp.read(tmp_path / "job")
    assert [(path.layer, path.focus_mm[0], path.spot_um[0]) for path in build] == [(1, 2, 0), (2, 2, 0)]
    mp.write(build, tmp_path / "a.lsr")
    assert mp.read(tmp_path / "a.lsr")[0].focus_mm[0] == 2


def test_parts_in_subdirectories_are_scanned_in_turn_and_hidden_directories_are_named(write_file, tmp_path):
    (tmp_path / "job").mkdir()
    for name in ("part1/1.lsr", "part2/1.lsr", "part2/old/1.lsr"):
        write_file(f"job/{name}", LSR_ROW.format(0.03, 0.04))
    (tmp_path / "job/loop").symlink_to(tmp_path / "job")
    (path,) = mp.read(tmp_path / "job")
    assert_allclose(path.start_s, [0, 0.002])
    assert "not part of the build: old/" in " ".join(path.assumptions)


def test_directory_depth_is_limited(tmp_path):
    tmp_path.joinpath(*"abcdefghij").mkdir(parents=True)
    with pytest.raises(mp.TooLargeError, match="8 levels"):
        mp.read(tmp_path)


@pytest.mark.parametrize("command", ["predict", "simulate"])
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cli", samples.make_ascii_cli("$$LAYER/1\n$$POWER/0\n$$SPEED/900\n$$HATCHES/1,1,0,0,2,0"), "0 W"),
        ("a.cli", samples.make_ascii_cli("$$LAYER/1\n$$POWER/9\n$$SPEED/900\n$$POLYLINE/1,2,2,1,1,1,1"), "zero length"),
        ("a.gcode", "M5\nG0 X1 Y1\n", "no vectors"),
        ("a.txt", f"{FOAM_HEADER}1 0 0 0 0 1\n", "no vectors"),
    ],
)
def test_input_that_gives_no_points_is_an_error(write_file, command, name, text, message):
    with pytest.raises(mp.FileError, match=message):
        invoke_command(command, write_file(name, text), "--material=IN625", "--spot=80")


@pytest.fixture
def write_files(tmp_path):
    def write_files(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write_files


def make_line_path(y_mm):
    return f"{FOAM_HEADER}1 0 {y_mm}e-3 0 0 0\n0 0.003 {y_mm}e-3 0 150 1\n"


def test_each_subdirectory_has_its_own_beams(write_files):
    texts = {f"layer{n}/constant/scanPath_{beam}": make_line_path(10 * n + beam) for n in (1, 2) for beam in (1, 2, 3)}
    texts |= {
        f"layer{n}/constant/heatSourceDict": "a { pathName scanPath_1; } b { pathName scanPath_2; }" for n in (1, 2)
    }
    build = mp.read(write_files(texts))
    assert [(path.layer, path.laser.tolist()) for path in build] == [(1, [0, 1]), (2, [0, 1])]
    assert [path.xy_mm[:, 1].round(9).tolist() for path in build] == [[11, 12], [21, 22]]
    assert "These files are not part of the build: scanPath_3." in build[0].assumptions


@pytest.mark.parametrize("name", ["P{part}/000{layer}.txt", "P{part}/{layer}/path.txt", "layer_{layer}/part{part}.txt"])
def test_parts_without_heights_share_the_layer_of_their_number(write_files, name):
    texts = {name.format(part=p, layer=n): make_line_path(10 * n + p) for p in (1, 2) for n in (3, 4)}
    build = mp.read(write_files(texts), layer_um=40)
    assert [(path.layer, path.xy_mm[:, 1].round(9).tolist()) for path in build] == [(3, [31, 32]), (4, [41, 42])]


@pytest.mark.parametrize("is_zip", [False, True])
def test_logs_and_metadata_are_not_scan_files(write_files, write_file, is_zip):
    texts = {"log.csv": "layer,time\n1,3\n", "info.xml": "<info/>", "a/log.csv": "layer,time\n1,3\n"}
    heights_mm = {"a/1": 0.04, "a/2": 0.08, "b/1": 0.12}
    texts |= {f"{name}.lsr": f"195 0 0 -1 0 0 {z} 2 0 {z} 0.04 800 0\n" for name, z in heights_mm.items()}
    build = mp.read(write_file("job.zip", samples.make_zip(texts)) if is_zip else write_files(texts))
    assert [path.z_mm[0] for path in build] == [0.04, 0.08, 0.12]


@pytest.mark.parametrize(("path_name", "beam_name"), [("Path.txt", "Beam.TXT"), ("path.txt", "beam.txt")])
def test_beam_file_is_found_in_another_letter_case(write_files, path_name, beam_name):
    texts = {path_name: "Mode X(mm) Y(mm) Z(mm) Pmod Vel\n1 0 0 0 0 0\n0 3 0 0 0.5 1\n", beam_name: "Power 190\n"}
    assert mp.read(write_files(texts))[0].power_w.tolist() == [95]
