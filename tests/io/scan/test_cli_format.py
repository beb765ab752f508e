"""Common Layer Interface files, and ILT."""

import pickle
import struct
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import meltpool_fast as mp
from support import scan_samples as samples
from support.scan_samples import (
    HATCHES,
    SQUARE,
    SQUARE_EDGES,
    encode_cli_hatches,
    encode_cli_layer,
    encode_cli_polyline,
    make_ascii_cli,
    make_binary_cli,
    make_zip,
)

SETTINGS = {"power_w": 100, "speed_mm_s": 1000}
ONE_HATCH = "$$LAYER/1\n$$HATCHES/1,1,0,0,2,0"


def test_ascii_gives_geometry_labels_and_persistent_state(read_layers):
    first, second = read_layers("a.cli", samples.CLI)
    assert_allclose(first.xy_mm, SQUARE_EDGES + HATCHES)
    assert first.kind.tolist() == [mp.Kind.CONTOUR] * 4 + [mp.Kind.HATCH] * 2
    assert first.power_w.tolist() == [200] * 5 + [150]
    assert (first.layer, first.layer_um, first.z_mm[0], first.part[0], first.part_names) == (
        1,
        40,
        0.04,
        7,
        {7: "bracket"},
    )
    assert (second.layer, second.power_w[0], second.speed_mm_s[0]) == (2, 200, 500)


def test_contour_is_continuous_and_hatches_get_assumed_jumps(read_layers):
    path = read_layers("a.cli", samples.CLI, jumps=mp.JumpTiming(speed_mm_s=1000, delay_s=0.01))[0]
    assert_allclose(path.start_s, [0, 0.004, 0.008, 0.012, 0.026 + 2**0.5 / 1e3, 0.039 + 2**0.5 / 1e3])
    assert any("10 ms" in text for text in path.assumptions)


def test_param_commands_set_lasers_and_jump_timing(read_layers):
    commands = "$$PARAM/jump_speed, double, 2000\n$$PARAM/jump_delay,double,300\n$$PARAM/mark_delay,double,100\n"
    hatches = "$$HATCHES/1,2,1,1,3,1,3,2,1,2\n"
    (path,) = read_layers(
        "a.cli", make_ascii_cli(f"$$LAYER/1\n{commands}{hatches}$$PARAM/laser_index,int,2\n{hatches}"), **SETTINGS
    )
    assert path.laser.tolist() == [0, 0, 1, 1]
    assert_allclose(path.start_s, [0, 0.0029, 0, 0.0029])


@pytest.mark.parametrize(
    "records",
    [
        [encode_cli_layer(2), encode_cli_polyline(np.multiply(SQUARE, 2)), encode_cli_hatches(np.multiply(HATCHES, 2))],
        [
            struct.pack("<2H", 128, 2),
            struct.pack("<14H", 129, 1, 1, 5, *np.ravel(SQUARE) * 2),
            struct.pack("<11H", 131, 1, 2, *np.ravel(HATCHES) * 2),
        ],
    ],
    ids=["long", "short"],
)
def test_every_binary_record_is_read_and_scaled(read_layers, records):
    (path,) = read_layers("a.cli", make_binary_cli(*records, header="$$UNITS/0.5\r\n"), **SETTINGS)
    assert_allclose(path.xy_mm, SQUARE_EDGES + HATCHES)
    assert (path.z_mm[0], path.layer_um) == (1, 0)


def test_aligned_binary_fields_are_32_bits(read_layers):
    data = make_binary_cli(header="$$UNITS/1\n$$ALIGN\n")
    data += bytes(-len(data) % 4) + struct.pack("<2I3I4H", 128, 3, 131, 1, 1, 1, 2, 3, 4)
    (path,) = read_layers("a.cli", data, **SETTINGS)
    assert (path.xy_mm.tolist(), path.z_mm[0]) == ([[1, 2, 3, 4]], 3)


@pytest.mark.parametrize(
    ("dimension", "x_mm"), [("-5,0,0,5,1,1", -5), ("0,0,0,651,1,1", 650.36), ("-5,0,0,,5,1,1,,", -5)]
)
def test_dimension_determines_whether_short_coordinates_are_signed(read_layers, dimension, x_mm):
    record = struct.pack("<3H4h", 131, 1, 1, -500, 0, 500, 0)
    (path,) = read_layers(
        "a.cli",
        make_binary_cli(encode_cli_layer(1), record, header=f"$$UNITS/0.01\n$$DIMENSION/{dimension}\n"),
        **SETTINGS,
    )
    assert path.xy_mm[0, 0] == pytest.approx(x_mm)


def test_ambiguous_short_coordinates_require_an_option(read_layers):
    data = make_binary_cli(
        encode_cli_layer(1), struct.pack("<3H4h", 131, 1, 1, -500, 0, 500, 0), header="$$UNITS/0.01\n"
    )
    with pytest.raises(mp.MissingSettingError, match="`short_coordinates`"):
        read_layers("a.cli", data, **SETTINGS)
    assert read_layers("a.cli", data, short_coordinates="signed", **SETTINGS)[0].xy_mm[0, 0] == -5


@pytest.mark.parametrize(
    "comment",
    [
        "// a note //",
        "// $$LAYER/9 $$HATCHES/1,1,5,5,6,6 //",
        "// a note with no end",
        "// a note\n$$HATCHES/1,1,5,5,6,6\nover three lines //",
        "// one // // two",
    ],
)
def test_only_the_content_of_comments_is_skipped(read_layers, comment):
    text = f"{comment}\n" + make_ascii_cli(f"{ONE_HATCH}\n{comment}\n$$HATCHES/1,1,0,1, // within //\n2,1\n{comment}")
    (path,) = read_layers("a.cli", text, **SETTINGS)
    assert path.xy_mm.tolist() == [[0, 0, 2, 0], [0, 1, 2, 1]]


@pytest.mark.parametrize(
    "header",
    ["$$DIMENSION/0,0,0,,,9,9,9,,\n", "$$DIMENSION/\n", "$$DATE/2024-01-31\n", '$$USERDATA/"me",12,$$HEADEREND/\n'],
)
def test_nonstandard_headers_are_accepted(read_layers, header):
    assert len(read_layers("a.cli", make_ascii_cli(ONE_HATCH, f"$$UNITS/.001\n{header}"), **SETTINGS)[0]) == 1


def test_a_polyline_may_count_its_edges(read_layers):
    (path,) = read_layers("a.cli", make_ascii_cli("$$LAYER/1\n$$POLYLINE/1,2,2,0,0,1,0,1,1"), **SETTINGS)
    assert path.xy_mm.tolist() == [[0, 0, 1, 0], [1, 0, 1, 1]]


@pytest.mark.parametrize(("options", "option"), [({}, "`power_w`"), ({"power_w": 100}, "`speed_mm_s`")])
def test_missing_setting_is_reported_on_opening(write_file, options, option):
    with pytest.raises(mp.MissingSettingError, match=f"a.cli.*{option}"):
        mp.read(write_file("a.cli", make_ascii_cli(ONE_HATCH)), **options)


def test_missing_units_need_the_option(read_layers):
    with pytest.raises(mp.MissingSettingError, match="`units`"):
        read_layers("a.cli", make_ascii_cli(ONE_HATCH, ""), **SETTINGS)
    assert read_layers("a.cli", make_ascii_cli(ONE_HATCH, ""), units="in", **SETTINGS)[0].length_mm[0] == 50.8


def test_power_override_is_recorded_as_an_assumption(read_layers):
    path = read_layers("a.cli", samples.CLI, power_w=300)[0]
    assert set(path.power_w) == {300}
    assert any("overrides" in text for text in path.assumptions)


def test_thickness_comes_from_the_spacing_and_not_from_a_gap(read_layers):
    layers = "".join(f"$$LAYER/{z}\n$$HATCHES/1,1,0,0,2,0\n" for z in (3, 3.03, 3.06, 3.12, 3.15, 9))
    assert [path.layer_um for path in read_layers("a.cli", make_ascii_cli(layers), **SETTINGS)] == [
        30,
        30,
        30,
        60,
        30,
        30,
    ]


def test_layers_load_lazily(write_file):
    build = mp.read(
        write_file("a.cli", make_ascii_cli(f"{ONE_HATCH}\n$$LAYER/2\n$$HATCHES/1,2,0,0,2,0,0,1,2,oops")), **SETTINGS
    )
    assert len(build) == 2
    with pytest.raises(mp.FileError, match=r"line 9.*'oops'"):
        build[1]


@pytest.mark.parametrize("name", samples.FILES)
def test_a_build_and_its_paths_can_be_pickled(write_file, name):
    build = mp.read(write_file(name, samples.FILES[name]), **samples.REQUIRED_OPTIONS.get(name, {}))
    samples.assert_paths_close(pickle.loads(pickle.dumps(build)), [pickle.loads(pickle.dumps(path)) for path in build])


def test_file_modified_after_opening_is_rejected(write_file):
    build = mp.read(write_file("a.cli", samples.CLI))
    write_file("a.cli", samples.CLI + "\n")
    with pytest.raises(mp.FileError, match="has changed"):
        build[1]


@pytest.mark.parametrize("is_zip", [False, True])
def test_a_job_split_over_files_is_merged_by_height(write_file, tmp_path, is_zip):
    files = {
        "part.cli": make_binary_cli(
            encode_cli_layer(0.08), encode_cli_hatches(HATCHES), encode_cli_layer(0.12), encode_cli_hatches(HATCHES)
        ),
        "s_part.cli": make_ascii_cli(
            "$$LAYER/40\n$$HATCHES/2,1,0,0,9,0\n$$LAYER/80\n$$HATCHES/2,1,0,0,9,0", "$$UNITS/.001\n"
        ),
    }
    for name, data in files.items():
        write_file(f"job/{name}", data)
    build = mp.read(write_file("job.zip", make_zip(files)) if is_zip else tmp_path / "job", **SETTINGS)
    assert [path.part.tolist() for path in build] == [[2], [1, 1, 2], [1, 1]]


@pytest.mark.parametrize("name", ["job/part.slc", "a.slm", "a.sli"])
def test_proprietary_file_is_rejected_and_not_skipped(write_file, name):
    write_file("job/s_part.cli", samples.CLI)
    file = write_file(name, b"\x01\x02")
    with pytest.raises(mp.FileError, match="export the job as CLI"):
        mp.read(file.parent if "/" in name else file)


def test_ilt_merges_members_by_height_in_the_order_of_their_sections(read_layers):
    first, second = read_layers("a.ilt", samples.FILES["a.ilt"])
    assert_allclose(first.xy_mm, HATCHES)
    assert_allclose(second.xy_mm, SQUARE_EDGES + HATCHES)
    assert second.kind.tolist() == [1] * 4 + [0] * 2
    assert (second.power_w.tolist(), second.speed_mm_s.tolist()) == ([90] * 4 + [200] * 2, [400] * 4 + [1000] * 2)
    assert set(second.part) == {2}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("modelsection_001_st_sx.cli", mp.Kind.SUPPORT),
        ("modelsection_12_k_kvu.cli", mp.Kind.CONTOUR),
        ("bunny (solidsupport).cli", mp.Kind.SUPPORT),
        ("bunny (filling).cli", mp.Kind.HATCH),
        ("Part_1_c2md.cli", mp.Kind.CONTOUR),
        ("directory/any name at all.CLI", mp.Kind.HATCH),
    ],
)
def test_ilt_members_of_any_name_and_unit_are_read(read_layers, name, kind):
    member = make_binary_cli(encode_cli_layer(40), encode_cli_hatches([(0, 0, 2000, 0)]), header="$$UNITS/0.001\n")
    settings = f"[{name.split('/')[-1]}]\nlaserspeed=800\nLaserPower = 99,5 W ; a note\n"
    (path,) = read_layers("a.ilt", make_zip({name: member, "settings.txt": settings}))
    assert (path.kind[0], path.length_mm[0], path.z_mm[0], path.power_w[0]) == (kind, 2, 0.04, 99.5)


@pytest.mark.parametrize(
    ("old", "new"), [("400 mm/s", "0.4 m/s"), ("400", "-400"), ("400", "1,200"), ("002_s1_vk", "gone")]
)
def test_invalid_ilt_settings_are_rejected(read_layers, old, new):
    members = samples.ILT_MEMBERS | {"modelsection_param.txt": samples.ILT_SETTINGS.replace(old, new)}
    with pytest.raises(mp.FileError, match=r"line 4|gone"):
        read_layers("a.ilt", make_zip(members))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_member_of_many_chunks_is_extracted_completely(tmp_path, method):
    rows = np.random.default_rng(0).integers(0, 9, (400_000, 4))
    with zipfile.ZipFile(tmp_path / "a.ilt", "w", method, compresslevel=1) as archive:
        archive.writestr("a.cli", make_binary_cli(encode_cli_layer(1), encode_cli_hatches(rows)))
    assert np.array_equal(mp.read(tmp_path / "a.ilt", **SETTINGS)[0].xy_mm, rows)


def test_magics_parts_with_identical_labels_get_distinct_names(read_layers):
    member = make_binary_cli(encode_cli_layer(1), encode_cli_hatches(HATCHES), header="$$UNITS/1\n$$LABEL/1,part1\n")
    (path,) = read_layers(
        "a.ilt", make_zip({f"modelsection_00{part}_s1_vs.cli": member for part in (1, 2)}), **SETTINGS
    )
    assert path.part_names == {1: "part1", 2: "part2"}


def test_directory_of_zips_is_extracted_once_and_meshes_are_skipped(write_file, monkeypatch):
    directory = write_file("job/part.stl", "solid part").parent
    for part in range(12):
        write_file(f"job/{part}.ilt", samples.FILES["a.ilt"])
    build = mp.read(directory)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    assert [len(path) for path in build] == [24, 72]
    assert "part.stl" in " ".join(build[0].assumptions)
