import numpy as np

from meltpool_fast.io.tables import formatting


def test_formatted_numbers_round_trip_to_their_precision():
    rng = np.random.default_rng(0)
    values = np.repeat([0, -0.0, 1, 0.9999999996, -4e-10, *rng.normal(size=300) * 10.0 ** rng.integers(-12, 6, 300)], 2)
    cells = [
        formatting.make_cell("", values, decimals, " ")
        for decimals in (formatting.SHORTEST_FLOAT64, formatting.SHORTEST_FLOAT32, 9)
    ]
    text = formatting.format_blocks(formatting.make_block(len(values), *cells))
    exact, single, rounded = np.array(text.split(), float).reshape(-1, 3).T
    assert np.array_equal(exact, values)
    assert np.array_equal(single.astype(np.float32), values.astype(np.float32))
    assert abs(rounded - values).max() < 6e-10
