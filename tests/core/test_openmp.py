"""The core beside scikit-learn. Installed from wheels, each has its own copy of the OpenMP library."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import meltpool_fast as mp
from meltpool_fast import _core


@pytest.mark.parametrize("count", [1, 3])
def test_threadpoolctl_sets_the_default_number_of_threads(count):
    before = _core.runtime.get_default_thread_count()
    with threadpool_limits(count, user_api="openmp"):
        assert _core.runtime.get_default_thread_count() == count
    assert _core.runtime.get_default_thread_count() == before


def test_the_core_and_scikit_learn_can_alternate_parallel_regions():
    path = mp.ScanPath.from_vectors(mp.patterns.serpentine(10, 40), 195, 800)
    points = path.sample()
    serial_k = mp.prescan_rise(path, points, threads=1)
    two_groups = np.repeat([[0.0], [1.0]], 1000, axis=0)
    for _ in range(2):
        assert sorted(KMeans(2, random_state=0).fit(two_groups).cluster_centers_[:, 0]) == pytest.approx([0, 1])
        np.testing.assert_array_equal(mp.prescan_rise(path, points, threads=2), serial_k)
