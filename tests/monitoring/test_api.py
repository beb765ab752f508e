import subprocess
import sys

import numpy as np
import pytest

import meltpool_fast as mp
from meltpool_fast import monitoring

TABLE = {"x": np.arange(100), "y": np.arange(100)}


def test_importing_loads_no_heavy_library():
    script = "import sys, meltpool_fast.monitoring; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"torch", "scipy", "sklearn", "matplotlib", "pyarrow", "PIL", "tifffile"}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (monitoring.read_tables, (5, "x"), "expected a file path"),
        (monitoring.read_tables, ("table.csv", 5), "`required` must be a column name"),
        (monitoring.write_table, (TABLE, 5), "expected a file path"),
        (monitoring.write_table, (5, "table.csv"), "a table must be"),
        (monitoring.write_table, ({"x": [1, "a", None]}, "table.csv"), "only numbers or only text"),
        (monitoring.load_track_model, (5,), "expected a file path"),
        (monitoring.lagged_information, (TABLE, 5), "`inputs` must be a column name"),
        (monitoring.plot_information, (TABLE,), "`information` must be a LaggedInformation"),
        (monitoring.write_report, ("report", None), "`information` must be a LaggedInformation"),
        (lambda: monitoring.train_track_model(TABLE, "316L", kind=["gp"]), (), "`kind` is"),
        (lambda: next(monitoring.synthetic_tracks("high")), (), "`powers_w` must be numeric"),
    ],
)
def test_wrong_argument_type_raises_input_error(function, arguments, message):
    with pytest.raises(mp.InputError, match=message):
        function(*arguments)


def test_synthetic_tracks_accepts_scalar_settings():
    (actual,), (expected,) = (monitoring.synthetic_tracks(*args, frames=10) for args in ((200, 800), ([200], [800])))
    np.testing.assert_equal(actual, expected)
