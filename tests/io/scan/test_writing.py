import errno
import os
import struct
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples

SUFFIXES = ["cli", "ilt", "ovf", "3mf", "scn", "txt", "lsr", "csv"]
# What each format stores in addition to geometry, one power per vector, speed and jump times.
FEATURES = {
    "cli": {"laser", "part", "kind", "spot_um"},
    "ilt": {"laser", "part", "kind", "spot_um"},
    "ovf": {"laser", "part", "kind", "spot_um", "spots", "dwells"},
    "3mf": {"laser", "part", "kind", "spot_um", "ramps", "dwells"},
    "scn": {"laser", "part", "kind", "spot_um", "dwells"},
    "txt": {"spots", "dwells"},
    "lsr": {"spot_um", "ramps", "dwells"},
    "csv": {"laser", "part", "kind", "spot_um", "ramps", "spots", "dwells"},
}


def make_random_path(seed, features, layer=0):
    """Make polylines and separate vectors with random positions and settings, using only `features`."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 40)
    xy_mm = rng.integers(-150 * 256, 150 * 256, (count, 4)) / 256  # exact in single precision

    def sample_values(*choices):
        return rng.choice(choices, count)[np.maximum.accumulate(np.arange(count) * (rng.random(count) < 0.3))]

    is_chained = sample_values(False, True) & (np.arange(count) > 0)
    is_spot = sample_values(False, False, "spots" in features) & ~is_chained & ~np.roll(is_chained, -1)
    xy_mm[is_chained, :2] = np.roll(xy_mm[:, 2:], 1, axis=0)[is_chained]
    xy_mm[is_spot, 2:] = xy_mm[is_spot, :2]
    power_w = rng.uniform(20, 400, count) if rng.random() < 0.7 else sample_values(100.0, 250.0)
    columns = {
        "laser": np.sort(sample_values(0, 1, 3)),
        "part": sample_values(0, 2, 11),
        "kind": sample_values(0, 1, 2),
        "spot_um": sample_values(60, 85.5),
    }
    path = mp.ScanPath.from_vectors(
        xy_mm,
        power_w,
        sample_values(300, 812.5, 1200),
        end_power_w=np.where(
            sample_values(False, "ramps" in features) & ~is_spot, rng.uniform(20, 400, count), power_w
        ),
        exposure_s=sample_values(1e-4, 2e-3),
        z_mm=0.04 * (layer + 1),
        jumps=[None, mp.JumpTiming(2000, 1e-3), mp.JumpTiming(9000, 0)][rng.integers(3)],
        layer=layer,
        **{name: values for name, values in columns.items() if name in features},
    )
    if rng.random() < 0.5:
        return path
    has_jump = ~is_chained & (np.diff(path.laser, prepend=-1) == 0)
    dwell_s = rng.uniform(0, 0.01, count) * (rng.random(count) < rng.random()) * (has_jump | ("dwells" in features))
    total_dwell_s = np.zeros(count)
    for laser in set(path.laser):
        total_dwell_s[path.laser == laser] = np.cumsum(dwell_s[path.laser == laser])
    return replace(path, start_s=path.start_s + total_dwell_s)


def write_and_read(scan, file, **options):
    mp.write(scan, file)
    return list(mp.read(file, **options))


def compute_energy_j(path):
    return float((path.duration_s * (path.power_w + path.end_power_w) / 2).sum())


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(seed=st.integers(0, 2**32))
def test_round_trip_preserves_supported_features(tmp_path_factory, suffix, seed):
    paths = [make_random_path([seed, layer], FEATURES[suffix], layer) for layer in range(3)]
    actual = write_and_read(mp.Build.from_paths(paths), tmp_path_factory.mktemp("out") / f"a.{suffix}")
    if suffix in ("txt", "lsr"):  # The assumed recoat precedes each later layer's first vector.
        actual[1:] = [replace(path, start_s=path.start_s - 10) for path in actual[1:]]
    samples.assert_paths_close(actual, paths, ("xy_mm", "z_mm", "start_s", "duration_s"), atol=2e-6, rtol=0)
    labels = FEATURES[suffix] & set(samples.COLUMNS)
    samples.assert_paths_close(actual, paths, ("power_w", "end_power_w", "speed_mm_s", *labels), rtol=1e-6)
    assert [(path.layer, path.layer_um) for path in actual] == [(0, 40), (1, 40), (2, 40)] or suffix in ("csv", "scn")


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(seed=st.integers(0, 2**32))
def test_unsupported_features_conserve_energy_and_warn(tmp_path_factory, suffix, seed):
    path, file = make_random_path(seed, FEATURES["csv"]), tmp_path_factory.mktemp("out") / f"a.{suffix}"
    warnings = " ".join(mp.write(path, file, keep_timing=False))
    (actual,) = mp.read(file)
    assert compute_energy_j(actual) == pytest.approx(compute_energy_j(path), rel=1e-5)
    presence = {"ramps": (path.power_w != path.end_power_w).any()}
    presence |= {"spot_um": True, "laser": path.laser.any(), "part": path.part.any(), "kind": (path.kind == 2).any()}
    phrases = {
        "spot_um": "spot size",
        "kind": "label",
        "laser": "laser numbers",
        "part": "part numbers",
    }
    presence["spot_um"] = suffix != "txt" or np.ptp(path.spot_um) > 0  # Its header holds one.
    presence["laser"] &= suffix != "lsr"  # It keeps their numbers, but orders the vectors by time.
    for name, is_present in presence.items():
        if is_present:
            assert (phrases.get(name, name) in warnings) == (name not in FEATURES[suffix]), name


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", samples.FILES)
def test_every_format_converts_to_every_other(write_file, tmp_path, name, suffix):
    build = mp.read(write_file(name, samples.FILES[name]), **samples.REQUIRED_OPTIONS.get(name, {}))
    file = tmp_path / f"out.{suffix}"
    warnings = " ".join(mp.write(build, file, keep_timing=False))
    actual = list(
        mp.read(
            file,
            power_w=100 if "factors of 100 W" in warnings else None,
            power_column="watts" if name == "binary.cli" else None,
        )
    )
    assert_allclose([compute_energy_j(path) for path in actual], [compute_energy_j(path) for path in build], rtol=1e-6)
    assert_allclose([path.length_mm.sum() for path in actual], [path.length_mm.sum() for path in build], atol=2e-3)
    assert_allclose(
        [np.ptp([*p.start_s, *p.end_s]) for p in actual], [np.ptp([*p.start_s, *p.end_s]) for p in build], atol=2e-6
    )


def split_vectors(path):
    """Split each vector in two and give it new powers, as the optimizer does."""
    halves = path.take_rows(np.repeat(np.arange(len(path)), 2))
    xy_mm, second = halves.xy_mm.copy(), np.arange(len(halves)) % 2 == 1
    middle = (xy_mm[:, :2] + xy_mm[:, 2:]) / 2
    xy_mm[second, :2], xy_mm[~second, 2:] = middle[second], middle[~second]
    split = replace(
        halves, xy_mm=xy_mm, duration_s=halves.duration_s / 2, start_s=halves.start_s + second * halves.duration_s / 2
    )
    return split.with_power(np.linspace(110, 190, len(split)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_split_straight_vector_is_read_back_collinear(tmp_path, suffix):
    corners = np.column_stack([[0, 0.02, 0.11, 0.13, 1.7, 3.01, 3.01], [0, 0, 0, 0, 0, 0, 1]])
    xy_mm = mp.patterns.place(mp.patterns.polyline(corners), 211.3, 187.7, 67)
    power_w = np.array([150, 153, 160, 162, 190, 195, 195])
    path = mp.ScanPath.from_vectors(xy_mm, power_w[:-1], 777, end_power_w=power_w[1:])
    (actual,) = write_and_read(path, tmp_path / f"a.{suffix}")
    points = actual.sample(0.05)
    assert len(points.line_start_indices) - 1 == 2
    assert (points.history_end_s[points.distance_mm < 3] == 0).all()
    assert_allclose([points.x_mm, points.y_mm], [path.sample(0.05).x_mm, path.sample(0.05).y_mm], atol=3e-5, rtol=0)


def test_low_curvature_arc_is_not_straightened(tmp_path):
    arc = mp.patterns.polygon(200, 40_000)[:300]
    (actual,) = write_and_read(mp.ScanPath.from_vectors(arc, np.linspace(100, 200, 300), 800), tmp_path / "a.csv")
    assert_allclose(actual.xy_mm, arc, atol=1e-9, rtol=0)


def read_content(file):
    if not zipfile.is_zipfile(file):
        return file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


CLI_EXTRAS = samples.CLI.replace("$$POWER/", "$$PARAM/wobble_rate,double,55\n$$PARAM/jump_delay,double,300\n$$POWER/")
FOLLOW_ME_LAYER = samples.make_oasis_layer(
    ("concurrent", samples.make_oasis_path("hatch", "p", (0, 0), ("both", 2, 0), ("jump", 2, 1), ("a", 0, 1)))
)
PRESERVED_FIELDS = {
    "a.cli": (
        CLI_EXTRAS,
        [b"$$FOCUS/-1.5", b"wobble_rate,double,55", b"jump_delay,double,300", b"7,bracket", b"010125"],
    ),
    "a.ilt": (
        samples.FILES["a.ilt"],
        [b"[modelsection_002_s1_vk.cli]", b"FocusShift = 0.1 mm", b"PointDistance = 200 \xb5m"],
    ),
    "a.ovf": (
        samples.OVF,
        [
            b"my job",
            b"my machine",
            b"private",
            b"bracket",
            samples.encode_message((4, 12345)),
            samples.encode_message((1, 1), (2, 2)),
        ],
    ),
    "a.3mf": (
        samples.FILES["a.3mf"],
        [b'my:gain="8"', b'tag="13"', b'tag="4"', b'recoat="1234"', b"my/notes.json", b'<vertex x="1"'],
    ),
    "a.xml": (samples.OASIS, [b"<LaserOnDelay>77", b"<DosingFactor>1.75", b"<Tag>cube", b"<SegStyle>jump<"]),
    "follow.xml": (FOLLOW_ME_LAYER, [b"<SegStyle>both", b"concurrent"]),
    "a.txt": (samples.ORNL, [b"X(mm)"]),
    "a.lsr": (samples.LSR, [b" 0.05 "]),
    "a.csv": (samples.TABLE, [b'"left"', b"support"]),
}


@pytest.mark.parametrize("change", [lambda path: path, split_vectors], ids=["same", "split_vectors"])
@pytest.mark.parametrize("name", PRESERVED_FIELDS)
def test_round_trip_preserves_unchanged_fields(write_file, tmp_path, name, change):
    data, fields = PRESERVED_FIELDS[name]
    source = mp.read(write_file(name, data))
    build = replace(source, load_layer=lambda number: change(source.load_layer(number)))
    actual = write_and_read(build, tmp_path / f"out_{name}")
    samples.assert_paths_close(actual, build, atol=1e-6, rtol=1e-6)
    samples.assert_paths_close(
        [path.source for path in actual], [replace(p.source.select(p.source_row)) for p in build], ("focus_mm",)
    )
    assert [path.layer for path in actual] == list(build.layer_numbers)
    for field in fields:
        assert field in read_content(tmp_path / f"out_{name}")


def test_a_changed_set_or_profile_keeps_its_other_fields(write_file, tmp_path):
    for name, field in (
        ("a.ovf", struct.pack("<Bf", 13 * 8 + 5, 77)),
        ("a.3mf", b'my:gain="7"'),
        ("a.xml", b"<Freq>3000"),
    ):
        mp.write(mp.read(write_file(name, samples.FILES[name]))[0].with_power(123), tmp_path / f"out_{name}")
        assert read_content(tmp_path / f"out_{name}").count(field) == 2


@pytest.mark.parametrize("name", ["a.cli", "a.ovf", "a.3mf", "a.xml", "a.ilt"])
def test_a_dwell_that_was_added_is_written(write_file, tmp_path, name):
    path = mp.read(write_file(name, samples.FILES[name]))[0]
    delayed = replace(path, start_s=path.start_s + 0.02 * (np.arange(len(path)) == len(path) - 1))
    samples.assert_paths_close(write_and_read(delayed, tmp_path / f"out_{name}"), [delayed], atol=1e-6)


def test_assumed_jump_timing_is_left_unset(write_file, tmp_path):
    for suffix in ("cli", "ovf", "3mf"):
        path = write_and_read(mp.read(write_file("a.cli", samples.CLI)), tmp_path / f"out.{suffix}")[0]
        assert any("Jumps are assumed" in text for text in path.assumptions)


def test_written_files_match_the_format_specifications(tmp_path):
    path = mp.ScanPath.from_vectors(samples.HATCHES, [200, 150], 1000, [0, 0.003], z_mm=0.04, spot_um=80)
    for suffix in ("cli", "txt", "lsr", "xml", "3mf"):
        mp.write(path, tmp_path / f"a.{suffix}")
    records = "$$POWER/200\n$$SPEED/1000\n$$HATCHES/0,1,1,1,3,1\n$$POWER/150\n$$HATCHES/0,1,3,2,1,2\n"
    assert records in (tmp_path / "a.cli").read_text()
    moves = [
        (1, 1e-3, 1e-3, 4e-5, 0, 0),
        (0, 3e-3, 1e-3, 4e-5, 200, 1),
        (1, 3e-3, 2e-3, 4e-5, 0, 1e-3),
        (0, 1e-3, 2e-3, 4e-5, 150, 1),
    ]
    assert_allclose(np.loadtxt(tmp_path / "a.txt", skiprows=1), moves)
    assert_allclose(np.loadtxt(tmp_path / "a.lsr")[1], [150, 0, 0, -1, 3, 2, 0.04, 1, 2, 0.04, 0.04, 1000, 0.003])
    layer = ElementTree.parse(tmp_path / "a.xml")
    powers = {style.findtext("ID"): style.findtext("Traveler/Power") for style in layer.iter("SegmentStyle")}
    assert [powers[element.text] for element in layer.iter("SegStyle")] == ["200", None, "150"]
    with zipfile.ZipFile(tmp_path / "a.3mf") as package:
        parts = {name: ElementTree.fromstring(package.read(name)) for name in package.namelist()}
    (link,) = parts["3D/_rels/3dmodel.model.rels"]
    assert link.get("Type") == f"{samples.TOOLPATH_NAMESPACE}/layer"
    assert [
        hatch.get("x1") for hatch in parts[link.get("Target")[1:]].iter(f"{{{samples.TOOLPATH_NAMESPACE}}}hatch")
    ] == [
        "1000000",
        "3000000",
    ]


@pytest.mark.parametrize("suffix", ["cli", "ilt", "ovf", "3mf", "scn", "csv"])
def test_part_name_is_escaped(tmp_path, suffix):
    name = '=1+1 <b>&"x" $$LAYER/9 //,\n'
    path = mp.ScanPath.from_vectors(samples.HATCHES, 200, 1000, part_names={0: name})
    (actual,) = write_and_read(path, tmp_path / f"a.{suffix}")
    assert len(actual) == 2
    assert actual.part_names[0].startswith('=1+1 <b>&"x"')
    assert suffix != "csv" or b"\"'=1+1" in read_content(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["ornl", "xml"])
def test_name_without_suffix_gives_a_directory_of_layers(write_file, tmp_path, name):
    build = mp.read(write_file("a.cli", samples.CLI))
    mp.write(build, tmp_path / "job", format=name)
    samples.assert_paths_close(mp.read(tmp_path / "job"), build, ("xy_mm", "z_mm", "power_w", "duration_s", "layer"))


def test_the_input_is_never_overwritten_and_a_failure_leaves_the_old_output(write_file):
    source = write_file("a.cli", samples.CLI)
    with pytest.raises(mp.FileError, match="never overwritten"):
        mp.write(mp.read(source), source)
    old = write_file("old.ovf", "old")
    with pytest.raises(mp.FileError, match="line 19"):
        mp.write(mp.read(write_file("b.cli", samples.CLI.replace("7,1,2,2,6,2", "7,9,2,2,6,2"))), old)
    assert (source.read_text(), old.read_text()) == (samples.CLI, "old")


def test_file_in_an_input_directory_is_never_overwritten(write_file):
    layer = write_file("job/1.txt", samples.ORNL)
    with pytest.raises(mp.FileError, match="never overwritten"):
        mp.write(mp.read(layer.parent), layer)
    mp.write(mp.read(layer.parent), layer.with_name("new.ovf"))
    assert layer.read_text() == samples.ORNL


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    with pytest.raises(mp.FileError, match="not a regular file"):
        mp.write(make_random_path(0, set()), tmp_path / "a.csv")


@pytest.mark.parametrize(("name", "message"), [("a.xml", "one layer"), ("a.stl", "`format`")])
def test_unsuitable_output_format_is_rejected(write_file, tmp_path, name, message):
    with pytest.raises(mp.InputError, match=message):
        mp.write(mp.read(write_file("a.cli", samples.CLI)), tmp_path / name)


def test_renumbered_layers_are_written_from_their_source_layers(write_file, tmp_path):
    build = mp.read(
        write_file(
            "a.scn", samples.make_zip({"1.xml": FOLLOW_ME_LAYER.replace("0.08", "0.04"), "2.xml": samples.OASIS})
        )
    )
    second = mp.Build.from_paths([replace(build[1].with_power(120), layer=0)])
    samples.assert_paths_close(
        write_and_read(second, tmp_path / "out.scn"), second, ("xy_mm", "z_mm", "power_w", "start_s")
    )
    assert b"<Tag>cube" in read_content(tmp_path / "out.scn")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_standalone_layer_thickness_is_preserved_or_warned_about(tmp_path, suffix):
    path = mp.ScanPath.from_vectors(samples.HATCHES, 200, 1000, z_mm=0.05, layer_um=50)
    warnings = " ".join(mp.write(path, tmp_path / f"a.{suffix}"))
    assert mp.read(tmp_path / f"a.{suffix}")[0].layer_um == (0 if "`layer_um` 50" in warnings else 50)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_keep_timing_preserves_laser_times_or_writes_nothing(suffix, tmp_path):
    lines, file = mp.patterns.serpentine(2, 4), tmp_path / f"out.{suffix}"
    path = mp.ScanPath.from_vectors(lines, 200, 800, start_s=[0, 0.004, 0.001, 0.005], laser=[0, 0, 1, 1], layer_um=40)
    if suffix == "txt":
        with pytest.raises(mp.InputError, match="the scan would change"):
            mp.write(path, file, keep_timing=True)
        assert not file.exists()
        mp.write(path.select(path.laser == 1), file, keep_timing=True)
    else:
        mp.write(path, file, keep_timing=True)
        (actual,) = mp.read(file)
        assert_allclose(np.sort(actual.start_s[actual.power_w > 0]), np.sort(path.start_s), atol=1e-6)


@pytest.mark.parametrize("suffix", ["3mf", "scn"])
def test_large_and_small_layers_are_deflated_in_order(tmp_path, suffix):
    hatches = [mp.patterns.serpentine(2, count) for count in (2000, 2, 1500, 1800)]
    paths = [mp.ScanPath.from_vectors(rows, 200, 800, z_mm=1 + layer) for layer, rows in enumerate(hatches)]
    file = tmp_path / f"a.{suffix}"
    samples.assert_paths_close(write_and_read(mp.Build.from_paths(paths), file), paths, ("xy_mm", "z_mm"), atol=1e-6)
    with zipfile.ZipFile(file) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_DEFLATED}


@pytest.mark.parametrize("layer_count", [1, 2])
def test_write_error_on_the_deflate_thread_is_raised(tmp_path, monkeypatch, layer_count):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    path = mp.ScanPath.from_vectors(mp.patterns.serpentine(2, 2000), 200, 800)
    with pytest.raises(mp.FileError, match="No space left"):
        mp.write(mp.Build.from_paths([path] * layer_count), tmp_path / "a.scn")
    assert list(tmp_path.iterdir()) == []
