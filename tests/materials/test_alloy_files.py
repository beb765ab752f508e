"""Errors in a user's alloy properties."""

from copy import replace

import pytest

import meltpool_fast as mp


def test_property_table_in_celsius_is_rejected():
    with pytest.raises(mp.InputError, match="Celsius"):
        replace(mp.load_material("316L"), temperature_k=(20, 1400))


@pytest.mark.parametrize(
    ("text", "message"),
    [("solidus = 1500", "'solidus' is not a property"), ("solidus_k = 1500", "density_kg_m3"), ("a = [", "alloy.toml")],
)
def test_invalid_alloy_file_is_rejected_with_the_cause(tmp_path, text, message):
    (tmp_path / "alloy.toml").write_text(text)
    with pytest.raises(mp.FileError, match=message):
        mp.load_material(tmp_path / "alloy.toml")
