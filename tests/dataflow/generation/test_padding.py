import pytest

import dataflow
from dataflow.generation.padding import takes_padded_mask
from tests.decoders import CARRY, decoder
from tests.support import node


def takes_padding(proto):
    return takes_padded_mask(dataflow.InferenceSession(proto).graph, "attention_mask", CARRY)


@pytest.mark.parametrize("style", ["optimum", "genai", "standard"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_group_query_attention_ignores_padding(style, dtype):
    assert takes_padding(decoder(style, dtype)) == (style == "genai")


@pytest.mark.parametrize("name", ["attention_mask", "past_key_values.0.key", "present.1.value"])
@pytest.mark.parametrize("op_type", ["Shape", "ReduceMean"])
def test_any_other_reader_would_see_it(name, op_type):
    proto = decoder("genai")
    proto.graph.node.append(node(op_type, name, "seen"))
    proto.graph.output.add(name="seen")
    assert not takes_padding(proto)
