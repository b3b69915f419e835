import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor
from tests.support import check, model, node, normal


@pytest.mark.parametrize(
    ("op_type", "other", "attributes"),
    [
        ("GatherND", np.int64([[0, 1], [0, 0]]), {}),
        ("Trilu", np.array(1), {"upper": 0}),
        ("GridSample", normal(1, 3, 2, 2), {"mode": "bilinear", "padding_mode": "border"}),
    ],
)
def test_twins(op_type, other, attributes):
    check_vendor(op_type, {"x": normal(1, 2, 4, 4), "other": other}, **attributes)


def test_device_copies_are_identities():
    feeds = {"x": normal(3)}
    nodes = [node("MemcpyFromHost", "x", "there"), node("MemcpyToHost", "there")]
    check(model(nodes, feeds), feeds, want=[feeds["x"]])
