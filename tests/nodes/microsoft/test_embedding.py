import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import normal

TABLES = {
    "words": normal(9, 8),
    "places": normal(4, 8),
    "kinds": normal(2, 8),
    "gamma": normal(8),
    "beta": normal(8, seed=1),
}
FEEDS = {
    "ids": np.int32([[1, 8, 3], [0, 2, 2]]),
    "segments": np.int32([[0, 0, 1], [0, 1, 1]]),
    "mask": np.int32([[1, 1, 1], [1, 1, 0]]),
    "positions": np.int32([[3, 1, 2]]),
}


@pytest.mark.parametrize(
    "inputs",
    [
        "ids segments words places kinds gamma beta mask",
        "ids - words places - gamma beta - positions",
    ],
)
def test_embeddings(inputs):
    check_vendor("EmbedLayerNormalization", FEEDS, TABLES, "y lengths total", inputs=inputs)


def test_a_sequence_longer_than_the_table_of_positions_is_an_error():
    feeds = {"ids": np.zeros((1, 5), np.int32)}
    inputs = "ids - words places - gamma beta"
    proto = vendor_model("EmbedLayerNormalization", feeds, TABLES, inputs=inputs)
    with pytest.raises(dataflow.DataflowError, match=r"EmbedLayerNormalization.*index 4 is out of"):
        dataflow.InferenceSession(proto).run(None, feeds)


def test_a_mask_of_open_length_must_be_as_long_as_the_ids():
    declared = dict.fromkeys(("ids", "mask"), (np.int32, [None, None]))
    inputs = "ids - words places - gamma beta mask"
    proto = vendor_model("EmbedLayerNormalization", declared, TABLES, "y lengths", inputs=inputs)
    feeds = {"ids": FEEDS["ids"], "mask": FEEDS["mask"][:, :2]}
    with pytest.raises(dataflow.ShapeError, match="the mask has shape"):
        dataflow.InferenceSession(proto).run(None, feeds)
