import numpy as np
import pytest

from tests.support import check, model, node, normal


def check_det(x):
    with np.errstate(invalid="ignore"):
        want = [np.asarray(np.linalg.det(x))]
    check(model(node("Det", "x"), {"x": x}), {"x": x}, want=want, native=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (7, 3, 3), (2, 3, 13, 13)])
def test_det(shape, dtype):
    check_det(normal(*shape).astype(dtype))


def test_det_of_singular_permuted_and_badly_scaled_matrices():
    matrices = [
        np.zeros((3, 3)),
        [[0, 1, 2], [0, 3, 4], [0, 5, 6]],
        [[1, 2, 3], [2, 4, 6], [0, 1, 5]],
        np.eye(3)[[1, 0, 2]],
        np.eye(3)[[1, 2, 0]],
        np.diag([1e30, 1e30, 1e-37]),
        [[1e-20, 1, 1], [1, 1, 0], [1, 0, 1]],
        [[1, 2, 3], [4, np.nan, 6], [7, 8, 10]],
    ]
    check_det(np.array(matrices, np.float32))
