"""Written 3MF and America Makes files, as a reader that follows their specifications sees them."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
from lxml import etree
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples
from support.scan_samples import HATCHES, assert_paths_close, make_3mf_members, make_zip
from support.xml_exports import check_3mf, check_oasis, read_3mf

SPLIT_HATCH = [(0, 0, 1, 0), (1, 0, 3, 0)]
SYNCED_SEGMENTS = "".join(
    f'<segment type="hatch" profileid="1" partid="9" {attributes}><hatch x1="0" y1="{y}" x2="4000" y2="{y}"/></segment>'
    for y, attributes in ((0, ""), (5000, 'laserindex="2" lasersync="1"'))
)


def make_random_build(seed):
    """Make layers with lasers, parts, ramps, spots and dwells, above an empty layer at a height of 0."""
    rng, paths = np.random.default_rng(seed), {}
    for layer in (1, 2, 5):
        xy_mm, power_w = rng.integers(0, 4, (40, 4)).astype(float), rng.uniform(50, 400, 40)
        is_ramp = (rng.random(40) < 0.1 * (seed % 2)) & (xy_mm[:, :2] != xy_mm[:, 2:]).any(axis=1)
        labels = {name: np.sort(rng.integers(0, 3, 40)) for name in ("laser", "part", "kind")}
        settings = {
            "exposure_s": 1e-4,
            "z_mm": 0.04 * layer,
            "layer": layer,
            "layer_um": 40,
            "spot_um": 35 * (seed % 3),
        }
        path = mp.ScanPath.from_vectors(xy_mm, power_w, 800, end_power_w=power_w + 9 * is_ramp, **labels, **settings)
        dwell_s = rng.uniform(0, 1e-3, 40) * (rng.random(40) < 0.7)
        paths[layer] = replace(path, start_s=path.start_s + dwell_s.cumsum())
    return mp.Build(list(paths), paths.get)


@pytest.mark.parametrize("seed", range(6))
def test_random_3mf_follows_the_specification(tmp_path, seed):
    mp.write(build := make_random_build(seed), tmp_path / "a.3mf")
    model, _ = check_3mf(tmp_path / "a.3mf")
    bounds_w = [float(item.get("maxvalue")) for item in model.iter("{*}modifier") if item.get("factor") == "f"]
    assert max(bounds_w) == pytest.approx(max(path.end_power_w.max() for path in build))
    assert_paths_close(mp.read(tmp_path / "a.3mf"), build, atol=2e-6)


@pytest.mark.parametrize("seed", range(6))
def test_random_oasis_layers_follow_the_schema(tmp_path, seed):
    mp.write(make_random_build(seed), tmp_path / "a.scn")
    with zipfile.ZipFile(tmp_path / "a.scn") as archive:
        layers = [check_oasis(archive.read(name)) for name in archive.namelist()]
    assert [layer.find("TrajectoryList") is not None for layer in layers] == [False, True, True, False, False, True]
    assert {element.text for element in layers[1].iterfind(".//Traveler/ID")} == {"1", "2", "3"}


@pytest.mark.parametrize(
    ("xy_mm", "power_w", "end_power_w", "expected"),
    [
        (HATCHES, [150, 150], None, []),
        (HATCHES, [150, 333.3], None, [("constant", "150", "333.3")]),
        (SPLIT_HATCH, [150, 333.3], None, [("constant", "150", "333.3")]),
        (HATCHES, [150, 200], [100, 200], [("linear", "100", "200")]),
        (SPLIT_HATCH, [150, 200], [200, 120], [("nonlinear", "120", "200")]),
    ],
)
def test_3mf_declares_the_simplest_modifier_and_its_true_range(tmp_path, xy_mm, power_w, end_power_w, expected):
    path = mp.ScanPath.from_vectors(xy_mm, power_w, 800, end_power_w=end_power_w)
    mp.write(path, tmp_path / "a.3mf")
    modifiers = check_3mf(tmp_path / "a.3mf")[0].iter("{*}modifier")
    assert [(item.get("type"), item.get("minvalue"), item.get("maxvalue")) for item in modifiers] == expected
    assert_paths_close(mp.read(tmp_path / "a.3mf"), [path])


def test_3mf_drops_the_bounds_of_the_source_and_repairs_its_profiles(read_layers, tmp_path):
    members = make_3mf_members()
    model = members["3D/m.model"].replace('name="core"', 'name="outer" laserindex="1.000000" postwaittime="0"')
    (path,) = read_layers("a.3mf", make_zip(members | {"3D/m.model": model}))
    mp.write(path.with_power(120), tmp_path / "out.3mf")
    model, _ = check_3mf(tmp_path / "out.3mf")
    assert list(model.iter("{*}modifier")) == []
    assert {profile.get("laserindex") for profile in model.iter("{*}toolpathprofile")} == {None, "1"}


def test_3mf_part_without_a_mesh_gets_its_closed_bounding_box(tmp_path):
    mp.write(mp.ScanPath.from_vectors(HATCHES, 200, 800, z_mm=1, layer_um=500), tmp_path / "a.3mf")
    model, _ = read_3mf(tmp_path / "a.3mf")
    vertices = np.array([vertex.values() for vertex in model.iter("{*}vertex")], float)
    triangles = np.array([triangle.values() for triangle in model.iter("{*}triangle")], int)
    assert_allclose([vertices.min(axis=0), vertices.max(axis=0)], [(1, 1, 0.5), (3, 2, 1)])
    assert np.linalg.det(vertices[triangles]).sum() / 6 == pytest.approx(2 * 1 * 0.5)


def test_3mf_rejects_a_negative_height(tmp_path):
    with pytest.raises(mp.InputError, match="is at -1 mm"):
        mp.write(mp.ScanPath.from_vectors(HATCHES, 200, 800, z_mm=-1), tmp_path / "a.3mf")


def test_3mf_keeps_a_barrier_instead_of_its_dwell(read_layers, tmp_path):
    (path,) = read_layers("a.3mf", make_zip(make_3mf_members(SYNCED_SEGMENTS)))
    assert mp.write(path.with_power([100, 110]), tmp_path / "out.3mf") == ()
    _, layers = check_3mf(tmp_path / "out.3mf")
    assert [segment.get("lasersync") for segment in layers[1].iter("{*}segment")] == [None, "1"]
    # At twice the speed, the barrier opens after half the time.
    assert_allclose(mp.read(tmp_path / "out.3mf", speed_mm_s=800)[0].start_s, [0, 0.005])


def test_barrier_that_contradicts_the_start_times_is_removed(read_layers, tmp_path):
    (path,) = read_layers("a.3mf", make_zip(make_3mf_members(SYNCED_SEGMENTS)))
    (warning,) = mp.write(replace(path, start_s=np.array([0, 0.002])), tmp_path / "out.3mf")
    assert "barriers" in warning
    assert_allclose(mp.read(tmp_path / "out.3mf")[0].start_s, [0, 0.002])


@pytest.mark.parametrize("suffix", ["ovf", "scn"])
def test_barrier_becomes_a_dwell_with_a_warning(read_layers, tmp_path, suffix):
    (path,) = read_layers("a.3mf", make_zip(make_3mf_members(SYNCED_SEGMENTS)))
    assert any("barriers" in text for text in mp.write(path, tmp_path / f"a.{suffix}"))
    assert_paths_close(mp.read(tmp_path / f"a.{suffix}"), [path], ("start_s", "laser"), atol=1e-6)


def test_oasis_steps_get_no_polygon_delay(read_layers, tmp_path):
    contour = samples.make_oasis_path("contour", "p", (0, 0), ("a", 2, 0), ("a", 2, 2))
    text = samples.make_oasis_layer(("sequential", contour))
    (path,) = read_layers("a.xml", text.replace("</MarkDelay>", "</MarkDelay><PolygonDelay>300</PolygonDelay>"))
    ramps = replace(path, end_power_w=path.power_w * (1 + 0.015 * (np.arange(len(path)) == 0)))
    assert not any("regenerated" in text for text in mp.write(ramps, tmp_path / "out.xml"))
    layer = etree.parse(tmp_path / "out.xml")
    delays = {item.findtext("ID"): item.findtext("PolygonDelay") for item in layer.iter("VelocityProfile")}
    profiles = {item.findtext("ID"): item.findtext("VelocityProfileID") for item in layer.iter("SegmentStyle")}
    assert [delays[profiles[name.text]] for name in layer.iter("SegStyle")] == ["0", "0", "300", "300"]
    assert mp.read(tmp_path / "out.xml")[0].end_s[-1] == pytest.approx(0.004 + 300e-6)


def test_oasis_keeps_a_height_and_a_thickness_that_its_schema_forbids(tmp_path):
    (warning,) = mp.write(mp.ScanPath.from_vectors(HATCHES, 200, 800, z_mm=0), tmp_path / "a.xml")
    assert "thickness is unknown" in warning
    check_oasis((tmp_path / "a.xml").read_bytes())
    (path,) = mp.read(tmp_path / "a.xml")
    assert (path.z_mm[0], path.layer_um) == (0, 0)


def test_regenerated_oasis_layer_keeps_the_traveler_ids_of_its_source(read_layers, tmp_path):
    (path,) = read_layers("a.xml", samples.OASIS, speed_mm_s=500)
    assert any("regenerated" in text for text in mp.write(path, tmp_path / "out.xml"))
    assert etree.parse(tmp_path / "out.xml").findtext(".//Traveler/ID") == "a"


def test_oasis_path_that_opens_with_a_jump_is_repaired(read_layers, tmp_path):
    paths = (
        samples.make_oasis_path("contour", "p", (0, 0), ("b", 2, 0)),
        samples.make_oasis_path("hatch", "p", (2, 0), ("jump", 2, 1), ("b", 0, 1)),
    )
    text = samples.make_oasis_layer(("sequential", *paths)).replace("<On>0</On>", "")
    (path,) = read_layers("a.xml", text.replace("<Traveler><ID>a", "<Traveler><ID>1").replace("er><ID>b", "er><ID>2"))
    mp.write(path, tmp_path / "out.xml")
    check_oasis((tmp_path / "out.xml").read_bytes())
    assert_paths_close(mp.read(tmp_path / "out.xml"), [path])
