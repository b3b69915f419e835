import numpy as np
import pytest

import dataflow
from tensor_map.dtypes import dtype_code
from tensor_map.narrow_dtypes import BFLOAT16
from tests.support import assert_one_native_call, model, node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_casts_like_numpy(x, dtype):
    session = dataflow.InferenceSession(
        model(node("Cast", "x", to=dtype_code(np.dtype(dtype))), {"x": x})
    )
    assert_one_native_call(session, {"x": x})
    got, want = session.run(None, {"x": x})[0].astype(float), x.astype(dtype).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("half", [np.float16, BFLOAT16])
def test_every_value_widens_exactly(half):
    assert_casts_like_numpy(np.arange(1, 2**16, dtype=np.uint16).view(half), np.float32)


@pytest.mark.parametrize(
    ("wide", "half"), [(np.float32, np.float16), (np.float32, BFLOAT16), (np.float64, np.float16)]
)
def test_rounding_at_and_beside_every_tie(wide, half):
    values = np.arange(2**16, dtype=np.uint16).view(half).astype(wide)
    ties = values[:-1] / 2 + values[1:] / 2
    ends = np.array([65519.99, 65520, 1e30, 3.4e38, 1e-40], wide)
    faint_nan = np.uint32([0x7F800001]).view(np.float32).astype(wide)
    beside = [np.nextafter(ties, wide(toward)) for toward in (-np.inf, np.inf)]
    assert_casts_like_numpy(np.concatenate([values, ties, *beside, ends, faint_nan]), half)
