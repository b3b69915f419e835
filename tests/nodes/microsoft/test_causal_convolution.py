import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import normal

OPERATOR = "CausalConvWithState"


@pytest.mark.parametrize("length", [1, 2, 37])
@pytest.mark.parametrize(("taps", "dilation", "activation"), [(4, 1, "silu"), (3, 2, "none")])
def test_a_state_goes_before_the_input(length, taps, dilation, activation):
    feeds = {"x": normal(2, 5, length), "past": normal(2, 5, (taps - 1) * dilation, seed=1)}
    constants = {"w": normal(5, 1, taps), "b": normal(5)}
    options = {"inputs": "x w b past", "dilation": dilation, "activation": activation}
    check_vendor(OPERATOR, feeds, constants, "y present", native=True, **options)


@pytest.mark.parametrize("taps", [1, 3, 70])
def test_without_a_bias_or_a_state(taps):
    check_vendor(OPERATOR, {"x": normal(1, 3, 9)}, {"w": normal(3, 1, taps)}, "y present")


def test_channels_last():
    feeds = {"x": normal(2, 5, 2, 3), "past": normal(2, 2, 2, 3)}
    options = {"inputs": "x w - past", "channels_last": 1}
    check_vendor(OPERATOR, feeds, {"w": normal(6, 1, 3)}, "y present", native=True, **options)


def test_new_sizes_plan_nothing():
    def feeds_for(batch, length):
        return {"x": normal(batch, 4, length), "past": normal(batch, 4, 2)}

    check_vendor_sizes(OPERATOR, feeds_for, {"w": normal(4, 1, 3)}, "y s", inputs="x w - past")


def test_a_state_of_the_wrong_length_is_an_error():
    feeds = {"x": normal(1, 4, 5), "w": normal(4, 1, 3), "b": normal(4), "past": normal(1, 4, 3)}
    with pytest.raises(dataflow.ShapeError, match=r"past_state has shape \[1, 4, 3\]"):
        dataflow.InferenceSession(vendor_model(OPERATOR, feeds, None, "y s")).run(None, feeds)
