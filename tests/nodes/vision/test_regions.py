import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal

IMAGES = normal(2, 3, 12, 15)


def boxes(count):
    random = np.random.default_rng(count)
    starts = random.uniform(-6, 30, (count, 2))
    return np.hstack([starts, starts + random.uniform(0, 22, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    rois = np.vstack([boxes(30), np.full((1, 4), 3, np.float32)])
    feeds = {"x": IMAGES, "rois": rois, "images": np.arange(31) % 2}
    sizes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    check_node("RoiAlign", feeds, opset=opset, mode=mode, sampling_ratio=ratio, **sizes)


def test_max_roi_pool():
    rois = np.insert(boxes(40).round(), 0, np.arange(40) % 2, axis=1)
    check_node("MaxRoiPool", {"x": IMAGES, "rois": rois}, pooled_shape=[3, 4], spatial_scale=0.5)


@pytest.mark.parametrize(
    ("roi", "image", "words"),
    [
        ([0, 0, 1, 1], 2, "batch index 2"),
        ([0, 0, np.nan, 1], 0, "not finite"),
        ([0, 0, 1e18, 1e18], 0, "memory limit"),
    ],
)
def test_bad_regions(roi, image, words):
    feeds = {"x": IMAGES, "rois": np.array([roi], np.float32), "images": np.array([image])}
    session = dataflow.InferenceSession(model(node("RoiAlign", "x rois images"), feeds))
    with pytest.raises(dataflow.DataflowError, match=words):
        session.run(None, feeds)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(
    "limits",
    [(), (5,), (2**63 - 1, np.float32(0.3)), (9, np.float32(0.5), np.float32(0.5))],
    ids=str,
)
def test_suppression_with_tied_scores_and_empty_boxes(centred, limits):
    corners = boxes(600).reshape(2, 300, 4)
    corners[:, :3] = 0
    feeds = {"boxes": corners, "scores": normal(2, 3, 300).round(1)}
    constants = dict(zip("abc", ([limit] for limit in limits), strict=False))
    one = node("NonMaxSuppression", " ".join([*feeds, *constants]), center_point_box=centred)
    proto = model(one, {"boxes": [2, "n", 4], "scores": [2, 3, "n"]}, "y", constants)
    check(proto, feeds, {"boxes": corners[:, :0], "scores": feeds["scores"][..., :0]})
