import numpy as np
import pytest

import dataflow
from tests.support import assert_same, model, node, normal, op_types

INPUTS = {"boxes": [1, "n", 4], "scores": [1, 2, "n"], "overlap": [1]}
PROTO = model(node("NonMaxSuppression", "boxes scores most overlap"), INPUTS, "y", {"most": [50]})


def detections(count, overlap=0.3):
    boxes, scores = normal(1, count, 4), normal(1, 2, count)
    return {"boxes": boxes, "scores": scores, "overlap": np.float32([overlap])}


def test_the_work_is_native():
    session = dataflow.InferenceSession(PROTO, engine="native")
    assert op_types(session) == ["SurvivingBoxes", "FirstRows"]
    assert session.show(detections(9)).to_dict()["totals"]["kinds"] == {"native": 1, "view": 1}


@pytest.mark.parametrize("count", [1, 16, 17, 200])
def test_awkward_numbers_are_ranked_as_numpy_ranks_them(count):
    feeds = detections(count)
    awkward = [np.nan, -0.0, 0.0, np.inf, -np.inf, -np.nan, -0.0][:count]
    feeds["scores"][0, 0, : len(awkward)] = awkward
    feeds["boxes"][0, -len(awkward) :, 1] = awkward
    want = dataflow.InferenceSession(PROTO, engine="numpy", optimize=False).run(None, feeds)
    assert_same(dataflow.InferenceSession(PROTO, engine="native").run(None, feeds), want)


def test_a_bad_threshold_names_the_models_own_node(engine):
    with pytest.raises(
        dataflow.ExecutionError, match=r"NonMaxSuppression node.*iou_threshold is 2"
    ):
        dataflow.InferenceSession(PROTO, engine=engine).run(None, detections(5, overlap=2))
