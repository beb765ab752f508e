"""Text in the encodings that spreadsheets and Windows editors save."""

import pickle

import pytest

from meltpool_fast.io.byte_source import ByteSource, decode_text, transcode_utf16

NAMES = "Träger Trüger Größe Éprouvette façade Señal Ærø coração Œuvre Šiška 80µm 200°C mm³ Ø5 €5 ±½ “x” ä é".split()  # noqa: SIM905


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_western_names_are_decoded_at_any_position(encoding):
    for name in NAMES:
        for text in (name, f"part;power\r\n{name};150\r\n", "1,2\n" * 5000 + name):
            assert decode_text(text.encode(encoding)) == text


def test_any_bytes_are_decoded():
    assert decode_text(b"") == ""
    assert decode_text(bytes(range(256))).startswith(bytes(range(128)).decode())
    assert decode_text("部品 Деталь".encode()) == "部品 Деталь"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_source_is_read_as_utf8(tmp_path, encoding):
    (file := tmp_path / "a.txt").write_bytes("\ufeffTräger\n1 2\n".encode(encoding))
    source = pickle.loads(pickle.dumps(transcode_utf16(ByteSource.from_file(file))))
    with source.open_memory_map() as view:
        assert source.read() == view[:] == "Träger\n1 2\n".encode()
    assert str(source.make_line_error("cause", 9)) == f"{file}: line 2: cause"
