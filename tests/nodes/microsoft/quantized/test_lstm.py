import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import normal

SCALED = {"activation_alpha": [0.3, 0.9, 0.8], "activation_beta": [0.4, 1.1, 0.1]}


@pytest.mark.parametrize(
    ("optional", "by_column", "attributes"),
    [
        ("- - - - -", False, {}),
        ("b - h c p", True, {"direction": "bidirectional", "clip": 1.5}),
        ("b lengths h c -", False, {"direction": "reverse", "input_forget": 1}),
        ("b - - - -", True, {"activations": ["HardSigmoid", "ScaledTanh", "Affine"], **SCALED}),
    ],
)
def test_the_state_is_quantized_at_each_step(optional, by_column, attributes):
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    batch = 1 if "lengths" in optional else 2
    feeds = {"x": normal(4, batch, 6), "lengths": np.int32([3])}
    feeds |= {"h": normal(count, batch, 3), "c": normal(count, batch, 3, seed=1)}
    each = (count, 12) if by_column else (count,)
    constants = {"w": codes(np.int8, count, 6, 12) // 2, "r": codes(np.int8, count, 3, 12) // 2}
    constants |= {"b": normal(count, 24), "p": normal(count, 9), "z": np.zeros(each, np.int8)}
    constants |= {"ws": scales(*each) / 2, "rs": scales(*each)}
    options = {"inputs": f"x w r {optional} ws z rs z", "hidden_size": 3, "tolerance": 1e-4}
    check_vendor("DynamicQuantizeLSTM", feeds, constants, "y y_h y_c", **options, **attributes)
