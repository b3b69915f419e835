import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import normal


@pytest.mark.parametrize(
    ("optional", "outputs", "attributes"),
    [
        ("", "y", {}),
        ("ends xz wz", "y", {"scale": 0.2}),
        ("mask xz wz", "y", {"mask_filter_value": -3.0}),
        ("- xz wz past", "y present", {"unidirectional": 1}),
    ],
)
def test_attention(optional, outputs, attributes):
    feeds = {"x": codes(np.uint8, 2, 3, 8), "ends": np.int32([3, 2]), "past": normal(2, 2, 2, 4, 4)}
    feeds["mask"] = np.int32([[1, 1, 0], [1, 0, 0]])
    constants = {"w": codes(np.int8, 8, 24) // 2, "b": normal(24), "xs": np.float32(0.01)}
    constants |= {"ws": scales(24) / 4, "xz": np.uint8(120), "wz": codes(np.int8, 24) // 16}
    options = {"inputs": f"x w b xs ws {optional}", "num_heads": 2, "tolerance": 1e-4}
    check_vendor("QAttention", feeds, constants, outputs, native=True, **options, **attributes)


def test_embedding_tables_stay_in_bytes():
    ids = np.int32([[1, 49, 3], [0, 7, 7]])
    feeds = {"ids": ids, "segments": ids % 2, "mask": np.int32([[1, 1, 1], [1, 1, 0]])}
    shapes = {"w": (50, 8), "p": (5, 8), "t": (2, 8), "g": (8,), "b": (8,)}
    constants = {name: codes(np.uint8, *shape) for name, shape in shapes.items()}
    constants |= {f"{name}s": np.float32(0.01 * n) for n, name in enumerate(shapes, 1)}
    constants |= {f"{name}z": np.uint8(30 * n) for n, name in enumerate(shapes, 1)}
    inputs = "ids segments w p t g b mask ws ps ts gs bs wz pz tz gz bz"
    options = {"inputs": inputs, "epsilon": 1e-5, "tolerance": 1e-4}
    session = check_vendor("QEmbedLayerNormalization", feeds, constants, "y count", **options)
    assert [one.dtype for one in session.graph.constants.values() if one.size == 400] == [np.uint8]
