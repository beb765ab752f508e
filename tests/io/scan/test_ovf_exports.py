"""Written OVF files, as a decoder that shares no code with the package sees them."""

import struct
from collections import defaultdict
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from google.protobuf import empty_pb2, proto
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.testing import assert_allclose

import meltpool_fast as mp
from meltpool_fast.io.scan.ovf import writer
from support.scan_samples import HATCHES, SQUARE, assert_paths_close, encode_message, flatten_rows, make_ovf

SETS = {0: encode_message((1, 195.0), (2, 800.0), (5, 5000.0))}
HATCH_BLOCK = encode_message((2, encode_message((1, flatten_rows(HATCHES)))))
HATCH, PAUSE, ADAPTIVE_HATCH, SYNC = 2, 10, 12, 21


def decode_fields(message):
    """Return the values of each field by number. Fixed-size fields are floats."""
    fields = defaultdict(list)
    message = empty_pb2.Empty.FromString(message) if isinstance(message, bytes) else message
    for field in UnknownFieldSet(message):
        size = {1: 8, 5: 4}.get(field.wire_type)
        value = np.frombuffer(field.data.to_bytes(size, "little"), f"<f{size}")[0] if size else field.data
        fields[field.field_number].append(value)
    return fields


def read_first_plane(file):
    """Return the fields of the blocks and of the shell of the first plane, which are stored in that order."""
    stream = BytesIO(data := file.read_bytes())
    (index_position,), decoded = struct.unpack_from("<q", data, 12), []
    stream.seek(20)
    while stream.tell() < index_position:
        decoded.append(decode_fields(proto.parse_length_prefixed(empty_pb2.Empty, stream)))
    return decoded[:-1], decoded[-1]


def list_block_types(file):
    return [min(block) for block in read_first_plane(file)[0]]


def test_metadata_describes_the_written_blocks(read_layers, tmp_path):
    hatches = HATCH_BLOCK + encode_message((100, encode_message((1, np.float64(4)), (10, np.float64(9)))))
    contour = encode_message((1, encode_message((1, flatten_rows(SQUARE)))))
    metadata = encode_message((4, 195.0), (5, 195.0), (6, encode_message((1, b"\x01"), (2, 16.0))))
    (path,) = read_layers("a.ovf", make_ovf([(encode_message((13, metadata)), [hatches, contour])], SETS))
    mp.write(path.with_power([150, 250, 195, 195, 195, 195]), tmp_path / "out.ovf")
    blocks, shell = read_first_plane(tmp_path / "out.ovf")
    block_metadata, plane_metadata = [decode_fields(block[100][0]) for block in blocks], decode_fields(shell[13][0])
    assert [fields[1] for fields in block_metadata] == [[2], [2], [16]]
    assert block_metadata[0][10] == [pytest.approx(2 / 800)]
    assert decode_fields(block_metadata[1][6][0]) == {1: [1], 2: [2], 3: [3], 4: [2]}
    assert [plane_metadata[number] for number in (1, 4, 5)] == [[20], [250], [150]]
    assert decode_fields(plane_metadata[6][0]) == {1: [b"\x02"], 2: [16]}
    assert shell[8] == [3]


def make_ramps_and_dwells():
    xy_mm = [(0, 0, 1, 0), (1, 0, 3, 0), (3, 1, 0, 1), (0, 2, 3, 2)]
    start_s = [0.25, 0.251, 0.26, 0.27]
    return mp.ScanPath.from_vectors(xy_mm, [100, 102, 90, 90], 1000, start_s, end_power_w=[102, 101, 90, 90])


def test_ramps_and_dwells_need_only_plain_blocks_by_default(tmp_path):
    path = make_ramps_and_dwells()
    assert any("ovf-extended" in text for text in mp.write(path, tmp_path / "a.ovf"))
    assert set(list_block_types(tmp_path / "a.ovf")) == {HATCH}
    (actual,) = mp.read(tmp_path / "a.ovf")
    assert_allclose(actual.start_s, [0.25, 0.2505, 0.251, 0.26, 0.27], atol=1e-6)
    assert_allclose(actual.power_w, [100.5, 101.5, 101.5, 90, 90])


def test_extended_format_has_adaptive_and_pause_blocks(tmp_path):
    mp.write(path := make_ramps_and_dwells(), tmp_path / "a.ovf", format="ovf-extended")
    assert mp.write(mp.read(tmp_path / "a.ovf"), tmp_path / "b.ovf", format="ovf-extended") == ()
    for file in (tmp_path / "a.ovf", tmp_path / "b.ovf"):
        assert list_block_types(file)[:2] == [PAUSE, ADAPTIVE_HATCH]
        assert_paths_close(mp.read(file), [path], atol=1e-6)


def test_sync_block_waits_for_the_last_part_of_a_split_block(read_layers, tmp_path):
    sync, laser = encode_message((SYNC, encode_message((1, 0)))), encode_message((53, 1))
    (path,) = read_layers("a.ovf", make_ovf([(b"", [HATCH_BLOCK, sync + laser, HATCH_BLOCK + laser])], SETS))
    assert path.start_s[2] == pytest.approx(4 / 800 + 1 / 5000)
    mp.write(path.with_power([100, 110, 120, 120]), tmp_path / "out.ovf")
    assert list_block_types(tmp_path / "out.ovf") == [HATCH, HATCH, SYNC, HATCH]
    assert decode_fields(read_first_plane(tmp_path / "out.ovf")[0][2][SYNC][0]) == {1: [1]}


def test_powers_beyond_the_set_limit_are_rounded_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_POWER_SETS", 4)
    path = mp.ScanPath.from_vectors(mp.patterns.serpentine(2, 100), np.linspace(128, 129, 100), 800)
    (warning,) = mp.write(path, tmp_path / "a.ovf")
    power_w = mp.read(tmp_path / "a.ovf")[0].power_w
    assert "rounded" in warning
    assert len(set(power_w)) == 17
    assert_allclose(power_w, path.power_w, rtol=2.5e-4)


@pytest.mark.parametrize("suffix", ["ovf", "3mf", "scn"])
def test_spot_size_thickness_and_wait_survive(tmp_path, suffix):
    first = mp.ScanPath.from_vectors(HATCHES, 200, 800, spot_um=[60, 90], z_mm=0.04, layer_um=40)
    second = replace(first, layer=5, z_mm=first.z_mm + 0.5, layer_um=70, wait_s=1.5)
    assert mp.write(mp.Build([0, 5], {0: first, 5: second}.get), tmp_path / f"a.{suffix}") == ()
    path = mp.read(tmp_path / f"a.{suffix}")[1]
    assert (path.layer, path.layer_um, path.wait_s, path.spot_um.tolist()) == (5, 70, 1.5, [60, 90])
