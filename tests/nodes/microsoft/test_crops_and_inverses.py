import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import normal

CROPS = {
    "x": normal(2, 3, 7, 5),
    "boxes": np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.2, 0.6, 1.4], [2, 2, 3, 3]]),
    "images": np.int32([1, 0, 1, 0]),
}


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(4, 9), (1, 1)])
def test_crops(mode, size):
    check_vendor(
        "CropAndResize", CROPS, {"size": np.int32(size)}, mode=mode, extrapolation_value=7.0
    )


def test_the_size_of_crops_may_be_fed():
    check_vendor("CropAndResize", CROPS | {"size": np.int32([2, 3])})


def test_a_box_in_no_image_is_an_error(engine):
    feeds = CROPS | {"images": np.int32([1, -1, 0, 0])}
    proto = vendor_model("CropAndResize", feeds, {"size": np.int32([2, 2])})
    with pytest.raises(dataflow.ExecutionError, match="batch index -1 is not among the 2 images"):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 2e-3), ("f4", 1e-5), ("f8", 1e-12)])
def test_inverses(dtype, tolerance):
    matrices = (normal(2, 3, 4, 4) + 4 * np.eye(4)).astype(dtype)
    check_vendor("Inverse", {"x": matrices}, tolerance=tolerance)


def test_a_singular_matrix_is_named(engine):
    feeds = {"x": np.float32([np.eye(2), [[1, 2], [2, 4]]])}
    with pytest.raises(dataflow.ExecutionError, match="matrix 1 is singular"):
        dataflow.InferenceSession(vendor_model("Inverse", feeds), engine=engine).run(None, feeds)
