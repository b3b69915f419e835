import numpy as np

from tensor_map.dtypes import INT32
from tensor_map.memory.allocation import ALIGNMENT, address_of
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.memory.weights import WeightStore


def test_arrays_are_aligned_zeros_that_never_overlap_and_outlive_their_store():
    store = WeightStore()
    counts = [3, 600_001, 5, 0, 700_000, 4_000_000, 17]
    arrays = [
        store.derived(INT32, index, lambda count=count: zeros_for_weights(store, (count,), INT32))
        for index, count in enumerate(counts)
    ]
    assert store.nbytes == 4 * sum(counts)
    store = None
    for index, array in enumerate(arrays):
        assert not array.any()
        assert not array.size or address_of(array) % ALIGNMENT == 0
        array[:] = index + 1
    for index, (array, count) in enumerate(zip(arrays, counts, strict=True)):
        np.testing.assert_array_equal(array, np.full(count, index + 1))
