import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import ENGINES

TEXTS = np.array([["", "a", "four"], ["seven!!", "naïve café", "a longer line of text"]], object)


@pytest.mark.parametrize(("positive", "seed"), [(1, 0), (0, 42), (0, -1)])
@pytest.mark.parametrize("x", [TEXTS, TEXTS[:0], np.int32([0, -5, 7]), np.float64([0.5, -1e300])])
def test_murmur_hash(x, positive, seed):
    check_vendor("MurmurHash3", {"x": x}, positive=positive, seed=seed, native=bool(x.size))


def test_a_surrogate_is_the_byte_that_it_escapes():
    feeds = {"x": np.array(["caf\udcc3\udca9", "café"], object)}
    proto = vendor_model("MurmurHash3", feeds)
    for engine in ENGINES:
        session = dataflow.InferenceSession(proto, engine=engine)
        escaped, plain = session.run(None, feeds)[0]
        assert escaped == plain
        with pytest.raises(dataflow.ExecutionError, match="surrogates not allowed"):
            session.run(None, {"x": np.array(["a", "\ud800"], object)})


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_new_sizes_plan_nothing(dtype):
    def feeds_for(*shape):
        numbers = np.arange(np.prod(shape)).reshape(shape) ** 5
        return {"x": (numbers.astype(str) if dtype is object else numbers).astype(dtype)}

    check_vendor_sizes("MurmurHash3", feeds_for)
